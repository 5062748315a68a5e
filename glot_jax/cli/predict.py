"""The commands that stream a file of any size through a saved model: `glot predict` and `embed`."""

import json
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from glot_jax.cli import options
from glot_jax.cli.columns import TEXTS, takes_columns
from glot_jax.cli.runtime import load_fitted, load_model_or_checkpoint, show_columns, show_result
from glot_jax.errors import GlotError, GlotWarning, check_integer, check_number
from glot_jax.tables.sheet import Columns

if TYPE_CHECKING:
    from glot_jax.outputs.files import Output
    from glot_jax.tables.reading import Chunks
    from glot_jax.tables.table import Table

InputsIn = Callable[["Table"], list[Any]]


@takes_columns(TEXTS)
def predict(
    folder: options.SavedModel,
    file: options.DataFile,
    out: Annotated[
        Path | None,
        Option(help="Write to this file instead of printing: .csv, .tsv, .xlsx, .jsonl, .json or .parquet."),
    ] = None,
    top: Annotated[int | None, Option(metavar="K", help="Give the K likeliest labels or tags.")] = None,
    abstain: Annotated[
        float | None, Option(metavar="P", help="Leave out each prediction whose probability is below P.")
    ] = None,
    unfamiliarity: Annotated[
        bool, Option("--unfamiliarity", help="Add a score that is high for texts unlike the training texts.")
    ] = False,
    overwrite: options.Overwrite = False,
    backbone: options.MovedBackbone = None,
    as_json: options.AsJson = False,
    *,
    columns: Columns,
) -> None:
    """Add the model's prediction to each row of a file.

    Depending on the model, that is a label or tags with probabilities, spans, a number, or a pair's cosine similarity.

    Without --out, CSV and TSV files are printed in their own format, and all others as JSON Lines.
    """
    from glot_jax.cli.sheets import writing
    from glot_jax.tables.reading import Chunks

    output = checked_output(out, writing.SUFFIXES, "table of predictions", overwrite, file) if out else None
    chunks = Chunks(file, replace(columns, keeps_failed_texts=True))
    has_cells = out.suffix.lower() in writing.GRID_SUFFIXES if out else bool(chunks.sheet.separator) and not as_json
    fitted = load_fitted(folder, backbone)
    chunks.default_to(fitted.text_columns or {})
    answerer = Answerer(fitted, top, abstain, unfamiliarity, chunks.columns, has_cells)
    inputs_in = fitted.pipeline.task.inputs_in
    total = _count_rows(chunks, inputs_in)
    names = [*chunks.columns, *answerer.names]
    runs = answerer.runs(_through(answerer.columns, chunks, inputs_in, total))
    if output is not None:
        with output.writing() as draft:
            writing.write_file(draft, output.file.suffix.lower(), chunks.sheet, names, runs)
        show_result({"rows": total, "out": str(output.file)}, as_json)
    elif as_json:
        writing.write_json_list(sys.stdout, runs, before='{"predictions": ', after="}")
    elif chunks.sheet.separator:
        writing.write_delimited(sys.stdout, chunks.sheet.separator, names, runs, chunks.sheet.wants_mark)
    else:
        writing.write_json_lines(sys.stdout, runs)


@takes_columns(TEXTS)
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
    *,
    columns: Columns,
) -> None:
    """Compute an embedding for each row, and write them in order as a NumPy array."""
    from numpy.lib.format import write_array_header_1_0

    from glot_jax.tables.reading import Chunks
    from glot_jax.tables.table import Table

    output = checked_output(out, (".npy",), "array of vectors", overwrite, file)
    chunks = Chunks(file, columns)
    model = load_model_or_checkpoint(folder, backbone).set_params(progress=False)
    if not hasattr(model, "encode"):
        raise GlotError(f"{folder} is a tagger, which gives no vector for a text; use glot predict")
    chunks.default_to(model.text_columns_)
    prompting = options.given(prompt=prompt, prompt_name=prompt_name)
    if prompting and not hasattr(model, "prompts"):
        raise GlotError(f"{folder} keeps the prompt that it was trained with; only a sentence encoder takes another")
    encode = partial(model.encode, **prompting)
    inputs_in = partial(Table.inputs, pairs=model.pipeline_.task.pairs is not None)
    shape = (_count_rows(chunks, inputs_in), encode([]).shape[1])
    with output.writing() as draft, draft.open("wb") as stream:
        write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for _, vectors in _through(encode, chunks, inputs_in, shape[0]):
            stream.write(vectors.astype("<f4").tobytes())
    show_result({"rows": shape[0], "width": shape[1], "out": str(output.file)}, as_json)


