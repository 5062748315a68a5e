import csv
import io
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests import tiny

TEXTS = ["w1 good", "=1+1", "NA", "", "007", "w2, w3 bad"]
FRAME = pd.DataFrame({"id": [f"0{row}" for row in range(6)], "Text": TEXTS, "prediction": "-1.5"})


@pytest.fixture(autouse=True)
def files(glot, classifier):
    classifier.save("run")
    FRAME.to_csv("new.csv", sep=";", index=False)


def test_csv_keeps_its_rows_columns_and_separator_and_runs_no_formula(glot, classifier, monkeypatch):
    monkeypatch.setattr("glot_jax.tables.reading._CHUNK_ROWS", 4)
    header, *rows = csv.reader(io.StringIO(glot("predict", "run", "new.csv").out), delimiter=";")
    assert header == ["id", "Text", "prediction", "prediction_2", "probability"]
    assert [row[:3] for row in rows] == FRAME.replace("=1+1", "'=1+1").values.tolist()
    assert rows.pop(TEXTS.index(""))[3:] == ["", ""]
    texts = list(filter(None, TEXTS))
    assert [row[3] for row in rows] == classifier.predict(texts).tolist()
    np.testing.assert_allclose([float(row[4]) for row in rows], classifier.predict_proba(texts).max(1), rtol=1e-5)
    glot("embed", "run", "new.csv", "--out", "vectors.npy")
    assert tiny.relative_error(np.load("vectors.npy"), classifier.encode(TEXTS)) < 1e-5


def test_other_formats_hold_the_texts_as_they_are(glot):
    for suffix in ("xlsx", "parquet", "json"):
        assert glot("predict", "run", "new.csv", "--out", f"out.{suffix}", "--json").json["rows"] == 6
    assert pd.read_parquet("out.parquet")["Text"].tolist() == TEXTS
    assert pd.read_json("out.json", dtype=False)["Text"].tolist() == TEXTS
    cell = openpyxl.load_workbook("out.xlsx").active["B3"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize(
    ("last_line", "cause"),
    [("1;w1;2;3", "line 8, has 4 cells"), (f"1;{'a' * 32_768};2", "cannot hold row 7")],
    ids=["cells", "length"],
)
def test_a_bad_last_row_leaves_the_old_output(glot, last_line, cause):
    Path("new.csv").write_text(Path("new.csv").read_text() + last_line)
    Path("out.xlsx").write_text("old")
    status, _, err = glot("predict", "run", "new.csv", "--out", "out.xlsx", "--overwrite")
    assert (status, cause in err, Path("out.xlsx").read_text()) == (1, True, "old")
    assert not list(Path().glob(".draft*"))


def test_cut_texts_are_counted_over_the_whole_file(glot, monkeypatch):
    monkeypatch.setattr("glot_jax.tables.reading._CHUNK_ROWS", 2)
    Path("long.txt").write_text("\n".join(["w1 " * 200, "w1"] * 2))
    assert glot("predict", "run", "long.txt").err == ""
    description = json.loads(Path("run/model.json").read_text())
    Path("run/model.json").write_text(json.dumps(description | {"long_texts": "cut"}))
    assert glot("predict", "run", "long.txt").err == "warning: 2 of 4 texts were cut to the length limit of 96 tokens\n"


@pytest.mark.parametrize(
    "command", [["predict", "--out", "out.csv"], pytest.param(["embed", "--out", "out.npy"], marks=pytest.mark.large)]
)
def test_memory_does_not_grow_with_the_file(glot, monkeypatch, command):
    def peak(rows):
        Path("rows.csv").write_text("text,note\n" + f"w1 good,{'x' * 2000}\n" * rows)
        tracemalloc.start()
        assert glot(command[0], "run", "rows.csv", *command[1:]).status == 0
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    monkeypatch.setattr("glot_jax.tables.reading._CHUNK_ROWS", 128)
    peak(256)  # Compiles.
    assert peak(2560) - peak(256) < 2304 * 2000 / 10


COUNTS_COMPILATIONS = """
import atexit, sys, jax.monitoring
events = []
jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
atexit.register(lambda: print(events.count("/jax/compilation_cache/cache_misses"), file=sys.stderr))
from glot_jax.cli import main; main()
"""


@pytest.mark.large
def test_a_second_prediction_from_a_pipe_compiles_nothing(monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    command = [sys.executable, "-c", tiny.WITHOUT_TORCH + COUNTS_COMPILATIONS, "predict", "run", "/dev/stdin"]
    first, second = (subprocess.run(command, input=b"w1 good", capture_output=True, check=True) for _ in range(2))
    assert int(first.stderr) > 0 == int(second.stderr)
    assert first.stdout == second.stdout and b'"prediction": "good"' in first.stdout
