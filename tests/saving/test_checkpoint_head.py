"""A checkpoint's own head, against transformers and sentence-transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from scipy.special import expit, softmax

import glot_jax as gj
from glot_jax import runtime
from tests import tiny

TEXTS = ["w1 good w2", "w3", *tiny.random_texts(3, longest=12)]
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))
HEAD = "AutoModelForSequenceClassification"
TAGGER = "AutoModelForTokenClassification"
TAGS = {0: "O", 1: "I-name", 2: "B-city", 3: "B-name", 4: "I-city"}
# Not in the order of the alphabet.
LABELS = {0: "neutral", 1: "good", 2: "bad"}


def save(folder, family="bert", head=HEAD, **settings):
    if family in tiny.DECODERS:
        return tiny.save_decoder(folder, family, head=head, **settings)
    return tiny.save_checkpoint(folder, family, head=head, **settings)


def their_logits(folder, inputs, model=None):
    model = model or getattr(transformers, HEAD).from_pretrained(folder, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rows = [[row] if isinstance(row, str) else row for row in inputs]
    with torch.no_grad():
        return np.concatenate([model.eval()(**tokenizer(*row, return_tensors="pt")).logits.numpy() for row in rows])


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return save(tmp_path_factory.mktemp("reranker"), num_labels=1)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in tiny.ENCODERS | tiny.DECODERS),
        ("modernbert", {"classifier_pooling": "mean", "classifier_bias": True, "norm_bias": True, "norm_eps": 0.1}),
    ],
)
def test_every_familys_classifier_gives_transformers_probabilities(tmp_path, family, settings):
    folder = save(tmp_path, family, id2label=LABELS, **settings)
    classifier = gj.load(folder, pairs=True)
    assert isinstance(classifier, gj.TextClassifier) and classifier.classes_.tolist() == ["bad", "good", "neutral"]
    expected = softmax(their_logits(folder, PAIRS), axis=1)[:, ::-1]
    np.testing.assert_allclose(classifier.predict_proba(PAIRS), expected, atol=1e-5)


def test_token_types_count_where_the_tokenizer_lists_them(reranker, tmp_path):
    folder = shutil.copytree(reranker, tmp_path / "copy")
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tiny.edit_json(folder / "tokenizer_config.json", model_input_names=names)
    expected = expit(their_logits(folder, PAIRS)[:, 0])
    assert not np.allclose(expected, expit(their_logits(reranker, PAIRS)[:, 0]), atol=1e-3)
    np.testing.assert_allclose(gj.load(folder).predict(PAIRS), expected, atol=1e-5)


def test_a_multi_label_head_gives_tags(tmp_path):
    folder = save(tmp_path, id2label=LABELS, problem_type="multi_label_classification")
    expected = expit(their_logits(folder, TEXTS))
    classifier = gj.load(folder)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), expected[:, ::-1], atol=1e-5)
    tags = [sorted(LABELS[number] for number in np.flatnonzero(row > 0.5)) for row in expected]
    assert classifier.predict(TEXTS) == tags


def test_a_regression_head_reads_single_texts_and_has_no_activation(tmp_path):
    folder = save(tmp_path, num_labels=1, problem_type="regression")
    np.testing.assert_allclose(gj.load(folder).predict(TEXTS), their_logits(folder, TEXTS)[:, 0], atol=1e-5)


@pytest.mark.parametrize("layout", ["plain", "old", "new"])
def test_a_cross_encoder_gives_sentence_transformers_scores(reranker, tmp_path, layout):
    from sentence_transformers import CrossEncoder

    folder = shutil.copytree(reranker, tmp_path / "copy")
    tiny.edit_json(folder / "tokenizer_config.json", pad_token="<pad>")
    if layout == "old":
        tiny.edit_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    if layout == "new":
        settings = {"prompts": {"ask": "w7 "}, "default_prompt_name": "ask", "activation_fn": torch.nn.Identity()}
        CrossEncoder(str(folder), max_length=40, **settings).save(str(folder := tmp_path / "new"))
    pairs = [*PAIRS, (" ".join(tiny.WORDS * 2), " ".join(tiny.WORDS))]
    with pytest.warns(gj.GlotWarning, match="1 of 6 texts were cut"):
        scores = gj.load(folder).predict(pairs)
    np.testing.assert_allclose(scores, CrossEncoder(str(folder)).predict(pairs), atol=1e-5)


def test_a_reranker_is_saved_evaluated_and_served_like_any_other(reranker, tmp_path):
    pytest.importorskip("uvicorn", reason="serving is an extra")
    from tests.runtime.served import Servers

    gj.load(reranker).save(tmp_path / "saved")
    model = gj.load(tmp_path / "saved")
    logits = their_logits(reranker, [("good", text) for text in TEXTS])[:, 0]
    figures = model.evaluate([("good", text) for text in TEXTS], expit(logits) + 0.25)
    assert figures == pytest.approx({"pearson": 1, "spearman": 1, "mae": 0.25}, abs=1e-4)
    with pytest.raises(gj.GlotError, match="a checkpoint's own head"):
        model.unfamiliarity(PAIRS)

    model.export(tmp_path / "shipped")
    with Servers() as servers:
        server = servers.start(tmp_path / "shipped")
        for raw, expected in ((False, expit(logits)), (True, logits)):
            ranks = server.answer("/rerank", query="good", texts=TEXTS, raw_scores=raw)
            assert [rank["index"] for rank in ranks] == np.argsort(-logits).tolist()
            np.testing.assert_allclose([rank["score"] for rank in ranks], np.sort(expected)[::-1], atol=1e-5)


def test_a_peft_adapters_head_and_its_terms_in_the_pooler_count(checkpoint, tmp_path):
    import peft

    base = transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=3)
    settings = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["dense"], init_lora_weights=False)
    model = peft.get_peft_model(base, settings)
    model.save_pretrained(tmp_path)
    classifier = gj.load(tmp_path)
    assert classifier.classes_.tolist() == ["LABEL_0", "LABEL_1", "LABEL_2"]
    expected = softmax(their_logits(checkpoint, TEXTS, model), axis=1)
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize("family", [*tiny.ENCODERS, "gpt2", "gpt_neox", "llama", "mistral", "qwen3", "gemma2"])
def test_every_familys_tagger_gives_transformers_logits(tmp_path, family):
    folder = save(tmp_path, family, head=TAGGER, id2label=TAGS)
    tagger = gj.load(folder)
    assert isinstance(tagger, gj.SpanTagger) and tagger.classes_ == ["city", "name"]
    theirs = getattr(transformers, TAGGER).from_pretrained(folder, attn_implementation="eager")
    (expected,) = their_logits(folder, TEXTS[:1], theirs)
    np.testing.assert_allclose(tagger.model_(tagger.tokenize(TEXTS[:1]))[: len(expected)], expected, atol=1e-4)


def test_a_tagger_is_saved_and_exported_and_reads_all_of_a_long_text(tmp_path):
    folder = save(tmp_path / "tuned", "modernbert", head=TAGGER, id2label=TAGS | {0: "S-city", 1: "M-name"})
    gj.load(folder).save(tmp_path / "saved")
    tagger, text = gj.load(tmp_path / "saved"), " ".join(tiny.WORDS * 4)
    assert tagger.classes_ == ["city", "name"]
    tagger.export(tmp_path / "shipped")
    (spans,), (exported,) = tagger.predict([text]), runtime.load(tmp_path / "shipped").predict([text])
    assert " ".join(span["text"] for span in spans) == text
    assert [span | {"score": 0} for span in exported] == [span | {"score": 0} for span in spans]


def test_a_sentence_encoder_opens_as_one(sentence_encoder):
    assert gj.load(sentence_encoder).encode(TEXTS).shape == (len(TEXTS), 32)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["BertModel"]}, "it has no head"),
        ({"id2label": {"0": "a", "1": "b"}}, "its head has 1 outputs"),
        ({"sentence_transformers": {"activation_fn": "torch.nn.Tanh"}}, "activation_fn"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(reranker, tmp_path, changes, cause):
    folder = shutil.copytree(reranker, tmp_path / "copy")
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(gj.GlotError, match=cause):
        gj.load(folder)


def test_a_head_whose_weights_are_missing_is_refused(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "copy")
    tiny.edit_json(folder / "config.json", architectures=["BertForSequenceClassification"])
    with pytest.raises(gj.GlotError, match=r"lack classifier\.weight"):
        gj.load(folder)


REAL_TEXTS = ["A gripping, lovely film.", "Naïve and DULL 😴", "", "Berlin has 3.5 million people. " * 100]


@pytest.mark.hub
@pytest.mark.filterwarnings("ignore:.*cut to the length limit")
def test_the_ms_marco_reranker_gives_sentence_transformers_scores():
    from sentence_transformers import CrossEncoder

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [("How many people live in Berlin?", text) for text in REAL_TEXTS]
    np.testing.assert_allclose(gj.load(name).predict(pairs), CrossEncoder(name).predict(pairs), atol=1e-4)


@pytest.mark.hub
@pytest.mark.large
@pytest.mark.filterwarnings("ignore:.*cut to the length limit")
def test_distilberts_sentiment_head_gives_the_pipelines_answers():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    expected = transformers.pipeline("text-classification", name)(REAL_TEXTS, truncation=True)
    classifier = gj.load(name)
    assert classifier.predict(REAL_TEXTS).tolist() == [answer["label"] for answer in expected]
    scores = [answer["score"] for answer in expected]
    np.testing.assert_allclose(classifier.predict_proba(REAL_TEXTS).max(1), scores, atol=1e-5)


@pytest.mark.hub
@pytest.mark.large
def test_bert_base_ner_gives_the_pipelines_spans():
    name = "dslim/bert-base-NER"
    texts = ["Flights from Reykjavík to Ouagadougou, by Icelandair.", "The U.N. met in New York City's Midtown.", "no"]
    texts += ["Nestlé® sells in アメリカ."]
    pipeline = transformers.pipeline("token-classification", name, aggregation_strategy="first")
    for found, expected in zip(gj.load(name).predict(texts), pipeline(texts), strict=True):
        places = [(span["start"], span["end"], span["entity_group"]) for span in expected]
        assert [(span["start"], span["end"], span["label"]) for span in found] == places
        assert [span["score"] for span in found] == pytest.approx([span["score"] for span in expected], abs=1e-4)
