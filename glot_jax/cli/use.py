"""The commands that use a saved model: `glot evaluate`, `predict` and `embed`."""

import json
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from glot_jax.cli.options import AsJson, DataFile, LabelColumn, MovedBackbone, SavedModel, TextColumn
from glot_jax.cli.output import show_result
from glot_jax.cli.runtime import prepare_process
from glot_jax.errors import GlotError

if TYPE_CHECKING:
    from glot_jax import TextClassifier


def evaluate(
    folder: SavedModel,
    file: DataFile,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model on labelled texts."""
    from glot_jax.data.tables import read_labelled

    texts, labels = read_labelled(file, text_column, label_column)
    show_result({"rows": len(texts), "metrics": _load(folder, backbone).evaluate(texts, labels)}, as_json)


def predict(
    folder: SavedModel,
    file: DataFile,
    text_column: TextColumn = None,
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Print each row as JSON Lines, with its prediction and that label's probability added."""
    from glot_jax.data.tables import read_table

    table = read_table(file)
    texts = table.texts(text_column)
    model = _load(folder, backbone)
    probabilities = model.predict_proba(texts)
    new_columns = [_free_name(name, table.columns) for name in ("prediction", "probability")]
    answers = zip(model.classes_[probabilities.argmax(1)].tolist(), probabilities.max(1).tolist(), strict=True)
    rows = [
        row | dict(zip(new_columns, new, strict=True)) for row, new in zip(table.rows.values(), answers, strict=True)
    ]
    for line in [{"predictions": rows}] if as_json else rows:
        print(json.dumps(line))


def embed(
    folder: SavedModel,
    file: DataFile,
    out: Annotated[Path, Option(help="The .npy file to write.")],
    text_column: TextColumn = None,
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Write each text's pooled vector, in order, as a NumPy array."""
    import numpy as np

    from glot_jax.data.tables import read_table

    if out.suffix != ".npy" or out.is_dir() or not out.parent.is_dir():
        raise GlotError(f"--out must name a .npy file in a folder that exists; got {out}")
    texts = read_table(file).texts(text_column)
    vectors = _load(folder, backbone).encode(texts)
    np.save(out, vectors, allow_pickle=False)
    show_result({"rows": len(vectors), "width": vectors.shape[1], "out": str(out)}, as_json)


def _load(folder: Path, backbone: str | None) -> "TextClassifier":
    prepare_process()
    from glot_jax import load

    return load(folder, backbone=backbone)


def _free_name(name: str, taken: list[str]) -> str:
    """A column of the user's is never overwritten."""
    return name if name not in taken else next(new for n in count(2) if (new := f"{name}_{n}") not in taken)
