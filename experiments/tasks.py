"""The benchmarks that heads are trained on, with the split and the metrics that the papers report."""

from typing import Any, NamedTuple

import glot_jax as gj


class Task(NamedTuple):
    name: str
    # The split that is reported.
    split: str
    metrics: tuple[str, ...] = ("accuracy",)
    # For a large benchmark, of which a data folder may hold a sample: the rows to train on, and to report.
    whole: tuple[int, int] = (0, 0)

    def estimator(self, backbone: gj.Backbone, seed: int, **settings: Any) -> Any:
        kind = gj.SentenceEncoder if "spearman" in self.metrics else gj.TextClassifier
        return kind(backbone, random_state=seed, long_texts="cut", **settings)


TASKS = {
    task.name: task
    for task in (
        Task("cola", "validation", ("mcc",)),
        Task("sst2", "validation"),
        Task("stsb", "validation", ("spearman",)),
        Task("mrpc", "validation", ("f1", "accuracy", "mcc")),
        Task("qqp", "validation", ("f1", "accuracy", "mcc"), whole=(363_846, 40_430)),
        Task("mnli", "validation", whole=(392_702, 9_815)),
        Task("qnli", "validation", whole=(104_743, 5_463)),
        Task("rte", "validation", ("accuracy", "mcc")),
        Task("wnli", "validation"),
        Task("imdb", "test", whole=(25_000, 25_000)),
        *(Task(name, "test") for name in ("banking77", "emotion", "mtop_domain", "mtop_intent", "poem_sentiment")),
    )
}
