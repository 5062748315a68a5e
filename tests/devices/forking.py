"""A user's script that forks workers, before JAX has started and after. It prints what each call gave."""

import json
import multiprocessing
import sys

import glot_jax as gj

ENCODER, DECODER, FOLDER = sys.argv[1:]
TEXTS, LABELS = ["good film", "bad film", "a good one", "a bad one"] * 4, [1, 0] * 8
made = {}


def fit():
    return gj.TextClassifier(ENCODER, "mean", training=gj.Training(max_epochs=1)).fit(TEXTS, LABELS)


CALLS = {
    "fit": fit,
    "load": lambda: gj.load(FOLDER).predict(TEXTS),
    "predict": lambda: made["classifier"].predict(TEXTS),
    "encode": lambda: gj.SentenceEncoder(ENCODER).encode(TEXTS),
    "open a language model": lambda: gj.LanguageModel(DECODER, gj.Arach(-1.0)).perplexity(TEXTS),
    "score": lambda: made["language"].perplexity(TEXTS),
    "generate": lambda: made["language"].generate(TEXTS[0], 2),
    "network": lambda: made["network"](made["language"].backbone.tokenize(TEXTS)),
    "tokenize": lambda: made["language"].backbone.tokenize(TEXTS),
}


def call(name):
    CALLS[name]()


def in_a_child(function, argument):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            pool.apply_async(function, [argument]).get(timeout=120)
        except gj.GlotError as error:
            return str(error)
        except multiprocessing.TimeoutError:
            return "hung"
    return "answered"


def main():
    assert gj.SentenceEncoder  # JAX is imported, but has not started.
    found = {"before": in_a_child(call, "encode")}
    made["classifier"] = fit()
    made["classifier"].save(FOLDER)
    made["language"] = gj.LanguageModel(DECODER)
    made["network"] = made["language"].backbone.network
    call("score")
    found["after"] = {name: in_a_child(call, name) for name in CALLS}
    found["after"]["pickled"] = in_a_child(made["classifier"].predict, TEXTS)
    found["parent"] = len(made["classifier"].predict(TEXTS))
    print(json.dumps(found))
