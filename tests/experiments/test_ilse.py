"""ILSE's experiments on tiny models and data, and the parts of its protocol that decide what a figure means."""

import json
import shutil
from dataclasses import replace

import mteb
import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from mteb.abstasks import AbsTaskClassification
from scipy.stats import spearmanr

import glot_jax as gj
from experiments import scoring
from experiments.ilse import few_shot, first_token, methods, page, probe, protocol, search
from experiments.ilse.__main__ import PAPER
from experiments.options import Setup
from experiments.pages.results import Results, Run
from experiments.records import CellsTakenError, NoFitError, Part
from glot_jax.integrations.mteb import MtebEncoder
from tests import tiny
from tests.experiments.commands import check_experiment, run_command
from tests.experiments.rows import CLASSES, LABELS, PAIRS, TEXTS, write_data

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
    found = probe.probe_accuracies(lambda texts: encoder.encode(texts)[:, None], TRAIN, TEST, shots=8)
    assert found == pytest.approx([expected], abs=1e-6)


@pytest.mark.parametrize("task", ["banking77", "emotion"])
def test_the_probe_takes_as_many_rows_as_mteb(task):
    assert probe.rows_a_class(task) == mteb.get_task(f"{task.title()}Classification").samples_per_label


@pytest.fixture
def check(checkpoint, short_default_budget, tmp_path, monkeypatch):
    brief = replace(gj.Training.ilse_paper(), max_epochs=2)
    monkeypatch.setattr(gj.Training, "ilse_paper", lambda: brief)
    write_data(tmp_path / "data")

    def check(name, options, model=checkpoint, **more):
        (experiment,) = (one for one in PAPER.experiments if one.name == name)
        no_search = "--set search={}" if experiment.takes("search") else ""
        return check_experiment(PAPER, name, f"--model {model} {no_search} {options}", tmp_path, **more)

    return check


def layer_means(backbone, texts):
    """[layers, texts, width], by another way than the experiments'."""
    return np.stack([np.mean(layers, axis=1) for layers in backbone.hidden_states(texts)], axis=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("few-shot", '--task emotion --set poolers=["mlp"] --set shots=8'),
        ("token-layers", '--task emotion --set poolers=["token-cayley"]'),
        ("fair-classification", '--task emotion --set poolers=["mean"]'),
        ("fair-few-shot", '--task emotion --set poolers=["mean"] --set shots=20'),
        ("fair-similarity", '--set poolers=["mean"] --set sets=["sts12"]'),
        ("first-token", '--task emotion --set poolers=["mean"] --set train_rows=25 --set scored_rows=15'),
        ("protocol", '--task emotion --set poolers=["mlp"] --set search={"learning_rate":[0.001,0.0001]}'),
        ("similarity", r'--set poolers=["mlp,\u0020best\u0020layer","lora,\u0020rank\u00201"] --set sets=["sts12"]'),
    ],
)
@pytest.mark.large
def test_an_experiment_keeps_its_promises(check, name, options):
    check(name, options)


def test_the_best_layer_is_the_one_that_the_probe_scores_highest(check, backbone):
    found = check("protocol", '--task emotion --set poolers=["best-layer","mlp"] --set train_rows=30')
    cells = {name: cell for (_, name), cell in found.cells.items()}
    rows = TEXTS, [row["label"] for row in CLASSES]
    expected = probe.probe_accuracies(
        lambda texts: layer_means(backbone, texts).swapaxes(0, 1), protocol.sample(rows, 30), rows, shots=16
    )
    assert cells["by layer"]["probes"] == pytest.approx(expected) and len(set(expected)) > 1
    assert cells["best-layer, seed 0"]["probe"] == pytest.approx(max(expected))
    assert "a sample of 30 rows" in found.section


def test_for_similarity_the_best_layer_is_the_one_with_the_best_correlation(check, backbone, tmp_path):
    # Rounding would decide the ranks of pairs whose cosine is 1.
    pairs = [pair for pair in PAIRS if pair["sentence1"] != pair["sentence2"]]
    write_data(tmp_path / "data", {"sts12/test": pairs})
    found = check("similarity", '--set poolers=["mean","best-layer"] --set sets=["sts12"]')
    cells = {name: cell["sts12"] for (_, name), cell in found.cells.items()}
    a, b = (layer_means(backbone, [pair[side] for pair in pairs]) for side in ("sentence1", "sentence2"))
    cosines = (a * b).sum(2) / np.linalg.norm(a, axis=2) / np.linalg.norm(b, axis=2)
    expected = [spearmanr(layer, [pair["score"] for pair in pairs]).statistic for layer in cosines]
    assert cells == pytest.approx({"best-layer": max(expected), "mean, seed 0": expected[-1]})


