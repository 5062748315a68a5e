"""A loaded export's batches, threads, and what is refused."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax import runtime
from glot_jax.runtime.manifest import VERSION, read_description, write_description
from glot_jax.saving.export.describing import check_exportable, write_tokenizer_and_config
from tests import tiny
from tests.runtime.heads import BACKBONE, FIXTURES, SHIPPED, assert_same


@pytest.fixture(scope="module")
def model():
    return runtime.load(SHIPPED, threads=1)


def test_a_batch_gives_each_request_its_own_answers(model):
    texts = [tiny.random_texts(count, longest=30, seed=count) for count in (3, 0, 1, 12)]
    requests = [*map(model.tokenize, texts), model.tokenize(["w1 w2"], prompt="")]
    *results, prompted = model.run(requests)
    for own, request, result in zip(texts, requests, results, strict=False):
        assert (len(request), request.tokens) == (len(own), sum(len(text.split()) + 3 for text in own))
        assert_same(result["tone"].predict_proba(), model.predict_proba(own, head="tone"))
        assert_same(result["stars"].unfamiliarity(), model.unfamiliarity(own, head="stars"))
    assert list(prompted) == ["vectors"]  # The others were trained under their own prompt.
    assert_same(prompted["vectors"].encode(), model.encode(["w1 w2"], prompt="")["vectors"])


def test_many_texts_go_in_small_calls_with_little_padding(model):
    session = model._graph._session
    with patch.object(session, "run", wraps=session.run) as run:
        model.predict(tiny.random_texts(2000, longest=8))
    masks = [call.args[1]["attention_mask"] for call in run.call_args_list]
    assert len(masks) < 30 and max(mask.size for mask in masks) <= 1024
    assert sum(mask.sum() for mask in masks) > 0.98 * sum(mask.size for mask in masks)


def test_threads_share_a_model(model):
    def encode(number):
        return model.encode(tiny.random_texts(3, seed=number), head="vectors", prompt=f"w{number % 12} ")

    with ThreadPoolExecutor(8) as pool:
        for number, found in enumerate(list(pool.map(encode, range(60)))):
            np.testing.assert_array_equal(found, encode(number))


REFUSED_CALLS = {
    "must be a list": lambda model: model.predict("w1"),
    r"texts\[1\] is None": lambda model: model.tokenize(["w1", None]),
    "half of a surrogate pair": lambda model: model.tokenize(["\ud800"]),
    "trained on single texts": lambda model: model.predict([("w1", "w2")]),
    "reads no table": lambda model: model.predict(pd.DataFrame({"text": ["w1"]})),
    "at most 1,000,000 are read whole": lambda model: model.tokenize(["w1 " * 400_000]),
    "leaves no room": lambda model: model.tokenize(["w1"], prompt="w1 " * 20),
    "head must be one of tone, tags": lambda model: model.predict(["w1"], head="intent"),
    "predict_proba needs a head for classification or tags": lambda model: model.predict_proba(["w1"], head="stars"),
    "another prompt needs a head for embedding": lambda model: model.encode(["w1"], head="tone", prompt=""),
    "no named prompts": lambda model: model.encode(["w1"], prompt_name="query"),
    "truncate_dim must be at least 1": lambda model: model.encode(["w1"], truncate_dim=0),
    "threads must be at least 1": lambda _: runtime.load(SHIPPED, threads=0),
    "not an exported folder": lambda _: runtime.load(BACKBONE),
    "format-1/classifier is not an exported": lambda _: runtime.load(FIXTURES / "format-1/classifier"),
}


@pytest.mark.parametrize("cause", REFUSED_CALLS)
def test_a_bad_call_is_refused(cause, model):
    with pytest.raises(gj.GlotError, match=cause):
        REFUSED_CALLS[cause](model)


@pytest.mark.parametrize("name", [file.name for file in sorted(SHIPPED.iterdir())])
def test_a_file_that_is_changed_cut_short_or_missing_is_named(name, tmp_path):
    file = shutil.copytree(SHIPPED, tmp_path / "shipped") / name
    contents = file.read_bytes()
    half = len(contents) // 2
    for broken in (contents[:half] + bytes([contents[half] ^ 0x80]) + contents[half + 1 :], contents[:half], b""):
        file.write_bytes(broken)
        with pytest.raises(gj.GlotError, match=f"is damaged: {name} .*export it again"):
            runtime.load(file.parent)
    file.unlink()
    with pytest.raises(gj.GlotError, match="not an exported" if name == "config.json" else f"{name} is missing"):
        runtime.load(file.parent)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": VERSION + 1, "heads": "of another form"}, "upgrade glot_jax"),
        ({"version": "1"}, "is damaged"),
        ({"reading": {}}, "is damaged"),
        ({"heads": []}, "is damaged"),
        ({"heads": [{"name": "a", "kind": "tags"}]}, "config.json lacks 'classes'"),
        ({"heads": [{"name": "a", "kind": "classification", "classes": [1, 2, 3]}]}, "a of config.json does not fit"),
    ],
)
def test_a_newer_or_wrong_config_is_refused(changes, cause, tmp_path):
    pytest.importorskip("onnxruntime")
    folder = shutil.copytree(SHIPPED, tmp_path / "shipped")
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(gj.GlotError, match=cause):
        runtime.load(folder)


def set_max_length(folder, max_length):
    reading = json.loads((folder / "config.json").read_bytes())["reading"]
    tiny.edit_json(folder / "config.json", reading=reading | {"max_length": max_length})


@pytest.mark.parametrize(
    ("max_length", "cause"), [(17, "graph reads at most 16 tokens"), (2, "must be at least 3"), ("16", "whole number")]
)
def test_a_max_length_that_the_graph_cannot_read_is_refused(max_length, cause, tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "shipped")
    write_description(folder, read_description(folder))
    set_max_length(folder, max_length)
    with pytest.raises(gj.GlotError, match=f"max_length in .*config.json .*{cause}"):
        runtime.load(folder)


def test_an_export_that_does_not_note_its_longest_row_gives_no_nan(model, tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "shipped")
    set_max_length(folder, 1000)
    with pytest.raises(gj.GlotError, match=r"if max_length was raised in its config\.json, put it back"):
        runtime.load(folder).predict(["w1 " * 900])


@pytest.mark.parametrize("call", ["tokenizers.Tokenizer", "onnxruntime.InferenceSession"])
def test_a_whole_folder_is_not_blamed_for_a_library_that_cannot_open_it(call, model, monkeypatch):
    failure = AttributeError("no such call")
    monkeypatch.setattr(call, Mock(side_effect=failure, from_str=Mock(side_effect=failure)))
    with pytest.raises(gj.GlotError, match=rf"is whole, but {call.partition('.')[0]} \S+ cannot open it: no such call"):
        runtime.load(SHIPPED)


@pytest.mark.parametrize("name", ["config.json", "model.onnx"])
def test_a_file_that_may_not_be_read_is_not_called_damaged(name, model, monkeypatch):
    open_file = Path.open

    def guarded(path, *arguments, **options):
        if path.name == name:
            raise PermissionError(13, "Permission denied", str(path))
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded)
    with pytest.raises(gj.GlotError, match=f"^cannot read .*{name}: Permission denied"):
        runtime.load(SHIPPED)


def test_truncate_reads_only_the_start_of_a_long_text(model):
    words = tiny.random_texts(1, shortest=40, longest=40)[0].split()
    request = model.tokenize([" ".join(words)], truncate=True)
    assert (request.tokens, request.tokens_read, request.cut) == (16, 16, 1)
    expected = model.predict_proba([" ".join(words[:13])], head="tone")
    assert_same(model.run([request])[0]["tone"].predict_proba(), expected)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(gj.GlotError, match=r"glot-jax\[onnx\]"):
        runtime.load(SHIPPED)


def test_a_tokenizer_that_runs_in_python_is_refused_by_name(tmp_path):
    folder = shutil.copytree(BACKBONE, tmp_path / "backbone", ignore=shutil.ignore_patterns("tokenizer*"))
    (folder / "vocab.txt").write_text("\n".join(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *tiny.WORDS[:-1]]))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    with pytest.raises(gj.GlotError, match="BertJapaneseTokenizer, runs in Python"):
        gj.SentenceEncoder(folder).export(tmp_path / "shipped")
    assert not (tmp_path / "shipped").exists()


@pytest.mark.parametrize("setting", [{"prompt": "w1 "}, {"max_length": 9}, {"long_texts": "cut"}], ids=str)
def test_heads_that_read_texts_differently_are_refused(setting):
    backbone = gj.Backbone.from_pretrained(BACKBONE)
    with pytest.raises(gj.GlotError, match=f"a and b cannot share a pass, since they differ in {next(iter(setting))}"):
        check_exportable({"a": gj.SentenceEncoder(backbone), "b": gj.SentenceEncoder(backbone, **setting)})


def test_an_export_holds_neither_training_rows_nor_the_backbones_path(tmp_path):
    """A model of format 2 holds a vector for each of its rows."""
    estimator = gj.load(FIXTURES / "format-2/kinds/tags", backbone=BACKBONE)
    assert estimator._fitted.familiar.least_group == 1
    (folder := tmp_path / "shipped").mkdir()
    write_tokenizer_and_config(folder, {"a": estimator}, graph={})
    assert read_description(folder).summaries["a"].least_group > 1
    assert str(FIXTURES) not in (folder / "config.json").read_text()
