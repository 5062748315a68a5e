"""The share of token pairs that GLOT joins on each backbone, at the paper's τ = 0.6 and as calibrated by default."""

import numpy as np

import glot_jax as gj
from experiments.estimates import Cost, Model
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS


def density(texts: list[np.ndarray], tau: float) -> float:
    units = [states / np.linalg.norm(states, axis=1, keepdims=True) for states in texts]
    return float(np.concatenate([(x @ x.T)[np.triu_indices(len(x), 1)] > tau for x in units]).mean())


def run(setup: Setup, rows: int = 200) -> None:
    """It calibrates on `rows` random sentences of CoLA, and measures on as many others."""
    table, backbone = np.array(setup.read("cola", "train")), setup.backbone
    texts, labels = table[:, np.random.default_rng(0).permutation(table.shape[1])[: 2 * rows]]

    def measure() -> dict[str, float]:
        classifier = gj.TextClassifier(backbone, "glot", training=gj.Training(max_epochs=1), long_texts="cut")
        tau = classifier.fit(texts[:rows], labels[:rows], callback=on_epoch).report_["pooler"]["tau"]
        unseen = [layers[-1] for layers in backbone.hidden_states(texts[rows:], max_length=backbone.max_length)]
        return {
            "density_at_0.6": density(unseen, 0.6),
            "calibrated_tau": tau,
            "calibrated_density": density(unseen, tau),
        }

    record = setup.record("densities/cola", (texts.tolist(), labels.tolist()), rows=rows)
    print(record.name, record.cell("glot", measure))


def cost(model: Model, rows: int = 200) -> Cost:
    return Cost(1, 0, 0, model.forward(2 * rows * TASKS["cola"].tokens), has_seeds=False)
