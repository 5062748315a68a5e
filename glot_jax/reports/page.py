"""A comparison as one HTML page. All text is escaped, and the page may load and run nothing."""

from collections.abc import Iterable, Sequence
from html import escape

from glot_jax.pictures import as_html
from glot_jax.reports import charts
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
.mistakes td:last-child { overflow-wrap: anywhere; min-width: 14rem; }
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
            "The time is that of one training run. Reading the texts through the backbone, "
            f"once for all poolers, took {comparison.extraction_seconds:.0f} s."
        ),
        _section(
            "Is it better than the mean?",
            "Each bar is a 95% paired-bootstrap interval over the reported rows. One that crosses zero shows no clear "
            "difference. Only the winner was chosen beforehand; among many other bars, one may clear zero by chance.",
            as_html(charts.differences(comparison), "Each pooler's difference from the mean, as in the table"),
        ),
        _section(
            "Score by layer",
            "Where in the backbone the task is easiest to read.",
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
    ]
    return _HEAD + "\n".join(parts) + "\n</html>\n"


def _section(title: str, text: str, body: str) -> str:
    return f"<h2>{escape(title)}</h2>{_paragraph(text)}{body}"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(kind: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (text[:_LONGEST_CELL] + "…" * (len(text) > _LONGEST_CELL) for text in map(str, cells))
        return "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f'<div class="scrolls {kind}"><table><thead>{line("th", columns)}</thead><tbody>{body}</tbody></table></div>'
