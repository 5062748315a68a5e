"""A comparison as one HTML page. All text is escaped, and the page may load and run nothing."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from glot_jax.pictures import as_html
from glot_jax.reports import charts
from glot_jax.reports.mending import Diagnosis
from glot_jax.reports.results import Results, method, score_table

_LONGEST_CELL = 300
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Which head to use</title>
<style>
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
    mistakes, backbone = comparison.mistakes, comparison.model.backbone
    tuning = f"the best of {comparison.rates} learning rates" if comparison.rates > 1 else "its usual learning rate"
    parts = [
        "<h1>Which head to use</h1>",
        _paragraph(f"Heads on the frozen {backbone.name}."),
        summary(comparison),
        _paragraph(
            f"Each pooler that was not dropped has {tuning}. "
            f"The time is that of one training run. {_extraction(comparison)}"
        ),
        _section(
            "Is it better than the mean?",
            "Each bar is a 95% paired-bootstrap interval over the reported rows. One that crosses zero shows no clear "
            "difference. Only the winner was chosen beforehand; among many other bars, one may clear zero by chance.",
            as_html(charts.differences(comparison), "Each pooler's difference from the mean, as in the table"),
        ),
        _section(
            "Score by layer",
            f"Where in the backbone the task is easiest to read, by the {comparison.rows['held_out']:,} held-out rows. "
            "Differences that lie within the shaded band may be chance.",
            as_html(charts.by_layer(comparison), f"By layer: {', '.join(f'{x:.3f}' for x in comparison.by_layer)}"),
        ),
        _section(
            "Learning curves",
            "One line for each seed. Each run keeps its best held-out epoch.",
            as_html(charts.learning_curves(comparison), "Training and held-out loss by epoch, for each pooler"),
        ),
        _section(
            f"The winner's {mistakes.title}",
            "Of the saved model, on the reported rows." if mistakes.rows else "It made none on the reported rows.",
            _table("mistakes", mistakes.columns, mistakes.rows) if mistakes.rows else "",
        ),
        *(() if comparison.diagnosis is None else _diagnosis(comparison.diagnosis)),
    ]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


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
            as_html(charts.reliability(confidence), "Accuracy against probability")
            + as_html(charts.accuracy_by_share(confidence), "Accuracy against the share of answers given"),
        )
    yield _section(
        f"Training {suspects.title} that may be wrong",
        "A logistic regression that was not fitted on these rows disagrees with them most. "
        + ("Read each before you change it." if suspects.rows else "It found none."),
        _table("mistakes", suspects.columns, suspects.rows) if suspects.rows else "",
    )


def _section(title: str, text: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2>{_paragraph(text)}{body}"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(kind: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL) for text in map(str, cells))
        named = zip(map(escape, columns), map(escape, texts), strict=True)
        return "<tr>" + "".join(f'<{tag} data-column="{column}">{text}</{tag}>' for column, text in named) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scrolls {kind}"><table><thead>{line("th", columns)}</thead><tbody>{body}</tbody></table></div>'