def checked_output(
    out: Path, suffixes: tuple[str, ...], kind: str, overwrite: bool, *sources: str, option: str = "--out"
) -> "Output":
    from glot_jax.outputs.buckets import as_place
    from glot_jax.outputs.files import Output, has_folder

    output = Output(as_place(out), kind, overwrite)
    if out.suffix.lower() not in suffixes or not has_folder(output.file):
        raise GlotError(f"{option} must name a {', '.join(suffixes)} file in a folder that exists; got {output.file}")
    for source in sources:
        output.check(source)
    return output


def _count_rows(chunks: "Chunks", inputs_in: InputsIn) -> int:
    """This also checks each of them, so that a bad row near the end stops the command before the long work."""
    total = 0
    for table in chunks:
        rows = len(inputs_in(table))
        if not total:
            show_columns(table)
        total += rows
    return total


def _through(
    work: Callable[[Any], Any], chunks: "Chunks", inputs_in: InputsIn, total: int
) -> Iterator[tuple["Table", Any]]:
    """With one progress bar, and one count of cut texts, for all the chunks."""
    from glot_jax.progress import progress_bar
    from glot_jax.text.reader import CutTexts, warn_of_cut_texts

    cut = limit = 0
    with progress_bar("Reading rows", total, None, transient=True) as advance:
        for table in chunks:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", CutTexts)
                result = work(inputs_in(table))
            for message in (warning.message for warning in caught):
                if isinstance(message, CutTexts):
                    cut, limit = cut + message.args[0], message.args[2]
                else:
                    warnings.warn(message, stacklevel=1)
            advance(len(table.rows))
            yield table, result
    warn_of_cut_texts(cut, max(cut, total), limit)


Row = dict[str, Any]


