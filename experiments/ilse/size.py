"""One task on backbones of growing size: --model, and each --beside. The paper's run up to pythia-2.8b."""

from dataclasses import replace

from experiments import scores
from experiments.options import PYTHIA, Setup, command


def main(
    setup: Setup,
    task: list[str] = ["banking77"],
    pooler: list[str] = ["mean", "all-layers", "set", "fc", "cayley"],
    beside: list[str] = ["EleutherAI/pythia-14m", "EleutherAI/pythia-410m"],
) -> None:
    for model in (setup.model, *beside):
        scores.main(replace(setup, model=model), task, pooler)


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()
