"""What a saved model gives away of its training texts, and to whom."""

import os
import shutil
import warnings

import numpy as np
import pytest
from scipy.optimize import nnls

import glot_jax as gj
from glot_jax.outputs.files import write_whole
from glot_jax.poolers.parts import Standardiser
from glot_jax.saving.export.destination import exporting_to
from glot_jax.saving.privacy import warn_if_few_rows
from tests import tiny

CANDIDATES = np.random.default_rng(0).normal(1, 1, (1000, 256)).astype(np.float32)
MEMBERS = 40


def members_found(candidates, mean):
    """Of the first candidates, by least squares."""
    weights, _ = nnls(candidates.T.astype(float), np.asarray(mean, float))
    return int((np.argsort(-weights)[:MEMBERS] < MEMBERS).sum())


@pytest.mark.parametrize("repeats", [1, 20])
def test_least_squares_does_not_find_the_texts_of_a_standardiser(repeats):
    standardiser = Standardiser(256)
    standardiser.calibrate(np.tile(CANDIDATES[:MEMBERS], (repeats, 1)))
    assert members_found(CANDIDATES, CANDIDATES[:MEMBERS].mean(0)) == MEMBERS
    assert members_found(CANDIDATES, standardiser.mean[...]) < MEMBERS / 4


def test_nor_those_of_a_standardiser_of_tokens():
    tokens = CANDIDATES[:, None] + np.random.default_rng(1).normal(size=(1000, 12, 256)).astype(np.float32)
    standardiser = Standardiser(256)
    standardiser.calibrate_on_tokens([(tokens[:MEMBERS], np.arange(MEMBERS).repeat(12).reshape(MEMBERS, 12))])
    assert members_found(tokens.mean(1), standardiser.mean[...]) < MEMBERS / 4


def test_rounded_statistics_of_many_texts_still_standardise():
    values = CANDIDATES * np.geomspace(0.2, 50, 256, dtype=np.float32)[None] ** 0.5
    standardiser = Standardiser(256)
    standardiser.calibrate(values)
    found = np.asarray(standardiser(values))
    assert np.abs(found.mean(0)).max() < 0.06 and np.abs(found.std(0) - 1).max() < 0.05


@pytest.mark.parametrize(
    ("report", "is_said"),
    [({"train_rows": 999}, True), ({"train_rows": 1000}, False), ({"train_rows": 0}, False), ({}, False)],
)
def test_a_model_of_few_rows_is_pointed_out(report, is_said):
    with warnings.catch_warnings(record=True, action="always") as said:
        warn_if_few_rows("the model", report)
    assert bool(said) == is_said


@pytest.fixture
def open_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_replaced_output_is_open_to_nobody_new(mode, tmp_path, open_umask):
    sheet, graph = tmp_path / "answers.csv", tmp_path / "model.onnx"
    for file in (sheet, graph):
        file.touch(mode)
    write_whole(sheet, b"new")
    with exporting_to(tmp_path, overwrite=True) as draft:
        for name in (graph.name, "familiarity.npz"):
            (draft / name).write_text("new")
    assert {file.stat().st_mode & 0o777 for file in (sheet, graph, tmp_path / "familiarity.npz")} == {mode}


@pytest.fixture(scope="module")
def comparison(backbone):
    brief = {"training": gj.Training(max_epochs=1), "poolers": ["mean"], "seeds": 1, "rates": 1}
    return gj.compare(backbone, *tiny.reviews(120), **brief)


def test_a_model_and_its_page_are_for_their_owner_and_go_together(comparison, classifier, tmp_path, open_umask):
    comparison.save(run := tmp_path / "run")
    assert not any(path.stat().st_mode & 0o077 for path in (run, *run.iterdir()))
    comparison.model.save(run)
    assert (run / "report.html").exists()

    copy = shutil.copytree(run, tmp_path / "copy")
    classifier.save(run)
    classifier.save(copy, overwrite=True)
    assert not (run / "report.html").exists() and not (copy / "report.html").exists()
    (run / "report.html").write_text("mine")
    comparison.model.save(run, overwrite=True)
    assert (run / "report.html").read_text() == "mine"
