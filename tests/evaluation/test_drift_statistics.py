"""The tests of `drift`, on made-up vectors."""

import numpy as np
import pytest
from scipy.stats import fisher_exact, ttest_ind

from glot_jax.evaluation.drift import scan
from glot_jax.evaluation.drift.groups import TextChange
from glot_jax.evaluation.drift.periods import Periods
from glot_jax.evaluation.drift.shifts import label_shifts, mean_shift

CENTRES = 2 * np.random.default_rng(0).standard_normal((12, 32))


def period(topics, seed):
    """Each text with its vector. No two texts are alike but for their topic's word."""
    generator = np.random.default_rng(seed)
    vectors = CENTRES[topics] + generator.standard_normal((len(topics), 32))
    return [(f"t{topic} {generator.bytes(8).hex()}", vector) for topic, vector in zip(topics, vectors, strict=True)]


def usual(rows, seed):
    return period(np.random.default_rng([seed, 1]).integers(0, 8, rows), seed)


def periods_of(old, new):
    return Periods.of([text for text, _ in old], [text for text, _ in new])


def compare(old, new):
    periods, vectors = periods_of(old, new), dict(old + new)
    return TextChange(periods, np.array([vectors[text] for text in periods.texts]))


def test_each_new_topic_gets_its_own_group():
    new = usual(200, 1) + period([10] * 30 + [11] * 18, 2)
    change = compare(usual(400, 0), new)
    first, second = change.groups()
    assert change.p_value <= 0.005
    assert sorted(first.rows) == list(range(200, 230))
    assert sorted(second.rows) == list(range(230, 248))
    assert (first.words, first.size, first.old_rows) == (["t10"], 30, 0)
    assert first.examples == [new[row][0] for row in first.rows[:3]]


def test_a_topic_that_has_gone_is_a_change_with_no_clear_group():
    change = compare(usual(200, 0) + period([10] * 40, 2), usual(200, 1))
    assert change.p_value <= 0.05
    assert all(group.p_value > 0.05 for group in change.groups())


def test_p_values_are_spread_evenly_with_no_change_despite_unequal_sizes_and_copies(monkeypatch):
    monkeypatch.setattr(scan, "_SHUFFLES", 111)
    p_values = []
    for seed in range(0, 80, 2):
        small = usual(30, seed)
        periods = [small + small[:2] * 8, usual(90, seed + 1)]
        p_values.append(compare(*periods[:: 1 if seed % 4 else -1]).p_value)
    assert np.sum(np.array(p_values) <= 0.05) <= 5
    assert 0.35 < np.mean(p_values) < 0.7


def test_a_flood_of_one_text_is_named_but_counts_once():
    ((text, vector),) = period([10], 2)
    flood = [(f"{text} {number}", vector) for number in range(40)]
    change = compare(usual(200, 0), usual(200, 1) + flood)
    assert change.p_value > 0.05
    (group,) = change.repeated()
    assert (sorted(group.rows), len(group.examples)) == (list(range(200, 240)), 1)


def test_a_file_has_not_changed_from_itself_and_a_longer_one_shows_what_it_added():
    old = usual(200, 0)
    assert compare(old, old).p_value > 0.05
    assert compare(old, old + period([10] * 25, 2)).groups()[0].size == 25


def test_neither_the_order_of_the_rows_nor_equal_vectors_tell_the_periods_apart():
    old, new = usual(80, 0), usual(80, 1)
    assert compare(old, new).p_value == compare(old[::-1], new[::-1]).p_value
    old, new = ([(text, np.ones(4)) for text, _ in rows] for rows in (old, new))
    assert compare(old, new).p_value > 0.05


def test_shifts_match_scipys_tests():
    periods = periods_of(usual(60, 0), usual(30, 1))
    values = np.random.default_rng(0).standard_normal(90) + periods.is_new
    old, new = values[~periods.is_new], values[periods.is_new]
    shift = mean_shift(periods, values, np.ones(90, bool))
    assert (shift.old, shift.new, shift.p_value) == pytest.approx((old.mean(), new.mean(), ttest_ind(old, new).pvalue))

    shifts = label_shifts(periods, ["never", "high"], np.stack([values > 99, values > 0.5], 1))
    table = [[np.sum(own > 0.5), np.sum(own <= 0.5)] for own in (old, new)]
    assert list(shifts) == ["high", "never"]
    assert shifts["high"].p_value == pytest.approx(2 * fisher_exact(table).pvalue)
    assert not shifts["never"].moved


def test_copies_move_a_labels_share_but_are_no_evidence():
    new = usual(50, 1)
    periods = periods_of(usual(50, 0), new + new[:1] * 49)
    (shift,) = label_shifts(periods, ["a"], (np.array(periods.texts) == new[0][0])[:, None]).values()
    assert (shift.old, shift.new, shift.moved) == (0, 50 / 99, False)
