import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
import warnings
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.states.corpus import Corpus, Reader
from glot_jax.states.store import stored_layers
from glot_jax.training.checkpoints import open_checkpoints
from tests import tiny

TEXTS = tiny.random_texts(150, shortest=5, longest=40)

# Stores the lines of standard input, and dies as by `kill -9` once it has written the given number of times.
WRITER = """
import itertools, os, signal, sys
import glot_jax as gj
from glot_jax.states.corpus import Corpus
from glot_jax.states.corpus import Reader

writes = itertools.count(1)
os.fsync = lambda file: next(writes) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
Corpus(Reader(gj.Backbone.from_pretrained(sys.argv[1]), (2,), 96), sys.stdin.read().splitlines()).store()
"""


def stored(backbone, texts=TEXTS, layers=(2,), max_length=96, means=False):
    corpus = Corpus(Reader(backbone, layers, max_length, means), texts)
    corpus.store()
    return corpus


def states_of(corpus, text, layer=None):
    return corpus.stored_states(layer or corpus.reader.layers[0], corpus.entries[[text]])[0]


def start_writer(checkpoint, texts, die_at=0):
    writer = subprocess.Popen(
        [sys.executable, "-c", tiny.WITHOUT_TORCH + WRITER, checkpoint, str(die_at)], stdin=subprocess.PIPE, text=True
    )
    writer.stdin.write("\n".join(texts))
    writer.stdin.close()
    return writer


def assert_holds_true_states(corpus, backbone):
    for text, layers in enumerate(backbone.hidden_states(TEXTS)):
        assert tiny.relative_error(states_of(corpus, text), layers[2]) < 1e-5


def test_a_second_run_loads_no_weights(checkpoint, backbone):
    assert stored(backbone).tokens_computed == sum(len(text.split()) + 2 for text in TEXTS)
    fresh = gj.Backbone.from_pretrained(checkpoint)
    corpus = stored(fresh, TEXTS)
    assert corpus.tokens_computed == 0
    assert not fresh.is_loaded
    assert_holds_true_states(corpus, backbone)


def test_the_key_covers_all_that_changes_a_state(checkpoint, backbone, tmp_path):
    texts = ["w1 w2 w3 w4"]
    reordered = shutil.copytree(checkpoint, tmp_path / "reordered")
    tiny.save_tokenizer(reordered, tiny.WORDS[::-1])
    first = states_of(stored(backbone, texts), 0)
    others = [
        stored(gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "weights", seed=1)), texts),
        stored(gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "config", layer_norm_eps=0.1)), texts),
        stored(gj.Backbone.from_pretrained(reordered), texts),
        stored(gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16"), texts),
        stored(backbone, texts, max_length=4),
        stored(backbone, texts, layers=(1,)),
        stored(backbone, ["w1 w2 w3 w5"]),
    ]
    assert all(other.tokens_computed and not np.array_equal(states_of(other, 0), first) for other in others)


