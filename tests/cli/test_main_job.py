"""The main job on the committed checkpoints. It needs no PyTorch, so it runs on every install."""

from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
BERT, GPT2 = FIXTURES / "format-1/backbone", FIXTURES / "format-2/decoder"
LORA = ["--pooler", "max", "--adapt", "lora", "--learning-rate", 0.03]


@pytest.mark.parametrize("options", [[], LORA], ids=["frozen", "lora"])
def test_a_classifier_is_trained_saved_and_used(glot, options):
    for file, (texts, labels) in {"train.csv": tiny.reviews(96), "new.csv": tiny.reviews(16, seed=1)}.items():
        pd.DataFrame({"text": texts, "label": labels}).to_csv(file, index=False)
    trained = glot("train", "--model", BERT, "--train", "train.csv", "--out", "run", "--max-epochs", 20, *options)
    assert trained.status == 0, trained.err
    assert glot("predict", "run", "new.csv", "--out", "labelled.csv").status == 0
    labelled = pd.read_csv("labelled.csv")
    assert labelled["prediction"].tolist() == labelled["label"].tolist()
    assert gj.load("run").predict(labelled["text"]).tolist() == labelled["label"].tolist()


def test_generation_gives_the_tokens_that_scoring_ranks_first(glot):
    text = glot("generate", "--model", GPT2, "--plugin", "arach", "--max-new-tokens", 4, "w1 w2", "--json").json["text"]
    assert len(text.split()) == 4
    assert gj.LanguageModel(GPT2, gj.Arach()).likelihood("w1 w2", text).greedy
