"""The ILSE paper's own protocol: its optimiser and budget, on layer means that are not standardised."""

import glot_jax as gj
from experiments import heads
from experiments.options import Setup, command
from experiments.tasks import TASKS

_CONFIGS = {
    "mlp": gj.poolers.MlpConfig,
    "set": gj.poolers.DeepSetConfig,
    "fc": gj.poolers.FullyConnectedConfig,
    "cayley": gj.poolers.CayleyConfig,
}


def main(setup: Setup, task: list[str] = ["banking77"], pooler: list[str] = list(_CONFIGS)) -> None:
    training = gj.Training.ilse_paper()
    variants = {name: {"pooler": _CONFIGS[name](standardise=False), "training": training} for name in pooler}
    for name in task:
        train, test = setup.read(name, "train"), setup.read(name, TASKS[name].split)
        validation = setup.read(name, "validation") if _has_validation(setup, name) else None
        heads.score(setup, setup.record(f"protocol/{name}"), TASKS[name], variants, train, test, validation=validation)


def _has_validation(setup: Setup, task: str) -> bool:
    """The authors hold out training rows only for a task with no such split; on the hub, that is Banking77."""
    return task != "banking77" if setup.data_dir is None else (setup.data_dir / task / "validation.jsonl").exists()


app = command(main, "EleutherAI/pythia-410m")
if __name__ == "__main__":
    app()
