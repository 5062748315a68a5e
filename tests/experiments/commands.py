"""Runs a paper's command in this process, and checks what every experiment promises."""

import io
import json
import re
from contextlib import redirect_stdout
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import glot_jax as gj
from experiments.machines import Speeds

_ESTIMATORS = ("TextClassifier", "TextRegressor", "SentenceEncoder")


def run_command(paper, folder, *options):
    """With the data in FOLDER/data and the results in FOLDER/out. Returns what it prints."""
    arguments = ["--data-dir", folder / "data", "--out", folder / "out", "--seeds", 1, *options]
    with (
        patch("experiments.paper.measure_speeds", lambda dtype: Speeds(operations=1e9, read_bytes=1e9)),
        patch("experiments.dry_run.compiled_bytes", lambda programs: dict.fromkeys(programs, 0)),
        patch("jax.clear_caches", lambda: None),
        redirect_stdout(io.StringIO()) as printed,
    ):
        assert not paper.command()(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()


def saved_cells(folder):
    files = (folder / "out").glob("*/*.json")
    return {(file.stem, name): cell for file in files for name, cell in json.loads(file.read_bytes())["cells"].items()}


def _told_how_to_read(estimator, *given, long_texts, **settings):
    """A published figure must not move with the library's default."""
    return estimator(*given, long_texts=long_texts, **settings)


def check_experiment(paper, name, options, folder, reads_data=True):
    """It runs the cells that its dry run counts, fills its section, resumes, and runs again on other data.

    `options` is a list, or a string that is split at spaces. Returns the section, and the cells.
    """
    run = partial(run_command, paper, folder, name, *(options.split() if isinstance(options, str) else options))
    before, planned = saved_cells(folder), run("--dry-run")
    assert saved_cells(folder) == before
    with patch.multiple(gj, **{kind: partial(_told_how_to_read, getattr(gj, kind)) for kind in _ESTIMATORS}):
        run()
    cells = saved_cells(folder)
    assert f"In all: {len(cells) - len(before)} cells to run" in planned
    assert not any(bytes(folder.parent) in file.read_bytes() for file in (folder / "out").rglob("*.json"))
    (title,) = (experiment.title for experiment in paper.experiments if experiment.name == name)
    page = (folder / "out" / f"{paper.title.lower()}.md").read_text(encoding="utf-8")
    section = page.partition(f"## {title}\n")[2].partition("\n## ")[0]
    assert "| --- |" in section or "![" in section

    with patch.multiple(gj, **dict.fromkeys([*_ESTIMATORS, "LanguageModel"])):
        assert "In all: 0 cells to run" in run("--dry-run")
        run()
        assert saved_cells(folder) == cells
        if reads_data:
            for file in (folder / "data").rglob("*.jsonl"):
                file.write_text(re.sub(r'("(?:text|sentence1?)": "[^"]*)', r"\1 good", file.read_text()))
            with pytest.raises(TypeError, match="'NoneType' object is not callable"):
                run()
    return SimpleNamespace(section=section, cells=cells)