def test_the_published_sizes_hold_the_authors_whole_search():
    counts = {method: len(search.settings_of(method, search.AUTHORS)) for method in methods.METHODS}
    assert counts["cayley"] + counts["cayley, gcn"] == 2 * 2 * 4 * 2 * 3 * 2 and counts["lora, rank 3"] == 2 * 2
    for experiment in PAPER.experiments[:4]:
        assert all(size["search"] == search.AUTHORS for size in experiment.published)
    for method in methods.METHODS:
        made = [methods.authors_settings(method, own, 1) for own in search.settings_of(method, search.AUTHORS)]
        assert len(set(map(repr, made))) == counts[method]
    assert methods.authors_settings("fc, gcn", {})["pooler"].convolution == "gcn"
    assert methods.authors_settings("lora, rank 2", {})["adapt"].rank == 2
    assert not any(methods.authors_settings(method, {}, 1)["training"].standardise for method in methods.METHODS)
    with pytest.raises(gj.GlotError, match="an axis of search must be one of learning_rate"):
        search.settings_of("fc", {"rate": [0.1]})


def test_the_search_and_its_page_choose_on_validation_rows_and_the_first_seed(tmp_path):
    def score(method, setting, seed):
        is_fast = setting.get("learning_rate") == 1e-3
        return {"validation": 0.1 if is_fast or seed else 0.2, "stsb": 0.9 if is_fast else 0.5 + seed / 10}

    record = Setup(model="m", out=tmp_path).record_for(None, "similarity/protocol", None)
    search.fill(record, {"fc": search.settings_of("fc", search.RATES)}, 3, score, ["stsb"])
    search.fill(record, {"fc": [{}], "mean": [{}]}, 1, score, ["stsb"])
    cells = json.loads((tmp_path / "similarity/protocol-m.json").read_bytes())["cells"]
    assert len(cells) == 2 + 2 + 2
    run = page._with_winners(Run({}, cells))
    assert run.column("stsb") == {"fc": "60.0 ± 10.0", "mean": "50.0"}
    (table,) = page._searches("m", {"stsb": run}, "stsb")
    assert table.endswith("| fc | 2 | 10.0 | 20.0 | learning_rate 0.0001 | 60.0 ± 10.0 | 50.0 |")


def test_with_too_few_shots_to_hold_any_out_the_training_loss_chooses(check):
    options = '--task emotion --set poolers=["mean"] --set shots=2 --set search={"learning_rate":[1e-9,0.001]}'
    found = check("few-shot", options)
    assert "no rows held out" in found.section and "| mean | 2 | learning_rate 0.001 |" in found.section


def test_a_search_goes_past_a_trial_that_is_taken_and_a_method_that_does_not_fit(tmp_path):
    def fill(score, method_names, **part):
        record = Setup(model="m", out=tmp_path, part=Part(**part)).record_for(None, "similarity/protocol", None)
        search.fill(record, {name: search.settings_of(name, search.RATES) for name in method_names}, 1, score, [])

    def second(method, setting, seed):
        ran.append((method, setting["learning_rate"]))
        return {"validation": 0.5}

    def first(method, setting, seed):
        with pytest.raises(CellsTakenError):
            fill(second, ["fc"], waits=False)
        return {"validation": 0.5}

    ran = []
    with pytest.raises(NoFitError, match="lora, rank 1 with"):
        fill(first, ["lora, rank 1", "fc"], shortages={"lora, rank 1": "it is too large"})
    assert ran == [("fc", 1e-4)]


def test_the_first_tokens_table_can_be_written_while_a_cell_is_unfinished():
    cells = {first_token.NORMS: {"ratios": [1, 30, 1]}, f"mean{first_token.LEFT_OUT}, seed 0": {"accuracy": 0.5}}
    assert page._with_and_without(Run({}, cells), "accuracy")["mean"] == "– → 50.0"


