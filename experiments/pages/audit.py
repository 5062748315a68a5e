"""The tables of the experiments `audit` and `withheld`."""

from collections.abc import Iterator

from experiments.heads.audit import OURS, SPLIT
from experiments.heads.withheld import SCORES
from experiments.pages.results import Results, Run, table


def audit(results: Results) -> Iterator[str]:
    for model, by_task in results.by_model("audit").items():
        runs = {"{} ({rows:,} rows, {errors})".format(task, **run.settings): run for task, run in by_task.items()}
        precisions = {title: run.column("average_precision") for title, run in runs.items()}
        yield table(f"{model}, average precision", precisions)
        yield table(f"{model}, % of labels said to be wrong", {title: _shares(run) for title, run in runs.items()})
        yield table(f"{model}, one class split in two", {title: _pairs(run) for title, run in runs.items()})


def withheld(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("withheld").items():
        columns: dict[str, dict[str, str]] = {title: {} for title in SCORES.values()}
        for task, run in runs.items():
            for score, title in SCORES.items():
                columns[title] |= {f"{task}, {rows}": figure for rows, figure in run.column(score).items()}
        yield table(f"{model}, AUROC", columns)


def _shares(run: Run) -> dict[str, str]:
    """cleanlab's count is the same whatever it ranks by."""
    estimates = {name: share for name, share in run.column("estimated_share").items() if "cleanlab," not in name}
    truth, disputed = (run.column(share).get(OURS, "") for share in ("wrong_share", "disputed_share"))
    return {"truly wrong": truth, **estimates, "audit, disputed": disputed}


def _pairs(run: Run) -> dict[str, str]:
    cells = [cell for name, cell in run.cells.items() if name.startswith(SPLIT)]
    return {
        "trials that named the pair": f"{sum(cell['pair_found'] for cell in cells):.0f} of {len(cells)}",
        "other pairs named, in all trials": str(sum(cell["other_pairs"] for cell in cells)),
    }
