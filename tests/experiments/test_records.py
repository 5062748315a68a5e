"""A result is reused only for the same inputs, keeps its own provenance, and reaches the docs only when published."""

import json

import pytest

from experiments import files, publish, records
from experiments.ilse.__main__ import PAPER
from experiments.options import Setup
from experiments.pages.plots import plot

NAME = "scores/emotion-bert"
GIVEN = {"settings": {"model": "bert"}, "data": (["a", "b"], [0, 1]), "backbone": "weights"}


def run(out, score, seed=0, **changes):
    return records.Record(out, NAME, **GIVEN | changes).cell(f"mean, seed {seed}", lambda: {"accuracy": score})[
        "accuracy"
    ]


def saved(out):
    return json.loads((out / f"{NAME}.json").read_bytes())


@pytest.fixture
def published(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PUBLISHED", tmp_path / "published")
    monkeypatch.setattr(files, "PAGES", tmp_path / "docs")
    monkeypatch.setattr(publish, "PAPERS", ["ilse"])
    return tmp_path / "published"


def test_a_finished_cell_is_reused_and_that_is_said(tmp_path, capsys):
    assert run(tmp_path, 0.1) == 0.1 and not capsys.readouterr().err
    assert run(tmp_path, 0.2) == 0.1 and "reusing mean, seed 0" in capsys.readouterr().err


@pytest.mark.parametrize("what", [*GIVEN, *records.CODE])
def test_after_a_change_no_old_figure_is_shown_and_none_is_lost(what, tmp_path, monkeypatch, capsys):
    run(tmp_path, 0.1), run(tmp_path, 0.1, seed=1)
    other = {"settings": {"model": "bert", "shots": 2}, "data": (["a", "b"], [1, 0]), "backbone": "retrained"}
    with monkeypatch.context() as patch:
        if what in records.CODE:
            patch.setitem(records.CODE, what, "edited")
        assert run(tmp_path, 0.2, **{what: other[what]} if what in other else {}) == 0.2
    assert f"changed since its last run: {what}." in capsys.readouterr().err
    PAPER.write_page(tmp_path, tmp_path)
    assert "| mean | 20.0 [–] |" in (tmp_path / "ilse.md").read_text(encoding="utf-8")
    assert run(tmp_path, 0.3, seed=1) == 0.1 and len(saved(tmp_path)["cells"]) == 2


def test_an_edit_to_any_file_of_a_library_changes_its_digest(tmp_path):
    (tmp_path / "poolers").mkdir()
    digests = set()
    for source in ("tau = 0.6", "tau = 0.7"):
        (tmp_path / "poolers/glot.py").write_text(source)
        digests.add(records.library_digest(tmp_path))
    assert len(digests) == 2


def test_a_write_leaves_other_cells_as_they_were(tmp_path, monkeypatch):
    opened_before = records.Record(tmp_path, NAME, **GIVEN)
    run(tmp_path, 0.1)
    first = saved(tmp_path)["provenance"]["mean, seed 0"]
    monkeypatch.setattr(records, "processor", lambda: "another machine")
    opened_before.cell("mean, seed 1", dict)
    found = saved(tmp_path)["provenance"]
    assert found["mean, seed 0"] == first and found["mean, seed 1"]["hardware"].endswith("another machine")


@pytest.mark.parametrize("name", [f"{NAME}.json", "ilse.md", "plot.png"])
def test_a_users_own_file_is_not_replaced(name, tmp_path):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text(mine := '{"settings": {}, "cells": {}}')
    with pytest.raises(SystemExit, match="not these scripts' own"):
        run(tmp_path, 0.1)
        PAPER.write_page(tmp_path, tmp_path)
        plot(file, {"title": {"curve": {1: [2]}}}, "x", "y")
    assert file.read_text() == mine


def test_only_publishing_writes_to_the_docs(published, tmp_path):
    for write in (
        lambda: run(published, 0.1),
        lambda: PAPER.command()(["--out", str(files.PAGES)], standalone_mode=False),
    ):
        with pytest.raises(SystemExit, match=r"experiments\.publish"):
            write()
    assert not published.exists()
    run(tmp_path, 0.1)
    publish.main([tmp_path / f"{NAME}.json"])
    assert saved(published) == saved(tmp_path)
    assert "| mean | 10.0 [–] |" in (files.PAGES / "ilse.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("changes", [{"seed": 1}, {"settings": {"model": "bert", "train_rows": 60}}])
def test_publishing_drops_a_published_figure_only_when_told(changes, published, tmp_path):
    run(tmp_path / "first", 0.1), run(tmp_path, 0.2, **changes)
    publish.main([tmp_path / f"first/{NAME}.json"])
    with pytest.raises(SystemExit, match="--overwrite"):
        publish.main([tmp_path / f"{NAME}.json"])
    assert saved(published) == saved(tmp_path / "first")
    publish.main([tmp_path / f"{NAME}.json"], overwrite=True)
    assert saved(published) == saved(tmp_path)


def test_added_cells_stand_beside_the_published_ones_each_with_its_commit(published, tmp_path, monkeypatch):
    for seed, commit in enumerate(["abc", "def"]):
        monkeypatch.setattr(records, "COMMIT", commit)
        run(tmp_path / commit, 0.1 + seed / 10, seed)
        publish.main([tmp_path / commit / f"{NAME}.json"], add=True)
    page = (files.PAGES / "ilse.md").read_text(encoding="utf-8")
    assert "| mean | 15.0 ± 7.1 [–] |" in page and "abc" not in page
    run(tmp_path, 0.3, seed=2, data="other rows")
    with pytest.raises(SystemExit, match="from other data"):
        publish.main([tmp_path / f"{NAME}.json"], add=True)


def test_by_default_results_go_to_the_working_folder_and_name_no_path(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Setup(model=str(checkpoint)).record("scores/cola", None).cell("majority", dict)
    assert str(checkpoint.parent) not in (tmp_path / f"results/scores/cola-{checkpoint.name}.json").read_text()