def test_a_few_shot_table_calls_a_copy_partial(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "score", lambda setup, record, *_: record.write("mean, seed 0", {"accuracy": 0.5}))
    data = write_data(tmp_path / "data", {"mtop_intent/train": CLASSES, "mtop_intent/test": CLASSES})
    few_shot.run(Setup(model=str(checkpoint), data_dir=data, out=tmp_path), "mtop_intent", ["mean"], shots=8)
    assert "mtop_intent, 8 rows a class, from a partial copy" in next(
        page.few_shot(Results(tmp_path, tmp_path, "fair-few-shot"))
    )


def test_a_size_that_cannot_be_honoured_is_refused():
    with pytest.raises(gj.GlotError, match="search takes the values of each axis"):
        search.settings_of("fc", [0.001])
    with pytest.raises(gj.GlotError, match="the pooler max takes no average"):
        first_token._config("max", 2, skip=True)


def test_a_copy_that_lacks_classes_is_called_partial(tmp_path):
    setup = Setup(model="", data_dir=write_data(tmp_path, {"mtop_intent/train": CLASSES, "mtop_intent/test": CLASSES}))
    samples = scoring.read_splits(setup, "mtop_intent")[2]
    assert Run(samples, {}).samples.endswith("from a partial copy with 2 of the classes")
    assert not scoring.partial_copy("cola", (TEXTS, LABELS))


def test_mnlis_mismatched_split_is_its_own_and_nothing_stands_in_for_it(tmp_path):
    rows = [{"premise": f"a{row}", "hypothesis": f"b{row}", "label": row % 3} for row in range(12)]
    setup = Setup(model="", data_dir=write_data(tmp_path, {"mnli/train": rows[:9]}))
    with pytest.raises(gj.GlotError, match="validation_mismatched"):
        scoring.read_splits(setup, "mnli_mismatched")
    write_data(tmp_path, {"mnli/validation_mismatched": rows[9:]})
    assert scoring.read_splits(setup, "mnli_mismatched")[1][0] == [("a9", "b9"), ("a10", "b10"), ("a11", "b11")]


@pytest.mark.large
def test_the_sizes_are_in_order_of_size(check, checkpoint, tmp_path):
    first, *others = (shutil.copytree(checkpoint, tmp_path / f"pythia-{size}") for size in ("1.4b", "14m", "160m"))
    options = '--task emotion --set poolers=["mean"]' + "".join(f" --model {model}" for model in others)
    section = check("size", options, model=first).section
    assert "| pythia-14m | pythia-160m | pythia-1.4b |" in section and "![" in section


def test_the_parameters_are_a_share_of_the_backbones(check, llama):
    section = check("parameters", '--set poolers=["mlp"]', model=llama.name, reads_data=False).section
    whole, own = int(section.split("|")[-3].replace(",", "")), 256 * (llama.width + 1)
    assert f"{own:,} ({own / whole:.2%})" in section


def test_two_tasks_on_the_same_texts_sample_the_same_ones():
    texts, labels = protocol.sample((TEXTS, LABELS), 10)
    assert sorted(texts) == sorted(protocol.sample((TEXTS[::-1], LABELS), 10)[0])
    assert len(texts) == 10 and [text.split()[-1] for text in texts] == labels


def test_the_protocol_chooses_on_a_validation_split_where_there_is_one(checkpoint, tmp_path, monkeypatch):
    given = []

    def fit(*_, validation, callback):
        given.append(validation)
        raise InterruptedError

    monkeypatch.setattr(gj.TextClassifier, "fit", fit)
    write_data(tmp_path / "data")
    for _ in range(2):
        with pytest.raises(InterruptedError):
            run_command(PAPER, tmp_path, "protocol", "--model", checkpoint, "--task=emotion", '--set=poolers=["mlp"]')
        write_data(tmp_path / "data", {"emotion/validation": CLASSES[:10]})
    assert given[0] is None and given[1][0] == TEXTS[:10]


def test_with_no_validation_split_other_rows_than_the_training_ones_are_reported(tmp_path):
    rows = [{"question1": f"a{row}", "question2": f"b{row}", "label": row % 2} for row in range(40)]
    setup = Setup(model="", data_dir=write_data(tmp_path, {"qqp/train": rows}))
    train, test, samples = scoring.read_splits(setup, "qqp")
    assert samples == {"train_rows": 30, "held_out_rows": 10}
    assert len({*train[0], *test[0]}) == 40
    np.testing.assert_array_equal([int(first[1:]) % 2 for first, _ in test[0]], test[1])
