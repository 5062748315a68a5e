"""Carries the corrections in a sheet of `glot audit` over to the rows that they correct, in the files beside it."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from glot_jax.errors import GlotWarning
from glot_jax.tables.cells import word_key
from glot_jax.tables.labels import Label
from glot_jax.tables.table import Table
from glot_jax.text.inputs import Text, texts_of

# A file's labels, and a row's place among them.
_Cell = tuple[list[Label | None], int]
# A row's words and its label; and the rows that share those, by the spelling of their text.
_Key = tuple[tuple[str, ...], Label | None]
_Copies = dict[Text, list[_Cell]]


class LabelledFile(NamedTuple):
    table: Table
    inputs: list[Text]
    # None where a row has no label, or where another row stands for it.
    labels: list[Label | None]


def carry_over(sheet: LabelledFile, uncorrected: Sequence[Label | None], files: Sequence[LabelledFile]) -> None:
    """Each row of the sheet hands its label to a row of the files with its text and its `uncorrected` label.

    Rows' numbers are not used, since they shift when a file is sorted or edited.
    """
    waiting: defaultdict[_Key, _Copies] = defaultdict(dict)
    for file in reversed(files):
        for place in reversed(range(len(file.labels))):
            text, label = file.inputs[place], file.labels[place]
            if label is not None:
                waiting[_words(text), label].setdefault(text, []).append((file.labels, place))

    unmatched = []
    for place, text in enumerate(sheet.inputs):
        if copies := waiting.get((_words(text), uncorrected[place])):
            labels, their_place = _take(copies, text)
            labels[their_place], sheet.labels[place] = sheet.labels[place], None
        else:
            unmatched.append(place)
    if len(unmatched) < len(sheet.inputs):  # Otherwise the sheet is of other files.
        _warn_of_unmatched(sheet, uncorrected, unmatched, files)


def _words(row: Text) -> tuple[str, ...]:
    """A spreadsheet may have changed a text's spaces and line ends."""
    return tuple(map(word_key, texts_of(row)))


def _take(copies: _Copies, text: Text) -> _Cell:
    """One that is spelled just so, if there is one."""
    spelling = text if text in copies else next(iter(copies))
    cell = copies[spelling].pop()
    if not copies[spelling]:
        del copies[spelling]
    return cell


def _warn_of_unmatched(
    sheet: LabelledFile, uncorrected: Sequence[Label | None], places: Sequence[int], files: Sequence[LabelledFile]
) -> None:
    numbers = list(sheet.table.rows)
    strays = [place for place in places if sheet.labels[place] != uncorrected[place]]
    if strays:
        message = (
            f"{len(strays):,} corrections match no row of the other files in text and label, and so replace none; "
            f"the first is {sheet.table.sheet.where(numbers[strays[0]])}"
        )
        warnings.warn(message, GlotWarning, stacklevel=1)
    texts = {text for file in files for text in file.inputs}
    added = [place for place in places if sheet.labels[place] is not None and sheet.inputs[place] not in texts]
    if added:
        message = (
            f"{len(added):,} rows of the sheet are in no other file, and are added; if you have deleted or reworded "
            f"them there, delete them from the sheet too; the first is {sheet.table.sheet.where(numbers[added[0]])}"
        )
        warnings.warn(message, GlotWarning, stacklevel=1)
