"""The GLOT paper's table of GLUE and IMDB, by its protocol and at its sizes."""

from functools import partial
from typing import NamedTuple

import glot_jax as gj
from experiments.glot import protocol
from experiments.options import BERT
from experiments.tables.estimates import Cost, Model
from experiments.tables.running import Part, table_command
from glot_jax.checking.speed import glot_step_operations

MODELS = [BERT, "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-360M", "mistralai/Mistral-7B-v0.1"]


class _Size(NamedTuple):
    train_rows: int
    reported_rows: int
    # Roughly, since it depends on the tokenizer.
    tokens_a_row: int


_SIZES = {
    "cola": _Size(8_551, 1_043, 11),
    "sst2": _Size(67_349, 872, 14),
    "stsb": _Size(5_749, 1_500, 30),
    "mrpc": _Size(3_668, 408, 55),
    "qqp": _Size(20_000, 40_430, 32),
    "mnli": _Size(20_000, 9_815, 41),
    "qnli": _Size(20_000, 5_463, 52),
    "rte": _Size(2_490, 277, 70),
    "wnli": _Size(635, 71, 39),
    "imdb": _Size(25_000, 25_000, 270),
}


def part_of(task: str) -> Part:
    variants = list(protocol.poolers(protocol.BASELINES, protocol.THRESHOLDS))
    run = partial(protocol.main, task=[task], baseline=protocol.BASELINES, tau=protocol.THRESHOLDS)
    return Part(f"protocol/{task}", variants, run, partial(_cost, _SIZES[task]))


def _cost(size: _Size, model: Model) -> Cost:
    training = gj.Training.glot_paper()
    tokens = (size.train_rows + size.reported_rows) * size.tokens_a_row
    rows_trained = size.train_rows * (training.max_epochs or 0)
    # The baselines' steps cost next to nothing beside GLOT's.
    share_of_glot = len(protocol.THRESHOLDS) / (len(protocol.THRESHOLDS) + len(protocol.BASELINES))
    operations = share_of_glot * glot_step_operations(model.width, rows_trained, size.tokens_a_row)
    return Cost(model.forward(tokens), model.stored(tokens), operations, rows_trained / training.batch_size)


app = table_command(__doc__, part_of, list(_SIZES), MODELS)
if __name__ == "__main__":
    app()
