"""Each experiment on our own heads, on tiny models and data."""

import shutil

import numpy as np
import pytest

from experiments.heads.__main__ import PAPER
from tests import tiny
from tests.experiments.commands import check_experiment
from tests.experiments.rows import write_data

MEAN = '--set poolers=["mean"]'
OPTIONS = {
    "trust": "--model {encoder} --task emotion --set rows=[0,20]",
    "trust-tags": "--model {encoder} --task go_emotions --set rows=40",
    "floor": '--model {bert} --task emotion --set poolers=["auto"] --set shots=8',
    "setfit": "--model {padded} --task emotion --set shots=3 --set most_steps=2",
    "few-labels": "--model {encoder} --task emotion --set shots=[1,4]",
    "few-labels-setfit": "--model {padded} --task emotion --set shots=3 --set most_steps=2",
    "adapting": '--model {bert} --task cola --set ways=["probe","lora"]',
    "prompting": "--model {llama}",
    "tags": f"--model {{bert}} {MEAN}",
    "spans": '--model {bert} --task snips_slots --set ways=["context"]',
    "long-texts": f"--model {{bert}} {MEAN} --set lengths=[100] --set train_words=2000 --set test_rows=4",
    "monitor-phrase": "--model {llama} --set train_rows=20 --set test_rows=4 --set tokens=60",
    "monitor-truth": "--model {llama}",
    "unfamiliar": '--model {bert} --set task="mtop_domain" --set shots=8 --set classes=2',
    "withheld": "--model {bert} --task mtop_domain --set rows=[24]",
    "audit": '--model {bert} --task banking77 --set task="emotion"',
    "drift": '--model {bert} --task banking77 --set task="emotion" --set trials=4 --set rows=20',
    "groups": '--model {bert} --task banking77 --set task="emotion"',
    "densities": "--model {bert} --set rows=20",
    "designs": '--model {bert} --task cola --set names=["glot"]',
}


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.large
def test_an_experiment_keeps_its_promises(
    name, checkpoint, sentence_encoder, llama, short_default_budget, tmp_path, monkeypatch
):
    monkeypatch.setattr("experiments.benchmarks.timing.in_own_process", lambda work, *given: work(*given))
    if name == "audit":
        pytest.importorskip("cleanlab")
    write_data(tmp_path / "data")
    padded = shutil.copytree(checkpoint, tmp_path / "padded")
    tiny.edit_json(padded / "tokenizer_config.json", pad_token="<pad>")
    options = OPTIONS[name].format(bert=checkpoint, llama=llama.name, padded=padded, encoder=sentence_encoder)
    cells = list(
        check_experiment(PAPER, name, options, tmp_path, reads_data=name != "few-labels-setfit").cells.values()
    )
    if name == "densities":
        assert cells[0]["calibrated_density"] == pytest.approx(0.1, abs=0.05)
    if name == "designs":
        assert cells[0]["loss"] < np.log(2)
