"""Run on two hosts, which are given different things. In the end the second fails, while the first waits."""

import sys
import threading

import jax

import glot_jax as gj
from glot_jax import hosts
from tests import tiny

TEXTS, LABELS = tiny.reviews(32)


def fit(backbone, texts=TEXTS, labels=LABELS, rate=1e-3, **settings):
    training = gj.Training(max_epochs=1, held_out=0.1, floor=False, learning_rate=rate)
    gj.TextClassifier(backbone, "mean", training=training, **settings).fit(texts, labels)


def compare(backbone, **settings):
    gj.compare(backbone, TEXTS, LABELS, poolers=[], **settings)


if __name__ == "__main__":
    encoder, decoder = map(gj.Backbone.from_pretrained, sys.argv[1:])
    host = jax.process_index()
    attempts = {
        "labels": lambda: fit(encoder, labels=[*LABELS[host:], *LABELS[:host]]),
        "count": lambda: fit(encoder, TEXTS[host:], LABELS[host:]),
        "backbone": lambda: fit([encoder, decoder][host]),
        "rate": lambda: fit(encoder, rate=[1e-3, 1e-2][host]),
        "adapt": lambda: fit(encoder, adapt=[None, "lora"][host]),
        "seeds": lambda: compare(encoder, seeds=1 + host),
        "reported": lambda: compare(encoder, evaluation=(["good", "bad"], sorted(set(LABELS), reverse=bool(host))[:2])),
        "order": lambda: fit(encoder, class_weight=dict.fromkeys(sorted(set(LABELS), reverse=bool(host)), 2.0)),
        "passage": lambda: gj.LanguageModel(decoder).token_logprobs(TEXTS[host]),
        "plug-in": lambda: gj.LanguageModel(decoder, gj.Arach(-host)).token_logprobs(TEXTS[0]),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
        except gj.GlotError as error:
            print(f"{name}: {error}")
        else:
            print(f"{name}: accepted")

    if host == 0:
        threading.Event().wait()
    hosts._SECONDS_TO_LEAVE = 0.5
    raise FileNotFoundError("only the first host has this file")
