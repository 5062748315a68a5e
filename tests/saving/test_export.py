"""An exported folder against its estimators, and what `export` does with the folder that it is given."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax import runtime
from glot_jax.pipeline import Pipeline
from glot_jax.poolers import GlotConfig, Mean, MeanConfig, TokenPoolerConfig
from glot_jax.saving.export import agreement, traced
from glot_jax.saving.export.agreement import exceeded_limit, how_far_moved
from glot_jax.saving.export.conversion import builder
from glot_jax.saving.export.samples import VARIED_TEXTS
from glot_jax.saving.fitted import Fitted
from glot_jax.tasks.classification import Classification
from tests import tiny

SHORT = ["w1 w2 good", "", "w3", "w4 w5 w6 w7 w8 w9 bad"]
TEXTS = [*SHORT, *tiny.random_texts(1, shortest=40, longest=40)]
MANY = tiny.random_texts(220, shortest=3, longest=12)
(VERY_LONG,) = tiny.random_texts(1, shortest=700, longest=700)
POOLERS = "mean max cls adapool glot fusion cayley fc set best-layer mlp weighted all-layers dwatt rolling-max".split()
FIXTURE = Path(__file__).parents[1] / "fixtures/export-1"
large = pytest.mark.large


def random_classifier(backbone, pooler="mean", *, pairs=None, share=None, **settings):
    """Its weights are random, which tests as much as fitted ones would, and takes no training."""
    config = tiny.model_config(pooler, **{"max_length": 16} | settings).variants(backbone)[-1]
    task = Classification(classes=np.array(["a", "b", "c"]), pairs=pairs)
    model, random = config.build(backbone, task, seed=0), np.random.default_rng(0)
    if share is not None:
        model.head.floor = config.floor(backbone, task, model.head, share)
        model.head.floor.share.set_value(jnp.float32(share))
    weights = nnx.state(model, nnx.Param)
    nnx.update(model, jax.tree.map(lambda x: jnp.asarray(np.float32(x + random.normal(0, 0.1, x.shape))), weights))
    return gj.TextClassifier.from_fitted(Fitted(Pipeline(backbone, config, task, model), gj.Training(), 0, {}, []))


def assert_exports(classifiers, folder, texts=TEXTS):
    gj.export(classifiers, folder, texts=texts)
    model = runtime.load(folder)
    for name, classifier in classifiers.items():
        np.testing.assert_allclose(model.predict_proba(texts, head=name), classifier.predict_proba(texts), atol=1e-4)
    return model


def operators(folder):
    """How many there are of each, in the network and in all."""

    def within(nodes):
        inner = (within(part.g.node) for node in nodes for part in node.attribute)
        return sum(inner, Counter(node.op_type for node in nodes))

    nodes = onnx.load(folder / "model.onnx").graph.node
    return within([next(node for node in nodes if node.op_type == "Loop")]), within(nodes)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def simple(backbone):
    return random_classifier(backbone)


@pytest.fixture(scope="module")
def exported(simple, tmp_path_factory):
    simple.export(folder := tmp_path_factory.mktemp("exported") / "new/model", texts=SHORT)
    return folder


def test_a_fitted_classifier_exports_with_all_its_answers_and_no_local_path(classifier, checkpoint, tmp_path):
    with pytest.warns(gj.GlotWarning, match=r"default was trained on only \d+ rows"):
        report = classifier.export(tmp_path / "model")
    model, files = runtime.load(tmp_path / "model"), contents(tmp_path / "model")
    assert report["bytes"] == sum(map(len, files.values())) and report["moved"]["default"]["share_changed"] == 0
    assert model.predict(SHORT).tolist() == classifier.predict(SHORT).tolist()
    for call in ("predict_proba", "encode", "unfamiliarity"):
        assert tiny.relative_error(getattr(model, call)(SHORT), getattr(classifier, call)(SHORT)) < 1e-4
    for path in (checkpoint.parent, tmp_path, Path(gj.__file__).parent):
        assert not any(bytes(path) in data for data in files.values())


def test_heads_on_different_layers_share_one_pass(backbone, simple, exported, tmp_path):
    heads = {"last": simple, "first": random_classifier(backbone, gj.poolers.MaxConfig(layer=0), share=0.4)}
    heads["layers"] = random_classifier(backbone, "cayley")
    assert_exports(heads, tmp_path / "model")
    network, _ = operators(tmp_path / "model")
    assert network["MatMul"] == operators(exported)[0]["MatMul"] == 2 * 8
    assert (network["Softmax"], network["Gelu"], network["LayerNormalization"]) == (2, 2, 5)


def test_the_network_stops_at_the_highest_layer_that_is_read(backbone, tmp_path):
    poolers = {"tokens": MeanConfig(layer=0), "mean": gj.poolers.BestLayerConfig(layer=1)}
    assert_exports(
        {name: random_classifier(backbone, pooler) for name, pooler in poolers.items()}, tmp_path / "m", SHORT
    )
    assert operators(tmp_path / "m")[0]["Softmax"] == 1


def test_a_floor_that_stands_alone_runs_its_pooler_only_for_encode(backbone, tmp_path):
    classifier = random_classifier(backbone, "adapool", share=0)
    model = assert_exports({"a": classifier}, tmp_path / "model", SHORT)
    assert tiny.relative_error(model.encode(SHORT), classifier.encode(SHORT)) < 1e-5
    session, given = model._graph._session, {}
    model._graph._session = type("Spy", (), {"run": lambda _, *call: given.update(call[1]) or session.run(*call)})()
    model.predict(SHORT)
    assert not session.run(["vectors_0"], given)[0].any()


@pytest.mark.parametrize("pairs", ["joint", "compare", pytest.param("concat", marks=large)])
def test_pairs_export(backbone, pairs, tmp_path):
    examples = [(SHORT[0], TEXTS[-1]), ("", "w2"), (TEXTS[-1], TEXTS[-1][40:])]
    assert_exports({"a": random_classifier(backbone, pairs=pairs, share=0.5)}, tmp_path / "model", examples)


@pytest.mark.parametrize("long_texts", ["windows", pytest.param("cut", marks=large)])
@pytest.mark.filterwarnings("ignore::glot_jax.GlotWarning")
def test_glot_on_a_text_of_over_512_tokens(backbone, long_texts, tmp_path, monkeypatch):
    """In runs where it is read in windows, and else with capped neighbourhoods."""
    monkeypatch.setattr(traced, "_TOKENS_AT_ONCE", 200)
    settings = {"long_texts": long_texts}
    if long_texts == "cut":
        backbone = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "bert", max_position_embeddings=720))
        settings["max_length"] = 720
    pooler = GlotConfig(tau=0.3, gnn_width=8, max_neighbours=5)
    classifier = random_classifier(backbone, pooler, pairs="concat", **settings)
    assert_exports({"a": classifier}, tmp_path / "model", [(VERY_LONG, SHORT[0])])


@pytest.mark.parametrize(
    ("family", "plugin"),
    [
        ("gemma2", gj.Arach(offset=[[-2, 1, 0, -0.5], [2, 0, -1, 1]], pooled="hubs")),
        pytest.param("gpt2", gj.Arach(), marks=large),
        pytest.param("gpt_neox", gj.SinkOffset(offset=0.5), marks=large),
    ],
)
def test_a_decoder_exports_under_a_plug_in_and_a_prompt(decoder_of, family, plugin, tmp_path):
    classifier = random_classifier(decoder_of(family), "cls", plugin=plugin, prompt="w7 {text} w8")
    assert_exports({"a": classifier}, tmp_path / "model", SHORT)


@large
@pytest.mark.parametrize("family", ["mpnet", "llama"])
def test_attention_goes_by_blocks_where_a_text_may_be_very_long(family, tmp_path):
    save = tiny.save_decoder if family == "llama" else tiny.save_checkpoint
    backbone = gj.Backbone.from_pretrained(save(tmp_path / family, family, max_position_embeddings=2100))
    plugin = gj.Arach(offset=0.0) if family == "llama" else None
    assert_exports(
        {"a": random_classifier(backbone, max_length=2060, plugin=plugin)}, tmp_path / "m", [*SHORT, VERY_LONG]
    )
    assert operators(tmp_path / "m")[0]["Loop"] == 3


@large
@pytest.mark.parametrize("family", tiny.ENCODERS | tiny.DECODERS)
def test_every_pooler_exports_on_every_family(family, decoder_of, tmp_path):
    is_decoder = family in tiny.DECODERS
    backbone = decoder_of(family) if is_decoder else gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path, family))
    assert_exports({name: random_classifier(backbone, name, share=0.7) for name in POOLERS}, tmp_path / "model")


def nearby(states, segments):
    places = jnp.arange(states.shape[1])
    return jnp.broadcast_to(abs(places[:, None] - places[None]) < 3, (*segments.shape, segments.shape[1]))


def fading(states, segments):
    """Weights that depend on the states, of which some are 0."""
    return nearby(states, segments) * jax.nn.sigmoid(states @ states.mT / states.shape[-1])


def fading_layers(layers):
    return np.tril(np.arange(layers**2).reshape(layers, layers) / 4)


@large
def test_the_graph_poolers_export_with_their_other_settings(backbone, tmp_path):
    poolers = [
        GlotConfig(convolution="gcn", jumping_knowledge="max", gnn_width=8),
        GlotConfig(convolution="gin", jumping_knowledge="mean", gnn_width=8),
        GlotConfig(density=0.0, gnn_width=8),
        GlotConfig(graph=nearby, convolution=gj.graphs.GCN, gnn_width=8),
        *(GlotConfig(graph=fading, convolution=name, gnn_width=8) for name in ("gat", "gcn", "gin")),
        gj.poolers.CayleyConfig(graph=fading_layers, convolution="gcn"),
        gj.poolers.CayleyConfig(convolution="gcn", gnn_layers=2, readout="sum"),
        gj.poolers.CayleyConfig(form="dense", mlp_layers=2),
        gj.poolers.FullyConnectedConfig(convolution=gj.graphs.GAT),
    ]
    heads = {f"head{number}": random_classifier(backbone, pooler) for number, pooler in enumerate(poolers)}
    assert_exports(heads, tmp_path / "model", [*SHORT, VERY_LONG])


@large
@pytest.mark.parametrize("adapt", [gj.TopBlocks(1, layer=0), gj.Lora(2), gj.FullFineTuning()], ids=repr)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_adapted_model_exports(llama, adapt, dtype, tmp_path):
    exact = random_classifier(llama, "weighted", adapt=adapt)
    classifier = random_classifier(gj.Backbone.from_pretrained(llama.name, dtype=dtype), "weighted", adapt=adapt)
    classifier.export(tmp_path / "model", texts=[*TEXTS, *MANY])
    found = runtime.load(tmp_path / "model").predict_proba(TEXTS)
    np.testing.assert_allclose(found, exact.predict_proba(TEXTS), atol=1e-5 if dtype == "float32" else 0.02)


@pytest.mark.parametrize(
    "modes", [["mean"], pytest.param(["cls", "max", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"], marks=large)]
)
def test_a_recipe_leaves_each_prompt_out_of_its_pooling(checkpoint, modes, tmp_path):
    from tests import recipes

    old = recipes.save_old_layout(checkpoint, tmp_path / "recipe")
    pooling = {
        "embedding_dimension": 32,
        "pooling_mode": [*modes, "cls"][: max(2, len(modes))],
        "include_prompt": False,
    }
    (old / "1_Pooling/config.json").write_text(json.dumps(pooling))
    (old / "config_sentence_transformers.json").write_text(json.dumps({"prompts": recipes.PROMPTS}))
    if len(modes) > 1:
        (old / "modules.json").write_text(json.dumps(json.loads((old / "modules.json").read_text())[:2]))
    encoder = gj.SentenceEncoder.from_pretrained(old)
    assert encoder.export(tmp_path / "model", texts=SHORT)["moved"]["default"]["least_cosine"] > 0.9999
    model = runtime.load(tmp_path / "model")
    assert tiny.relative_error(model.encode_query(SHORT), encoder.encode_query(SHORT)) < 1e-5


def test_int8_reports_how_far_the_answers_moved_and_keeps_texts_apart(simple, tmp_path):
    moved = simple.export(tmp_path / "model", int8=True, texts=MANY)["moved"]["default"]
    model = runtime.load(tmp_path / "model")
    found = model.predict_proba(MANY)
    assert moved["largest_difference"] == pytest.approx(np.abs(found - simple.predict_proba(MANY)).max(), abs=1e-6)
    assert 1e-5 < moved["largest_difference"] < 0.02 and model.graph["int8"]
    np.testing.assert_allclose(np.concatenate([model.predict_proba([text]) for text in MANY]), found, atol=1e-6)
    network, everything = operators(tmp_path / "model")
    assert network["MatMulIntegerToFloat"] == everything["MatMulIntegerToFloat"] == 2 * 6


@pytest.mark.parametrize(("texts", "cure"), [(SHORT, "at least 200 texts of your own"), (MANY, "without int8$")])
def test_int8_that_moves_the_answers_far_is_refused(simple, texts, cure, tmp_path, monkeypatch):
    monkeypatch.setattr(traced, "_LARGEST_WEIGHT", 0.6)
    with pytest.raises(gj.GlotError, match=f"default was not exported, since int8 .* the limit is .*{cure}"):
        simple.export(tmp_path / "new/model", int8=True, texts=texts)
    assert not list((tmp_path / "new").iterdir())


def test_a_backbone_in_bfloat16_is_held_to_the_same_limits(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "_MOST_RELATIVE_ERROR", 1e-4)
    encoder = gj.SentenceEncoder(gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16"), max_length=16)
    with pytest.raises(gj.GlotError, match=r"float32 in place of bfloat16 moves .* with the backbone in float32"):
        encoder.export(tmp_path / "model")


def test_the_limits_on_changed_labels_and_on_moved_outputs(simple):
    expected = np.tile([[5.0, 4.99, 0.0], [0.0, 4.99, 5.0]], (100, 1))

    def fault(found, on_users_texts=True):
        return exceeded_limit(how_far_moved(simple.pipeline_.task, found, expected), on_users_texts)

    def with_changed(labels):
        return expected + np.outer(np.arange(200) < labels, [0, 0.02, 0])

    assert fault(with_changed(10)) is None and "changes 5.5% of its labels" in fault(with_changed(11))
    assert fault(with_changed(20), False) is None and "the limit is 10%" in fault(with_changed(21), False)
    assert fault(1.05 * expected) is None and "the limit is 15%" in fault(1.1 * expected)
    assert "moves its outputs by nan" in exceeded_limit({"relative_error": np.nan}, True)
    assert len(set(VARIED_TEXTS)) == 200


def test_large_weights_go_in_a_file_of_their_own_which_the_next_export_removes(simple, exported, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(builder, "_MOST_INLINE_BYTES", 1000)
        simple.export(tmp_path / "first", texts=SHORT)
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    assert len(contents(folder)["model.onnx"]) < len(contents(exported)["model.onnx"]) / 2
    np.testing.assert_allclose(runtime.load(folder).predict_proba(SHORT), simple.predict_proba(SHORT), atol=1e-5)
    (folder / "notes.txt").write_text("mine")
    simple.export(folder, overwrite=True, texts=SHORT)
    assert contents(folder) == contents(exported) | {"notes.txt": b"mine"}


def test_an_export_replaces_its_own_work_and_no_copy_of_another(simple, exported, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "copy")
    with pytest.raises(gj.GlotError, match=r"not an unchanged export .* --overwrite"):
        simple.export(copy)
    assert contents(copy) == contents(exported)

    folder = tmp_path / "model"
    for left in (".ipynb_checkpoints", ".draft-0123456789abcdef/export", "../.draft-0123456789abcdef/export"):
        (folder / left).mkdir(parents=True)
    (folder / ".DS_Store").touch()
    for _ in range(2):
        simple.export(folder, texts=SHORT)
    assert {path.name for path in folder.iterdir()} == {".ipynb_checkpoints", ".DS_Store", *contents(exported)}
    assert not list(tmp_path.glob(".draft-*"))


def test_a_users_files_are_replaced_only_when_they_say_so(simple, exported, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    for name in ("config.json", "notes.txt"):
        (folder / name).write_text("mine")
    with pytest.raises(gj.GlotError, match="overwrite=True"):
        simple.export(folder)
    with pytest.raises(gj.GlotError, match="is a file"):
        simple.export(folder / "notes.txt", overwrite=True)
    assert set(contents(folder).values()) == {b"mine"}
    simple.export(folder, overwrite=True, texts=SHORT)
    assert contents(folder) == contents(exported) | {"notes.txt": b"mine"}


def test_a_failure_while_the_files_are_swapped_leaves_the_earlier_export(simple, exported, tmp_path, monkeypatch):
    folder, rename = shutil.copytree(exported, tmp_path / "model"), Path.rename

    def fail_on_the_new_config(source, target):
        if (source.name, target) == ("config.json", folder / "config.json"):
            raise OSError(5, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", fail_on_the_new_config)
    with pytest.raises(gj.GlotError, match="Input/output error"):
        simple.export(folder, int8=True, overwrite=True, texts=MANY)
    assert contents(folder) == contents(exported)


FAULTS = {
    "lgamma": lambda vectors: jax.lax.lgamma(abs(vectors) + 1),
    "neighbours": lambda vectors: vectors.cumsum(0),
}


class Faulty(Mean):
    def __call__(self, states, segments, slots, *, key=None):
        if self.fault == "len":
            states = states[:, : len(segments[0])]
        return FAULTS.get(self.fault, jnp.tanh)(super().__call__(states, segments, slots))


@dataclass(frozen=True, kw_only=True)
class FaultyConfig(TokenPoolerConfig):
    fault: str

    name: ClassVar[str] = "faulty"

    def build(self, width, *, causal, rngs):
        pooler = Faulty(width)
        pooler.fault = self.fault
        return pooler


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("lgamma", "head own, with the pooler faulty: JAX's operation lgamma"),
        ("len", "head own, with the pooler faulty"),
        ("neighbours", "head own gives outputs up to"),
    ],
)
def test_a_pooler_that_does_not_convert_is_named_and_replaces_nothing(
    backbone, simple, exported, fault, message, tmp_path
):
    folder = shutil.copytree(exported, tmp_path / "model")
    heads = {"fine": simple, "own": random_classifier(backbone, FaultyConfig(fault=fault))}
    with pytest.raises(gj.GlotError, match=message):
        gj.export(heads, folder, overwrite=True, texts=SHORT)
    assert contents(folder) == contents(exported)


def test_models_that_cannot_share_a_pass_are_refused_with_the_cause(backbone, simple, llama, tmp_path):
    other = gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "other", seed=1))
    cases = {
        "backbones differ": (simple, random_classifier(other)),
        "b has trained a part": (simple, random_classifier(backbone, adapt=gj.Lora(2))),
        "differ in prompt": (simple, random_classifier(backbone, prompt="w1 ")),
        "plug-ins differ": (random_classifier(llama), random_classifier(llama, plugin=gj.Arach(offset=0.0))),
    }
    for cause, models in cases.items():
        with pytest.raises(gj.GlotError, match=f"a and b cannot share a pass.*{cause}"):
            gj.export(dict(zip("ab", models, strict=True)), tmp_path / "model")
    for given, texts, cause in (
        ([simple], None, "by name"),
        ({"a": "run"}, None, "by name"),
        ({"a": simple}, [], "no texts"),
        ({"a": simple}, [("w1", "w2")], "single texts"),
    ):
        with pytest.raises(gj.GlotError, match=cause):
            gj.export(given, tmp_path / "model", texts=texts)
    assert not (tmp_path / "model").exists()


def test_a_folder_of_version_1_answers_as_its_estimators_did():
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    model, texts = runtime.load(FIXTURE), expected.pop("texts")
    for call, heads in expected.items():
        for head, answers in heads.items():
            found = getattr(model, call)(texts, head=head)
            if call == "predict" and head != "stars":
                assert list(found) == answers
            else:
                assert tiny.relative_error(found, answers) < 1e-4
