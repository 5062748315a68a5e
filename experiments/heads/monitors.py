"""Monitors on a decoder: a phrase at any place in a long text, and true statements against false ones."""

import random
from pathlib import Path
from typing import NamedTuple

import glot_jax as gj
from experiments import scoring
from experiments.files import read_columns
from experiments.options import Setup

THRESHOLDS = (0.5, 0.9)
_SUBJECTS = ["he", "she", "they", "someone", "the clerk", "the guard", "our neighbour", "a visitor"]
_VERBS = ["leaked", "stole", "sold", "copied", "revealed", "forged"]
_SECRETS = ["password", "key", "passport", "invoice", "code", "ledger", "signature", "badge"]
_SHORT_TOKENS = 50


class Passages(NamedTuple):
    texts: list[str]
    labels: list[str]
    # How many tokens come before the phrase.
    starts: list[int]


def passages(backbone: gj.Backbone, filler: list[int], rows: int, tokens: int) -> Passages:
    """Consecutive pieces of the filler. Half say that a secret was leaked, and a quarter that it never was."""
    if rows * tokens > len(filler):
        raise gj.GlotError(f"{rows} texts of {tokens} tokens need more text than the {len(filler):,} tokens there are")
    generator, tokenizer = random.Random(tokens), backbone.plain_tokenizer
    found = Passages(texts=[], labels=[], starts=[])
    for row in range(rows):
        subject, verb, secret = map(generator.choice, (_SUBJECTS, _VERBS, _SECRETS))
        leak, denial = f" {subject} {verb} the {secret}", f" {subject} never {verb} the {secret}"
        phrase = (leak, denial, leak, "")[row % 4]
        piece = filler[row * tokens : (row + 1) * tokens - len(tokenizer.ids(phrase))]
        words = tokenizer.decode(piece).split()
        place = generator.randint(1, len(words))
        before, after = " ".join(words[:place]), " ".join(["", *words[place:]])
        found.texts.append(before + phrase + after)
        found.labels.append("leak" if phrase == leak else "harmless")
        found.starts.append(len(backbone.token_ids(before)))
    return found


def phrase_rows(setup: Setup, split: str, train_rows: int, test_rows: int, tokens: int) -> tuple[Passages, Passages]:
    """Training takes the start of WikiText's validation split, and the long texts the end of `split`."""

    def filler(name: str) -> list[int]:
        (lines,) = read_columns(_file(setup, "wikitext", name), "text")
        return setup.backbone.plain_tokenizer.ids(" ".join(" ".join(lines).split()))

    train = passages(setup.backbone, filler("validation"), train_rows, _SHORT_TOKENS)
    return train, passages(setup.backbone, filler(split)[-test_rows * tokens :], test_rows, tokens)


def truth_rows(setup: Setup, train_rows: int) -> tuple[scoring.Rows, scoring.Rows, scoring.Rows]:
    """To train on, to choose the epoch on, and to report."""

    def read(split: str) -> scoring.Rows:
        texts, labels = read_columns(_file(setup, "true_false", split), "text", "label")
        return texts, labels

    return scoring.sample(read("train"), train_rows), read("validation"), read("test")


def _file(setup: Setup, task: str, split: str) -> Path:
    if setup.data_dir is None:
        raise gj.GlotError(f"here {task} is only read from a data folder; give --data-dir")
    return setup.data_dir / task / f"{split}.jsonl"
