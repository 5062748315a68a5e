"""Contrastive training, then retrieval on DATA/scifact; or, with --mteb-task, any of MTEB's tasks."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import typer

import glot_jax as gj
from experiments import heads
from experiments.files import read_columns
from experiments.options import MINILM, Setup, command
from experiments.records import files_digest

UNTRAINED = "mean, untrained"
WITH_FLOOR = ", with the floor"
_AS_IT_COMES = {"pooler": "mean", "projection": False, "training": gj.Training(standardise=False, floor=False)}


def main(
    setup: Setup,
    pooler: list[str] = heads.TOKEN_POOLERS,
    train: str = typer.Option("all_nli", help="all_nli, or the paper's msmarco."),
    train_rows: int | None = None,
    mteb_task: list[str] = typer.Option([], help="Such as EmotionClassification, SciFact or AskUbuntuDupQuestions."),
) -> None:
    if not mteb_task and setup.data_dir is None:
        raise typer.BadParameter("give --data-dir, or --mteb-task SciFact to read the hub")
    pairs, _ = heads.sample(setup.read(train, "train"), train_rows)
    # A release of MTEB pins its tasks' data.
    scored = version("mteb") if mteb_task else files_digest(Path(str(setup.data_dir), "scifact").rglob("*.*"))
    name = f"retrieval/{'-'.join(mteb_task) or 'scifact'}"
    record = setup.record(name, (pairs, scored), train=train, train_rows=len(pairs))

    def run(settings: dict[str, Any], seed: int) -> dict[str, float]:
        encoder = gj.SentenceEncoder(setup.backbone, random_state=seed, long_texts="cut", **settings).fit(pairs)
        return _on_mteb(encoder, mteb_task) if mteb_task else _on_scifact(encoder, setup)

    variants = {UNTRAINED: _AS_IT_COMES, **heads.with_poolers(pooler, training=heads.NO_FLOOR)}
    variants |= {name + WITH_FLOOR: settings for name, settings in heads.with_poolers(pooler).items()}
    heads.fill(record, variants, setup.seeds, run, mteb_task or ["ndcg@10"])


def _on_scifact(encoder: gj.SentenceEncoder, setup: Setup) -> dict[str, float]:
    assert setup.data_dir is not None
    documents = zip(*read_columns(setup.data_dir / "scifact/corpus.jsonl", "title", "text"), strict=True)
    encoder.keep_states([f"{title} {text}".strip() for title, text in documents])
    return encoder.evaluate_retrieval(setup.data_dir / "scifact")


def _on_mteb(encoder: gj.SentenceEncoder, tasks: list[str]) -> dict[str, float]:
    import mteb

    from glot_jax.integrations.mteb import MtebEncoder

    found = mteb.evaluate(MtebEncoder(encoder), mteb.get_tasks(tasks=tasks, languages=["eng"]), cache=None)
    return {result.task_name: float(result.get_score()) for result in found.task_results}


app = command(main, MINILM)
if __name__ == "__main__":
    app()
