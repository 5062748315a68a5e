"""The benchmarks that heads are trained on, as `TASK/SPLIT.jsonl` with the hub's column names."""

from pathlib import Path
from typing import Any, NamedTuple

import glot_jax as gj
from experiments.records import read_columns

_PAIR = ("sentence1", "sentence2")


class Task(NamedTuple):
    name: str
    text_columns: tuple[str, ...]
    # The split that is reported.
    split: str
    metrics: tuple[str, ...]

    def read(self, data_dir: Path, split: str) -> tuple[list[Any], list[Any]]:
        *texts, labels = read_columns(data_dir / self.name / f"{split}.jsonl", *self.text_columns, "label")
        return texts[0] if len(texts) == 1 else list(zip(*texts, strict=True)), labels

    def estimator(self, backbone: gj.Backbone, seed: int, **settings: Any) -> Any:
        kind = gj.SentenceEncoder if "spearman" in self.metrics else gj.TextClassifier
        return kind(backbone, random_state=seed, **settings)


TASKS = {
    task.name: task
    for task in (
        Task("cola", ("sentence",), "validation", ("mcc",)),
        Task("stsb", _PAIR, "validation", ("spearman",)),
        Task("mrpc", _PAIR, "validation", ("f1", "accuracy", "mcc")),
        Task("rte", _PAIR, "validation", ("accuracy", "mcc")),
        Task("banking77", ("text",), "test", ("accuracy",)),
        Task("emotion", ("text",), "test", ("accuracy",)),
    )
}
