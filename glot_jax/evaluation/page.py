"""What `compare` returns: its results, to print and to save, and its page, which may load and run nothing."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from glot_jax.evaluation.layout import Grid, Plot, Section, grid_as_text, report_output, sections_as_html, write_page
from glot_jax.evaluation.plots import Bar, interval_bars, without_frame
from glot_jax.evaluation.results import Results, method, score_table
from glot_jax.evaluation.sections import evaluation_sections
from glot_jax.outputs.buckets import as_place
from glot_jax.outputs.first_host import check_on_first_host
from glot_jax.pictures import BLUE, GREY, ORANGE, new_figure
from glot_jax.saving.model_folder import REPORT_FILE
from glot_jax.tasks.base import Listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH, _CURVES_ACROSS = 9, 5


class Comparison(Results):
    __doc__ = Results.__doc__

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Saves the winner for `glot_jax.load`, and beside it report.html, which goes when another model replaces it.

        Args:
            folder: A new or empty folder, or one that an older model was saved to. It may be in a bucket.
            overwrite: Replace a model or a report.html that was copied there, or has been edited.
        """
        page = as_place(folder) / REPORT_FILE
        check_on_first_host(report_output(page, overwrite).check)
        self.model.save(folder, overwrite=overwrite)
        self.write_report(str(page), overwrite=overwrite)

    def write_report(self, file: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the report as one page that needs no other file. It quotes texts, so only its owner can read it.

        Args:
            file: Where to write the HTML.
            overwrite: Replace a file there that is not an earlier report.
        """
        write_page(file, "Which head to use", _sections(self), overwrite)

    def __str__(self) -> str:
        return "\n".join([grid_as_text(_scores(self)), "", method(self), self.verdict])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return sections_as_html([_summary(self)])


def _scores(comparison: Results) -> Grid:
    columns, *rows = score_table(comparison)
    return Grid(kind="scores", columns=columns, rows=rows)


def _summary(comparison: Results) -> Section:
    return Section(verdict=comparison.verdict, grid=_scores(comparison), caption=method(comparison))


def _sections(comparison: Results) -> Iterator[Section]:
    backbone = comparison.model.pipeline_.backbone
    is_of_hub = getattr(backbone, "revision", None)
    yield Section(text=f"Heads on the frozen {backbone.name}." if is_of_hub else "Heads on a local model's states.")
    yield _summary(comparison)
    tuning = f"the best of {comparison.rates} learning rates" if comparison.rates > 1 else "its usual learning rate"
    yield Section(
        text=f"Each pooler that was not dropped is shown at {tuning}. The time is that of one training run. "
        f"{_extraction(comparison)}"
    )
    yield Section(
        title="Is it better than the mean?",
        caption="Each bar is a 95% paired-bootstrap interval over the reported rows. One that crosses zero shows no "
        "clear difference. Only the winner was chosen beforehand; among many other bars, one may clear zero by chance.",
        plots=[Plot(partial(differences, comparison), "Each pooler's difference from the mean, as in the table")],
    )
    layer_scores = ", ".join(f"{score:.3f}" for score in comparison.by_layer)
    yield Section(
        title="Score by layer",
        caption="How well a linear head does on each layer of the backbone, scored on the held-out rows. "
        "Differences that lie within the shaded band may be chance.",
        plots=[Plot(partial(by_layer, comparison), f"By layer: {layer_scores}")],
    )
    yield Section(
        title="Learning curves",
        caption="One line for each seed. Each run keeps its best held-out epoch.",
        plots=[Plot(partial(learning_curves, comparison), "Training and held-out loss by epoch, for each pooler")],
    )
    overview, *details = evaluation_sections(comparison.evaluation)
    yield replace(overview, title="The saved model, on the reported rows")
    yield from details
    if comparison.diagnosis is not None:
        yield _suspects(comparison.diagnosis.suspects)


def _extraction(comparison: Results) -> str:
    if comparison.stored_share is None:
        return "The disk had no room for the texts' states, so the backbone ran again whenever they were read."
    if comparison.stored_share == 1:
        return "The backbone did not have to run, since the texts' hidden states were already in the cache."
    rest = f" the {1 - comparison.stored_share:.0%} that was not yet cached of" if comparison.stored_share else ""
    seconds = comparison.extraction_seconds
    return f"Reading{rest} the texts through the backbone, once for all poolers, took {seconds:.0f} s."


def _suspects(suspects: Listing) -> Section:
    title = f"Training {suspects.title} that may be wrong"
    text = (
        "Each is shown with the probability that it is wrong. glot audit ranks all of the rows, in a sheet for "
        "corrections."
    )
    if not suspects.rows:
        return Section(title=title, text=f"{text} It found none.")
    grid = Grid(kind="texts", columns=suspects.columns, rows=suspects.rows)
    return Section(title=title, text=f"{text} Read each before you change it.", grid=grid)


def differences(comparison: Results) -> "Figure":
    bars = [Bar(entry.pooler, entry.difference, entry.interval) for entry in comparison.entries]
    return interval_bars(bars, f"Gain in {comparison.metric} over mean", reference=0)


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


def _tidy(panel: Any) -> Any:
    without_frame(panel).locator_params(axis="x", integer=True, nbins="auto")
    return panel
