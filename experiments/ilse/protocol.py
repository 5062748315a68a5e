"""The ILSE paper's own protocol, on layer means that are not standardised, and its comparison with LoRA.

Each method gets two scores: its trained classifier's, and the paper's, which is that of MTEB's probe on its vectors.
"""

from typing import Any

import glot_jax as gj
from experiments import heads
from experiments.ilse.probe import probe_accuracy, rows_a_class
from experiments.options import Setup, command
from experiments.tasks import TASKS
from glot_jax.poolers.base import config_class

LORA = "lora"
PUBLISHED_POOLERS = ["mean", "mlp", "set", "fc", "cayley"]


def main(setup: Setup, task: list[str] = ["banking77"], pooler: list[str] = PUBLISHED_POOLERS) -> None:
    """`--pooler lora` is the mean of a backbone that is adapted with our LoRA's defaults."""
    variants = {name: authors_settings(name) for name in pooler}
    for name in task:
        train, test = setup.read(name, "train"), setup.read(name, TASKS[name].split)
        # The authors hold training rows out only for a task with no such split.
        validation = setup.read(name, "validation") if heads.has_split(setup, name, "validation") else None

        def run(settings: dict[str, Any], seed: int, name: str = name, rows: Any = (train, validation, test)) -> Any:
            train, validation, test = rows
            classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="cut", **settings)
            classifier.fit(*train, validation=validation)
            scores = heads.evaluate(classifier, test)
            scores["probe"] = probe_accuracy(classifier.encode, train, test, rows_a_class(name))
            return scores | {figure: classifier.report_[figure] for figure in ("best_epoch", "parameters")}

        record = setup.record(f"protocol/{name}", (train, validation, test))
        heads.fill(record, variants, setup.seeds, run, ["accuracy", "probe"])


def authors_settings(method: str) -> dict[str, Any]:
    """An estimator's arguments."""
    training = gj.Training.ilse_paper()
    if method == LORA:
        return {"pooler": "mean", "adapt": gj.Lora(), "training": gj.Training(held_out=training.held_out)}
    # The last layer as one of the layer means, so that it needs no pass of the backbone of its own.
    kind: Any = config_class("best-layer" if method == "mean" else method)
    return {"pooler": kind(standardise=False, **({"layer": -1} if method == "mean" else {})), "training": training}


app = command(main, "EleutherAI/pythia-410m")
if __name__ == "__main__":
    app()
