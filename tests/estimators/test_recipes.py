"""`SentenceEncoder.from_pretrained` beside sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, LayerNorm, Normalize

import glot_jax as gj
from tests import tiny
from tests.recipes import PROMPTS, TEXTS, save_new_layout, save_old_layout

pytestmark = pytest.mark.filterwarnings("ignore:.*texts were cut")
MODES = ("lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean")


def both(name):
    theirs = SentenceTransformer(str(name), device="cpu")
    theirs.tokenizer.pad_token = theirs.tokenizer.pad_token or "<pad>"
    return gj.SentenceEncoder.from_pretrained(name), theirs


def assert_alike(ours, theirs, texts=TEXTS, **options):
    np.testing.assert_allclose(ours.encode(texts, **options), theirs.encode(texts, **options), atol=1e-5)


@pytest.fixture(scope="module")
def prompted(checkpoint, tmp_path_factory):
    settings = {"prompts": PROMPTS, "default_prompt_name": "document", "include_prompt": False, "modes": MODES}
    return save_new_layout(checkpoint, tmp_path_factory.mktemp("recipe"), similarity_fn_name="dot", **settings)


@pytest.mark.parametrize(
    "options",
    [{}, {"prompt_name": "query"}, {"prompt": ""}, {"prompt": "w3 ", "truncate_dim": 5, "normalize_embeddings": True}],
    ids=str,
)
def test_every_way_of_pooling_with_the_prompt_left_out(options, prompted):
    assert_alike(*both(prompted), **options)


def test_dense_layers_norms_and_a_saved_truncation(checkpoint, tmp_path):
    torch.manual_seed(0)
    steps = [
        Dense(32, 32, bias=False, activation_function=None, use_residual=True),
        Dropout(0.5),
        Dense(32, 8, activation_function=torch.nn.GELU(), use_residual=True),
        LayerNorm(8),
        Normalize(),
    ]
    ours, theirs = both(save_new_layout(checkpoint, tmp_path, *steps, prompts=PROMPTS, truncate_dim=6))
    assert_alike(ours, theirs)
    assert_alike(ours, theirs, prompt_name="query", truncate_dim=7)


@pytest.mark.parametrize("subfolder", ["", "0_Transformer"])
def test_the_old_layout(subfolder, checkpoint, tmp_path):
    assert_alike(*both(save_old_layout(checkpoint, tmp_path / "model", subfolder)))


def test_a_checkpoint_without_a_recipe_is_pooled_as_sentence_transformers_would(checkpoint, llama):
    assert_alike(*both(checkpoint), TEXTS[:1])
    assert_alike(*both(llama.name), TEXTS[:1])


@pytest.mark.hub
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", pytest.param("all-mpnet-base-v2", marks=pytest.mark.large)])
def test_real_checkpoints_on_a_text_past_their_limit(name):
    assert_alike(
        *both(f"sentence-transformers/{name}"), ["A short one.", "The river rose all night. " * 50 + "Sun. " * 75]
    )


@pytest.mark.parametrize("function", ["cosine", "dot", "euclidean", "manhattan"])
def test_the_similarity_function(function, prompted, tmp_path):
    folder = shutil.copytree(prompted, tmp_path / "model")
    tiny.edit_json(folder / "config_sentence_transformers.json", similarity_fn_name=function)
    ours, theirs = both(folder)
    a, b = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
    np.testing.assert_allclose(ours.similarity(a, b), theirs.similarity(a, b), atol=1e-5)
    assert ours.similarity(a[0], b).shape == (3,)
    assert gj.SentenceEncoder.similarity(a[0], a[0]) == pytest.approx(1)


def test_retrieval_takes_the_prompts_and_the_similarity_function(prompted):
    ours, theirs = both(prompted)
    anchors, positives = (tiny.random_texts(8, shortest=3, longest=6, seed=seed) for seed in (1, 2))
    scores = theirs.similarity(theirs.encode_query(anchors), theirs.encode_document(positives)).numpy()
    ranks = (scores >= scores.diagonal()[:, None]).sum(1)
    assert ours.score(list(zip(anchors, positives, strict=True))) == pytest.approx(np.mean(1 / np.log2(ranks + 1)))


def test_queries_and_documents_take_no_default_prompt_but_keep_the_user_s(checkpoint, tmp_path):
    ours, theirs = both(save_new_layout(checkpoint, tmp_path, prompts={"cls": "w3 "}, default_prompt_name="cls"))
    np.testing.assert_allclose(ours.encode_query(TEXTS), theirs.encode_query(TEXTS), atol=1e-5)
    ours.set_params(prompt="w7 ")
    np.testing.assert_allclose(ours.encode_document(TEXTS), theirs.encode(TEXTS, prompt="w7 "), atol=1e-5)


def test_the_network_is_the_one_that_the_recipe_names(checkpoint, tmp_path):
    folder = save_old_layout(checkpoint, tmp_path / "model", "0_Transformer")
    (folder / "config.json").write_text('{"__version__": "1.2.0"}')
    assert gj.SentenceEncoder.from_pretrained(folder).backbone.checkpoint.folder.name == "0_Transformer"
    tiny.save_checkpoint(folder, seed=1)
    with pytest.raises(gj.GlotError, match="another model lies beside"):
        gj.SentenceEncoder.from_pretrained(folder)


def test_it_is_saved_explained_and_trained_like_any_other(checkpoint, tmp_path):
    folder = save_old_layout(checkpoint, tmp_path / "model")
    encoder = gj.SentenceEncoder.from_pretrained(folder)
    expected = encoder.encode(TEXTS)
    np.testing.assert_allclose(encoder.model_(encoder.tokenize(TEXTS)), expected, atol=1e-5)
    np.testing.assert_allclose(encoder.explain("w1 w2").weights, [5 / 8, 1 / 8, 1 / 8, 1 / 8], atol=1e-6)
    encoder.save(tmp_path / "run")
    np.testing.assert_array_equal(gj.load(tmp_path / "run").encode(TEXTS), expected)
    encoder.set_params(training__max_epochs=1).fit(*tiny.scored_pairs(24))
    assert encoder.report_["parameters"] == 8 * 8 + 8
    (folder / "config_sentence_transformers.json").write_text('{"truncate_dim": 4}')
    with pytest.raises(gj.GlotError, match="another sentence-transformers recipe"):
        gj.load(tmp_path / "run")


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("modules.json", {"type": "sentence_transformers.models.CNN"}, "unsupported module .*CNN"),
        ("modules.json", {"type": "own.Normalize"}, r"unsupported module own\.Normalize"),
        ("modules.json", {"path": "../other"}, "outside"),
        ("sentence_bert_config.json", {"query_length": 8}, "query_length=8"),
        ("1_Pooling/config.json", {"pooling_mode": "attention"}, "pooling_mode must be"),
        ("2_Dense/config.json", {"activation_function": "own.Tanh"}, "activation_function must be"),
        ("2_Dense/config.json", {"out_features": 9}, r"linear\.weight of shape \(9, 64\)"),
    ],
)
def test_an_unknown_part_is_refused_by_name(file, changes, cause, checkpoint, tmp_path):
    folder = save_old_layout(checkpoint, tmp_path / "model")
    contents = json.loads((folder / file).read_text())
    (contents[-1] if file == "modules.json" else contents).update(changes)
    (folder / file).write_text(json.dumps(contents))
    with pytest.raises(gj.GlotError, match=cause):
        gj.SentenceEncoder.from_pretrained(folder)


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("config.json", {}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
        ("1_Pooling/config.json", {"pooling_mode": "cls"}),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}),
    ],
)
def test_the_constructor_follows_the_recipe_unless_a_pooler_is_named(file, changes, checkpoint, backbone, tmp_path):
    save_new_layout(checkpoint, tmp_path, Normalize(), prompts=PROMPTS)
    tiny.edit_json(tmp_path / file, **changes)
    assert_alike(gj.SentenceEncoder(tmp_path), both(tmp_path)[1], [*TEXTS, "w1 GOOD"])
    named, plain = (gj.SentenceEncoder(own, "mean").encode("w1 w2") for own in (tmp_path, backbone))
    np.testing.assert_array_equal(named, plain)
