"""The commands that use a saved model: `glot evaluate`, `predict` and `embed`."""

import json
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glot_jax.cli.options import (
    AsJson,
    DataFile,
    LabelColumn,
    MovedBackbone,
    NegativeColumn,
    PairColumn,
    SavedModel,
    TextColumn,
)
from glot_jax.cli.output import show_result
from glot_jax.cli.runtime import prepare_process
from glot_jax.errors import GlotError

if TYPE_CHECKING:
    from glot_jax.data.tables import Table


def evaluate(
    folder: SavedModel,
    file: Annotated[
        Path, Argument(metavar="FILE", help="A JSON Lines file; or, for retrieval, a folder in BEIR's layout.")
    ],
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    negative_column: NegativeColumn = None,
    split: Annotated[str, Option(help="Which of a BEIR folder's judgements to use.")] = "test",
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model on labelled texts or pairs, or on a retrieval collection."""
    from glot_jax.data.tables import Columns, read_table

    if file.is_dir():
        if _is_classifier(model := _load(folder, backbone)):
            raise GlotError(f"{file} is a folder; retrieval needs a sentence encoder, and {folder} holds a classifier")
        show_result({"split": split, "metrics": model.evaluate_retrieval(file, split)}, as_json)
        return
    table = read_table(file, Columns(text_column, pair_column, label_column, negative_column), may_be_empty=False)
    if _is_classifier(model := _load(folder, backbone)):
        examples = _inputs(model, table), table.labels()
    else:
        examples = table.examples(table.encoder_objective, pairs=True)
    show_result({"rows": len(table.rows), "metrics": model.evaluate(*examples)}, as_json)


def predict(
    folder: SavedModel,
    file: DataFile,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Print each row as JSON Lines, with its prediction and that label's probability added, or its pair's cosine."""
    from glot_jax.data.tables import Columns, read_table

    table = read_table(file, Columns(text_column, pair_column))
    if _is_classifier(model := _load(folder, backbone)):
        probabilities = model.predict_proba(_inputs(model, table))
        answers = {"prediction": model.classes_[probabilities.argmax(1)], "probability": probabilities.max(1)}
    else:
        answers = {"similarity": model._cosines(table.pairs())}
    added = {_free_name(name, table.columns): values.tolist() for name, values in answers.items()}
    rows = [row | {name: added[name][number] for name in added} for number, row in enumerate(table.rows.values())]
    for line in [{"predictions": rows}] if as_json else rows:
        print(json.dumps(line))


def embed(
    folder: SavedModel,
    file: DataFile,
    out: Annotated[Path, Option(help="The .npy file to write.")],
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    backbone: MovedBackbone = None,
    as_json: AsJson = False,
) -> None:
    """Write each row's vector, in order, as a NumPy array."""
    import numpy as np

    from glot_jax.data.tables import Columns, read_table

    if out.suffix != ".npy" or out.is_dir() or not out.parent.is_dir():
        raise GlotError(f"--out must name a .npy file in a folder that exists; got {out}")
    table, model = read_table(file, Columns(text_column, pair_column)), _load(folder, backbone)
    vectors = model.encode(_inputs(model, table))
    np.save(out, vectors, allow_pickle=False)
    show_result({"rows": len(vectors), "width": vectors.shape[1], "out": str(out)}, as_json)


def _load(folder: Path, backbone: str | None) -> Any:
    prepare_process()
    from glot_jax import load

    return load(folder, backbone=backbone)


def _is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def _inputs(model: Any, table: "Table") -> list[Any]:
    return table.pairs() if _is_classifier(model) and model._record["pairs"] else table.texts()


def _free_name(name: str, taken: list[str]) -> str:
    """A column of the user's is never overwritten."""
    return name if name not in taken else next(new for n in count(2) if (new := f"{name}_{n}") not in taken)