class Answerer:
    """With `has_cells` the rows go to a spreadsheet, where several tags are written as `a; b`."""

    def __init__(
        self,
        fitted: Any,
        top: int | None,
        abstain: float | None,
        unfamiliarity: bool,
        taken: list[str],
        has_cells: bool,
    ) -> None:
        from glot_jax.saving.report_in_words import is_calibrated

        self._fitted = fitted
        self._task = fitted.pipeline.task
        if top is not None and self._task.answers_tokens:
            raise GlotError("--top needs a classifier; a tagger gives all of the spans that it finds")
        if (top, abstain) != (None, None) and not (self._task.gives_probabilities or self._task.answers_tokens):
            raise GlotError("--top and --abstain need a classifier, since this model gives no probabilities")
        if abstain and not is_calibrated(fitted.report):
            raise GlotError(
                "--abstain needs calibrated probabilities, and this model's only rank its predictions; "
                f"{_way_to_calibrate(fitted)}, or sort the predictions by probability"
            )
        if unfamiliarity and (self._task.gives_vectors or self._task.answers_tokens):
            raise GlotError("--unfamiliarity needs a classifier or a regressor")
        check_integer("--top", 1 if top is None else top, 1)
        check_number("--abstain", abstain or 0, 0, 1)
        self._top, self._abstain = top, abstain or 0.0
        self._adds_unfamiliarity = unfamiliarity
        self._has_cells = has_cells
        own = list(self.columns([]))
        # With several ranks, a name that ends in _2 has to mean the second choice.
        while (top or 1) > 1 and set(own) & set(taken):
            own = [f"new_{name}" for name in own]
        self.names = [_free_name(name, taken) for name in own]

    def columns(self, inputs: list[Any]) -> dict[str, list[Any]]:
        from glot_jax.text.inputs import backbone_inputs

        texts = backbone_inputs(inputs, self._task.pairs)
        if self._task.answers_tokens:
            found = self._fitted.pipeline.spans(texts, progress=False)
            return {"prediction": [[span for span in spans if span["score"] >= self._abstain] for spans in found]}
        if not self._adds_unfamiliarity:
            return self._answers(self._fitted.pipeline.outputs(texts, progress=False))
        outputs, distances = self._fitted.outputs_and_unfamiliarity(texts, progress=False)
        return self._answers(outputs) | {"unfamiliarity": distances.tolist()}

    def runs(self, answered: Iterator[tuple["Table", dict[str, list[Any]]]]) -> Iterator[list[Row]]:
        """Each table's rows with their answers. A row that has no text gets none, and is counted."""
        unanswered, first = 0, ""
        for table, columns in answered:
            found = []
            inputs = self._task.inputs_in(table)
            for (number, row), texts, *answers in zip(table.rows.items(), inputs, *columns.values(), strict=True):
                if self._lacks_text(texts) or table.has_failed_text(number):
                    unanswered += 1
                    first = first or table.sheet.where(number)
                    found.append(row | dict.fromkeys(self.names))
                else:
                    found.append(row | dict(zip(self.names, map(self._as_cell, answers), strict=True)))
            yield found
        if unanswered:
            message = (
                f"rows whose text is empty or a formula's error got no prediction: {unanswered:,}, first at {first}"
            )
            warnings.warn(message, GlotWarning, stacklevel=1)

    def _lacks_text(self, row: Any) -> bool:
        """A classifier can answer from one text of a pair, but a cosine needs both."""
        from glot_jax.tables.cells import shows_nothing
        from glot_jax.text.inputs import texts_of

        are_empty = map(shows_nothing, texts_of(row))
        return any(are_empty) if self._task.gives_vectors else all(are_empty)

    def _answers(self, outputs: Any) -> dict[str, list[Any]]:
        from glot_jax.text.vectors import pair_cosines

        task = self._task
        if task.gives_vectors:
            return {"similarity": pair_cosines(outputs).tolist()}
        answers = task.answers(outputs.astype(float))
        if not task.gives_probabilities:
            return {"prediction": answers[:, 0].tolist()}
        ranked = (-answers).argsort(axis=1, kind="stable")
        if task.has_one_label:
            return self._labels(answers, ranked)
        return self._tags(answers, ranked, task.decisions(outputs))

    def _labels(self, probabilities: Any, ranked: Any) -> dict[str, list[Any]]:
        is_sure = probabilities.max(1) >= self._abstain
        columns: dict[str, list[Any]] = {}
        for rank, numbers in enumerate(ranked[:, : self._top or 1].T, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            labels = zip(self._task.classes[numbers].tolist(), is_sure, strict=True)
            columns[f"prediction{suffix}"] = [label if sure or rank > 1 else None for label, sure in labels]
            columns[f"probability{suffix}"] = probabilities[range(len(numbers)), numbers].tolist()
        return columns

    def _tags(self, probabilities: Any, ranked: Any, flags: Any) -> dict[str, list[Any]]:
        """The likeliest first. --top gives that many whatever their thresholds, and --abstain drops unsure ones."""
        tags = self._task.classes
        flags = (flags if self._top is None else ranked.argsort(1) < self._top) & (probabilities >= self._abstain)
        if self._task.form == "frame":
            return {f"predicted_{tag}": column.astype(int).tolist() for tag, column in zip(tags, flags.T, strict=True)}
        given = [order[own[order]] for order, own in zip(ranked, flags, strict=True)]
        return {
            "prediction": [tags[numbers].tolist() for numbers in given],
            "probability": [row[numbers].tolist() for row, numbers in zip(probabilities, given, strict=True)],
        }

    def _as_cell(self, answer: Any) -> Any:
        if self._task.answers_tokens:
            return json.dumps(answer, ensure_ascii=False) if self._has_cells else answer
        if not self._has_cells or not isinstance(answer, list) or any(";" in str(part) for part in answer):
            return answer
        return "; ".join(map(str, answer))


def _way_to_calibrate(fitted: Any) -> str:
    from glot_jax.saving.report_in_words import ROWS_TO_CALIBRATE

    rows = f"at least {ROWS_TO_CALIBRATE} labelled rows that cover its classes"
    if not fitted.report:
        return f"a checkpoint's own head is not calibrated, so train a model with {rows}"
    if not fitted.training.calibrate:
        return "it was trained without calibration, so train it again with that"
    return f"train it with {rows}"


def _free_name(name: str, taken: list[str]) -> str:
    """A column of the user's is never overwritten."""
    return name if name not in taken else next(new for n in count(2) if (new := f"{name}_{n}") not in taken)
