"""The nearest rows, against scikit-learn's exact search."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.neighbors import NearestNeighbors

from glot_jax.baselines import nearest
from glot_jax.baselines.nearest import NO_COSINE, centred_units, nearest_neighbours


def blobs(rows):
    return centred_units(make_blobs(rows, n_features=16, centers=30, cluster_std=3, random_state=0)[0])


def exact(units, count):
    return NearestNeighbors(n_neighbors=count, metric="cosine").fit(units).kneighbors()


def test_few_rows_get_their_exact_neighbours():
    units = blobs(600)
    distances, rows = exact(units, 5)
    found = nearest_neighbours(units, 5)
    assert np.mean(found.rows == rows) > 0.999  # Rounding may swap a tie.
    np.testing.assert_allclose(found.cosines, 1 - distances, atol=1e-5)


def test_many_rows_get_nearly_all_their_neighbours():
    units = blobs(3000)
    found = nearest_neighbours(units, 5, compared_rows=1024)
    assert np.mean((found.rows[:, :, None] == exact(units, 5)[1][:, None]).any(2)) > 0.97
    np.testing.assert_allclose(found.cosines, np.einsum("rw,rnw->rn", units, units[found.rows]), atol=1e-5)


@pytest.mark.parametrize("copies", [0, 7000])
def test_a_row_is_compared_with_a_bounded_number_of_rows(copies):
    units = blobs(8000)
    units[:copies] = units[0]
    compared = np.zeros(len(units))
    for seekers, cell in nearest._searches(units, 1024):
        compared[seekers] += len(cell)
    assert 0 < compared.min() <= compared.max() <= 2 * 1024


def test_near_copies_are_left_out_and_a_row_fills_the_places_that_are_left():
    units = np.array([[1, 0], [1, 0], [0, 1]], np.float32)
    found = nearest_neighbours(units, 3, most_cosine=0.97)
    assert found.rows[0].tolist() == [2, 0, 0]
    assert found.cosines[0].tolist() == [0, NO_COSINE, NO_COSINE]
