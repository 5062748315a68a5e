"""What `compare` returns: its results, to print and to save, and its page, which may load and run nothing."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.devices import on_first_host
from glot_jax.evaluation.diagnosis import Confidence, Diagnosis
from glot_jax.evaluation.results import Results, method, score_table
from glot_jax.outputs.files import Output
from glot_jax.pictures import BLUE, GREY, ORANGE, as_html, new_figure
from glot_jax.saving.model_folder import REPORT_FILE, REPORT_MARK


class Comparison(Results):
    __doc__ = Results.__doc__

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Saves the winner for `glot_jax.load`, and beside it report.html, which goes when another model replaces it.

        Args:
            folder: A new or empty folder, or one that an older model was saved to.
            overwrite: Replace a model or a report.html that was copied there, or has been edited.
        """
        Output(file=Path(folder, REPORT_FILE).expanduser(), kind="report", overwrite=overwrite).check()
        self.model.save(folder, overwrite=overwrite)
        self.write_report(Path(folder, REPORT_FILE), overwrite=overwrite)

    def write_report(self, file: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the report as one page that needs no other file. It quotes texts, so only its owner can read it.

        Args:
            file: Where to write the HTML.
            overwrite: Replace a file there that is not an earlier report.
        """

        def write() -> None:
            with Output(file=Path(file).expanduser(), kind="report", overwrite=overwrite).writing(
                private=True
            ) as draft:
                draft.write_bytes(page(self).encode())

        on_first_host(write)

    def __str__(self) -> str:
        table = score_table(self)
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table)
        return "\n".join([*lines, "", method(self), self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return summary(self)


_LONGEST_CELL = 300
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{REPORT_MARK}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Which head to use</title>
"""
_STYLE = """<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 54rem; margin: 2rem auto;
  padding: 0 1rem; }
h2 { margin: 2.2rem 0 0.3rem; font-size: 1.2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3rem 0.6rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top; }
.scrolls { overflow-x: auto; }
.scores :is(th, td) { white-space: nowrap; }
.scores :is(th, td) + * { text-align: right; }
.scores tbody tr:first-child { font-weight: 600; }
.scores th { white-space: normal; }
:is(.mistakes, .classes) td { overflow-wrap: anywhere; }
.classes :is(th, td) + * { text-align: right; white-space: nowrap; }
.mistakes table { table-layout: fixed; }
.mistakes th:last-child { width: 36%; }
.mistakes th:nth-child(3):not(:last-child) { width: 5.5rem; }
@media (max-width: 40rem) {
  .mistakes thead { display: none; }
  .mistakes tr { display: block; padding: 0.4rem 0; border-bottom: 1px solid #ddd; }
  .mistakes td { display: block; padding: 0; border: 0; }
  .mistakes td::before { content: attr(data-column) ": "; font-weight: 600; }
  .classes :is(th, td) { padding: 0.3rem; font-size: 0.85rem; }
}
.verdict { padding: 0.7rem 1rem; border-left: 4px solid #0072b2; background: #eef6fb; }
</style>
"""


def summary(comparison: Results) -> str:
    columns, *rows = score_table(comparison)
    verdict = f'<p class="verdict">{escape(comparison.verdict)}</p>'
    return verdict + _table("scores", columns, rows) + _paragraph(method(comparison))


def page(comparison: Results) -> str:
    mistakes, backbone = comparison.mistakes, comparison.model.pipeline_.backbone
    tuning = f"the best of {comparison.rates} learning rates" if comparison.rates > 1 else "its usual learning rate"
    parts = [
        "<h1>Which head to use</h1>",
        _paragraph(
            f"Heads on the frozen {backbone.name}."
            if getattr(backbone, "revision", None)
            else "Heads on a local model's states."
        ),
        summary(comparison),
        _paragraph(
            f"Each pooler that was not dropped has {tuning}. "
            f"The time is that of one training run. {_extraction(comparison)}"
        ),
        _section(
            "Is it better than the mean?",
            "Each bar is a 95% paired-bootstrap interval over the reported rows. One that crosses zero shows no clear "
            "difference. Only the winner was chosen beforehand; among many other bars, one may clear zero by chance.",
            as_html(differences(comparison), "Each pooler's difference from the mean, as in the table"),
        ),
        _section(
            "Score by layer",
            "Where in the backbone the task is easiest to read, by held-out rows. "
            "Differences that lie within the shaded band may be chance.",
            as_html(by_layer(comparison), f"By layer: {', '.join(f'{x:.3f}' for x in comparison.by_layer)}"),
        ),
        _section(
            "Learning curves",
            "One line for each seed. Each run keeps its best held-out epoch.",
            as_html(learning_curves(comparison), "Training and held-out loss by epoch, for each pooler"),
        ),
        _section(
            f"The winner's {mistakes.title}",
            "Of the saved model, on the reported rows." if mistakes.rows else "It made none on the reported rows.",
            _table("mistakes", mistakes.columns, mistakes.rows) if mistakes.rows else "",
        ),
    ]
    if comparison.diagnosis is not None:
        parts += _diagnosis(comparison.diagnosis)
    return _HEAD + _STYLE + "\n".join(parts) + "\n</html>\n"


def _extraction(comparison: Results) -> str:
    if comparison.stored_share == 1:
        return "The backbone did not have to run, since the texts' states were stored already."
    rest = f" the {1 - comparison.stored_share:.0%} that was not stored yet of" if comparison.stored_share else ""
    seconds = comparison.extraction_seconds
    return f"Reading{rest} the texts through the backbone, once for all poolers, took {seconds:.0f} s."


def _diagnosis(diagnosis: Diagnosis) -> Iterator[str]:
    by_class, confidence, suspects = diagnosis
    yield _section(
        f"Precision and recall by {by_class.title}",
        "Of the saved model, on the reported rows, with the weakest first.",
        _table("classes", by_class.columns, by_class.rows),
    )
    if len(confidence.is_right):
        yield _section(
            "Can its probabilities be trusted?",
            "In the first plot, points on the dashed line are right as often as they claim, and a larger point stands "
            f"for more answers. The mean gap is {confidence.calibration_error:.3f}. The second shows what is gained by "
            "giving only the surest answers, as glot predict --abstain does.",
            as_html(reliability(confidence), "Accuracy against probability")
            + as_html(accuracy_by_share(confidence), "Accuracy against the share of answers given"),
        )
    yield _section(
        f"Training {suspects.title} that may be wrong",
        "Each has the probability that its label is wrong. glot audit ranks all rows, in a sheet for corrections. "
        + ("Read each before you change it." if suspects.rows else "It found none."),
        _table("mistakes", suspects.columns, suspects.rows) if suspects.rows else "",
    )


def _section(title: str, text: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2>{_paragraph(text)}{body}"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def _table(kind: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (_shortened(str(cell)) for cell in cells)
        named = zip(map(escape, columns), map(escape, texts), strict=True)
        return "<tr>" + "".join(f'<{tag} data-column="{column}">{text}</{tag}>' for column, text in named) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scrolls {kind}"><table><thead>{line("th", columns)}</thead><tbody>{body}</tbody></table></div>'


if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH, _HALF_WIDTH, _CURVES_ACROSS = 9, 4.3, 5


def differences(comparison: Results) -> "Figure":
    entries = comparison.entries
    figure = new_figure(_WIDTH, 0.9 + 0.26 * len(entries))
    panel = _tidy(figure.subplots())
    for row, entry in enumerate(entries):
        colour = BLUE if entry.interval[0] > 0 else ORANGE if entry.interval[1] < 0 else GREY
        panel.plot(entry.interval, [row, row], color=colour, linewidth=2)
        panel.plot(entry.difference, row, "o", color=colour)
    panel.axvline(0, color="black", linewidth=0.8)
    panel.set_yticks(range(len(entries)), [entry.pooler for entry in entries], parse_math=False)
    panel.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"Gain in {comparison.metric} over mean")
    return figure


def by_layer(comparison: Results) -> "Figure":
    figure = new_figure(_WIDTH, 2.8)
    panel = _tidy(figure.subplots())
    panel.plot(comparison.by_layer, "o-", color=BLUE, label="a linear head on the layer's mean")
    lows, highs = np.transpose(comparison.layer_intervals)
    panel.fill_between(range(len(lows)), lows, highs, color=BLUE, alpha=0.15, linewidth=0, label="its 95% interval")
    panel.axhline(comparison.entries[0].held_out, color=ORANGE, linestyle="--", label="the winner")
    panel.set(xlabel="Layer (0 is the embedding output)", ylabel=f"Held-out {comparison.metric}")
    panel.legend(frameon=False)
    return figure


def learning_curves(comparison: Results) -> "Figure":
    entries = comparison.entries
    across = min(_CURVES_ACROSS, len(entries))
    down = math.ceil(len(entries) / across)
    figure = new_figure(_WIDTH, 0.9 + 1.6 * down)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for panel, entry in zip(panels, entries, strict=False):
        for history in entry.histories:
            for name, colour in (("train_loss", GREY), ("loss", BLUE)):
                losses = [epoch[name] for epoch in history]
                panel.plot(np.arange(len(losses)) + 1, losses, ".-", color=colour, linewidth=1, markersize=2)
        _tidy(panel).set_title(entry.pooler, fontsize=10, parse_math=False)
    for panel in panels[len(entries) :]:
        panel.set_axis_off()
    panels[0].set_ylim(bottom=0)
    figure.supxlabel("Epoch", fontsize=10)
    figure.supylabel("Loss", fontsize=10)
    figure.legend(panels[0].lines[:2], ["training", "held out"], loc="outside upper right", ncols=2, frameon=False)
    return figure


def reliability(confidence: Confidence) -> "Figure":
    figure = new_figure(_HALF_WIDTH, 3.6)
    panel = figure.subplots()
    probabilities, accuracies, counts = np.transpose(confidence.bins)
    panel.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    panel.scatter(probabilities, accuracies, s=15 + 250 * counts / counts.sum(), color=BLUE, clip_on=False)
    panel.set(xlim=(0, 1), ylim=(0, 1), xlabel="The answer's probability", ylabel="Share that is right")
    panel.spines[["top", "right"]].set_visible(False)
    return figure


def accuracy_by_share(confidence: Confidence) -> "Figure":
    figure = new_figure(_HALF_WIDTH, 3.6)
    panel = figure.subplots()
    shares, accuracies = confidence.accuracy_by_share()
    panel.plot(shares, accuracies, color=BLUE, clip_on=False)
    panel.set(xlim=(0, 1), ylim=(None, 1), xlabel="Share of answers given, surest first", ylabel="Share that is right")
    panel.spines[["top", "right"]].set_visible(False)
    return figure


def _tidy(panel: Any) -> Any:
    panel.spines[["top", "right"]].set_visible(False)
    panel.locator_params(axis="x", integer=True, nbins="auto")
    return panel
