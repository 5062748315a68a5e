"""The benchmarks that heads are trained on, with the split and the metrics that the papers report."""

from typing import Any, NamedTuple

import glot_jax as gj


class Task(NamedTuple):
    # The benchmark's, which two tasks may share.
    name: str
    # The split that is reported.
    split: str
    metrics: tuple[str, ...] = ("accuracy",)
    # The whole benchmark's rows to train on, and to report. A data folder may hold a sample of them.
    rows: tuple[int, int] = (0, 0)
    # Of a row, roughly, since it depends on the tokenizer.
    tokens: int = 0
    classes: int = 2

    def estimator(self, backbone: gj.Backbone, seed: int, **settings: Any) -> Any:
        kind = gj.SentenceEncoder if "spearman" in self.metrics else gj.TextClassifier
        return kind(backbone, random_state=seed, long_texts="cut", **settings)


TASKS = {
    task.name: task
    for task in (
        Task("cola", "validation", ("mcc",), (8_551, 1_043), 11),
        Task("sst2", "validation", ("accuracy",), (67_349, 872), 14),
        Task("stsb", "validation", ("spearman",), (5_749, 1_500), 30),
        Task("mrpc", "validation", ("f1", "accuracy", "mcc"), (3_668, 408), 55),
        Task("qqp", "validation", ("f1", "accuracy", "mcc"), (363_846, 40_430), 32),
        Task("mnli", "validation", ("accuracy",), (392_702, 9_815), 41, 3),
        Task("qnli", "validation", ("accuracy",), (104_743, 5_463), 52),
        Task("rte", "validation", ("accuracy", "mcc"), (2_490, 277), 70),
        Task("wnli", "validation", ("accuracy",), (635, 71), 39),
        Task("imdb", "test", ("accuracy",), (25_000, 25_000), 270),
        Task("banking77", "test", ("accuracy",), (10_003, 3_080), 14, 77),
        Task("emotion", "test", ("accuracy",), (16_000, 2_000), 21, 6),
        Task("mtop_domain", "test", ("accuracy",), (15_667, 4_386), 9, 11),
        Task("mtop_intent", "test", ("accuracy",), (15_667, 4_386), 9, 113),
        Task("poem_sentiment", "test", ("accuracy",), (892, 104), 10, 4),
    )
}
TASKS["mnli_mismatched"] = TASKS["mnli"]._replace(split="validation_mismatched", rows=(392_702, 9_832))
