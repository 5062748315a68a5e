"""Contrastive training on a task's pairs, and then MTEB's tasks by the paper's protocol, or SciFact by ours."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset, DatasetDict

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.glot.protocol import EPOCHS, papers_pooler
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task
from glot_jax.errors import check_choice
from glot_jax.pipeline import storing_states
from glot_jax.tables.benchmarks import BENCHMARKS

# As a third party's replication names them. MTEB has later versions of three, whose scores are not comparable.
MTEB = "EmotionClassification SciFact RedditClustering AskUbuntuDupQuestions STS12 TwitterSemEval2015 SummEval".split()
UNTRAINED, WITH_FLOOR = ", untrained", ", with its baseline"
# Roughly: the pairs, and the tokens of each.
_PAIRS = {"msmarco": (503_000, 85), "all_nli": (314_000, 27)}
_MTEB_TOKENS, _SCIFACT_TOKENS = 8_000_000, 1_500_000


class Recipe(NamedTuple):
    learning_rate: float
    gnn_layers: int
    tau: float

    @property
    def suffix(self) -> str:
        """Of its variants' names, so that one table can hold several recipes."""
        return "" if self == ON_GLUE else f" (rate {self.learning_rate:g}, {self.gnn_layers} layers, τ {self.tau:g})"


# The authors'. That for MTEB is from their run on Mistral-7B.
ON_GLUE = Recipe(learning_rate=2e-4, gnn_layers=2, tau=0.6)
ON_MTEB = Recipe(learning_rate=2e-5, gnn_layers=4, tau=0.3)


def on_mteb(
    setup: Setup,
    task: str,
    poolers: list[str],
    untrained: list[str],
    learning_rate: float,
    gnn_layers: int,
    tau: float,
    train_rows: int | None = None,
    test_rows: int | None = None,
) -> None:
    """With `test_rows`, on samples of the three tasks that are among our benchmarks; or else on all seven.

    Each of `poolers` trains, with a linear map after it. Those in `untrained` are scored as they are.
    """
    pairs, _ = scoring.sample(setup.read(task, "train"), train_rows)
    samples = _read_samples(setup, test_rows) if test_rows else {}
    # A release of MTEB pins its tasks' data.
    data = (pairs, samples, version("mteb"))
    record = setup.record(f"mteb/{task}", data, train=task, train_rows=len(pairs), test_rows=test_rows)
    suffix = Recipe(learning_rate=learning_rate, gnn_layers=gnn_layers, tau=tau).suffix
    training = replace(gj.Training.glot_paper(), learning_rate=learning_rate)
    variants = {
        name + suffix: {"pooler": papers_pooler(name, tau, gnn_layers=gnn_layers), "training": training}
        for name in poolers
    }
    cell = partial(_cell, setup, pairs, min(128, setup.backbone.max_length), partial(_mteb_scores, samples))
    scoring.fill(record, variants | _as_they_are(untrained), setup.seeds, cell, samples or MTEB)


def on_scifact(setup: Setup, task: str, poolers: list[str], floored: list[str], train_rows: int | None = None) -> None:
    pairs, _ = scoring.sample(setup.read(task, "train"), train_rows)
    scifact = BENCHMARKS["scifact"].collection("test", setup.data_dir)
    record = setup.record("retrieval/scifact", (pairs, vars(scifact)), train=task, train_rows=len(pairs))

    def score(encoder: gj.SentenceEncoder) -> dict[str, float]:
        encoder.keep_states(scifact.documents.values())
        return encoder.search(scifact)

    variants = {**scoring.with_poolers(poolers, training=scoring.NO_FLOOR), **_as_they_are(["mean"])}
    variants |= {name + WITH_FLOOR: settings for name, settings in scoring.with_poolers(floored).items()}
    scoring.fill(record, variants, setup.seeds, partial(_cell, setup, pairs, None, score), ["ndcg@10"])


def cost(model: Model, task: str, poolers: list[str], floored: list[str] | None = None, **size: Any) -> Cost:
    pairs, tokens = _PAIRS[task]
    scored = 200 * (size.get("test_rows") or 0) or (_MTEB_TOKENS if floored is None else _SCIFACT_TOKENS)
    sized = Task(task, "test", rows=(pairs, scored // tokens), tokens=tokens)
    variants = [*size.get("untrained", ["mean"]), *poolers, *(floored or [])]
    heads = heads_cost(model, sized, variants, size.get("train_rows"), EPOCHS)
    return heads.with_gnn_layers(size.get("gnn_layers", gj.poolers.GlotConfig.gnn_layers))


def _as_they_are(poolers: list[str]) -> dict[str, dict[str, Any]]:
    for name in poolers:  # `fit` would train any that has weights.
        check_choice("each of untrained", name, ("cls", "mean", "max"))
    training = gj.Training(standardise=False, floor=False)
    return {name + UNTRAINED: {"pooler": name, "projection": False, "training": training} for name in poolers}


def _cell(setup: Setup, pairs: Any, length: int | None, score: Callable[..., Any], settings: Any, seed: int) -> Any:
    encoder = gj.SentenceEncoder(setup.backbone, random_state=seed, max_length=length, long_texts="cut", **settings)
    return score(encoder.fit(pairs, callback=on_epoch))


def _read_samples(setup: Setup, rows: int) -> dict[str, Any]:
    """By task, the columns that MTEB expects. SciFact keeps all queries and relevant documents."""
    emotion = {split: scoring.sample(setup.read("emotion", split), rows) for split in ("train", "test")}
    pairs, scores = scoring.sample(setup.read("sts12", "test"), rows)
    first, second = zip(*pairs, strict=True)
    scifact = BENCHMARKS["scifact"].collection("test", setup.data_dir)
    relevant = dict.fromkeys(document for grades in scifact.grades.values() for document in grades)
    others = np.random.default_rng(0).permutation(list(scifact.documents)).tolist()
    documents = list(relevant | dict.fromkeys(others))[: max(rows, len(relevant))]
    return {
        "EmotionClassification": {split: {"text": x, "label": y} for split, (x, y) in emotion.items()},
        "SciFact": {
            "corpus": {document: scifact.documents[document] for document in documents},
            "queries": {query: scifact.queries[query] for query in scifact.grades},
            "relevant_docs": {query: dict.fromkeys(grades, 1) for query, grades in scifact.grades.items()},
        },
        "STS12": {"test": {"sentence1": first, "sentence2": second, "score": scores}},
    }


def _mteb_scores(samples: dict[str, Any], encoder: gj.SentenceEncoder) -> dict[str, float]:
    """Each task's main score. The texts' states are kept, since every other cell reads them too."""
    import mteb

    from glot_jax.integrations.mteb import MtebEncoder

    tasks = {name: mteb.get_task(name) for name in samples or MTEB}
    for name, sample in samples.items():
        if name == "SciFact":
            vars(tasks[name]).update({part: {"test": rows} for part, rows in sample.items()})
        else:
            tasks[name].dataset = DatasetDict({split: Dataset.from_dict(rows) for split, rows in sample.items()})
        tasks[name].data_loaded = True
    with storing_states():
        found = mteb.evaluate(
            MtebEncoder(encoder), [*tasks.values()], cache=None, co2_tracker=False, show_progress_bar=False
        )
    return {result.task_name: float(result.get_score()) for result in found.task_results}
