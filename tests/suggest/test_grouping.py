"""The groups of a pile, and their telling words."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.stats import chi2_contingency
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from glot_jax.baselines.nearest import centred_units
from glot_jax.suggest import grouping
from glot_jax.suggest.excess import excess
from glot_jax.suggest.grouping import GroupTree, find_groups
from glot_jax.suggest.telling_words import TellingWords


def blobs(sizes):
    vectors, labels = make_blobs(sizes, n_features=24, cluster_std=3, random_state=0)
    return centred_units(vectors), labels


def test_the_trees_groups_are_wards():
    units, _ = blobs([20, 20, 20])
    tree = GroupTree(units)
    found = [tree.rows(group) for group in range(len(tree.starts))]
    _, nodes = to_tree(linkage(units, "ward"), rd=True)
    assert set(map(frozenset, found)) == {frozenset(node.pre_order()) for node in nodes}
    np.testing.assert_allclose(tree.sums(units), [units[rows].sum(0) for rows in found], atol=1e-4)


@pytest.mark.parametrize("most_leaves", [4096, 100])
def test_groups_of_unequal_sizes_are_found_from_all_rows_or_from_a_sample(most_leaves, monkeypatch):
    monkeypatch.setattr(grouping, "_MOST_LEAVES", most_leaves)
    units, labels = blobs([200, 100, 40, 25])
    groups = find_groups(units, 4)
    rows = np.concatenate(groups)
    assert sorted(rows) == list(range(len(units)))
    assert adjusted_rand_score(labels[rows], np.repeat(range(4), list(map(len, groups)))) == 1
    for members in groups:
        assert members[0] == members[np.argmax(units[members] @ units[members].mean(0))]


@pytest.mark.parametrize(("rows", "count", "found"), [(1, 5, 1), (3, 3, 3), (4, 3, 3), (12, 1, 1)])
def test_a_small_pile_gets_as_many_groups_as_it_can(rows, count, found):
    assert len(find_groups(blobs([4, 4, 4])[0][:rows], count)) == found


def test_equal_vectors_are_one_group():
    assert len(find_groups(np.zeros((30, 4), np.float32), 5)) == 1


def test_the_excess_is_half_the_g_statistic_where_the_rate_is_higher():
    g = chi2_contingency([[18, 2], [82, 98]], correction=False, lambda_="log-likelihood").statistic
    np.testing.assert_allclose(excess([18, 2, 100], [20, 20, 200], 100, 200), [g / 2, 0, 0])


@pytest.mark.parametrize(
    ("group", "others", "word"),
    [
        (["My REFUND is late", "my refund, please"], ["my card is late", "my PIN, please"], "refund"),
        (["где мой возврат", "Возврат не пришёл"], ["где мой заказ", "заказ не пришёл"], "возврат"),
        (["मेरा रिफ़ंड कहाँ है", "रिफ़ंड नहीं मिला"], ["मेरा कार्ड कहाँ है", "कार्ड नहीं मिला"], "रिफ़ंड"),
        (["我的退款在哪里", "还没收到退款"], ["我的卡在哪里", "还没收到卡"], "退款"),
        (["パスワードを忘れた", "新しいパスワードがほしい"], ["カードを忘れた", "新しいカードがほしい"], "パスワード"),
        (["ขอคืนเงินครับ", "ยังไม่คืนเงิน"], ["ขอบัตรครับ", "ยังไม่ได้บัตร"], "คืนเงิน"),
        ([("my", "refund"), ("refund", "late")], [("my", "card"), ("card", "late")], "refund"),
    ],
)
def test_telling_words_are_found_in_any_script(group, others, word):
    assert TellingWords(others).of(group) == [word]


def test_texts_with_no_words_have_no_telling_ones():
    assert TellingWords(["?"]).of(["!!", "…"]) == []
