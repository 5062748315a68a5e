"""On seeded random inputs, the runtime gives what the estimators that it was exported from give."""

import json
import random
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from tokenizers import Regex, Tokenizer, pre_tokenizers, processors

import glot_jax as gj
from glot_jax import runtime
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.regression import Regression
from glot_jax.text.vectors import similarities
from tests import tiny
from tests.runtime.heads import BACKBONE, FIXTURES, assert_same, calls_of, one_of_each_kind, with_random_head

WINDOW = 16
ODD_WORDS = [
    "W1",
    "GOOD",
    "<s>",
    "</s>",
    "<pad>",
    "{text}",
    "猫",
    "e\u0301",
    "🙂",
    "\0",
    "\n",
    "\t ",
    "\u200b",
    "\u202e",
]
DECODER = FIXTURES / "format-2/decoder"
CLASSES = np.array([3, 10, 200])


def odd_texts(count, seed):
    """Of every length around a window's; with the empty text, white space alone, a very long text and a repeat."""
    generator = random.Random(seed)
    sizes = [*range(WINDOW - 6, WINDOW), 120, *(generator.choice([1, 2, 4, 7, 9, 25, 40]) for _ in range(count - 10))]
    texts = [" ".join(generator.choices(tiny.WORDS + ODD_WORDS, k=size)) for size in sizes]
    texts += ["", " \n ", texts[-1]]
    return generator.sample(texts, count)


def odd_pairs(count):
    return [("", ""), *zip(odd_texts(count, seed=1), odd_texts(count, seed=2), strict=True)]


def with_template(source, folder, single, pair):
    """A line break, which a decoder gets between a pair's texts, is a token too."""
    file = str(shutil.copytree(source, folder) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("<s>", 0), ("</s>", 2)])
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n|\S+"), "removed", invert=True)
    tokenizer.save(file)
    return gj.Backbone.from_pretrained(folder)


def test_heads_of_each_kind_answer_as_their_estimators_do(tmp_path):
    """With no special tokens, an empty text has no tokens at all."""
    backbone = with_template(BACKBONE, tmp_path / "backbone", "$A", "$A $B")
    heads, texts = one_of_each_kind(backbone, max_length=WINDOW), odd_texts(40, seed=0)
    gj.export(heads, tmp_path / "shipped", texts=texts)
    model = runtime.load(tmp_path / "shipped")
    for call in ("predict", "predict_proba", "unfamiliarity", "encode"):
        found = getattr(model, call)(texts)
        assert list(found) == [name for name, estimator in heads.items() if call in calls_of(estimator)]
        for name in found:
            assert_same(found[name], getattr(heads[name], call)(texts))
            assert_same(getattr(model, call)([], head=name), getattr(heads[name], call)([]))


# The checkpoint, how its tokenizer writes a text and a pair, and how the model reads them.
TYPES = (BACKBONE, "<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
PAIR_MODELS = {
    "types": (TYPES, "joint", {"prompt": "w7 {text} w8"}),
    "no types": ((BACKBONE, "<s> $A </s>", "<s> $A </s> </s> $B </s>"), "joint", {}),
    "decoder": ((DECODER, "<s> $A", "<s> $A <s>:1 $B:1"), "joint", {}),
    "cut": (TYPES, "joint", {"prompt": "w7 {text} w8", "long_texts": "cut"}),
    "format 2": (TYPES, "joint", {"format_2_windows": True}),
    "apart": (TYPES, "compare", {}),
}


@pytest.mark.filterwarnings("ignore:.* texts were cut")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.large] * (name in ("decoder", "format 2"))) for name in PAIR_MODELS]
)
def test_pairs_get_their_estimators_answers(name, tmp_path):
    template, way, reading = PAIR_MODELS[name]
    backbone, pairs = with_template(template[0], tmp_path / "backbone", *template[1:]), odd_pairs(30)
    task = (
        Classification(classes=CLASSES, pairs=way)
        if way == "joint"
        else Regression(target_mean=-2.0, target_spread=0.1, pairs=way)
    )
    estimator = with_random_head(backbone, task, max_length=WINDOW, **reading)
    estimator.export(tmp_path / "shipped", texts=pairs)
    model = runtime.load(tmp_path / "shipped")
    for call in calls_of(estimator):
        with pytest.warns(gj.GlotWarning) if "long_texts" in reading else nullcontext([]) as warned:
            assert_same(getattr(model, call)(pairs), getattr(estimator, call)(pairs))
        assert [str(one.message) for one in warned[:1]] == [str(one.message) for one in warned[1:]]
    assert_same(model.encode([]), estimator.encode([]))


@pytest.mark.filterwarnings("ignore:.* texts were cut")
def test_a_recipe_keeps_its_prompts_lower_casing_width_and_similarity(tmp_path):
    folder = shutil.copytree(BACKBONE, tmp_path / "backbone")
    modules = {"Transformer": "", "Pooling": "1_Pooling"}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in modules.items()
        ],
        "sentence_bert_config.json": {"max_seq_length": WINDOW, "do_lower_case": True},
        "1_Pooling/config.json": {"word_embedding_dimension": 16, "pooling_mode": "mean", "include_prompt": False},
        "config_sentence_transformers.json": {
            "prompts": {"query": "W7 w8 ", "document": "w9 ", "topic": "w1 w2 w3 "},
            "default_prompt_name": "topic",
            "similarity_fn_name": "manhattan",
            "truncate_dim": 12,
        },
    }
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))
    encoder, texts = gj.SentenceEncoder.from_pretrained(folder), odd_texts(20, seed=3)
    encoder.export(tmp_path / "shipped", texts=texts)
    model = runtime.load(tmp_path / "shipped")

    choices = [{}, {"prompt": ""}, {"prompt": "w4 {text} w5"}, {"prompt_name": "query"}]
    for options in (*choices, {"truncate_dim": 5, "normalise": True}):
        assert_same(model.encode(texts, **options), encoder.encode(texts, **options))
    assert_same(model.encode_query(texts), encoder.encode_query(texts))
    assert_same(model.encode_document(iter(texts)), encoder.encode_document(texts))
    vectors = model.encode(texts)
    assert_same(model.encode(texts[0]), vectors[0])
    assert vectors.shape[1] == 12
    np.testing.assert_allclose(model.similarity(vectors, vectors), -cdist(vectors, vectors, "cityblock"), rtol=1e-5)

    together = model.run([model.tokenize(texts, **options) for options in choices])
    for options, results in zip(choices, together, strict=True):
        assert_same(results["default"].encode(), model.encode(texts, **options))


@pytest.mark.parametrize(("ours", "theirs"), [("euclidean", "euclidean"), ("manhattan", "cityblock")])
def test_distances_are_scipys(ours, theirs):
    a, b = np.random.default_rng(0).integers(0, 255, (2, 5, 8), np.uint8)
    np.testing.assert_allclose(similarities(a[:3], b, ours), -cdist(a[:3], b, theirs), rtol=1e-6)
    shapes = [similarities(first, second, ours).shape for first, second in ((a[0], b), (a, b[0]), (a[:0], b))]
    assert shapes == [(5,), (5,), (0, 5)]
