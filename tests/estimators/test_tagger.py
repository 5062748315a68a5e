import re

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import glot_jax as gj
from glot_jax.model_config import ModelConfig
from glot_jax.pipeline import Pipeline
from glot_jax.poolers import ContextConfig, TokenStatesConfig
from glot_jax.tasks.base import Rows
from glot_jax.tasks.spans import Spans
from tests import tiny

TEXTS, SPANS = tiny.marked(40, seed=1)
NARROW = ContextConfig(hidden_width=16, dropout=0.0)


def offsets(found):
    return [[{name: span[name] for name in ("start", "end", "label")} for span in own] for own in found]


def scores(found):
    return [span["score"] for own in found for span in own]


def iob(text, spans):
    tags = []
    for word in re.finditer(r"\S+", text):
        around = [span for span in spans if span["start"] <= word.start() < span["end"]]
        tags.append(f"{'BI'[word.start() > around[0]['start']]}-{around[0]['label']}" if around else "O")
    return tags


def test_it_finds_the_spans_of_new_texts(tagger):
    found = tagger.predict(["", *TEXTS, " ", TEXTS[0]])
    assert offsets(found) == [[], *SPANS, [], SPANS[0]]
    assert all(0.5 < score <= 1 for score in scores(found))
    assert tagger.predict([text.split() for text in TEXTS]) == tagger.predict(pd.DataFrame({"text": TEXTS}))
    assert tagger.predict([]) == []
    assert tagger.classes_ == ["bad", "good"]
    assert clone(tagger).get_params()["pooler"] == tagger.pooler


def test_its_report_has_a_baseline_and_an_interval(tagger):
    report = tagger.report_
    assert report["calibrated"] is (report["held_out_rows"] >= 30)
    assert (report["chosen"], report["floor"]["name"]) == ("context", "logistic regression on words")
    low, high = report["intervals"]["f1"]
    assert report["floor"]["baseline"]["f1"] < low < report["held_out"]["f1"] <= high
    assert report["held_out_rows"] < 30 and report["calibrated"] is False


def test_held_out_rows_without_a_span_get_a_warning(backbone):
    with pytest.warns(gj.GlotWarning, match="none of the 2 held-out rows has a span"):
        gj.SpanTagger(backbone).fit(TEXTS[:4], SPANS[:4], validation=(["w1", "w2 w3"], [[], []]))


def test_a_span_may_cross_a_windows_edge(tagger):
    text = " ".join(["w1", *["good w2", "bad w3"] * 15])
    (found,) = tagger.predict([text])
    assert [span["text"] for span in found] == ["good w2", "bad w3"] * 15


def test_its_figures_by_label_are_seqevals_strict_ones(tagger):
    metrics = pytest.importorskip("seqeval.metrics")
    from seqeval.scheme import IOB2

    spans = [[dict(span) for span in own] for own in SPANS]
    changed = [span for own in spans for span in own]
    for span in changed[::4]:
        span["label"] = "good"
    for span in changed[1::5]:
        span["end"] = span["start"] + len("bad" if span["end"] - span["start"] < 7 else "good")
    changed[2]["label"] = "other"
    truth = list(map(iob, TEXTS, spans))
    predicted = list(map(iob, TEXTS, tagger.predict(TEXTS)))
    expected = metrics.classification_report(
        truth, predicted, mode="strict", scheme=IOB2, output_dict=True, zero_division=0
    )

    found = gj.evaluate(tagger, [text.split() for text in TEXTS], truth)
    by_label = {"micro avg": found.metrics} | {label: own.metrics for label, own in found.classes.items()}
    assert by_label.keys() == {"micro avg", "good", "bad", "other"}
    for label, figures in by_label.items():
        theirs = {"f1": expected[label]["f1-score"]} | expected[label]
        # Where nothing is predicted, the precision is not defined, and seqeval is told to give 0.
        figures = {name: np.nan_to_num(value) for name, value in figures.items()}
        assert figures == pytest.approx({name: theirs[name] for name in ("f1", "precision", "recall")})
    assert 0.3 < found.metrics["f1"] < 0.9
    assert "other" in found._repr_html_()


def test_the_loss_that_trains_it_is_the_loss_that_scores_it(tagger):
    task, reader = tagger.pipeline_.task, tagger.pipeline_.reader.text
    texts = ["good w1 w2", "bad w1 w2 w3 good w1"]
    rows = task.checked(Rows(texts, [[(0, 7, "good")], [(0, 12, "bad"), (13, 17, "good")]]))
    targets = task.targets(task.aligned(rows, reader))
    # The tiny tokenizer has a token for each word, so two of them are made one word.
    targets[1].words.of_token[2:7] = [1, 1, 2, 3, 4]
    del targets[1].words.starts[2], targets[1].words.ends[1]
    object.__setattr__(targets[1], "tags", np.delete(targets[1].tags, 2))
    by_token = task.numeric_targets(targets)
    logits = 3 * np.random.default_rng(0).normal(size=(len(by_token), len(task.tags))).astype(np.float32)
    packed = jax.jit(task.token_losses)(logits[None], by_token[None])[0]
    assert np.add.reduceat(np.asarray(packed), [0, 5]) == pytest.approx(task.losses(logits, targets), rel=1e-5)


