"""The options that say how a file is read. A command gets them as one `Columns`."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Annotated, Any

from glot_jax.cli.options import option
from glot_jax.tables.sheet import Columns

Command = Callable[..., None]


def _valued(flag: str, text: str) -> Any:
    return Annotated[str | None, option("Columns", text, flag)]


def _switch(flag: str, text: str) -> Any:
    return Annotated[bool, option("Columns", text, flag)]


# By the fields of `Columns`, in the order of --help.
_OPTIONS = {
    "text": _valued(
        "--text-column", "The column of the texts, if it has an unusual name. To join several columns, write a,b."
    ),
    "pair": _valued("--pair-column", "The column of each pair's second text, if it has an unusual name."),
    "label": _valued(
        "--label-column",
        "The column of the labels or scores, if it has an unusual name. For a 0/1 column per tag, write a,b,c.",
    ),
    "negative": _valued("--negative-column", "The column of the hard negatives, if it has an unusual name."),
    "ignored": Annotated[
        list[str] | None,
        option(
            "Columns",
            "Do not use this column, even if its name looks like that of a text or a label. May be repeated.",
            "--ignore-column",
        ),
    ],
    "no_header": _switch("--no-header", "The file has no header row. Its columns are then called 1, 2, 3 and so on."),
    "sheet": _valued("--sheet", "Which sheet of a workbook to read."),
    "encoding": _valued("--encoding", "The encoding of a text file, such as cp1252 or utf-16; by default UTF-8."),
    "exact_labels": _switch(
        "--exact-labels",
        "Do not merge labels that differ only in letter case, or in how a number is written (1 and 1.0).",
    ),
    "decimal": _valued(
        "--decimal", "The decimal mark, either . or , for files in which a number such as 1,250 is ambiguous."
    ),
    "tag_separator": _valued(
        "--tag-separator", "The character that separates several tags in one cell; by default it is detected."
    ),
    "weight": _valued("--weight-column", "A column with each training row's weight."),
}
_SWITCHES = ("no_header", "exact_labels")

TEXTS = ("text", "pair", "no_header", "sheet", "encoding")
LABELLED_TEXTS = (*TEXTS, "label", "ignored")
SCORED_ROWS = (*TEXTS, "label", "negative", "decimal", "tag_separator")
TRAINING_ROWS = tuple(_OPTIONS)


def takes_columns(names: Sequence[str]) -> Callable[[Command], Command]:
    """Puts these options in the place of the command's keyword-only parameter `columns`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: arguments.pop(name) for name in names}
            command(columns=_columns(**given), **arguments)

        signature = inspect.signature(command)
        parameters = list(signature.parameters.values())
        place = list(signature.parameters).index("columns")
        parameters[place : place + 1] = [_parameter(name) for name in _OPTIONS if name in names]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    default = False if name in _SWITCHES else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=_OPTIONS[name])


def _columns(no_header: bool = False, ignored: list[str] | None = None, **named: Any) -> Columns:
    return Columns(header=not no_header, ignored=tuple(ignored or ()), **named)
