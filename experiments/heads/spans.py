"""Spans: the tagger's head on a frozen backbone, with and without GLOT's token graph, beside full fine-tuning."""

from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Design, Model
from experiments.options import Setup
from experiments.records import on_epoch

DEFAULT, GRAPH, FULL = "context", "context, token graph", "full fine-tuning"
WAYS = [DEFAULT, GRAPH, FULL]
# Of each data set: the tokens of its training texts, and those of its test texts.
_TOKENS = {
    "snips_slots": (105_000, 9_000),
    "crossner_music": (5_000, 22_000),
    "crossner_ai": (5_000, 17_000),
    "wnut17": (95_000, 37_000),
}
_EPOCHS, _HEAD_WIDTH, _TOKENS_A_TEXT = 20, 192, 50


def run(setup: Setup, task: str, ways: list[str]) -> None:
    """Every choice is made on the training rows, as in a user's `fit`."""
    train, test = read(setup, task, "train"), read(setup, task, "test")

    def score(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        tagger = gj.SpanTagger(setup.backbone, random_state=seed, **settings).fit(*train, callback=on_epoch)
        report = tagger.report_
        estimate = {"estimate": report["held_out"]["f1"], "best_epoch": report["best_epoch"]}
        if "floor" in report:
            estimate["baseline_estimate"] = report["floor"]["baseline"]["f1"]
        return scoring.evaluate(tagger, test) | estimate

    record = setup.record(f"spans/{task}", (train, test), train_rows=len(train[0]))
    scoring.fill(record, {way: _settings(way) for way in ways}, setup.seeds, score, ["f1"])


def cost(model: Model, task: str, ways: list[str]) -> Cost:
    trained, tested = _TOKENS[task]
    of_head = 6 * _HEAD_WIDTH * (4 * model.width + 8 * _HEAD_WIDTH) * trained
    an_epoch = [3 * model.forward(trained) if way == FULL else of_head for way in ways]
    return Cost(
        variants=len(ways),
        shared_operations=model.forward(trained + tested),
        stored_bytes=model.stored(4 * (trained + tested)),
        operations_a_cell=_EPOCHS * sum(an_epoch) / len(ways),
        designs=tuple(Design(way, adapt=_settings(way).get("adapt"), tokens=_TOKENS_A_TEXT) for way in ways),
    )


def read(setup: Setup, task: str, split: str) -> scoring.Rows:
    if setup.data_dir is None:
        raise gj.GlotError(f"{task} is not read from the hub; give --data-dir, with {task}/{split}.jsonl in it")
    return gj.read_examples(setup.data_dir / task / f"{split}.jsonl", objective="spans")


def _settings(way: str) -> dict[str, Any]:
    """Fine-tuning has the usual linear head."""
    by_way: dict[str, dict[str, Any]] = {
        DEFAULT: {},
        GRAPH: {"pooler": gj.poolers.ContextConfig(density=0.1)},
        FULL: {"pooler": "tokens", "adapt": gj.FullFineTuning()},
    }
    return by_way[way]
