"""Offsets point into the user's own text, whatever the tokenizer does to it."""

import random
import unicodedata
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

import glot_jax as gj
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.spans import Spans
from glot_jax.text import tokenizer as ours
from glot_jax.text.reader import TextReader
from glot_jax.text.words import first_tokens, whole_words

WORDS = [
    *["Oslo", "PARIS", "naïve", "İstanbul", "Straße", "ﬁnal", "Ελλάδα", "हिन्दी", "東京", "x86", "$"],
    *[unicodedata.normalize("NFD", "Café"), "😀", "👍🏽", "👩‍🔬", "❤️"],
]
GAPS = [" ", " ", "  ", "\n", " \t", "\u00a0"]
READINGS = [
    {},
    {"lower_case": True},
    {"prompt": "query: "},
    {"prompt": "Tag this {text} now", "lower_case": True},
]
HUB_NAMES = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "answerdotai/ModernBERT-base",
    "openai-community/gpt2",
    "EleutherAI/pythia-70m",
    "HuggingFaceTB/SmolLM2-135M",
]


@cache
def tiny_tokenizer(kind):
    """Of each design that the families use. It has seen half of the words, so the others fall apart or are unknown."""
    special = {"special_tokens": ["<s>", "</s>", "<unk>"], "vocab_size": 300, "show_progress": False}
    template = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    if kind == "word pieces":
        backend, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**special)
        backend.normalizer, backend.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    elif kind == "unigram":
        backend, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **special)
        backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    else:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        backend, trainer = Tokenizer(models.BPE()), trainers.BpeTrainer(initial_alphabet=alphabet, **special)
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        if kind == "trimmed bytes":
            template = processors.RobertaProcessing(("</s>", 1), ("<s>", 0), add_prefix_space=False)
    backend.train_from_iterator([" ".join(WORDS[::2]), "query: Tag this now \n\t"] * 3, trainer)
    backend.post_processor = template
    settings = dict.fromkeys(["bos_token_id", "eos_token_id", "chat_template"])
    return ours.Tokenizer(backend, all_special_ids=[0, 1], model_max_length=99, split_special_tokens=False, **settings)


def reader_of(tokenizer, **settings):
    settings = {"max_length": 40, "reads_whole": True} | settings
    return TextReader(tokenizer, vocabulary=10**6, causal=False, pair_separator="", **settings)


def random_rows(seed):
    generator, texts, spans = random.Random(seed), [], []
    for _ in range(40):
        text, own = generator.choice(["", " "]), []
        for _ in range(generator.randint(0, 12)):
            piece = generator.choice(GAPS).join(generator.choices(WORDS, k=generator.randint(1, 2)))
            if generator.random() < 0.5:
                own.append((len(text), len(text) + len(piece), generator.choice("ab")))
            text += piece + " "
        texts.append(text)
        spans.append(own)
    return Rows(texts, spans)


def check_round_trip(reader):
    """Logits that are sure of each token's own tag decode to the very spans that were given."""
    rows = random_rows(seed=0)
    task = Spans.from_rows(rows, TaskSettings())
    targets = task.targets(task.aligned(task.checked(rows), reader))
    assert [len(own.words.of_token) for own in targets] == list(map(len, reader.tokenize(rows.inputs).sequences))
    logits = 50 * np.eye(len(task.tags))[task.numeric_targets(targets)[:, 0]]
    found = task.spans(logits, [own.words for own in targets])
    assert [[(span["start"], span["end"], span["label"]) for span in own] for own in found] == rows.targets
    for text, own in zip(rows.inputs, found, strict=True):
        assert all(span["text"] == text[span["start"] : span["end"]] for span in own)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("reading", READINGS, ids=str)
@pytest.mark.parametrize("kind", ["word pieces", "bytes", "trimmed bytes", "unigram"])
def test_spans_come_back_as_they_were_given(kind, reading):
    check_round_trip(reader_of(tiny_tokenizer(kind), **reading))


@pytest.mark.large
@pytest.mark.hub
@pytest.mark.parametrize("name", HUB_NAMES)
def test_spans_come_back_through_a_real_tokenizer(name):
    tokenizer = gj.Backbone.from_pretrained(name).plain_tokenizer
    for reading in READINGS:
        check_round_trip(reader_of(tokenizer, **reading))


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_a_text_that_is_cut_has_the_offsets_of_the_tokens_that_are_kept(reading):
    tokenizer, texts = tiny_tokenizer("bytes"), random_rows(seed=1).inputs
    reader = reader_of(tokenizer, reads_whole=False, **reading)
    tokenized = reader.tokenize(texts)
    assert tokenized.cut
    whole = reader_of(tokenizer, **reading).locate(texts)
    for cut, ids, uncut in zip(reader.locate(texts), tokenized.sequences, whole, strict=True):
        assert len(cut.offsets) == len(ids)
        assert all(own in (other, (0, 0)) for own, other in zip(cut.offsets, uncut.offsets, strict=False))


def test_a_word_ends_at_punctuation_and_at_any_token_of_a_script_without_spaces():
    (located,) = reader_of(tiny_tokenizer("bytes")).locate(["PARIS's (naïve) 大阪で👍🏽"])
    words = whole_words(located)
    found = [words.text[start:end] for start, end in zip(words.starts, words.ends, strict=True)]
    assert found == ["PARIS", "'", "s", "(", "naïve", ")", "大", "阪", "で", "👍🏽"]


@pytest.mark.parametrize("reading", READINGS, ids=str)
def test_a_checkpoints_tagger_keeps_the_pieces_of_a_word_together(reading):
    text = "서울에서 Os\xadlo® 大阪"
    vocabulary = ["<unk>", "서울", "##에서", "Os", "os", "##lo", "##®", "大", "阪"]
    backend = Tokenizer(models.WordPiece({token: id for id, token in enumerate(vocabulary)}, unk_token="<unk>"))
    backend.normalizer = normalizers.BertNormalizer(lowercase=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    (located,) = reader_of(replace(tiny_tokenizer("word pieces"), backend=backend), **reading).locate([text])
    words = first_tokens(located)
    assert [text[start:end] for start, end in zip(words.starts, words.ends, strict=True)] == [
        *text.split()[:2],
        *"大阪",
    ]
    assert len(whole_words(located).starts) == 7


def test_a_span_that_cuts_a_word_is_widened_for_training_and_missed_in_scoring():
    rows = Rows(["Oslo PARIS Oslo"], [[(5, 7, "a"), (7, 15, "b")]])
    task = Spans.from_rows(rows, TaskSettings())
    with pytest.warns(gj.GlotWarning, match="2 of 2 spans, such as 'PA', start or end inside a word"):
        targets = task.targets(task.aligned(task.checked(rows), reader_of(tiny_tokenizer("bytes"))))
    assert task.tags[targets[0].tags].tolist() == ["O", "B-a", "B-b"]
    logits = 50 * np.eye(len(task.tags))[task.numeric_targets(targets)[:, 0]]
    assert task.metrics(task.decisions(logits, targets), targets)["f1"] == 0
