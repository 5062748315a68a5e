"""Whether a default fit's estimate, interval and probabilities hold on test rows, beside simple yardsticks."""

import json
import warnings
from collections.abc import Iterator
from functools import cache
from itertools import product
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.heads.few_labels import named_rows
from experiments.heads.yardstick import INVERSE_PENALTIES, tuned_logistic
from experiments.options import Setup
from experiments.records import on_epoch

OURS, YARDSTICKS = "ours", ("names' cosine", "logistic regression", "TF-IDF")
# No constant was chosen on any of their rows.
KEPT_FOR_THE_END = ("hwu64", "noisy_ag_news")
# The answers whose probabilities are checked.
BAND = (0.7, 0.9)

_MOST_TEST_ROWS, _PILE_ROWS = 1000, 300
# These are not among the named data sets, so they are read from the data folder: each one's column of labels.
_LABEL_COLUMNS = {"hwu64": "label", "noisy_ag_news": "true_label", "wnut17": "spans", "snips_slots": "spans"}


class Setting(NamedTuple):
    labelled_rows: int
    is_skewed: bool = False
    has_coded_names: bool = False

    @property
    def name(self) -> str:
        parts = [f"{self.labelled_rows} labels"]
        if self.is_skewed:
            parts.append("skewed")
        if self.has_coded_names:
            parts.append("coded names")
        return ", ".join(parts)


SETTINGS = [
    Setting(0),
    Setting(0, is_skewed=True),
    Setting(20),
    Setting(20, is_skewed=True),
    Setting(20, has_coded_names=True),
    Setting(120),
    Setting(120, is_skewed=True, has_coded_names=True),
    Setting(300),
    Setting(300, is_skewed=True, has_coded_names=True),
    Setting(2000),
]


def run(setup: Setup, task: str, rows: list[int]) -> None:
    """Rows are drawn at random. With no labels, 300 unlabelled ones are."""
    train, test = _read(setup, task)
    record = setup.record(f"trust/{task}", (train, test), test_rows=len(test[0]))
    classes, targets = np.unique(train[1] + test[1], return_inverse=True)
    truth, targets = targets[len(train[1]) :], targets[: len(train[1])]

    @cache
    def test_vectors() -> np.ndarray:
        return _unit_vectors(setup, test[0])

    def cell(own: dict[str, Any], seed: int) -> dict[str, Any]:
        setting = own["setting"]
        names = _coded_names(len(classes), seed) if setting.has_coded_names else classes.tolist()
        shares = _skewed_shares(targets, len(classes)) if setting.is_skewed else None
        drawn = _draw(targets, setting.labelled_rows or _PILE_ROWS, shares, seed)
        texts = [train[0][row] for row in drawn]
        labels = [names[targets[row]] if setting.labelled_rows else None for row in drawn]
        # Weights give the test rows the same skew.
        weights = np.ones(len(truth)) if shares is None else shares[truth] / np.bincount(truth)[truth]
        weights /= weights.mean()

        classifier = gj.TextClassifier(setup.backbone, classes=names, random_state=seed, long_texts="windows")
        with warnings.catch_warnings(action="ignore", category=gj.GlotWarning):  # Of classes that it seldom finds.
            report = classifier.fit(texts, labels, callback=on_epoch).report_
        classifier.keep_states(test[0])
        probabilities = classifier.predict_proba(test[0])[:, np.searchsorted(classifier.classes_, names)]

        name_vectors = _unit_vectors(setup, [name.replace("_", " ") for name in names])
        answers = {OURS: probabilities.argmax(1), YARDSTICKS[0]: (test_vectors() @ name_vectors.T).argmax(1)}
        if setting.labelled_rows:
            words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(texts)
            answers[YARDSTICKS[1]] = tuned_logistic(_unit_vectors(setup, texts), targets[drawn])(test_vectors())
            answers[YARDSTICKS[2]] = tuned_logistic(words.transform(texts), targets[drawn])(words.transform(test[0]))
        figures: dict[str, Any] = {
            name: float(np.average(own == truth, weights=weights)) for name, own in answers.items()
        }
        return figures | _claims(report, probabilities, truth, weights)

    settings = [own for own in SETTINGS if own.labelled_rows in rows and own.labelled_rows <= len(targets)]
    scoring.fill(record, {own.name: {"setting": own} for own in settings}, setup.seeds, cell, [OURS])