def test_a_moved_checkpoint_and_a_repeated_text_share_entries(checkpoint, backbone, tmp_path):
    assert stored(backbone, ["w1", "w1"]).tokens_computed == 3
    assert (
        stored(gj.Backbone.from_pretrained(shutil.copytree(checkpoint, tmp_path / "moved")), ["w1"]).tokens_computed
        == 0
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_prediction_stores_nothing_and_gives_the_same_from_the_store(checkpoint, dtype):
    def encoder(pooler):
        return gj.SentenceEncoder(gj.Backbone.from_pretrained(checkpoint, dtype=dtype), pooler)

    for pooler in ("max", "all-layers"):
        before = len(stored_layers())
        computed = encoder(pooler).encode(TEXTS)
        assert len(stored_layers()) == before
        encoder(pooler).keep_states(TEXTS)
        fresh = encoder(pooler)
        np.testing.assert_array_equal(fresh.encode(TEXTS), computed)
        assert not fresh.backbone.is_loaded
    assert {kept.dtype for kept in stored_layers()} == {dtype}


def test_some_texts_may_come_from_the_store_and_others_from_the_backbone(backbone):
    expected = gj.SentenceEncoder(backbone).encode(TEXTS)
    gj.SentenceEncoder(backbone).keep_states(TEXTS[::3])
    assert tiny.relative_error(gj.SentenceEncoder(backbone).encode(TEXTS), expected) < 1e-5


def test_states_at_a_lowered_precision_are_kept_apart(backbone, monkeypatch):
    stored(backbone, ["w1"])
    monkeypatch.setattr("glot_jax.backbones.backbone.lowered_precision", lambda: "default")
    assert stored(backbone, ["w1"]).tokens_computed == 3
    assert {kept.dtype for kept in stored_layers()} == {"float32", "float32-default"}


def test_layer_means_are_all_that_is_kept_for_a_layer_pooler(backbone):
    corpus = stored(backbone, layers=(), means=True)
    assert [(kept.layer, kept.bytes) for kept in stored_layers()] == [("means", len(TEXTS) * 3 * 32 * 4)]
    for text, layers in enumerate(backbone.hidden_states(TEXTS)):
        assert tiny.relative_error(states_of(corpus, text, "means"), layers.mean(1)) < 1e-5


def test_a_killed_extraction_resumes(checkpoint, backbone):
    assert start_writer(checkpoint, TEXTS, die_at=5).wait() == -signal.SIGKILL
    corpus = stored(backbone)
    assert 0 < corpus.tokens_computed < corpus.lengths.sum()
    assert_holds_true_states(corpus, backbone)


def test_two_processes_share_a_store(checkpoint, backbone):
    writers = [start_writer(checkpoint, texts) for texts in (TEXTS[:120], TEXTS[30:])]
    assert [writer.wait() for writer in writers] == [0, 0]
    corpus = stored(backbone)
    assert (corpus.tokens_computed, stored_layers()[0].texts) == (0, len(TEXTS))
    assert_holds_true_states(corpus, backbone)


@pytest.mark.parametrize("file", ["states.bin", "index.bin"])
@pytest.mark.parametrize("damage", ["truncated", "overwritten", "deleted"])
def test_damaged_entries_are_rebuilt(backbone, store, file, damage):
    stored(backbone)
    (path,) = store.glob(f"*/*/{file}")
    size = path.stat().st_size
    if damage == "truncated":
        os.truncate(path, size // 2 + 1)
    elif damage == "overwritten":
        with path.open("r+b") as stream:
            stream.seek(size // 2)
            stream.write(b"\xff" * 100)
    else:
        path.unlink()
    corpus = stored(backbone)
    assert corpus.tokens_computed > 0
    assert_holds_true_states(corpus, backbone)


def test_states_are_verified_once(backbone, store, monkeypatch):
    total = len(stored(backbone).keys)
    verified, real = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda data, *start: verified.extend(start) or real(data, *start))
    assert (stored(backbone).tokens_computed, len(verified)) == (0, 0)
    (path,) = store.glob("*/*/states.bin")
    os.utime(path, (0, 0))  # As if it had been copied or edited.
    assert (stored(backbone).tokens_computed, len(verified)) == (0, total)
    assert (stored(backbone).tokens_computed, len(verified)) == (0, total)


@pytest.mark.parametrize("address", ["gs://bucket/store", "gs:/bucket/store"])
def test_a_store_cannot_lie_in_a_bucket(address, backbone, monkeypatch):
    monkeypatch.setenv("GLOT_CACHE", address)
    with pytest.raises(gj.GlotError, match="name a folder on each host's own"):
        stored(backbone)


@pytest.mark.parametrize("cause", ["a full disk", "one epoch"])
def test_live_states_train_the_model_that_stored_ones_do(cause, backbone, store, monkeypatch):
    texts, labels = tiny.reviews(64)
    training = gj.Training(max_epochs=1, held_out=0.2, floor=cause == "a full disk")
    classifier = gj.TextClassifier(backbone, "fusion", training=training)
    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore", category=gj.GlotWarning):
        patch.setenv("GLOT_RESIDENT_MB", "0")
        if cause == "a full disk":
            patch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=0))
        live = classifier.fit(texts, labels).predict_proba(texts)
    assert not list(store.glob("states*"))
    np.testing.assert_allclose(live, classifier.fit(texts, labels).predict_proba(texts), atol=1e-5)
    assert list(store.glob("states*"))


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.fixture
def open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def test_new_work_folders_are_their_owners_alone(backbone, store, tmp_path, open_umask):
    stored(backbone, ["w1"])
    (own := tmp_path / "own").mkdir(0o755)
    for root in (own, store / "comparisons/name/checkpoints"):
        with open_checkpoints(root, lambda: "run"):
            assert mode(root / "run") == 0o700
    assert {mode(path) for path in (store, *store.rglob("*")) if path.is_dir()} == {0o700}
    assert mode(own) == 0o755


def test_an_open_store_is_closed_even_by_a_run_that_only_reads_it(backbone, store):
    stored(backbone, ["w1"])
    for name in ("checkpoints", "mine"):
        (store / name).mkdir()
    for folder in (store, *store.iterdir()):
        folder.chmod(0o755)
    assert stored(backbone, ["w1"]).tokens_computed == 0
    modes = {folder.name: mode(folder) for folder in (store, *store.iterdir())}
    assert modes == {"store": 0o755, "mine": 0o755, "states-1": 0o700, "checkpoints": 0o700}


@pytest.mark.parametrize("call", ["chmod", "stat"])
def test_the_store_of_another_user_is_refused(backbone, store, monkeypatch, call):
    """Permissions do not bind root, so the refusals are made here."""
    stored(backbone, ["w1"])
    (store / "states-1").chmod(0o777)
    allowed = getattr(os, call)

    def refuse(path, *arguments, **options):
        if "states-1" in str(path):
            raise PermissionError(1, "Operation not permitted")
        return allowed(path, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(gj.GlotError, match=r"set GLOT_CACHE.* a folder of your own"):
        patch.setattr(os, call, refuse)
        stored(backbone, ["w2"])
    assert stored_layers()[0].texts == 1


def test_memory_does_not_grow_with_the_states_stored(backbone):
    def peak(count, seed):
        texts = tiny.random_texts(count, shortest=90, longest=90, seed=seed)
        tracemalloc.start()
        stored(backbone, texts)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(600, seed=0)  # Compiles.
    states_added = 1800 * 92 * 32 * 4
    assert peak(2400, seed=1) - peak(600, seed=2) < states_added / 10
