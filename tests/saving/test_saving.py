import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax.saving.card import model_card
from glot_jax.saving.model_folder import FORMAT, copy_for_others, read_folder, write_folder
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

DATA = tiny.reviews(96)
TEXTS = tiny.random_texts(5)
BRIEF = gj.Training(max_epochs=2)


class Gated(gj.poolers.TokenPooler):
    def __init__(self, width):
        self.output_width, self.gate = width, nnx.Param(jnp.ones((1, width)))

    def __call__(self, states, segments, slots, *, key=None):
        return self.gate[...] * jax.ops.segment_sum(states.reshape(-1, self.output_width), segments.ravel(), slots)


@dataclass(frozen=True, kw_only=True)
class GatedConfig(gj.poolers.TokenPoolerConfig):
    layers: tuple[int, ...] = (0, 2)
    name = "gated"

    def reads(self, depth):
        return self.layers

    def build(self, width, *, causal, rngs):
        return Gated(width)


@pytest.fixture
def run(classifier, tmp_path):
    classifier.save(tmp_path / "run")
    return tmp_path / "run"


def change_description(run, **entries):
    (run / "model.json").write_text(json.dumps(json.loads((run / "model.json").read_text()) | entries))


@pytest.mark.parametrize(
    "pooler",
    [
        "glot",
        "mean",
        "cayley",
        pytest.param("dwatt", marks=pytest.mark.large),
        pytest.param("best-layer", marks=pytest.mark.large),
        "fusion",
        GatedConfig(),
    ],
    ids=str,
)
def test_a_loaded_model_is_the_saved_one(backbone, pooler, tmp_path):
    model = gj.TextClassifier(backbone, pooler, training=BRIEF, class_weight={"bad": 2}).fit(*DATA)
    model.save(tmp_path / "first")
    loaded = gj.load(tmp_path / "first")
    np.testing.assert_array_equal(loaded.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert (loaded.training, loaded.class_weight, loaded.history_) == (BRIEF, {"bad": 2}, model.history_)
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second/model.json").read_text() == (tmp_path / "first/model.json").read_text()


@pytest.mark.parametrize("failing_write", [0, 1])
def test_a_failed_save_leaves_the_old_model_whole(backbone, classifier, run, monkeypatch, failing_write):
    other, writes = gj.TextClassifier(backbone, "mean", training=BRIEF).fit(*DATA), count()

    def full_disk(file):
        if next(writes) == failing_write:
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        other.save(run)
    np.testing.assert_array_equal(gj.load(run).predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    other.save(run)
    assert (gj.load(run).pooler.name, len(list(run.iterdir()))) == ("mean", 3)


def test_of_saves_at_once_one_wins_whole(run, tmp_path):
    description = read_folder(run)[0]

    def save_and_read(folder, number):
        write_folder(folder, description | {"random_state": number}, {"weights": np.full(1000, number)})
        found, arrays = read_folder(folder)
        assert found["random_state"] == arrays["weights"][0]

    with ThreadPoolExecutor(3) as pool:
        for folder in (tmp_path / str(trial) for trial in range(10)):
            list(pool.map(save_and_read, [folder] * 3, range(3)))
            assert read_folder(folder)[0]["random_state"] in range(3) and len(list(folder.iterdir())) == 3


def test_a_save_between_a_readers_two_files_gives_it_the_new_model(run, monkeypatch):
    description, read_bytes = read_folder(run)[0], Path.read_bytes

    def save_first(file):
        monkeypatch.setattr(Path, "read_bytes", read_bytes)
        write_folder(run, description | {"random_state": 7}, {"weights": np.full(3, 7)})
        return read_bytes(file)

    monkeypatch.setattr(Path, "read_bytes", save_first)
    found, arrays = read_folder(run)
    assert (found["random_state"], arrays["weights"].tolist()) == (7, [7, 7, 7])


def test_a_model_whose_weights_are_gone_is_refused(run):
    next(run.glob("head-*")).unlink()
    with pytest.raises(gj.GlotError, match="damaged"):
        gj.load(run)


def test_a_backbone_in_the_home_folder_is_found_without_naming_that(checkpoint, classifier, tmp_path, monkeypatch):
    (tmp_path / "home").symlink_to(checkpoint.parent)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    classifier.save(tmp_path / "run")
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    assert not any(checkpoint.parent.name.encode() in file.read_bytes() for file in moved.iterdir())
    assert gj.load(moved).backbone.name == classifier.backbone.name


def test_a_copy_for_others_withholds_the_local_base_of_an_adapter_from_the_hub(run, tmp_path):
    base = {"name": "/home/ada/base", "revision": None}
    change_description(run, backbone={"name": "owner/adapter", "revision": "abc", "base": base})
    copy_for_others(run, tmp_path / "copy")
    text = (tmp_path / "copy/model.json").read_text()
    assert "owner/adapter" in text and "/home" not in text


def test_an_old_description_is_saved_under_the_new_header(tmp_path):
    write_folder(tmp_path / "run", *read_folder(Path(__file__).parents[1] / "fixtures/format-1/classifier"))
    assert read_folder(tmp_path / "run")[0]["format"] == FORMAT == 4


@pytest.mark.parametrize(
    ("figures", "said"), [({"accuracy": 0.75}, "accuracy 0.750 (95% interval"), (None, "no estimate")]
)
def test_the_card_of_a_head_with_no_backbone(run, figures, said):
    description = read_folder(run)[0]
    card = model_card(description | {"backbone": None, "report": description["report"] | {"held_out": figures}})
    assert said in card and "gj.States" in card


def test_a_folder_that_holds_something_else_is_left_alone(classifier, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(gj.GlotError, match="no saved model"):
        classifier.save(tmp_path)
    assert (tmp_path / "model.json").read_text() == "{}"


def test_a_folder_that_looks_empty_is_taken(classifier, tmp_path):
    (tmp_path / "run/.ipynb_checkpoints").mkdir(parents=True)
    for name in (".DS_Store", "Thumbs.db", "Icon\r"):
        (tmp_path / "run" / name).write_text("theirs")
    classifier.save(tmp_path / "run")
    assert len(list((tmp_path / "run").iterdir())) == 7


def test_a_model_that_was_copied_there_is_replaced_only_on_request(backbone, run, tmp_path):
    copy, encoder = shutil.copytree(run, tmp_path / "copy"), gj.SentenceEncoder(backbone)
    with pytest.raises(gj.GlotError, match=r"not an unchanged saved model.*overwrite=True"):
        encoder.save(copy)
    assert isinstance(gj.load(copy), gj.TextClassifier)
    encoder.save(copy, overwrite=True)
    assert isinstance(gj.load(copy), gj.SentenceEncoder)


@pytest.mark.parametrize("file", ["model.json", "head-*"])
def test_a_damaged_model_is_refused(run, file):
    (path,) = run.glob(file)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(gj.GlotError, match="damaged"):
        gj.load(run)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"format": 99}, "upgrade"),
        ({"max_length": 97}, "damaged: max_length must be .* 96"),
        ({"classes": ["a", "b", "c"]}, "damaged"),
        ({"pooler": {"name": "theirs", "settings": {}}}, "import the code that defines it"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(run, entries, cause):
    change_description(run, **entries)
    with pytest.raises(gj.GlotError, match=cause):
        gj.load(run)


def test_the_backbone_may_move_but_not_change(checkpoint, classifier, run, tmp_path):
    moved = gj.load(run, backbone=shutil.copytree(checkpoint, tmp_path / "moved"))
    np.testing.assert_array_equal(moved.predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    with pytest.raises(gj.GlotError, match="differs"):
        gj.load(run, backbone=tiny.save_checkpoint(tmp_path / "other", seed=1))


def test_models_of_format_1_still_open():
    """The release that brought in the format wrote these folders, and computed the expected values."""
    folder = Path(__file__).parents[1] / "fixtures/format-1"
    expected = json.loads((folder / "expected.json").read_text())
    classifier, encoder = (gj.load(folder / name, backbone=folder / "backbone") for name in ("classifier", "encoder"))
    assert classifier.predict(expected["texts"]).tolist() == expected["predictions"]
    assert tiny.relative_error(classifier.predict_proba(expected["texts"]), expected["probabilities"]) < 1e-5
    assert tiny.relative_error(encoder.encode(expected["texts"]), expected["vectors"]) < 1e-5
    assert (classifier.class_weight, classifier.training.max_epochs) == ({"bad": 2}, 30)


def test_the_card_describes_the_model_and_spares_a_users_own(classifier, run):
    from huggingface_hub import ModelCard

    card = ModelCard.load(run / "README.md")
    assert card.data.pipeline_tag == "text-classification"
    assert "`bad`, `good`" in card.text and classifier.backbone.name not in card.content
    (run / "README.md").write_text("My notes")
    classifier.save(run)
    assert (run / "README.md").read_text() == "My notes"


@pytest.mark.hub
def test_a_hub_backbone_is_pinned_by_its_commit(tmp_path):
    model = gj.TextClassifier("sentence-transformers/all-MiniLM-L6-v2", "mean")
    model.fit(["A lovely film.", "Wonderful.", "A dreadful film.", "Awful."], ["good", "good", "bad", "bad"]).save(
        tmp_path / "run"
    )
    loaded = gj.load(tmp_path / "run")
    assert len(loaded.backbone.revision) == 40
    assert loaded.backbone.revision in (tmp_path / "run/model.json").read_text()
    assert loaded.predict(["Terrible.", "Delightful."]).tolist() == ["bad", "good"]
