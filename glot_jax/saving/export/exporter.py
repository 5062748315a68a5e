"""Writes estimators, backbone included, as a folder that `glot_jax.runtime` answers from, and checks it first."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

from glot_jax import runtime
from glot_jax.adapters import Copies
from glot_jax.addresses import refuse_address
from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.hosts import json_from_first_host, on_first_host
from glot_jax.pipeline import Pipeline
from glot_jax.runtime.manifest import GRAPH
from glot_jax.runtime.model import Result
from glot_jax.saving.export.agreement import exceeded_limit, how_far_moved
from glot_jax.saving.export.describing import check_exportable, write_tokenizer_and_config
from glot_jax.saving.export.destination import exporting_to
from glot_jax.saving.export.samples import SHORT_TEXTS, VARIED_TEXTS
from glot_jax.saving.privacy import warn_if_few_rows
from glot_jax.tables.reading import inputs_of
from glot_jax.tasks.base import Outputs, Task
from glot_jax.text.inputs import Text, as_inputs, backbone_inputs

# A share of the outputs' size. Rounding alone moves them less, even where it changes one of GLOT's edges.
_MOST_ERROR = 5e-3
# Other numbers than the estimator's are judged on at least this many texts.
_TEXTS_TO_JUDGE = len(VARIED_TEXTS)


def export(
    estimators: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    int8: bool = False,
    overwrite: bool = False,
    texts: Any = None,
) -> dict[str, Any]:
    """Writes several fitted estimators as one ONNX model, in which they share one pass of their backbone.

    The folder is checked against the estimators before it replaces anything. `glot_jax.runtime.load` opens it.

    Args:
        estimators: By the names that their results are to have. They must have one backbone, and read texts alike.
        folder: A new or empty folder, or one that an earlier export was written to.
        int8: Rounds the backbone's products to 8 bits, which is quicker. It is refused if the outputs move far.
        overwrite: Write into any other folder, and replace its files that have the names of the export's.
        texts: The texts or pairs to check it on; by default some built-in ones.

    Returns:
        "bytes", the export's size; "texts", how many it was checked on; and "moved", for each head, how far its outputs
        to those lie from the estimator's. "moved" holds the "largest_difference" and the "mean_difference" in
        probabilities, numbers or vectors; "share_changed", the fraction of texts whose labels changed;
        "relative_error", the root mean square of the differences divided by the outputs' spread among the texts; and
        for a sentence encoder "least_cosine", the lowest cosine between a text's two vectors.
    """
    if not isinstance(estimators, Mapping) or not all(hasattr(type(one), "pipeline_") for one in estimators.values()):
        raise GlotError(f'export takes estimators by name, as in {{"intent": classifier}}; got {estimators!r:.60}')
    refuse_address(folder, "an export")
    check_exportable(estimators)
    _check_one_network({name: estimator.pipeline_ for name, estimator in estimators.items()})
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise GlotError("export needs onnx and onnxruntime; install them, or the extra glot-jax[onnx]")
    report: dict[str, Any] = {}
    on_first_host(lambda: report.update(_export(estimators, Path(folder).expanduser(), bool(int8), overwrite, texts)))
    return json_from_first_host(report)


def _export(estimators: Mapping[str, Any], folder: Path, int8: bool, overwrite: bool, texts: Any) -> dict[str, Any]:
    given = {name: estimator.pipeline_ for name, estimator in estimators.items()}
    rounded = {name: pipeline for name, pipeline in given.items() if pipeline.backbone.numerics != "float32"}
    first = next(iter(given.values()))
    examples = _samples(first) if texts is None else _checked_texts(first.task, texts)
    has_enough = len(set(examples)) >= _TEXTS_TO_JUDGE
    if (int8 or rounded) and not has_enough:
        examples = _topped_up(first.task, examples)
    inputs, exact = backbone_inputs(examples, first.task.pairs), _in_float32(given)

    def written(draft: Path, int8: bool) -> dict[str, Result]:
        _write_graph(draft / GRAPH, exact, int8)
        write_tokenizer_and_config(draft, estimators, {"int8": int8})
        return _run(draft, examples)

    with exporting_to(folder, overwrite) as draft:
        # The check is of float32, in which any difference is a fault.
        found, expected = written(draft, int8=False), {}
        with jax.default_matmul_precision("highest"), _quietly():
            for name, pipeline in exact.items():
                expected[name] = pipeline.outputs(inputs, progress=False)
                _check(name, found[name].outputs, expected[name])
                if not pipeline.head.share and (vectors := found[name].vectors) is not None:
                    _check(name, vectors, pipeline.vectors(inputs, progress=False).reshape(vectors.shape))
        if int8:
            found = written(draft, int8=True)
        with _quietly():
            expected |= {name: pipeline.outputs(inputs, progress=False) for name, pipeline in rounded.items()}
        moved = {name: how_far_moved(given[name].task, found[name].outputs, expected[name]) for name in given}
        for name in given if int8 else rounded:
            if fault := exceeded_limit(moved[name], on_users_texts=has_enough):
                raise _moved_too_far(name, given[name].backbone, fault, int8, has_enough)
        size = sum(file.stat().st_size for file in draft.iterdir())
    for name, estimator in estimators.items():
        warn_if_few_rows(f"the head {name}", getattr(estimator, "report_", {}))
    return {"bytes": size, "texts": len(examples), "moved": moved}


def _check_one_network(pipelines: Mapping[str, Pipeline]) -> None:
    (first, shared), *others = pipelines.items()
    for name, own in others:
        cause = _difference_in_network(first, shared, name, own)
        if cause is not None:
            raise GlotError(f"{first} and {name} cannot share a pass, since {cause}; export each by itself")


def _difference_in_network(first: str, shared: Pipeline, name: str, own: Pipeline) -> str | None:
    if own.backbone.digest != shared.backbone.digest:
        return f"their backbones differ ({shared.backbone.name} and {own.backbone.name})"
    if own.trained.adapter is not shared.trained.adapter:
        return f"{first if own.config.adapt is None else name} has trained a part of the backbone"
    if own.config.plugin != shared.config.plugin and own.reader.store_salt(0) != shared.reader.store_salt(0):
        return "their plug-ins differ"
    return None


def _in_float32(pipelines: Mapping[str, Pipeline]) -> dict[str, Pipeline]:
    """Those that name one checkpoint get one backbone, so that its weights load once."""
    backbones: dict[tuple[str, str | None], Backbone] = {}
    found = dict(pipelines)
    for name, pipeline in pipelines.items():
        own = pipeline.backbone
        if (place := (own.name, own.revision)) not in backbones:
            backbones[place] = own if own.dtype == "float32" else Backbone.from_pin(own.pin | {"dtype": "float32"})
        if backbones[place] is not own:
            trained = nnx.clone(pipeline.trained)
            for _, part in nnx.iter_modules(trained):
                if isinstance(part, Copies | nnx.Embed):
                    part.dtype = np.dtype(np.float32)
            found[name] = replace(pipeline, backbone=backbones[place], trained=trained)
    return found


def _write_graph(file: Path, pipelines: Mapping[str, Pipeline], int8: bool) -> None:
    from glot_jax.saving.export.traced import write_graph

    try:
        write_graph(file, list(pipelines.values()), int8)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A user's own code may raise anything when its arrays have free sizes.
        (name, pipeline), *others = pipelines.items()
        if others:
            for one in pipelines.items():
                _write_graph(file, dict([one]), int8)  # The first that fails alone is the one to name.
        config, cause = pipeline.config, str(error).strip().partition("\n")[0].rstrip(".")
        plugin = "" if config.plugin is None else f" and the plug-in {config.plugin.name}"
        raise GlotError(
            f"cannot export the head {name}, with the pooler {config.pooler.name}{plugin}: {cause:.200}; "
            "write it with other operations and for any length, or serve the estimator itself"
        ) from error


def _run(draft: Path, examples: Sequence[Text]) -> dict[str, Result]:
    try:
        model = runtime.load(draft)
        return model.run([model.tokenize(examples)])[0]
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        cause = " ".join(str(error.__cause__ or error).split())
        raise GlotError(f"nothing was exported, since the converted model does not run: {cause:.300}") from error


def _samples(pipeline: Pipeline) -> Sequence[Text]:
    """The long one needs windows, unless those are so long that reading one would hold up the export."""
    words = cycle(" ".join(SHORT_TEXTS).split())
    long_text = " ".join(islice(words, min(pipeline.reader.max_length, DENSE_LIMIT) + 1))
    return _as_examples(pipeline.task, [*SHORT_TEXTS, long_text])


def _topped_up(task: Task, examples: Sequence[Text]) -> Sequence[Text]:
    """With built-in ones, until enough of them differ."""
    known = set(examples)
    further = [example for example in _as_examples(task, VARIED_TEXTS) if example not in known]
    return [*examples, *further[: _TEXTS_TO_JUDGE - len(known)]]


def _as_examples(task: Task, texts: Sequence[str]) -> Sequence[Text]:
    if task.pairs is None:
        return texts
    return list(zip(texts, [*texts[1:], texts[0]], strict=True))


def _checked_texts(task: Task, texts: Any) -> Sequence[Text]:
    examples = as_inputs(inputs_of(texts, task.pairs is not None), task.pairs is not None, "model")
    if not examples:
        raise GlotError("there are no texts to check the export on")
    return examples


def _quietly() -> AbstractContextManager[None]:
    """That a text of the check was cut is no news to the user."""
    return warnings.catch_warnings(action="ignore", category=GlotWarning)


def _check(name: str, found: Outputs, expected: Outputs) -> None:
    error = np.abs(found - expected).max()
    if not error <= _MOST_ERROR * np.abs(expected).max() + 1e-6:
        raise GlotError(
            f"the head {name} gives outputs up to {error:.3g} from the estimator's once it is converted, so nothing "
            "was exported; a pooler of your own must not let a text's vector depend on padding or on other texts"
        )


def _moved_too_far(name: str, backbone: Backbone, fault: str, int8: bool, on_users_texts: bool) -> GlotError:
    if int8:
        cause, cure = "int8", "export it without int8"
    else:
        cause, cure = f"float32 in place of {backbone.numerics}", "train it with the backbone in float32"
    if not on_users_texts:
        cure += f", or have it judged on at least {_TEXTS_TO_JUDGE} texts of your own, with --texts or texts="
    return GlotError(f"the head {name} was not exported, since {cause} {fault}; {cure}")
