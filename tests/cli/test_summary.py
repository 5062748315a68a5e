"""What `glot train` says of the model that it saved."""

import pandas as pd

from tests import tiny

TEXTS, LABELS = tiny.reviews(60)


def write(file, texts, labels):
    pd.DataFrame({"text": texts, "label": labels}).to_csv(file, index=False)


def test_it_says_what_answers_and_how_well_and_keeps_the_evaluation_rows_out(glot, checkpoint):
    write("train.csv", TEXTS, LABELS)
    write("test.csv", TEXTS[:10], LABELS[:10])
    command = ("train", "--model", checkpoint, "--train", "train.csv", "--out", "run")
    alone = glot(*command, "--json").json
    assert (alone["metrics"], alone["intervals"]) == (alone["held_out"], alone["held_out_intervals"])

    result = glot(*command, "--eval", "test.csv", "--json").json
    assert result["training"].items() >= {"shared_rows": 10, "train_rows": 50}.items()
    assert list(result["intervals"]) == list(result["metrics"]) == ["accuracy", "f1", "mcc"]
    said = glot(*command, "--eval", "test.csv").out
    assert said.startswith("Predictions come from logistic regression, fitted with 50 labelled rows. There are too few")
    assert "10 rows were left out" in said and "macro F1" in said
    for intervals in (result["intervals"], result["held_out_intervals"]):
        assert "95% interval {:.3f} to {:.3f}".format(*intervals["accuracy"]) in said

    refused = glot(*command, "--eval", "train.csv")
    assert refused.status and "too few would be left" in refused.err


def test_abstain_is_refused_where_the_probabilities_were_never_calibrated(glot, checkpoint):
    write("train.csv", TEXTS[:12], LABELS[:12])
    assert "not calibrated" in glot("train", "--model", checkpoint, "--train", "train.csv", "--out", "run").out
    refused = glot("predict", "run", "train.csv", "--abstain", 0.9)
    assert refused.status and "--abstain needs calibrated probabilities" in refused.err and not refused.out
