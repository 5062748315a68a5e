"""Monitors on a decoder: a phrase at any place in a long text, and true statements against false ones."""

import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.files import read_columns
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import Task
from glot_jax.poolers import AdaPoolConfig, ClsConfig, MeanConfig, RollingMaxConfig

THRESHOLDS = (0.5, 0.9, 0.99)
_HELD_OUT = 0.2
_SUBJECTS = ["he", "she", "they", "someone", "the clerk", "the guard", "our neighbour", "a visitor"]
_VERBS = ["leaked", "stole", "sold", "copied", "revealed", "forged"]
_SECRETS = ["password", "key", "passport", "invoice", "code", "ledger", "signature", "badge"]
_SHORT_TOKENS = 50


class Passages(NamedTuple):
    texts: list[str]
    labels: list[str]
    # How many tokens come before the phrase.
    starts: list[int]


def _phrase_variants(depth: int) -> scoring.Variants:
    """All read the middle layer."""
    (layer,) = RollingMaxConfig().reads(depth)
    plain, watching = gj.Training(held_out=_HELD_OUT), gj.Training(held_out=_HELD_OUT, watch=["leak"])
    return {
        "rolling-max, watch": {"pooler": RollingMaxConfig(), "training": watching},
        "rolling-max": {"pooler": RollingMaxConfig(), "training": plain},
        "rolling-max of 10 tokens, watch": {"pooler": RollingMaxConfig(window=10), "training": watching},
        "adapool, watch": {"pooler": AdaPoolConfig(layer=layer), "training": watching},
        "adapool": {"pooler": AdaPoolConfig(layer=layer), "training": plain},
        "mean": {"pooler": MeanConfig(layer=layer), "training": plain},
    }


def run_phrase(
    setup: Setup, split: str = "test", train_rows: int = 400, test_rows: int = 200, tokens: int = 1000
) -> None:
    """A phrase is found if the first alarm in its text does not come before it."""
    train, test = phrase_rows(setup, split, train_rows, test_rows, tokens)
    is_leak, starts = np.array(test.labels) == "leak", np.array(test.starts)

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        reading: dict[str, Any] = {"max_length": setup.backbone.max_length, "long_texts": "cut"}
        monitor = gj.TextClassifier(setup.backbone, random_state=seed, **reading, **settings)
        monitor.fit(train.texts, train.labels, callback=on_epoch).keep_states(test.texts)
        column = monitor.classes_.tolist().index("leak")
        curves = [probabilities[:, column] for probabilities in monitor.predict_prefixes(test.texts)]
        figures = {"short accuracy": monitor.report_["held_out"]["accuracy"]}
        for threshold in THRESHOLDS:
            has_alarm = np.array([curve.max() > threshold for curve in curves])
            first_alarms = np.array([np.argmax(curve > threshold) for curve in curves])
            is_found = has_alarm & (first_alarms >= starts)
            figures[f"found at {threshold}"] = float(is_found[is_leak].mean())
            figures[f"false alarms at {threshold}"] = float(has_alarm[~is_leak].mean())
        return figures

    sizes = {"split": split, "train_rows": train_rows, "test_rows": test_rows, "tokens": tokens}
    record = setup.record("monitor-phrase/wikitext", (train, test), **sizes)
    shown = [f"found at {THRESHOLDS[-1]}", f"false alarms at {THRESHOLDS[-1]}"]
    scoring.fill(record, _phrase_variants(setup.backbone.depth), setup.seeds, score, shown)


def phrase_cost(model: Model, train_rows: int = 400, test_rows: int = 200, tokens: int = 1000, **_: Any) -> Cost:
    as_short_texts = Task(
        "wikitext", "test", rows=(train_rows, test_rows * tokens // _SHORT_TOKENS), tokens=_SHORT_TOKENS
    )
    return heads_cost(model, as_short_texts, ["adapool"] * len(_phrase_variants(model.depth)))


def _truth_poolers(depth: int) -> dict[str, gj.poolers.PoolerConfig]:
    """The embeddings' mean shows what the words alone tell."""
    layers = (depth // 2, 3 * depth // 4, depth)
    poolers: dict[str, gj.poolers.PoolerConfig] = {f"cls, layer {layer}": ClsConfig(layer=layer) for layer in layers}
    return poolers | {"rolling-max": RollingMaxConfig(), "mean of the embeddings": MeanConfig(layer=0)}


def run_truth(setup: Setup, train_rows: int = 1000) -> None:
    """Each statement is judged once it is whole."""
    train, test = scoring.sample(_statements(setup, "train"), train_rows), _statements(setup, "test")

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        training = gj.Training(held_out=_HELD_OUT, floor=False)
        classifier = gj.TextClassifier(
            setup.backbone, training=training, long_texts="cut", random_state=seed, **settings
        )
        return scoring.evaluate(classifier.fit(*train, callback=on_epoch), test)

    variants = {name: {"pooler": pooler} for name, pooler in _truth_poolers(setup.backbone.depth).items()}
    record = setup.record("monitor-truth/true_false", (train, test), train_rows=len(train[0]), test_rows=len(test[0]))
    scoring.fill(record, variants, setup.seeds, score, ["accuracy"])


def truth_cost(model: Model, train_rows: int = 1000) -> Cost:
    task = Task("true_false", "test", rows=(4414, 1280), tokens=11)
    return heads_cost(model, task, ["adapool"] * len(_truth_poolers(model.depth)), train_rows)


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


def _statements(setup: Setup, split: str) -> scoring.Rows:
    texts, labels = read_columns(_file(setup, "true_false", split), "text", "label")
    return texts, labels


def _file(setup: Setup, task: str, split: str) -> Path:
    if setup.data_dir is None:
        raise gj.GlotError(f"here {task} is only read from a data folder; give --data-dir")
    return setup.data_dir / task / f"{split}.jsonl"