def run_tags(setup: Setup, task: str, rows: int = 500) -> None:
    """Exact matches, beside one logistic regression for each tag. Of a data set of spans, the tags are their kinds."""
    train, test = _read(setup, task)
    record = setup.record(f"trust-tags/{task}", (train, test), rows=rows)

    def exact_matches(found: Any) -> float:
        return float(np.mean([set(own) == set(right) for own, right in zip(found, test[1], strict=True)]))

    def cell(_: Any, seed: int) -> dict[str, float]:
        texts, tags = scoring.take(train, np.random.default_rng(seed).permutation(len(train[0]))[:rows])
        classifier = gj.TextClassifier(setup.backbone, random_state=seed, long_texts="windows").fit(
            texts, tags, callback=on_epoch
        )
        classifier.keep_states(test[0])
        binarizer = MultiLabelBinarizer()
        each = OneVsRestClassifier(LogisticRegression(max_iter=1000))
        tuned = GridSearchCV(each, {"estimator__C": INVERSE_PENALTIES}, cv=KFold(5, shuffle=True, random_state=0))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of tags that a fold lacks.
            tuned.fit(_unit_vectors(setup, texts), binarizer.fit_transform(tags))
        theirs = binarizer.inverse_transform(tuned.predict(_unit_vectors(setup, test[0])))
        return {OURS: exact_matches(classifier.predict(test[0])), YARDSTICKS[1]: exact_matches(theirs)}

    scoring.fill(record, {"tags": {}}, setup.seeds, cell, [OURS, YARDSTICKS[1]])


def cost(model: Model, rows: list[int], **_: Any) -> Cost:
    """The backbone's work, at about 20 tokens a text."""
    counts = [own.labelled_rows or _PILE_ROWS for own in SETTINGS if own.labelled_rows in rows]
    tokens = 20 * (sum(counts) + _MOST_TEST_ROWS)
    return Cost(len(counts), model.forward(2 * tokens), model.stored(tokens), 0)


def tags_cost(model: Model, rows: int = 500, **_: Any) -> Cost:
    tokens = 20 * (rows + _MOST_TEST_ROWS)
    return Cost(1, model.forward(2 * tokens), model.stored(tokens), 0)


def _claims(
    report: dict[str, Any], probabilities: np.ndarray, truth: np.ndarray, weights: np.ndarray
) -> dict[str, Any]:
    """What the model says of itself; and of its answers within the band: how many, how sure, and how many right."""
    claims = {"chosen": report["chosen"]}
    if report["held_out"]:
        claims |= {"estimate": report["held_out"]["accuracy"], "interval": report["intervals"]["accuracy"]}
    if report["calibrated"]:
        sureness, is_right = probabilities.max(1), probabilities.argmax(1) == truth
        in_band = weights * ((BAND[0] <= sureness) & (sureness < BAND[1]))
        claims["band"] = [float(in_band.sum()), float(in_band @ sureness), float(in_band @ is_right)]
    return claims


def _unit_vectors(setup: Setup, texts: list[str]) -> np.ndarray:
    return gj.SentenceEncoder(setup.backbone, long_texts="cut").encode(texts, normalise=True)


def _coded_names(count: int, seed: int) -> list[str]:
    codes = [f"team_{letter}{number or ''}" for number, letter in product(range(1 + count // 26), ascii_lowercase)]
    return np.random.default_rng(seed).permutation(codes[:count]).tolist()


def _skewed_shares(targets: np.ndarray, classes: int) -> np.ndarray:
    """By a power of each class's rank in size. Of up to 12 classes, the largest gets over four fifths."""
    ranks = 1 + np.argsort(np.argsort(-np.bincount(targets, minlength=classes), kind="stable"))
    shares = ranks ** (-3.0 if classes <= 12 else -1.0)
    return shares / shares.sum()


def _draw(targets: np.ndarray, count: int, shares: np.ndarray | None, seed: int) -> list[int]:
    """Without replacement. A class that has run out of rows gives no more."""
    generator = np.random.default_rng([seed, count])
    order = generator.permutation(len(targets))
    if shares is None:
        return order[:count].tolist()
    counts = generator.multinomial(count, shares)
    return [row for label, wanted in enumerate(counts) for row in order[targets[order] == label][:wanted]]


def _read(setup: Setup, task: str) -> tuple[scoring.Rows, scoring.Rows]:
    train: scoring.Rows
    test: scoring.Rows
    if task in _LABEL_COLUMNS:
        train, test = (_from_folder(setup, task, split) for split in ("train", "test"))
    elif task == "go_emotions":
        train, test = (setup.read(task, split) for split in ("train", "test"))
    else:
        train, test = named_rows(setup, task)
    return train, scoring.sample(test, _MOST_TEST_ROWS)


def _from_folder(setup: Setup, task: str, split: str) -> scoring.Rows:
    if setup.data_dir is None:
        raise gj.GlotError(f"{task} is only read from a data folder; give --data-dir")
    texts, labels = [], []
    for row in _records(setup.data_dir / task / f"{split}.jsonl"):
        label = row[_LABEL_COLUMNS[task]]
        texts.append(row["text"])
        labels.append(sorted({span["label"] for span in label}) if isinstance(label, list) else label)
    return texts, labels


def _records(file: Any) -> Iterator[dict[str, Any]]:
    if not file.exists():
        raise gj.GlotError(f"there is no {file}")
    return map(json.loads, file.read_bytes().splitlines())
