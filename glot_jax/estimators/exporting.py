"""Writes estimators, backbone included, as a folder that `glot_jax.runtime` answers from, and checks it first."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
from glot_jax.backbones.backbone import Backbone
from glot_jax.data.reading import inputs_of
from glot_jax.data.texts import Text, as_inputs, backbone_inputs
from glot_jax.devices import json_from_first_host, on_first_host
from glot_jax.errors import GlotError, GlotWarning, writing_to
from glot_jax.estimators.describing import check_exportable, write_tokenizer_and_config
from glot_jax.estimators.predict import Pipeline
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.runtime.answers import LabelAnswers
from glot_jax.runtime.folder import CONFIG, GRAPH, is_export
from glot_jax.runtime.model import Result
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.embedding import Embedding

_SAMPLES = (
    "Thanks!",
    "Where is my parcel?",
    "I was charged twice, and would like my money back.",
    "The film was slow at first, but its last hour is a delight.",
    "Could you move Tuesday's meeting to 9:30?",
    "The café reopens on 3 May.",
    "Nothing works since the update.",
    "Prices rose by 4% last year, while wages stood still.",
)
# A share of the outputs' size. Rounding alone moves them less, even where it changes one of GLOT's edges.
_MOST_ERROR = 5e-3
# Outputs that move by this share of their size, on average, are warned of.
_MOST_MOVED = 0.2
# So is a change in this share of the labels, where there are enough texts to tell.
_MOST_CHANGED, _TEXTS_TO_COUNT = 0.1, 100
_DRAFT = ".draft-"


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
        estimators: By the names that their answers are to have. They must have one backbone, and read texts alike.
        folder: A new or empty folder, or an earlier export.
        int8: Rounds the backbone's products to 8 bits, which is quicker and moves the answers a little.
        overwrite: Write into a folder that holds other files, and replace any that has the name of one of the export's.
        texts: The texts or pairs to check it on; by default a few short ones and a long one.

    Returns:
        "bytes", the export's size; "texts", how many it was checked on; and "moved", for each head, how far its answers
        to those lie from the estimator's.
    """
    if not isinstance(estimators, Mapping) or not all(hasattr(type(one), "pipeline_") for one in estimators.values()):
        raise GlotError(f'export takes estimators by name, as in {{"intent": classifier}}; got {estimators!r:.60}')
    check_exportable(estimators)
    _check_one_network({name: estimator.pipeline_ for name, estimator in estimators.items()})
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise GlotError("export needs onnx and onnxruntime; install them, or the extra glot-jax[onnx]")
    report: dict[str, Any] = {}
    on_first_host(lambda: report.update(_export(estimators, Path(folder).expanduser(), bool(int8), overwrite, texts)))
    return json_from_first_host(report)


def _export(estimators: Mapping[str, Any], folder: Path, int8: bool, overwrite: bool, texts: Any) -> dict[str, Any]:
    _check_destination(folder, overwrite)
    given = {name: estimator.pipeline_ for name, estimator in estimators.items()}
    first = next(iter(given.values()))
    examples = _samples(first) if texts is None else _checked_texts(first.task, texts)
    inputs, exact = backbone_inputs(examples, first.task.pairs), _in_float32(given)

    def written(draft: Path, int8: bool) -> dict[str, Result]:
        _write_graph(draft / GRAPH, exact, int8)
        write_tokenizer_and_config(draft, estimators, {"int8": int8})
        return _run(draft, examples)

    with _draft_of(folder) as draft:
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
        rounded = {name: pipeline for name, pipeline in given.items() if pipeline.backbone.numerics != "float32"}
        with _quietly():
            expected |= {name: pipeline.outputs(inputs, progress=False) for name, pipeline in rounded.items()}
        moved = {name: _moved(name, given[name].task, found[name].outputs, expected[name]) for name in given}
        size = sum(file.stat().st_size for file in draft.iterdir())
        _check_destination(folder, overwrite)  # Again, since the user may have put files there during the work.
        _publish(draft, folder)
    return {"bytes": size, "texts": len(examples), "moved": moved}


