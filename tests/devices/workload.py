"""A user's script, which knows nothing of devices. Run as a module, it saves each host's results."""

import os
import signal
import sys

import jax
import numpy as np
from flax import nnx

import glot_jax as gj
from glot_jax.training import checkpoints
from glot_jax.training.runs import Runs
from tests import tiny

TEXTS, LABELS = tiny.reviews(64)
TRAINING = gj.Training(max_epochs=3, batch_size=12, held_out=0.1)


def run(encoder, decoder, folder):
    adapted = gj.TextClassifier(decoder, "mean", adapt=gj.Lora(2), training=TRAINING)
    adapted.fit(TEXTS, LABELS, checkpoints=f"{folder}/checkpoints")
    classifier = gj.TextClassifier(encoder, "fusion", training=TRAINING).fit(TEXTS, LABELS)
    classifier.save(f"{folder}/model")
    comparison = gj.compare(encoder, TEXTS, LABELS, poolers=[], training=TRAINING, seeds=2)
    language_model = gj.LanguageModel(decoder, gj.Arach(-0.5))
    return {
        "probabilities": gj.load(f"{folder}/model").predict_proba(TEXTS),
        "adapted": adapted.predict_proba(TEXTS),
        "adapter": adapter_weights(adapted),
        "losses": [epoch["train_loss"] for epoch in classifier.history_],
        "sweep": [[epoch["loss"] for epoch in history] for history in comparison.entries[0].histories],
        "logprobs": language_model.token_logprobs(" ".join(TEXTS), window=40),
        "generated": language_model.generate(TEXTS[:2], 5),
        "tokens_extracted": classifier.report_["tokens_extracted"],
    }


def run_copies(encoder, decoder, folder):
    """The adapters that copy pretrained weights, and a head whose states are too many to store."""
    results = {}
    for name, backbone, adapt in (("full", decoder, "full"), ("top", encoder, "top:1")):
        classifier = gj.TextClassifier(backbone, "adapool", adapt=adapt, training=TRAINING)
        classifier.fit(TEXTS, LABELS, checkpoints=f"{folder}/checkpoints").save(f"{folder}/{name}")
        results[name] = gj.load(f"{folder}/{name}").predict_proba(TEXTS)
    os.environ["GLOT_RESIDENT_MB"] = "0"
    once = gj.Training(max_epochs=1, batch_size=12, held_out=0.1, floor=False)
    live = gj.TextClassifier(decoder, "glot", training=once).fit(TEXTS, LABELS)
    del os.environ["GLOT_RESIDENT_MB"]
    return results | {"live": live.predict_proba(TEXTS), "tokens_stored": live.report_["tokens_extracted"]}


def adapter_weights(classifier):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(nnx.state(classifier.pipeline_.trained.adapter))])


def share_on_a_device(arrays):
    matrices = [array for array in jax.tree.leaves(arrays) if array.ndim > 1 and array.size > 1]
    return sum(array.addressable_shards[0].data.size for array in matrices) / sum(array.size for array in matrices)


def of_adapter(state):
    return [array for path, array in jax.tree.leaves_with_path(state) if "adapter." in str(path) and array.ndim == 3]


if __name__ == "__main__":
    job, *arguments, last_epoch = sys.argv[1:]
    epochs, shares, real_epoch = [], {}, Runs.epoch

    def epoch(self, number, running):
        epochs.append(number)
        if number == int(last_epoch):
            os.kill(os.getpid(), signal.SIGTERM)
        losses = real_epoch(self, number, running)
        if not shares:
            shares["frozen_share"] = share_on_a_device(self.scored.frozen)
            shares["trained_share"] = share_on_a_device(of_adapter(self.state))
        return losses

    Runs.epoch, checkpoints._SECONDS_BETWEEN_CHECKPOINTS = epoch, 0
    results = globals()[job](*arguments)
    np.savez(f"{arguments[-1]}/host-{jax.process_index()}", epochs=epochs, **shares, **results)
