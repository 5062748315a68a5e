"""The search of a collection, on which a sentence encoder is evaluated and never trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from glot_jax.tables.beir import Collection
from glot_jax.tasks.base import Answerer, Judged, Listing, Shown, Task, one_line, worst_rows
from glot_jax.tasks.metrics import query_metrics, rankings
from glot_jax.text.inputs import Text

ByQuery = Float[np.ndarray, "queries metrics"]


@dataclass(frozen=True, kw_only=True)
class Retrieval(Task):
    """A row is a query. Its decisions are its own figures, and its target is its most relevant document."""

    name = "retrieval"
    metric_names = ("ndcg@10", "recall@1", "recall@10", "recall@100")

    def metrics(self, decisions: ByQuery, targets: np.ndarray) -> dict[str, float]:
        return {name: float(column.mean()) for name, column in zip(self.metric_names, decisions.T, strict=True)}

    def row_errors(self, decisions: ByQuery, targets: np.ndarray) -> Float[np.ndarray, " queries"]:
        return 1 - decisions[:, 0]

    def shown(self, decisions: ByQuery, targets: np.ndarray) -> Shown:
        return Shown(truths=targets.tolist(), answers=[f"nDCG@10 {ndcg:.2f}" for ndcg in decisions[:, 0]])

    def mistakes(self, inputs: Sequence[Text], decisions: ByQuery, targets: np.ndarray) -> Listing:
        lines = []
        for row in worst_rows(self.row_errors(decisions, targets)):
            lines.append((f"{decisions[row, 0]:.2f}", one_line(inputs[row]), targets[row]))
        return Listing(title="worst searches", columns=("nDCG@10", "Query", "Relevant text"), rows=lines)


def judge_search(answerer: Answerer, collection: Collection) -> Judged:
    task, model = Retrieval(), answerer.model
    ranked = rankings(collection, model.encode_query, model.encode_document, model.similarity)
    decisions, most_relevant = [], []
    for ranking, grades in zip(ranked, collection.grades.values(), strict=True):
        figures = query_metrics(ranking, grades)
        decisions.append([figures[name] for name in task.metric_names])
        most_relevant.append(collection.documents.get(max(grades, key=grades.__getitem__), ""))
    return Judged(
        task=task,
        inputs=[collection.queries[query] for query in collection.grades],
        places=np.arange(len(ranked)),
        decisions=np.array(decisions, float),
        targets=np.array(most_relevant, object),
    )
