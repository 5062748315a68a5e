import re

from glot_jax.data.signal_in_noise import signal_in_noise


def test_only_class_0_has_a_negation_ten_words_before_the_item():
    texts, labels = signal_in_noise(100, noise_ratio=0.5, length=40)
    assert sum(labels) == 50
    for text, label in zip(texts, labels, strict=True):
        assert len(text.split()) == 20 + 4 + (0 if label else 11)
        assert bool(re.search(r"\b(no|not|never|without|neither)( \w+){10} \w+s\b", text)) != label


def test_a_seed_repeats_and_another_differs():
    assert signal_in_noise(4, seed=1) == signal_in_noise(4, seed=1) != signal_in_noise(4, seed=2)
