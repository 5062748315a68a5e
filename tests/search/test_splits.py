import numpy as np
import pytest

import glot_jax as gj
from glot_jax.search import splits
from glot_jax.search.copies import copy_groups
from glot_jax.tasks.base import Rows
from glot_jax.tasks.classification import Classification
from tests import tiny


def hold_out(labels, groups, share, seed):
    return splits.hold_out(Classification(classes=np.unique(labels)), Rows(None, labels.tolist()), groups, share, seed)


def test_each_class_gives_its_share():
    labels = np.repeat([0, 1, 2], [200, 50, 4])
    train, held = hold_out(labels, np.arange(254), 0.1, seed=0)
    assert np.bincount(labels[held], minlength=3).tolist() == [20, 5, 0]
    assert sorted([*train, *held]) == list(range(254))


@pytest.mark.parametrize("seed", range(30))
def test_identical_texts_stay_on_one_side_and_every_class_is_trained_on(seed):
    generator = np.random.default_rng(seed)
    labels, groups = generator.zipf(2, 120).clip(max=9), generator.integers(0, 70, 120)
    train, held = hold_out(labels, groups, 0.3, seed)
    assert len(held)
    assert not set(groups[train]) & set(groups[held])
    assert set(labels[train]) == set(labels)


def test_one_class_is_never_held_out_alone():
    _, held = hold_out(np.repeat([0, 1], [100, 2]), np.arange(102), 0.1, seed=0)
    assert len(held) == 0


def test_a_group_that_would_swamp_the_held_out_rows_stays_in_training():
    labels, groups = np.arange(200) % 2, np.arange(200).clip(min=80) - 80
    assert all(len(hold_out(labels, groups, 0.1, seed)[1]) == 12 for seed in range(30))


@pytest.mark.parametrize(
    "edit",
    [str.upper, "{}!!".format, "RE: {}".format, "{} #4711".format, lambda text: text.replace("e", "a", 1)],
    ids=["case", "punctuation", "prefix", "number", "typo"],
)
def test_near_copies_share_a_group_and_other_texts_do_not(edit):
    texts = [
        "my card has still not arrived after two weeks",
        "the exchange rate on this transfer looks wrong",
        "how do I close the account that I opened in May",
        "我的银行卡两个星期以后还是没有寄到家里请问应该怎么办才好呢谢谢你们",
    ]
    groups = copy_groups([*texts, *map(edit, texts)])
    assert groups[:4].tolist() == groups[4:].tolist() and len(set(groups)) == 4


def test_a_shared_template_makes_no_copies():
    template = "Dear support team, I am writing to you about the following matter: {}. With kind regards, a customer"
    texts = tiny.random_texts(100, shortest=5, longest=8)
    assert len(set(copy_groups(list(map(template.format, texts))))) > 95


def test_near_copies_give_no_held_out_score_on_labels_that_cannot_be_learned(backbone):
    originals = tiny.random_texts(60, shortest=12, longest=12)
    texts = [f"{text} {word}" for text in originals for word in tiny.WORDS[:5]]
    labels = np.random.default_rng(0).integers(2, size=60).repeat(5)
    training = gj.Training(max_epochs=1, held_out=0.5)
    assert (
        gj.TextClassifier(backbone, "mean", training=training).fit(texts, labels).report_["held_out"]["accuracy"] < 0.7
    )


def test_with_no_room_to_hold_rows_out_there_is_no_estimate(backbone):
    seen = []
    model = gj.TextClassifier(backbone, "mean").fit(*tiny.reviews(2), callback=seen.append)
    assert (model.report_["held_out"], model.report_["intervals"], model.report_["floor"]["head_share"]) == (
        None,
        None,
        0,
    )
    assert [set(epoch) for epoch in model.history_] == [{"train_loss"}] and "accuracy" not in seen[0]


def test_long_texts_are_compared_over_all_of_their_length():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghijklmnop"), 6)) for _ in range(3000)]
    header, *bodies = (" ".join(random.choice(words, count)) for count in (400, *[1000] * 30))
    texts = [f"{header} {body}" for body in bodies]
    groups = copy_groups([*texts, *(f"A new first line. {text}" for text in texts)])
    assert len(set(groups)) == 30 and (groups[:30] == groups[30:]).all()
