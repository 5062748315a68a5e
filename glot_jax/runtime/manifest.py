"""An exported folder: all that it holds besides the graph, and the checks that it is whole."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import numpy as np
import tokenizers

from glot_jax.errors import GlotError, check_integer
from glot_jax.text.answers import HeadAnswers, fields_as_json, from_json_fields
from glot_jax.text.reader import TextReader
from glot_jax.text.tokenizer import Tokenizer
from glot_jax.text.unfamiliarity import Summary
from glot_jax.version import __version__

GRAPH, CONFIG, TOKENIZER, SUMMARIES = "model.onnx", "config.json", "tokenizer.json", "familiarity.npz"
# The name of the one head that an estimator exports.
DEFAULT_HEAD = "default"
# A change to the config, or to the graph's inputs and outputs, takes a new version if a release would misread it.
_FORMAT, VERSION = "glot-jax export", 2
_KINDS = {kind.kind: kind for kind in get_args(HeadAnswers)}
_BYTES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Description:
    backbone: str
    reader: TextReader
    # False where a recipe leaves the prompt's tokens out of its pooling.
    pools_prompt: bool
    # How a pair is read: "joint" or "apart"; None for heads of single texts.
    pairs: str | None
    # In the order of the graph's outputs.
    heads: Mapping[str, HeadAnswers]
    summaries: Mapping[str, Summary]
    # What the export noted of the graph.
    graph: Mapping[str, Any]
    # By head, the columns of a file that its training was told to read.
    text_columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # The classifiers whose probabilities are not calibrated. Version 1 does not say.
    uncalibrated: Sequence[str] = ()


def write_description(folder: Path, description: Description) -> None:
    """The config comes last, and holds a checksum of every other file that is in the folder by then."""
    reader = description.reader
    (folder / TOKENIZER).write_bytes(reader.tokenizer.backend.to_str().encode())
    if description.summaries:
        summaries = description.summaries.items()
        arrays = {f"{head}.{name}": array for head, summary in summaries for name, array in summary._asdict().items()}
        np.savez(folder / SUMMARIES, **arrays)
    config = {
        "format": _FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "backbone": description.backbone,
        "graph": description.graph,
        # The graph was traced for rows up to this length.
        "longest_row": reader.max_length,
        "tokenizer": reader.tokenizer.settings | {"chat_template": None},
        "reading": reader.settings,
        "pools_prompt": description.pools_prompt,
        "pairs": description.pairs,
        # A list, since tools that rewrite JSON may sort an object's keys.
        "heads": [{"name": name} | _head_settings(head) for name, head in description.heads.items()],
        "text_columns": description.text_columns,
        "uncalibrated": description.uncalibrated,
        "crc32": {file.name: _checksum(file) for file in sorted(folder.iterdir()) if file.name != CONFIG},
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=2))


def read_description(folder: Path) -> Description:
    config = _read_config(folder)
    try:
        if config["version"] > VERSION:
            raise GlotError(
                f"{folder} is an export of version {config['version']}, and this release reads up to {VERSION}; "
                "upgrade glot_jax"
            )
        _check_files(folder, config["crc32"])
        tokenizer = _read_tokenizer(folder / TOKENIZER, config["tokenizer"])
        heads = {settings["name"]: from_json_fields(_KINDS[settings["kind"]], settings) for settings in config["heads"]}
        if not heads:
            raise damaged(folder, f"{CONFIG} names no head")
        summaries = _read_summaries(folder / SUMMARIES, list(heads)) if SUMMARIES in config["crc32"] else {}
        reader = TextReader(tokenizer, **config["reading"])
        _check_max_length(folder, reader, config.get("longest_row"))
        return Description(
            backbone=config["backbone"],
            reader=reader,
            pools_prompt=config["pools_prompt"],
            pairs=config["pairs"],
            heads=heads,
            summaries=summaries,
            graph=config["graph"],
            text_columns={head: dict(columns) for head, columns in config.get("text_columns", {}).items()},
            uncalibrated=list(config.get("uncalibrated", ())),
        )
    except GlotError:
        raise
    except OSError as error:
        raise _unreadable(error) from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:  # Only the config has no checksum.
        raise damaged(folder, f"{CONFIG} lacks {error}" if isinstance(error, KeyError) else error) from error


def is_export(folder: Path) -> bool:
    try:
        _read_config(folder)
    except GlotError:
        return False
    return True


def damaged(folder: Path, cause: object) -> GlotError:
    return GlotError(f"the export in {folder} is damaged: {' '.join(str(cause).split())}; copy it or export it again")


def cannot_open(file: Path, library: ModuleType, cause: Exception) -> GlotError:
    """For a file that has passed its checksum."""
    return GlotError(
        f"{file} is whole, but {library.__name__} {library.__version__} cannot open it: "
        f"{' '.join(str(cause).split())}; install a version that glot-jax's requirements-serve.txt allows"
    )


def _unreadable(error: OSError) -> GlotError:
    return GlotError(f"cannot read {error.filename}: {error.strerror}; check its owner and its permissions")


def _read_tokenizer(file: Path, settings: dict[str, Any]) -> Tokenizer:
    if settings.keys() != {setting.name for setting in fields(Tokenizer)[1:]}:
        raise damaged(file.parent, f"{CONFIG} has other settings for the tokenizer than an export writes")
    contents = file.read_text(encoding="utf-8")
    try:
        return Tokenizer.from_json(contents, settings)
    except Exception as error:  # tokenizers raises Exception.
        raise cannot_open(file, tokenizers, error) from error


def _check_max_length(folder: Path, reader: TextReader, longest_row: int | None) -> None:
    """An early export does not note its longest row."""
    name = f"max_length in {folder / CONFIG}"
    check_integer(name, reader.max_length, reader.tokenizer.num_special_tokens_to_add() + 1)
    if longest_row is not None and reader.max_length > longest_row:
        raise GlotError(
            f"{name} is {reader.max_length}, but the graph reads at most {longest_row} tokens at once; "
            "put it back, or export a model that was fitted with that max_length"
        )


def _read_config(folder: Path) -> dict[str, Any]:
    not_exported = f"{folder} is not an exported folder; write one with `glot export`, or an estimator's export"
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise GlotError(not_exported) from error
    except OSError as error:
        raise _unreadable(error) from error
    except ValueError as error:
        raise damaged(folder, f"{CONFIG} cannot be read: {error}") from error
    if not isinstance(config, dict) or config.get("format") != _FORMAT:
        raise GlotError(not_exported)
    return config


def _check_files(folder: Path, checksums: Mapping[str, int]) -> None:
    """A graph with some wrong weights, or that of an earlier export, would run and give wrong answers."""
    present = {file.name for file in folder.iterdir() if file.is_file()}
    for name, checksum in checksums.items():
        if name not in present:
            raise damaged(folder, f"{name} is missing")
        if _checksum(folder / name) != checksum:
            raise damaged(folder, f"{name} does not match its checksum")


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while part := stream.read(_BYTES_AT_ONCE):
            checksum = zlib.crc32(part, checksum)
    return checksum


def _head_settings(head: HeadAnswers) -> dict[str, Any]:
    return {"kind": head.kind} | fields_as_json(head, _KINDS[head.kind])


def _read_summaries(file: Path, heads: list[str]) -> dict[str, Summary]:
    with np.load(file, allow_pickle=False) as arrays:
        summaries = {}
        for head in heads:
            own = {name: arrays[f"{head}.{name}"] for name in Summary._fields if f"{head}.{name}" in arrays.files}
            if own:
                summaries[head] = Summary(**own)
        return summaries
