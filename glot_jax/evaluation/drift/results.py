"""What `drift` found, and its words."""

from dataclasses import asdict, dataclass
from typing import Any

import regex

from glot_jax.text.inputs import Text, texts_of

# A p-value up to this is taken as beyond chance.
LEVEL = 0.05
_CHARACTERS_SHOWN, _LABELS_SHOWN = 110, 10
_CONTROL = regex.compile(r"\p{Cc}")


@dataclass(frozen=True, kw_only=True)
class Group:
    """New texts that are like each other, and have few old ones among them.

    Attributes:
        rows: Their places among the new texts, the most typical first.
        old_rows: How many old texts fall in the same group.
        words: Those that best tell them from the old texts.
        examples: The most typical few, of which none is a near-copy of another.
        p_value: The chance that, with no change, any group would stand out as much.
    """

    rows: list[int]
    old_rows: int
    words: list[str]
    examples: list[Text]
    p_value: float

    @property
    def size(self) -> int:
        """How many new texts it has."""
        return len(self.rows)


@dataclass(frozen=True, kw_only=True)
class Shift:
    """A figure of the model's predictions, in each period.

    Attributes:
        old: Its mean over the old texts.
        new: Its mean over the new texts.
        p_value: The chance of so large a difference with no change; None where the two cannot fairly be compared.
    """

    old: float
    new: float
    p_value: float | None

    @property
    def moved(self) -> bool:
        """Whether the difference is beyond chance."""
        return self.p_value is not None and self.p_value <= LEVEL


@dataclass(frozen=True, kw_only=True, repr=False)
class Drift:
    """How the new texts differ from the old ones. Print it for a summary in words.

    Attributes:
        p_value: The chance of so strong a sign of change, if both periods' texts came from one source.
        old_rows: How many old texts were compared.
        new_rows: How many new ones.
        groups: Up to ten groups of new texts that are unlike the old ones, the strongest first.
        repeated: Up to ten texts that came far more often than before, each as a group of its near-copies.
        classes: The fraction of the texts that get each class or tag, the largest change first. The p-values allow for
            the number of classes.
        metrics: A classifier's mean "confidence", or a regressor's mean "prediction".
        notes: What to keep in mind in reading the figures.
    """

    p_value: float
    old_rows: int
    new_rows: int
    groups: list[Group]
    repeated: list[Group]
    classes: dict[Any, Shift]
    metrics: dict[str, Shift]
    notes: list[str]

    @property
    def changed(self) -> bool:
        """Whether the texts have changed beyond chance, at the 5% level."""
        return self.p_value <= LEVEL

    def as_dict(self) -> dict[str, Any]:
        """Gives all of it as plain values.

        Returns:
            What `glot drift --json` prints.
        """
        return {
            "changed": self.changed,
            "p_value": self.p_value,
            "old_rows": self.old_rows,
            "new_rows": self.new_rows,
            "groups": [{"size": group.size} | asdict(group) for group in self.groups],
            "repeated": [{"size": group.size} | asdict(group) for group in self.repeated],
            "classes": {str(label): _shift_as_json(shift) for label, shift in self.classes.items()},
            "metrics": {name: _shift_as_json(shift) for name, shift in self.metrics.items()},
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        paragraphs = [self._verdict()]
        for number, group in enumerate(self.groups, 1):
            paragraphs.append(self._group_in_words(f"Group {number}", group))
        for group in self.repeated:
            paragraphs.append(self._group_in_words("One text, repeated", group))
        paragraphs += [self._answers_in_words(), *self.notes]
        return "\n\n".join(filter(None, paragraphs))

    def _verdict(self) -> str:
        figures = f"({_p_in_words(self.p_value)}; {self.old_rows:,} old and {self.new_rows:,} new)"
        if not self.changed and self.repeated:
            return f"Apart from repeats, the texts show no change beyond chance {figures}."
        if not self.changed:
            return f"The texts show no change beyond chance {figures}."
        if not self.groups:
            return f"The texts have changed {figures}, but no group of new texts stands out."
        return f"The texts have changed {figures}."

    def _group_in_words(self, title: str, group: Group) -> str:
        new = f"{group.size:,} new texts ({group.size / self.new_rows:.1%})"
        old = f"{group.old_rows:,} old ({group.old_rows / self.old_rows:.1%})"
        lines = [f"{title}: {new}, against {old}; {_p_in_words(group.p_value)}"]
        if group.p_value > LEVEL:
            lines[0] += ", so it may be chance"
        if group.words:
            lines.append(f"  Words: {_one_line(', '.join(group.words))}")
        lines += [f"  - {_one_line(' | '.join(texts_of(example)))}" for example in group.examples]
        return "\n".join(lines)

    def _answers_in_words(self) -> str:
        lines = []
        for name, shift in self.metrics.items():
            lines.append(f"The mean {name} went from {shift.old:.4g} to {shift.new:.4g}{_judgement(shift)}.")
        moved = [label for label, shift in self.classes.items() if shift.moved]
        if moved:
            lines.append("The fraction of texts that get these labels changed beyond chance:")
        elif self.classes:
            lines.append("No label's fraction of the predictions changed beyond chance.")
        for label in moved[:_LABELS_SHOWN]:
            lines.append(f"  {_one_line(str(label))}: {self.classes[label].old:.1%} to {self.classes[label].new:.1%}")
        if len(moved) > _LABELS_SHOWN:
            lines.append(f"  and {len(moved) - _LABELS_SHOWN} more")
        return "\n".join(lines)


def _shift_as_json(shift: Shift) -> dict[str, Any]:
    return asdict(shift) | {"moved": shift.moved}


def _p_in_words(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}"


def _judgement(shift: Shift) -> str:
    if shift.p_value is None:
        return ""
    if shift.moved:
        return ", which is beyond chance"
    return ", which may be chance"


def _one_line(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    line = " ".join(_CONTROL.sub(" ", text).split())
    if len(line) > _CHARACTERS_SHOWN:
        return line[: _CHARACTERS_SHOWN - 1] + "…"
    return line
