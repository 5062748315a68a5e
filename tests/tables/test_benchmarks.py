from pathlib import Path

import datasets
import pytest

import glot_jax as gj
from glot_jax.tables.benchmarks import BENCHMARKS

DATA = Path(__file__).parents[3] / "shared/data"


@pytest.fixture
def requests(monkeypatch):
    """Stands in for the hub, and lists what was asked of it."""
    asked = []

    def load_dataset(name, config, split, **options):
        asked.append((name, config, split, *options.values()))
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


def test_a_task_with_a_second_version_is_pinned_as_mteb_pins_the_first(requests):
    import mteb

    names = {"banking77": "Banking77", "emotion": "Emotion", "poem_sentiment": "PoemSentiment"}
    for ours, theirs in names.items():
        BENCHMARKS[ours].sheet("test", None)
        dataset = mteb.get_task(f"{theirs}Classification").metadata.dataset
        assert requests[-1] == (dataset["path"], None, "test", dataset["revision"])


def test_stsbs_test_split_comes_from_the_copy_that_has_its_scores(monkeypatch):
    import mteb

    rows = {"sentence1": ["a"], "sentence2": ["b"], "score": [2.5]}
    hub = {mteb.get_task("STSBenchmark").metadata.dataset["path"]: datasets.Dataset.from_dict(rows)}
    monkeypatch.setattr(datasets, "load_dataset", lambda name, *_, **__: hub[name])
    assert gj.read_task("stsb", "test") == ([("a", "b")], [2.5])


def test_the_books_are_read_without_their_training_text(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    datasets.Dataset.from_dict({"text": ["A book."]}).to_parquet(tmp_path / "books/data/test-00000-of-00001.parquet")
    (tmp_path / "books/data/train-00000-of-00001.parquet").write_text("It would fail to be read.")
    sheet = BENCHMARKS["books"]._replace(hub=str(tmp_path / "books")).sheet("test", None)
    assert list(sheet.records()) == [(1, {"text": "A book."})]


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
