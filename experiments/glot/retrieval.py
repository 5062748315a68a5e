"""Contrastive training on a task's pairs, and then MTEB's tasks by the paper's protocol, or SciFact by ours."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from datasets import Dataset, DatasetDict

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.glot.protocol import EPOCHS, papers_pooler
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task
from glot_jax.pipeline import storing_states
from glot_jax.tables.benchmarks import BENCHMARKS

# As a third party's replication names them. MTEB has later versions of three, whose scores are not comparable.
MTEB = "EmotionClassification SciFact RedditClustering AskUbuntuDupQuestions STS12 TwitterSemEval2015 SummEval".split()
UNTRAINED, WITH_FLOOR = "mean, untrained", ", with the floor"
_UNTRAINED: dict[str, dict[str, Any]] = {
    UNTRAINED: {"pooler": "mean", "projection": False, "training": gj.Training(standardise=False, floor=False)}
}
# Roughly: the pairs, and the tokens of each.
_PAIRS = {"msmarco": (503_000, 85), "all_nli": (314_000, 27)}
_MTEB_TOKENS, _SCIFACT_TOKENS = 8_000_000, 1_500_000


def on_mteb(
    setup: Setup, task: str, poolers: list[str], train_rows: int | None = None, test_rows: int | None = None
) -> None:
    """With `test_rows`, on samples of the three tasks that are among our benchmarks; or else on all seven."""
    pairs, _ = scoring.sample(setup.read(task, "train"), train_rows)
    samples = _read_samples(setup, test_rows) if test_rows else {}
    # A release of MTEB pins its tasks' data.
    data = (pairs, samples, version("mteb"))
    record = setup.record(f"mteb/{task}", data, train=task, train_rows=len(pairs), test_rows=test_rows)
    variants = {name: {"pooler": papers_pooler(name), "training": gj.Training.glot_paper()} for name in poolers}
    cell = partial(_cell, setup, pairs, min(128, setup.backbone.max_length), partial(_mteb_scores, samples))
    scoring.fill(record, variants | _UNTRAINED, setup.seeds, cell, samples or MTEB)


def on_scifact(setup: Setup, task: str, poolers: list[str], floored: list[str], train_rows: int | None = None) -> None:
    pairs, _ = scoring.sample(setup.read(task, "train"), train_rows)
    scifact = BENCHMARKS["scifact"].collection("test", setup.data_dir)
    record = setup.record("retrieval/scifact", (pairs, vars(scifact)), train=task, train_rows=len(pairs))

    def score(encoder: gj.SentenceEncoder) -> dict[str, float]:
        encoder.keep_states(scifact.documents.values())
        return encoder.search(scifact)

    variants = {**scoring.with_poolers(poolers, training=scoring.NO_FLOOR), **_UNTRAINED}
    variants |= {name + WITH_FLOOR: settings for name, settings in scoring.with_poolers(floored).items()}
    scoring.fill(record, variants, setup.seeds, partial(_cell, setup, pairs, None, score), ["ndcg@10"])


def cost(model: Model, task: str, poolers: list[str], floored: list[str] | None = None, **rows: int) -> Cost:
    pairs, tokens = _PAIRS[task]
    scored = 200 * rows.get("test_rows", 0) or (_MTEB_TOKENS if floored is None else _SCIFACT_TOKENS)
    size = Task(task, "test", rows=(pairs, scored // tokens), tokens=tokens)
    return heads_cost(model, size, [UNTRAINED, *poolers, *(floored or [])], rows.get("train_rows"), EPOCHS)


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
