"""How well `unfamiliarity` tells the texts of classes that were withheld from training, beside each of its parts."""

import warnings
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.heads.groups import read_split
from experiments.options import Setup
from experiments.records import on_epoch
from glot_jax.text.unfamiliarity import DOUBT_POWER

SCORES = {"probability": "top probability", "distance": "distance alone", "unfamiliarity": "`unfamiliarity`"}
_WITHHELD_SHARE = 0.25
# The floor then answers, as it mostly does after a default fit on so few rows.
_BRIEF = gj.Training(max_epochs=1)
_MOST_POOL_ROWS, _MOST_TEST_ROWS = 2000, 1000


def run(setup: Setup, task: str, rows: list[int]) -> None:
    """Each seed withholds its own quarter of the classes, and draws its own rows of the others."""
    pool = scoring.sample(read_split(setup, task, "train"), _MOST_POOL_ROWS)
    texts, labels = scoring.sample(read_split(setup, task, "test"), _MOST_TEST_ROWS)
    record = setup.record(f"withheld/{task}", (pool, texts, labels))

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        generator = np.random.default_rng(seed)
        classes = generator.permutation(np.unique(pool[1]))
        known = scoring.of_classes(pool, classes[max(1, round(_WITHHELD_SHARE * len(classes))) :])
        drawn = scoring.take(known, generator.permutation(len(known[0]))[: settings["rows"]])
        classifier = gj.TextClassifier(setup.backbone, "mean", training=_BRIEF, random_state=seed, long_texts="cut")
        with warnings.catch_warnings(action="ignore", category=gj.GlotWarning):  # Of classes that it seldom finds.
            classifier.fit(*drawn, callback=on_epoch).keep_states(texts)

        doubts = np.sort(classifier.predict_proba(texts), axis=1)[:, :-1].sum(1)
        both = classifier.unfamiliarity(texts)
        scores = {"probability": doubts, "distance": both / doubts**DOUBT_POWER, "unfamiliarity": both}
        is_new = ~np.isin(labels, classifier.classes_)
        return {name: roc_auc_score(is_new, own) for name, own in scores.items()}

    scoring.fill(record, {f"{count} rows": {"rows": count} for count in rows}, setup.seeds, score, SCORES)


def cost(model: Model, rows: list[int], **_: Any) -> Cost:
    """The backbone's work, at about 20 tokens a text."""
    tokens = 20 * (_MOST_POOL_ROWS + _MOST_TEST_ROWS)
    return Cost(len(rows), model.forward(tokens), model.stored(tokens), 0)
