"""The layer poolers on five classification tasks. `mean` is a converged probe on the last layer."""

from experiments import heads, scores
from experiments.options import PYTHIA, Setup, command

CLASSIFICATION = ["banking77", "emotion", "mtop_domain", "mtop_intent", "poem_sentiment"]


def main(setup: Setup, task: list[str] = CLASSIFICATION, pooler: list[str] = heads.LAYER_POOLERS) -> None:
    scores.main(setup, task, pooler)


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()
