import os
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.features.corpus import Corpus, Reader
from glot_jax.features.store import list_shelves
from tests import tiny

TEXTS = tiny.random_texts(150, shortest=5, longest=40)

# Stores the lines of standard input, and dies as by `kill -9` once it has written the given number of times.
WRITER = """
import itertools, os, signal, sys
import glot_jax as gj
from glot_jax.features.corpus import Corpus, Reader

writes = itertools.count(1)
os.fsync = lambda file: next(writes) == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL)
Corpus(Reader(gj.Backbone.from_pretrained(sys.argv[1]), (2,), 96), sys.stdin.read().splitlines()).store()
"""


def stored(backbone, texts=TEXTS, layers=(2,), max_length=96, means=False):
    corpus = Corpus(Reader(backbone, layers, max_length, means), texts)
    corpus.store()
    return corpus


def start_writer(checkpoint, texts, die_at=0):
    writer = subprocess.Popen(
        [sys.executable, "-c", tiny.WITHOUT_TORCH + WRITER, checkpoint, str(die_at)], stdin=subprocess.PIPE, text=True
    )
    writer.stdin.write("\n".join(texts))
    writer.stdin.close()
    return writer


def assert_holds_true_states(corpus, backbone):
    for text, layers in enumerate(backbone.hidden_states(TEXTS)):
        assert tiny.relative_error(corpus[text].tokens, layers[2]) < 1e-5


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
    first = stored(backbone, texts)[0].tokens
    others = [
        stored(gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "weights", seed=1)), texts),
        stored(gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path / "config", layer_norm_eps=0.1)), texts),
        stored(gj.Backbone.from_pretrained(reordered), texts),
        stored(gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16"), texts),
        stored(backbone, texts, max_length=4),
        stored(backbone, texts, layers=(1,)),
        stored(backbone, ["w1 w2 w3 w5"]),
    ]
    assert all(other.tokens_computed and not np.array_equal(other[0].tokens, first) for other in others)


def test_a_moved_checkpoint_and_a_repeated_text_share_entries(checkpoint, backbone, tmp_path):
    assert stored(backbone, ["w1", "w1"]).tokens_computed == 3
    assert (
        stored(gj.Backbone.from_pretrained(shutil.copytree(checkpoint, tmp_path / "moved")), ["w1"]).tokens_computed
        == 0
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_prediction_sees_the_numbers_of_training_and_stores_nothing(checkpoint, dtype):
    backbone = gj.Backbone.from_pretrained(checkpoint, dtype=dtype)
    streamed = list(Corpus(Reader(backbone, (0, 2), 96, means=True), TEXTS).stream())
    assert not list_shelves()
    corpus = stored(backbone, layers=(0, 2), means=True)
    assert corpus[0].tokens.dtype.name == corpus[0].layer_means.dtype.name == dtype
    for text, features in enumerate(streamed):
        np.testing.assert_array_equal(features.tokens, corpus[text].tokens)
        np.testing.assert_array_equal(features.layer_means, corpus[text].layer_means)


def test_layer_means_are_all_that_is_kept_for_a_layer_pooler(backbone):
    corpus = stored(backbone, layers=(), means=True)
    assert [(shelf.layer, shelf.bytes) for shelf in list_shelves()] == [("means", len(TEXTS) * 3 * 32 * 4)]
    for text, layers in enumerate(backbone.hidden_states(TEXTS)):
        assert tiny.relative_error(corpus[text].layer_means, layers.mean(1)) < 1e-5


def test_a_killed_extraction_resumes(checkpoint, backbone):
    assert start_writer(checkpoint, TEXTS, die_at=5).wait() == -signal.SIGKILL
    corpus = stored(backbone)
    assert 0 < corpus.tokens_computed < corpus.lengths.sum()
    assert_holds_true_states(corpus, backbone)


def test_two_processes_share_a_store(checkpoint, backbone):
    writers = [start_writer(checkpoint, texts) for texts in (TEXTS[:120], TEXTS[30:])]
    assert [writer.wait() for writer in writers] == [0, 0]
    corpus = stored(backbone)
    assert (corpus.tokens_computed, list_shelves()[0].texts) == (0, len(TEXTS))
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
