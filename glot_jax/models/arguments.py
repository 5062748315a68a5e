"""The arguments that every `fit` and `compare` take, in the forms that scikit-learn's users give them."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.utils import check_random_state

from glot_jax.data.columns import Columns
from glot_jax.data.reading import inputs_of, read_table
from glot_jax.data.sources import is_table
from glot_jax.devices.hosts import join_hosts, json_from_first_host
from glot_jax.errors import GlotError, check_integer, check_number
from glot_jax.tasks.base import Rows, Task, TaskSettings
from glot_jax.tasks.classes import as_weights
from glot_jax.tasks.split import RowNumbers
from glot_jax.training.settings import Training

RandomState = int | np.random.RandomState | None


class Settings(NamedTuple):
    training: Training
    seed: int


class WeightedRows(NamedTuple):
    rows: Rows
    weights: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, rows: Rows, sample_weight: Any) -> "WeightedRows":
        """From rows that are lists. One of weight 0 is as if it were not there."""
        weights = as_weights(sample_weight, len(rows.inputs))
        return cls(rows, weights).take(np.flatnonzero(weights))

    def take(self, numbers: RowNumbers) -> "WeightedRows":
        return WeightedRows(self.rows.take(numbers), self.weights[numbers])


def checked_settings(training: Training | None, random_state: RandomState) -> Settings:
    """With no seed, one is drawn from NumPy's generator. It is saved, so the run can be repeated."""
    training = training or Training()
    if not isinstance(training, Training):
        raise GlotError(f"training must be a Training; got {training!r:.60}")
    if random_state is None or isinstance(random_state, np.random.RandomState):
        join_hosts()
        return Settings(training, json_from_first_host(int(check_random_state(random_state).randint(2**31 - 1))))
    check_integer("random_state", random_state, 0, 2**32 - 1)
    return Settings(training, int(random_state))


def with_held_out_share(training: Training, validation: object) -> Training:
    if not isinstance(validation, Real):
        return training
    check_number("validation, as a share of the rows,", validation, 0, 0.5)
    return replace(training, held_out=float(validation))


def further_rows(task: Task, given: Any, name: str) -> Rows | None:
    """Rows to validate or to report on, checked; or None where they are to be held out."""
    if given is None or isinstance(given, Real):
        return None
    if is_table(given):
        rows = task.read_more(read_table(given, Columns()))
    elif isinstance(given, tuple | list) and len(given) == 2:
        rows = Rows(given[0] if given[1] is None else inputs_of(given[0], task.predicts_pairs), given[1])
    else:
        raise GlotError(f"{name} must be (texts, labels), a Dataset or a DataFrame; got {given!r:.60}")
    rows = task.checked(rows, name)
    if not rows.inputs:
        raise GlotError(f"{name} holds no texts")
    return rows


def task_settings(training: Training, **own: Any) -> TaskSettings:
    shared = {name: getattr(training, name) for name in ("lowest_cosine", "temperature", "batch_size")}
    return TaskSettings(**shared, **own)
