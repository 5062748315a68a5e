"""A user's script, which knows nothing of devices. Run as a module, it saves each host's results."""

import os
import signal
import sys

import jax
import numpy as np

import glot_jax as gj
from glot_jax.training import checkpoints
from glot_jax.training.runs import Runs
from tests import tiny

TEXTS, LABELS = tiny.reviews(64)


def run(encoder, decoder, folder):
    training = gj.Training(max_epochs=3, batch_size=12, held_out=0.1)
    classifier = gj.TextClassifier(encoder, "fusion", training=training)
    classifier.fit(TEXTS, LABELS, checkpoints=f"{folder}/checkpoints").save(f"{folder}/model")
    comparison = gj.compare(encoder, TEXTS, LABELS, poolers=[], training=training, seeds=2)
    adapted = gj.TextClassifier(encoder, "mean", adapt=gj.Lora(2), training=training).fit(TEXTS, LABELS)
    language_model = gj.LanguageModel(decoder, gj.Arach(-0.5))
    weights = language_model.backbone.frozen_network.blocks[0].expand.kernel[...]
    return {
        "probabilities": gj.load(f"{folder}/model").predict_proba(TEXTS),
        "adapted": adapted.predict_proba(TEXTS),
        "losses": [epoch["train_loss"] for epoch in classifier.history_],
        "sweep": [[epoch["loss"] for epoch in history] for history in comparison.entries[0].histories],
        "logprobs": language_model.token_logprobs(" ".join(TEXTS), window=40),
        "generated": language_model.generate(TEXTS[:2], 5),
        "tokens_extracted": classifier.report_["tokens_extracted"],
        "devices": len(weights.devices()),
        "share_of_weights": weights.addressable_shards[0].data.size / weights.size,
    }


if __name__ == "__main__":
    *arguments, fatal_epoch = sys.argv[1:]
    epochs, real_epoch = [], Runs.epoch

    def epoch(self, number, running):
        epochs.append(number)
        if number == int(fatal_epoch):
            os.kill(os.getpid(), signal.SIGKILL)
        return real_epoch(self, number, running)

    Runs.epoch, checkpoints._SECONDS_BETWEEN_CHECKPOINTS = epoch, 0
    results = run(*arguments)
    np.savez(f"{arguments[-1]}/host-{jax.process_index()}", epochs=epochs, **results)
