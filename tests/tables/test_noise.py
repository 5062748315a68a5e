import re

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import MultinomialNB

from glot_jax import signal_in_noise


def test_only_class_0_has_a_negation_ten_words_before_the_item():
    texts, labels = signal_in_noise(100, noise_ratio=0.5, length=40)
    assert sum(labels) == 50
    for text, label in zip(texts, labels, strict=True):
        assert len(text.split()) == 20 + 4 + (0 if label else 11)
        assert bool(re.search(r"\b(no|not|never|without|neither)( \w+){10} \w+s\b", text)) != label


def test_a_seed_repeats_and_another_differs():
    assert signal_in_noise(4, seed=1) == signal_in_noise(4, seed=1) != signal_in_noise(4, seed=2)


def test_without_the_leaks_only_the_arrangement_tells_the_classes_apart():
    texts, labels = signal_in_noise(2000, noise_ratio=0.5, length=40, leaky=False)
    for text, label in zip(texts, labels, strict=True):
        assert len(text.split()) == 20 + 4 + 11
        assert len(re.findall(r"\b(no|not|never|without|neither)\b", text)) == 1
        assert bool(re.search(r"(holds|contains|hides|carries|stores) (no|not|never|without|neither)\b", text)) != label
    counts = CountVectorizer().fit_transform(texts)
    assert cross_val_score(MultinomialNB(), counts, labels).mean() == pytest.approx(0.5, abs=0.04)
