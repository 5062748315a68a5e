"""The library's own tokenizer and its cache, beside transformers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Barrier

import pytest
import transformers
from tokenizers import Tokenizer

import glot_jax as gj
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.states.corpus import Reader
from tests import tiny

SIZES = (0, 1, 4, 5, 6, 11, 12, 13, 30, 31)
HUB_MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"]


def assert_cut_as_by_transformers(backbone, words, sizes=SIZES):
    texts = [" ".join(words[:size]) for size in sizes]
    for inputs, limit in product((texts, list(product(texts, texts))), (11, 12, 90)):
        found = backbone.token_sequences(inputs, limit)
        theirs = [text if isinstance(text, str) else (text[0], backbone.pair_separator + text[1]) for text in inputs]
        expected = backbone.tokenizer(theirs, truncation=True, max_length=limit, return_token_type_ids=True)
        assert [ids.tolist() for ids in found.sequences] == expected.input_ids
        assert found.second_lengths == list(map(sum, expected.token_type_ids))


def bert_with(folder, **settings):
    """Its tokenizer is built from a vocabulary alone, by transformers' rules."""
    tiny.save_checkpoint(folder)
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *tiny.WORDS[:-1]]))
    (folder / "tokenizer_config.json").write_text("{}")
    tiny.edit_json(folder / "tokenizer_config.json", **settings)
    return folder


@pytest.mark.parametrize("settings", [{}, {"do_lower_case": False, "split_special_tokens": True}], ids=str)
def test_ids_and_cuts_are_those_of_transformers(settings, tmp_path):
    folder = bert_with(tmp_path, **settings)
    for _ in ("by transformers", "from the cache"):
        assert_cut_as_by_transformers(gj.Backbone.from_pretrained(folder), ["W1", "[MASK]", *tiny.WORDS])


@pytest.mark.hub
@pytest.mark.parametrize("name", HUB_MODELS)
def test_so_are_those_of_real_tokenizers(name):
    gj.Backbone.from_pretrained(name)
    assert_cut_as_by_transformers(gj.Backbone.from_pretrained(name), ["Naïve", "[SEP]", "猫\n", "it's", *tiny.WORDS])


def test_a_tokenizer_that_is_written_in_python_works(tmp_path):
    backbone = gj.Backbone.from_pretrained(bert_with(tmp_path, tokenizer_class="BertJapaneseTokenizer"))
    assert not backbone.tokenizer.is_fast
    assert_cut_as_by_transformers(backbone, tiny.WORDS, sizes=(1, 4))
    assert backbone.token_sequences(["W1 " * 9], 5, lower_case=True).sequences[0].tolist() == [0, 6, 6, 6, 2]


def test_truncation_and_padding_in_the_file_are_not_followed(tmp_path):
    file = str(tiny.save_checkpoint(tmp_path) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(file)
    tokenizer.enable_truncation(4), tokenizer.enable_padding(length=30), tokenizer.save(file)
    assert len(gj.Backbone.from_pretrained(tmp_path).token_ids("w1 " * 10)) == 12


def test_threads_do_not_get_each_others_cuts(backbone):
    texts, limits = ["w1 " * 60] * 20, range(5, 11)
    start = Barrier(len(limits))

    def lengths(limit):
        start.wait()
        found = set()
        for _ in range(30):
            found |= set(map(len, backbone.tokenizer(texts, truncation=True, max_length=limit).input_ids))
            found |= set(map(len, Reader(backbone, (), limit + 10).tokenize(texts).sequences))
            found |= set(map(len, Reader(backbone, (), limit, reads_whole=True).tokenize(texts).sequences))
        return found

    with ThreadPoolExecutor(len(limits)) as pool:
        assert list(pool.map(lengths, limits)) == [{limit, limit + 10, 62} for limit in limits]


@pytest.mark.parametrize("family", tiny.ENCODERS | tiny.DECODERS)
def test_a_config_from_the_cache_has_transformers_defaults(family, tmp_path, monkeypatch):
    folder = (tiny.save_decoder if family in tiny.DECODERS else tiny.save_checkpoint)(tmp_path, family)
    first = gj.Backbone.from_pretrained(folder)
    monkeypatch.delattr(Checkpoint, "open_config_and_tokenizer")
    assert gj.Backbone.from_pretrained(folder).config == first.config


def test_a_second_process_imports_no_transformers(checkpoint):
    backbone = gj.Backbone.from_pretrained(checkpoint)
    script = f"""
import sys, glot_jax as gj
backbone = gj.Backbone.from_pin({backbone.pin!r})
print(backbone.token_ids("w1 w2").tolist(), backbone.recipe.max_length, sys.modules.keys() & ["transformers", "torch"])
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert found == f"{backbone.tokenizer('w1 w2').input_ids} 96 set()\n"


def test_a_changed_file_or_a_damaged_entry_is_opened_anew(tmp_path, store):
    folder = bert_with(tmp_path / "model")
    assert gj.Backbone.from_pretrained(folder).token_ids("W1").tolist() == [0, 6, 2]
    tiny.edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert gj.Backbone.from_pretrained(folder).token_ids("W1").tolist() == [0, 3, 2]
    for entry in (store / "tokenizers").iterdir():
        entry.write_text(entry.read_text()[:100])
    backbone = gj.Backbone.from_pretrained(folder)
    assert backbone.token_ids("W1").tolist() == [0, 3, 2]
    assert isinstance(backbone.tokenizer, transformers.BertTokenizer)