def _check_one_network(pipelines: Mapping[str, Pipeline]) -> None:
    (first, shared), *others = pipelines.items()
    for name, own in others:
        if own.backbone.digest != shared.backbone.digest:
            cause = f"their backbones differ ({shared.backbone.name} and {own.backbone.name})"
        elif own.trained.adapter is not shared.trained.adapter:
            cause = f"{first if own.config.adapt is None else name} has trained a part of the backbone"
        elif own.config.plugin != shared.config.plugin and own.reader.store_salt(0) != shared.reader.store_salt(0):
            cause = "their plug-ins differ"
        else:
            continue
        raise GlotError(f"{first} and {name} cannot share a pass, since {cause}; export each by itself")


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
    from glot_jax.estimators.onnx_graph import write_graph

    try:
        write_graph(file, list(pipelines.values()), int8)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A user's own code may raise anything when its arrays have free sizes.
        (name, pipeline), *others = pipelines.items()
        for one in pipelines.items() if others else ():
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
        raise GlotError(f"nothing was exported, since the converted model does not answer: {cause:.300}") from error


def _samples(pipeline: Pipeline) -> Sequence[Text]:
    """The long one needs windows, unless those are so long that reading one would hold up the export."""
    words = cycle(" ".join(_SAMPLES).split())
    texts = [*_SAMPLES, " ".join(islice(words, min(pipeline.reader.max_length, DENSE_LIMIT) + 1))]
    return texts if pipeline.task.pairs is None else list(zip(texts, texts[1:] + texts[:1], strict=True))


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


def _moved(name: str, task: Any, found: Outputs, expected: Outputs) -> dict[str, float]:
    """In the terms that the task's answers have."""
    moves = np.abs(task.answers(found) - task.answers(expected))
    figures = {"largest_difference": float(moves.max()), "mean_difference": float(moves.mean())}
    if isinstance(task, LabelAnswers):
        is_changed = task.decisions(found) != task.decisions(expected)
        figures["share_changed"] = float(is_changed.reshape(len(found), -1).any(1).mean())
    if isinstance(task, Embedding):
        norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        figures["least_cosine"] = float(np.min((found * expected).sum(1)[norms > 0] / norms[norms > 0], initial=1))
    changes_many = len(found) >= _TEXTS_TO_COUNT and figures.get("share_changed", 0) > _MOST_CHANGED
    if changes_many or np.abs(found - expected).mean() > _MOST_MOVED * np.abs(expected).mean():
        message = f"the exported head {name} answers far from its estimator; score it on labelled texts before using it"
        warnings.warn(message, GlotWarning, stacklevel=1)
    return figures


def _check_destination(folder: Path, overwrite: bool) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise GlotError(f"cannot export to {folder}: {existing} is a file; name a folder")
    if existing == folder and not overwrite and not is_export(folder):
        for path in sorted(path for path in folder.iterdir() if not path.name.startswith(_DRAFT)):
            raise GlotError(
                f"{folder} holds {path.name}, and is not an export; name another folder, or pass --overwrite, "
                "or overwrite=True in Python"
            )


@contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    """An empty folder on the same file system: inside one that exists, which may be a mount, and else beside it."""
    place = folder if folder.exists() else folder.resolve().parent
    with writing_to(folder):
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=place) as holder:
            (draft := Path(holder, "export")).mkdir()
            yield draft


def _publish(draft: Path, folder: Path) -> None:
    """A new folder appears at once. In another, only an export's own files are replaced: all of them, or none."""
    if not folder.exists():
        draft.rename(folder.resolve())
        return
    names = sorted((file.name for file in draft.iterdir()), key=lambda name: name == CONFIG)
    earlier = json.loads((folder / CONFIG).read_bytes()).get("crc32", ()) if is_export(folder) else ()
    moves = [
        (file, draft.with_name(f"old-{file.name}")) for file in folder.iterdir() if file.name in (*names, *earlier)
    ]
    for file, _ in moves:
        if file.is_dir():
            raise GlotError(f"cannot export to {folder}: its {file.name} is a folder")
    with ExitStack() as undo:
        for source, target in [*moves, *((draft / name, folder / name) for name in names)]:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
