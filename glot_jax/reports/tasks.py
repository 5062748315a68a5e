"""What a comparison needs to know of each objective: how rows are split, answered and scored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Int

from glot_jax.data.beir import pair_collection
from glot_jax.data.labels import as_labels, as_scores, class_numbers, find_classes
from glot_jax.data.texts import as_pairs, as_texts_or_pairs
from glot_jax.errors import GlotError
from glot_jax.training.metrics import classification_metrics, similarity_metrics
from glot_jax.training.retrieval import query_metrics
from glot_jax.training.split import group_numbers, hold_out, hold_out_groups

_MISTAKES_SHOWN = 10


class Part(NamedTuple):
    """Rows as `fit` takes them."""

    inputs: Sequence[Any]
    targets: Any

    def take(self, rows: Int[np.ndarray, " rows"]) -> "Part":
        return Part(*(None if column is None else [column[row] for row in rows] for column in self))  # type: ignore[arg-type]


class Mistakes(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


class Task:
    objective: ClassVar[str]
    # The first is the default.
    metrics: ClassVar[tuple[str, ...]]

    def checked(self, inputs: Any, targets: Any) -> Part:
        raise NotImplementedError

    def split(self, part: Part, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return hold_out_groups(group_numbers(map(_identity, part.inputs)), share, seed)

    def truth(self, part: Part) -> np.ndarray:
        """One value for each unit that is scored, and that a bootstrap resamples."""
        raise NotImplementedError

    def answers(self, model: Any, part: Part) -> np.ndarray:
        raise NotImplementedError

    def scores(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        raise NotImplementedError

    def mistakes(self, part: Part, answers: np.ndarray) -> Mistakes:
        raise NotImplementedError


@dataclass(frozen=True)
class Classes(Task):
    classes: np.ndarray

    objective, metrics = "classification", ("accuracy", "f1", "mcc")

    def checked(self, inputs: Any, targets: Any) -> Part:
        part = Part(rows := as_texts_or_pairs(inputs), as_labels(targets, len(rows)))
        self.truth(part)  # Refuses a label that training lacks.
        return part

    def split(self, part: Part, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return hold_out(self.truth(part), group_numbers(map(_identity, part.inputs)), share, seed)

    def truth(self, part: Part) -> np.ndarray:
        return class_numbers(part.targets, self.classes)

    def answers(self, model: Any, part: Part) -> np.ndarray:
        return model.predict_proba(part.inputs).argmax(1)

    def scores(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        return classification_metrics(truth, answers, len(self.classes))

    def mistakes(self, part: Part, answers: np.ndarray) -> Mistakes:
        pairs = list(zip(part.targets, self.classes[answers].tolist(), strict=True))
        counts, sizes = Counter(pair for pair in pairs if pair[0] != pair[1]), Counter(part.targets)
        rows = [
            (*pair, f"{count} of {sizes[pair[0]]}", _one_line(part.inputs[pairs.index(pair)]))
            for pair, count in counts.most_common(_MISTAKES_SHOWN)
        ]
        return Mistakes("commonest confusions", ("Label", "Taken for", "Rows", "Example"), rows)


class Scores(Task):
    objective, metrics = "similarity", ("spearman", "pearson")

    def checked(self, inputs: Any, targets: Any) -> Part:
        return Part(rows := as_pairs(inputs), as_scores(targets, len(rows)).tolist())

    def truth(self, part: Part) -> np.ndarray:
        return np.array(part.targets)

    def answers(self, model: Any, part: Part) -> np.ndarray:
        return model._cosines(part.inputs)

    def scores(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        return similarity_metrics(truth, answers)

    def mistakes(self, part: Part, answers: np.ndarray) -> Mistakes:
        gaps = np.abs(np.argsort(np.argsort(answers)) - np.argsort(np.argsort(part.targets)))
        worst = np.argsort(-gaps)[:_MISTAKES_SHOWN]
        rows = [(f"{part.targets[row]:g}", f"{answers[row]:.2f}", _one_line(part.inputs[row])) for row in worst]
        return Mistakes("pairs furthest from their rank", ("Score", "Cosine", "Pair"), rows)


class Positives(Task):
    """The unit is an anchor, and its answer is the nDCG@10 of its search among all positives and negatives."""

    objective, metrics = "contrastive", ("ndcg@10",)

    def checked(self, inputs: Any, targets: Any) -> Part:
        if targets is not None:
            raise GlotError("a contrastive comparison takes pairs without scores")
        return Part(as_pairs(inputs, longer=True), None)

    def split(self, part: Part, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        return hold_out_groups(group_numbers(_identity(row[0]) for row in part.inputs), share, seed)

    def truth(self, part: Part) -> np.ndarray:
        return np.ones(len(pair_collection(part.inputs).grades))

    def answers(self, model: Any, part: Part) -> np.ndarray:
        collection = pair_collection(part.inputs)
        found = map(query_metrics, model._rankings(collection), collection.grades.values())
        return np.array([query["ndcg@10"] for query in found])

    def scores(self, truth: np.ndarray, answers: np.ndarray) -> dict[str, float]:
        return {"ndcg@10": float(answers.mean())}

    def mistakes(self, part: Part, answers: np.ndarray) -> Mistakes:
        anchors = list(pair_collection(part.inputs).grades.items())
        worst = [row for row in np.argsort(answers)[:_MISTAKES_SHOWN] if answers[row] < 1]
        rows = [(f"{answers[row]:.2f}", anchors[row][0], next(iter(anchors[row][1]))) for row in worst]
        return Mistakes("worst searches", ("nDCG@10", "Anchor", "Positive"), rows)


def task_for(objective: str, inputs: Any, targets: Any) -> Task:
    if objective == "classification":
        return Classes(find_classes(as_labels(targets, len(as_texts_or_pairs(inputs)))))
    return Scores() if objective == "similarity" else Positives()


def _identity(row: Any) -> frozenset[str]:
    """Rows that differ only in order, letter case or spacing fall on one side of a split."""
    return frozenset(" ".join(text.casefold().split()) for text in ([row] if isinstance(row, str) else row))


def _one_line(row: Any) -> str:
    return row if isinstance(row, str) else "  ↔  ".join(row)
