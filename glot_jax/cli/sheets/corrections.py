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


class LabelledFile(NamedTuple):
    table: Table
    inputs: list[Text]
    # None where a row has no label, or where another row stands for it.
    labels: list[Label | None]


def carry_over(sheet: LabelledFile, uncorrected: Sequence[Label | None], files: Sequence[LabelledFile]) -> None:
    """Each row of the sheet hands its label to a row of the files with its text and its `uncorrected` label.

    Rows' numbers are not used, since they shift when a file is sorted or edited.
    """
    waiting = defaultdict(list)
    for file in reversed(files):
        for place in reversed(range(len(file.labels))):
            if file.labels[place] is not None:
                waiting[_key(file.inputs[place], file.labels[place])].append((file.labels, place))

    handed_over, strays = 0, []
    for place, number in enumerate(sheet.table.rows):
        if matches := waiting.get(_key(sheet.inputs[place], uncorrected[place])):
            labels, their_place = matches.pop()
            labels[their_place], sheet.labels[place] = sheet.labels[place], None
            handed_over += 1
        elif sheet.labels[place] != uncorrected[place]:
            strays.append(sheet.table.sheet.where(number))
    if handed_over and strays:
        message = (
            f"{len(strays):,} corrections match no row of the other files in text and label, and so replace none; "
            f"the first is {strays[0]}"
        )
        warnings.warn(message, GlotWarning, stacklevel=1)


def _key(row: Text, label: Label | None) -> tuple[tuple[str, ...], Label | None]:
    """A spreadsheet may have changed a text's spaces and line ends."""
    return tuple(map(word_key, texts_of(row))), label
