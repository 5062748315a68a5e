"""What an exported folder says of its estimators: how they read texts, and how their outputs become answers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glot_jax.errors import GlotError
from glot_jax.pipeline import Pipeline
from glot_jax.runtime.manifest import Description, write_description
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.report_in_words import is_calibrated
from glot_jax.tasks.base import PAIR_PARTS

_HEAD_NAME = re.compile(r"[\w-]+", re.ASCII)
_INPUTS = {None: "single texts", "joint": "pairs as one input", "apart": "the texts of a pair apart"}


def check_exportable(estimators: Mapping[str, Any]) -> None:
    """Refuses those whose texts the runtime could not read, or not all in one way."""
    if not estimators:
        raise GlotError("there is no model to export")
    for name, estimator in estimators.items():
        if not isinstance(name, str) or not _HEAD_NAME.fullmatch(name):
            raise GlotError(f"a head's name may hold only ASCII letters, digits, _ and -; got {name!r:.60}")
        pipeline = estimator.pipeline_
        if not pipeline.reads_texts:
            raise GlotError("a model of your own States has no backbone to export; use its model_")
        if (tokenizer := pipeline.backbone.plain_tokenizer).runs_in_python:
            raise GlotError(
                f"cannot export {pipeline.backbone.name}: its tokenizer, {type(tokenizer.backend.theirs).__name__}, "
                "runs in Python, and an exported model has only the tokenizers library; train on another backbone"
            )
    (first, shared), *others = ((name, _reading(estimator.pipeline_)) for name, estimator in estimators.items())
    for name, own in others:
        differing = [setting for setting in own if own[setting] != shared[setting]]
        if differing:
            setting = differing[0]
            values = "" if setting == "tokenizer" else f" ({shared[setting]!r:.60} and {own[setting]!r:.60})"
            raise GlotError(
                f"{first} and {name} cannot share a pass, since they differ in {setting}{values}; "
                "train them alike, or export each by itself"
            )


def write_tokenizer_and_config(folder: Path, estimators: Mapping[str, Any], graph: Mapping[str, Any]) -> None:
    """Call it once the graph is in the folder, since the config holds the other files' checksums."""
    check_exportable(estimators)
    fitted = {name: estimator._ready() for name, estimator in estimators.items()}  # noqa: SLF001
    pipelines = [one.pipeline for one in fitted.values()]
    backbone = pipelines[0].backbone
    heads = {
        name: estimators[name].answers_ if one.pipeline.task.gives_vectors else one.pipeline.task
        for name, one in fitted.items()
    }
    description = Description(
        # A folder's path is of no use, and no business, to those who get the export.
        backbone.name if backbone.revision else Path(backbone.name).name,
        pipelines[0].reader.text,
        pools_prompt=all(one.config.pools_prompt(one.backbone) for one in pipelines),
        pairs=_pairs(pipelines[0]),
        heads=heads,
        summaries={name: one.familiar.summarised() for name, one in fitted.items() if one.familiar is not None},
        graph=graph,
        text_columns={name: one.text_columns for name, one in fitted.items() if one.text_columns},
        uncalibrated=[name for name, one in fitted.items() if _only_ranks(one)],
    )
    write_description(folder, description)


def _only_ranks(fitted: Fitted) -> bool:
    return fitted.pipeline.task.gives_probabilities and not is_calibrated(fitted.report)


def _pairs(pipeline: Pipeline) -> str | None:
    return "apart" if pipeline.task.pairs in PAIR_PARTS else pipeline.task.pairs


def _reading(pipeline: Pipeline) -> dict[str, Any]:
    """Under the names that users know."""
    reader = pipeline.reader.text
    return {
        "what they read": _INPUTS[_pairs(pipeline)],
        "long_texts": pipeline.config.long_texts,
        **reader.settings,
        "tokenizer": (reader.tokenizer.backend.to_str(), reader.tokenizer.settings),
    }
