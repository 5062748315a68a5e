"""Run on two hosts, which are given different things. In the end the second fails, while the first waits."""

import sys
import threading

import jax

import glot_jax as gj
from glot_jax import hosts
from tests import tiny

TEXTS, LABELS = tiny.reviews(32)


def fit(backbone, texts=TEXTS, labels=LABELS, rate=1e-3):
    training = gj.Training(max_epochs=1, held_out=0.1, floor=False, learning_rate=rate)
    gj.TextClassifier(backbone, "mean", training=training).fit(texts, labels)


if __name__ == "__main__":
    encoder, decoder = map(gj.Backbone.from_pretrained, sys.argv[1:])
    host = jax.process_index()
    attempts = {
        "labels": lambda: fit(encoder, labels=[*LABELS[host:], *LABELS[:host]]),
        "count": lambda: fit(encoder, TEXTS[host:], LABELS[host:]),
        "backbone": lambda: fit([encoder, decoder][host]),
        "rate": lambda: fit(encoder, rate=[1e-3, 1e-2][host]),
        "passage": lambda: gj.LanguageModel(decoder).token_logprobs(TEXTS[host]),
        "plug-in": lambda: gj.LanguageModel(decoder, gj.Arach(-host)).token_logprobs(TEXTS[0]),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
        except gj.GlotError as error:
            print(f"{name}: {error}")

    if host == 0:
        threading.Event().wait()
    hosts._SECONDS_TO_LEAVE = 0.5
    raise FileNotFoundError("only the first host has this file")
