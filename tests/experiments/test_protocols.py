"""The parts of the papers' protocols that decide what a figure means."""

import mteb
import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from mteb.abstasks import AbsTaskClassification

import glot_jax as gj
from experiments import heads
from experiments.glot import search
from experiments.ilse import probe
from experiments.options import Setup
from experiments.pages import glot as glot_page
from experiments.pages.results import Run
from glot_jax.integrations.mteb import MtebEncoder
from tests import tiny
from tests.experiments.rows import write_data

TRAIN, TEST = ((texts, [int(label == "good") for label in labels]) for texts, labels in map(tiny.reviews, (60, 200)))


class LocalClassification(AbsTaskClassification):
    metadata = mteb.TaskMetadata(
        name="LocalClassification",
        description="Random words that end in their label.",
        dataset={"path": "local", "revision": "1"},
        type="Classification",
        category="t2c",
        eval_splits=["test"],
        eval_langs=["eng-Latn"],
        main_score="accuracy",
    )

    def load_data(self, **options):
        splits = {"train": TRAIN, "test": TEST}
        self.dataset = DatasetDict(
            {name: Dataset.from_dict({"text": texts, "label": labels}) for name, (texts, labels) in splits.items()}
        )
        self.data_loaded = True


def test_the_probe_gives_mtebs_score(backbone):
    encoder = gj.SentenceEncoder(backbone, "mean")
    expected = mteb.evaluate(MtebEncoder(encoder), LocalClassification(), cache=None).task_results[0].get_score()
    assert 0.5 < expected < 1
    assert probe.probe_accuracy(encoder.encode, TRAIN, TEST, shots=8) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("task", ["banking77", "emotion"])
def test_the_probe_takes_as_many_rows_as_mteb(task):
    assert probe.rows_a_class(task) == mteb.get_task(f"{task.title()}Classification").samples_per_label


@pytest.mark.parametrize("number", search.sample_cells(3))
def test_the_controls_have_as_many_parameters_as_glot(number, backbone):
    poolers = [search.pooler_of(method, search.GRID[number], backbone) for method in search.METHODS]
    glot, no_edges, mlp = (heads.count_parameters(pooler, backbone)["parameters"] for pooler in poolers)
    assert glot == no_edges <= mlp < 1.02 * glot


def test_the_searchs_table_shows_the_best_cell_beside_its_own_fresh_seeds():
    def cell(score):
        return {"best_epoch": score, "last_epoch": score - 0.1, "parameters": 1, "cell": search.GRID[0]._asdict()}

    scores = {"glot": [0.5, 0.7], heads.NO_EDGES: [0.6, 0.4]}
    cells = {search.trial_name(method, n): cell(x) for method in scores for n, x in enumerate(scores[method])}
    cells |= {heads.cell_name(search.fresh_name(heads.NO_EDGES, n), 100): cell(x) for n, x in enumerate([0.3, 0.9])}
    column = glot_page._searched(Run({}, cells), heads.NO_EDGES, [0, 1])
    assert list(column.values())[:4] == ["60.0", "30.0", "20.0", "50.0"]
    assert (
        column["`glot` − this, cell by cell"].startswith("+10.0") and column["Cells where `glot` is ahead"] == "1 of 2"
    )


def test_with_no_validation_split_other_rows_than_the_training_ones_are_reported(tmp_path):
    rows = [{"question1": f"a{row}", "question2": f"b{row}", "label": row % 2} for row in range(40)]
    setup = Setup(model="", data_dir=write_data(tmp_path, {"qqp/train": rows}))
    train, test, samples = heads.read_splits(setup, "qqp")
    assert samples == {"train_rows": 30, "held_out_rows": 10}
    assert len({*train[0], *test[0]}) == 40
    np.testing.assert_array_equal([int(first[1:]) % 2 for first, _ in test[0]], test[1])
