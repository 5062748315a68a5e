"""The columns that `glot predict` adds to a user's rows."""

from itertools import count
from typing import TYPE_CHECKING, Any

from glot_jax.errors import GlotError, check_integer, check_number

if TYPE_CHECKING:
    from glot_jax.data.tables import Table

Row = dict[str, Any]


class Answerer:
    """With `has_cells` the rows go to a spreadsheet, where several tags are written as `a; b`."""

    def __init__(
        self, model: Any, top: int | None, abstain: float | None, unfamiliarity: bool, taken: list[str], has_cells: bool
    ) -> None:
        from glot_jax.tasks.base import Answering

        self._model = model
        self._task = model.pipeline_.task
        if (top, abstain) != (None, None) and not self._task.gives_probabilities:
            raise GlotError("--top and --abstain need a classifier, since no other model gives probabilities")
        if unfamiliarity and not hasattr(model, "unfamiliarity"):
            raise GlotError("--unfamiliarity needs a classifier or a regressor")
        check_integer("--top", 1 if top is None else top, 1)
        check_number("--abstain", abstain or 0, 0, 1)
        self._answering = Answering(top, abstain or 0.0)
        self._adds_unfamiliarity = unfamiliarity
        self._has_cells = has_cells
        own = list(self.columns([]))
        # With several ranks, a name that ends in _2 has to mean the second choice.
        while (top or 1) > 1 and set(own) & set(taken):
            own = [f"new_{name}" for name in own]
        self.names = [_free_name(name, taken) for name in own]

    def columns(self, inputs: list[Any]) -> dict[str, list[Any]]:
        outputs = self._model.pipeline_.outputs(self._task.backbone_inputs(inputs), progress=False)
        columns = self._task.predictions(outputs, self._answering)
        if self._adds_unfamiliarity:
            columns["unfamiliarity"] = self._model.unfamiliarity(inputs).tolist()
        return columns

    def rows(self, table: "Table", columns: dict[str, list[Any]]) -> list[Row]:
        """A blank line of a file with one column gets no answer."""
        found = []
        for row, *answers in zip(table.rows.values(), *columns.values(), strict=True):
            is_blank = len(table.sheet.header) == 1 and not str(*row.values()).strip()
            values = [None] * len(answers) if is_blank else map(self._as_cell, answers)
            found.append(row | dict(zip(self.names, values, strict=True)))
        return found

    def _as_cell(self, answer: Any) -> Any:
        if not self._has_cells or not isinstance(answer, list) or any(";" in str(part) for part in answer):
            return answer
        return "; ".join(map(str, answer))


def _free_name(name: str, taken: list[str]) -> str:
    """A column of the user's is never overwritten."""
    return name if name not in taken else next(new for n in count(2) if (new := f"{name}_{n}") not in taken)
