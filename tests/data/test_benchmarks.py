from pathlib import Path

import datasets
import pytest

import glot_jax as gj
from glot_jax.data.benchmarks import BENCHMARKS

DATA = Path(__file__).parents[3] / "shared/data"


@pytest.fixture
def requests(monkeypatch):
    """Stands in for the hub, and lists what was asked of it."""
    asked = []

    def load_dataset(name, config, split):
        asked.append((name, config, split))
        return datasets.Dataset.from_dict({"premise": ["a"], "hypothesis": ["b"], "label": [2]})

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return asked


def test_tasks_and_hub_names_go_through_datasets(requests):
    assert gj.read_task("MNLI", "validation") == gj.read_examples("hf:owner/name") == ([("a", "b")], [2])
    gj.read_examples("hf:owner/name/en:test[:5]")
    assert requests == [
        ("nyu-mll/glue", "mnli", "validation_matched"),
        ("owner/name", None, "train"),
        ("owner/name", "en", "test[:5]"),
    ]


@pytest.mark.parametrize(("name", "cause"), [("colo", "task must be one of cola"), ("sts12", "no training rows")])
def test_a_task_that_cannot_be_read(name, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.read_task(name)


@pytest.mark.skipif(not DATA.exists(), reason="the benchmarks are not part of the repository, and are absent")
def test_every_task_of_the_data_folder_reads():
    files = [file for name, task in BENCHMARKS.items() if task.kind == "head" for file in DATA.glob(f"{name}/*.jsonl")]
    assert files
    for file in files:
        inputs, _ = gj.read_task(file.parent.name, file.stem, data_dir=DATA)
        assert len(inputs) == file.read_bytes().count(b"\n")
    assert len(BENCHMARKS["scifact"].collection("test", DATA).grades) == 300
