"""The benchmarks that heads are trained on, with the split and the metrics that the papers report."""

from typing import Any, NamedTuple

import glot_jax as gj


class Task(NamedTuple):
    name: str
    # The split that is reported.
    split: str
    metrics: tuple[str, ...] = ("accuracy",)

    def estimator(self, backbone: gj.Backbone, seed: int, **settings: Any) -> Any:
        kind = gj.SentenceEncoder if "spearman" in self.metrics else gj.TextClassifier
        return kind(backbone, random_state=seed, **settings)


TASKS = {
    task.name: task
    for task in (
        Task("cola", "validation", ("mcc",)),
        Task("sst2", "validation"),
        Task("stsb", "validation", ("spearman",)),
        Task("mrpc", "validation", ("f1", "accuracy", "mcc")),
        Task("qqp", "validation", ("f1", "accuracy", "mcc")),
        Task("mnli", "validation"),
        Task("qnli", "validation"),
        Task("rte", "validation", ("accuracy", "mcc")),
        Task("wnli", "validation"),
        *(
            Task(name, "test")
            for name in ("imdb", "banking77", "emotion", "mtop_domain", "mtop_intent", "poem_sentiment")
        ),
    )
}