def test_a_saved_tagger_answers_alike(tagger, tmp_path):
    tagger.save(tmp_path / "run")
    assert gj.load(tmp_path / "run").predict(TEXTS) == tagger.predict(TEXTS)
    assert "token-classification" in (tmp_path / "run/README.md").read_text()


def test_its_model_gives_a_row_for_each_place(tagger):
    rows = tagger.tokenize(TEXTS[:1])
    logits = np.asarray(tagger.model_(rows))[np.ravel(rows.segments) == 0]
    np.testing.assert_allclose(logits, tagger.pipeline_.outputs(TEXTS[:1], False), atol=1e-4)


def test_a_notebook_draws_the_spans_and_runs_no_text(tagger):
    page = tagger.predict(["<b>w1 good <script>"])._repr_html_()
    assert "&lt;b&gt;w1 <mark" in page and "<script>" not in page and "<b>good</b>" in page


def test_on_a_decoder_the_head_reads_the_words_that_follow(llama):
    texts, _ = tiny.marked(160)
    spans = [[(*word.span(1), word[2]) for word in re.finditer(r"(w\d+) (good|bad)", text)] for text in texts]
    training = gj.Training(max_epochs=20, learning_rate=1e-2, held_out=0.2)
    report = gj.SpanTagger(llama, NARROW, training=training).fit(texts, spans).report_
    assert report["floor"]["baseline"]["f1"] < 0.5 and report["held_out"]["f1"] > 0.9


@pytest.mark.large
def test_texts_of_both_blocks_train_and_answer_alike(backbone, tmp_path):
    """Texts of more than 512 tokens have a block of their own. The run is then resumed from its checkpoint."""
    texts, spans = tiny.marked(24)
    for row in range(0, 24, 3):
        texts[row] += " w1" * 520
    pooler, training = ContextConfig(hidden_width=8, density=0.1), gj.Training(max_epochs=1, floor=False)
    tagger = gj.SpanTagger(backbone, pooler, training=training)
    tagger.fit(texts[4:], spans[4:], validation=(texts[:4], spans[:4]), checkpoints=tmp_path / "runs")
    task, pipeline = tagger.pipeline_.task, tagger.pipeline_
    targets = task.targets(task.aligned(task.checked(Rows(texts[:4], spans[:4])), pipeline.reader.text))
    loss = task.losses(pipeline.outputs(texts[:4], False), targets).mean()
    assert loss == pytest.approx(tagger.history_[0]["loss"], rel=1e-4)

    epochs = []
    tagger.fit(
        texts[4:], spans[4:], validation=(texts[:4], spans[:4]), checkpoints=tmp_path / "runs", callback=epochs.append
    )
    assert epochs == []


def test_it_adapts_its_backbone(backbone):
    training = gj.Training(max_epochs=25, learning_rate=1e-2)
    tagger = gj.SpanTagger(backbone, "tokens", adapt="top:1", training=training).fit(*tiny.marked(96))
    assert tagger.history_[-1]["loss"] < tagger.history_[0]["loss"] / 2
    assert tagger.score(TEXTS, SPANS) > 0.5


@pytest.mark.large
def test_a_small_data_set_is_cross_validated(backbone, short_default_budget):
    tagger = gj.SpanTagger(backbone, NARROW).fit(*tiny.marked(100))
    assert (tagger.report_["folds"], tagger.report_["held_out_rows"]) == (5, 100)
    assert tagger.report_["held_out"]["f1"] == pytest.approx(tagger.score(TEXTS, SPANS), abs=0.2)


@pytest.mark.parametrize("tags", [["I-b", "O", "B-a", "I-a", "B-b"], ["b", "O", "a"]])
def test_a_given_linear_head_answers_as_transformers_pipeline(tags, tmp_path):
    import transformers

    folder = tiny.save_checkpoint(tmp_path, head="AutoModelForTokenClassification", id2label=dict(enumerate(tags)))
    theirs = transformers.pipeline("token-classification", str(folder), aggregation_strategy="simple")
    backbone, task = gj.Backbone.from_pretrained(folder), Spans(tags=np.array(tags), decoding="simple")
    config = ModelConfig(pooler=TokenStatesConfig())
    model = config.build(backbone, task, seed=0)
    model.head.output.assign(
        theirs.model.classifier.weight.detach().numpy().T, theirs.model.classifier.bias.detach().numpy()
    )

    found = Pipeline(backbone=backbone, config=config, task=task, trained=model).spans(TEXTS[:8], progress=False)
    expected = [[span | {"label": span["entity_group"]} for span in own] for own in theirs(TEXTS[:8])]
    assert offsets(found) == offsets(expected) and any(found)
    assert scores(found) == pytest.approx(scores(expected), abs=1e-5)


def test_wrong_settings_are_refused(backbone):
    with pytest.raises(gj.GlotError, match="a tagger needs context or tokens"):
        gj.SpanTagger(backbone, "mean").fit(TEXTS, SPANS)
    with pytest.raises(gj.GlotError, match="only a SpanTagger reads"):
        gj.TextClassifier(backbone, "context").fit(*tiny.reviews(8))
    with pytest.raises(gj.GlotError, match="at least one text with a span"):
        gj.SpanTagger(backbone).fit(["w1"], [[]])
    with pytest.raises(gj.GlotError, match=r"validation\[0\]: the label 'x' is not among the tagger's"):
        gj.SpanTagger(backbone).fit(TEXTS, SPANS, validation=(["w1"], [[(0, 2, "x")]]))
