"""The commands that stream a file of any size through a saved model: `glot predict` and `embed`."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.answers import Answerer
from glot_jax.cli.output import show_columns, show_result
from glot_jax.cli.runtime import load_model, load_model_or_checkpoint
from glot_jax.errors import GlotError

if TYPE_CHECKING:
    from glot_jax.data.outputs import Output
    from glot_jax.data.reading import Chunks
    from glot_jax.data.tables import Table


def predict(
    folder: options.SavedModel,
    file: options.DataFile,
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv, .xlsx, .jsonl, .json or .parquet file, in place of printing.")
    ] = None,
    top: Annotated[int | None, Option(metavar="K", help="Give the K likeliest labels or tags.")] = None,
    abstain: Annotated[
        float | None, Option(metavar="P", help="Leave the prediction empty where its probability is below P.")
    ] = None,
    unfamiliarity: Annotated[
        bool, Option("--unfamiliarity", help="Add a score that is high far from the training texts.")
    ] = False,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    no_header: options.NoHeader = False,
    sheet: options.SheetName = None,
    encoding: options.Encoding = None,
) -> None:
    """Add to each row its predicted label or tags and their probability, its number, or its pair's cosine.

    CSV and TSV are printed as they came, and all else as JSON Lines.
    """
    from glot_jax.data import writing
    from glot_jax.data.columns import Columns
    from glot_jax.data.reading import Chunks

    output = out and _checked_output(out, writing.SUFFIXES, "table of predictions", overwrite, file)
    chunks = Chunks(file, Columns(text_column, pair_column, header=not no_header, sheet=sheet, encoding=encoding))
    model = load_model(folder, backbone).set_params(progress=False)
    has_cells = out.suffix.lower() in writing.GRID_SUFFIXES if out else bool(chunks.sheet.separator) and not as_json
    answerer = Answerer(model, top, abstain, unfamiliarity, chunks.columns, has_cells)
    pairs = model.pipeline_.task.predicts_pairs
    total = _count_rows(chunks, pairs)
    columns = [*chunks.columns, *answerer.names]
    runs = (answerer.rows(table, added) for table, added in _through(answerer.columns, chunks, pairs, total))
    if output is not None:
        with output.writing() as draft:
            writing.write_file(draft, output.file.suffix.lower(), chunks.sheet, columns, runs)
        show_result({"rows": total, "out": str(out)}, as_json)
    elif as_json:
        writing.write_json_list(sys.stdout, runs, before='{"predictions": ', after="}")
    elif chunks.sheet.separator:
        writing.write_delimited(sys.stdout, chunks.sheet.separator, columns, runs, chunks.sheet.wants_mark)
    else:
        writing.write_json_lines(sys.stdout, runs)


def embed(
    folder: Annotated[
        str, Argument(metavar="DIR", help="A saved model or a sentence-transformers checkpoint: a folder or hub name.")
    ],
    file: options.DataFile,
    out: Annotated[Path, Option(help="The .npy file to write.")],
    prompt: options.Prompt = None,
    prompt_name: Annotated[str | None, Option(help="One of the checkpoint's own prompts, such as query.")] = None,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    text_column: options.TextColumn = None,
    pair_column: options.PairColumn = None,
    no_header: options.NoHeader = False,
    sheet: options.SheetName = None,
    encoding: options.Encoding = None,
) -> None:
    """Write each row's vector, in order, as a NumPy array."""
    from numpy.lib.format import write_array_header_1_0

    from glot_jax.data.columns import Columns
    from glot_jax.data.reading import Chunks

    output = _checked_output(out, (".npy",), "array of vectors", overwrite, file)
    chunks = Chunks(file, Columns(text_column, pair_column, header=not no_header, sheet=sheet, encoding=encoding))
    model = load_model_or_checkpoint(folder, backbone).set_params(progress=False)
    prompting = options.given(prompt=prompt, prompt_name=prompt_name)
    if prompting and not hasattr(model, "prompts"):
        raise GlotError(f"{folder} keeps the prompt that it was trained with; only a sentence encoder takes another")
    encode = partial(model.encode, **prompting)
    pairs = model.pipeline_.task.encodes_pairs
    shape = (_count_rows(chunks, pairs), encode([]).shape[1])
    with output.writing() as draft, draft.open("wb") as stream:
        write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _, vectors in _through(encode, chunks, pairs, shape[0]):
            stream.write(vectors.astype("<f4").tobytes())
    show_result({"rows": shape[0], "width": shape[1], "out": str(out)}, as_json)


def _checked_output(out: Path, suffixes: tuple[str, ...], kind: str, overwrite: bool, source: str) -> "Output":
    from glot_jax.data.outputs import Output

    output = Output(out.expanduser(), kind, overwrite)
    if out.suffix.lower() not in suffixes or not output.file.parent.is_dir():
        raise GlotError(f"--out must name a {', '.join(suffixes)} file in a folder that exists; got {out}")
    output.check(source)
    return output


def _count_rows(chunks: "Chunks", pairs: bool) -> int:
    """This also checks each of them, so that a bad row near the end stops the command before the long work."""
    total = 0
    for table in chunks:
        rows = len(table.inputs(pairs))
        if not total:
            show_columns(table)
        total += rows
    return total


def _through(work: Callable[[Any], Any], chunks: "Chunks", pairs: bool, total: int) -> Iterator[tuple["Table", Any]]:
    """With one progress bar, and one count of cut texts, for all the chunks."""
    from glot_jax.features.tokenizing import CutTexts, warn_of_cut_texts
    from glot_jax.progress import progress_bar

    cut = limit = 0
    with progress_bar("Reading rows", total, None, transient=True) as advance:
        for table in chunks:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", CutTexts)
                result = work(table.inputs(pairs))
            for message in (warning.message for warning in caught):
                if isinstance(message, CutTexts):
                    cut, limit = cut + message.args[0], message.args[2]
                else:
                    warnings.warn(message, stacklevel=1)
            advance(len(table.rows))
            yield table, result
    warn_of_cut_texts(cut, max(cut, total), limit)
