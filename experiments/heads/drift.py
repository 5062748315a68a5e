"""Whether `drift` finds a class that only the new period has, and how often it raises a false alarm."""

from typing import Any, NamedTuple

import numpy as np

from experiments import scoring
from experiments.estimates import Cost, Model
from experiments.heads.groups import read_split, unit_vectors
from experiments.heads.trust import KEPT_FOR_THE_END
from experiments.options import Setup
from glot_jax.evaluation.drift.groups import TextChange
from glot_jax.evaluation.drift.periods import Periods
from glot_jax.evaluation.drift.results import LEVEL

NEW_CLASS, NO_CHANGE, RESENT = "a new class", "no change", "no change, unequal sizes and resent texts"

_NEW_CLASS_SHARE = 0.05
# So many of the texts come again, up to so many times, each time with another ending.
_RESENT_SHARE, _MOST_RESENDINGS = 0.03, 12
_MOST_POOL_ROWS = 3200


class _Pool(NamedTuple):
    texts: list[str]
    labels: np.ndarray
    vectors: np.ndarray


class _Period(NamedTuple):
    # Of the pool. A resent text has its original's vector, which is the hardest case.
    rows: list[int]
    texts: list[str]


def run(setup: Setup, task: str, trials: int, rows: int = 800) -> None:
    """A quarter as many trials have a new class, and half as many have resent texts. Each draws its own rows."""
    # Those that are kept for the end have too few test rows, and nothing was chosen on their training rows either.
    split = "train" if task in KEPT_FOR_THE_END else "test"
    texts, labels = scoring.sample(read_split(setup, task, split), _MOST_POOL_ROWS)
    record = setup.record(f"drift/{task}", (texts, labels), rows=rows, trials=trials)
    pool = _Pool(texts=texts, labels=np.array(labels), vectors=unit_vectors(setup, texts))

    def count(trial: Any, times: int) -> dict[str, int]:
        outcomes = [trial(pool, rows, np.random.default_rng([times, number])) for number in range(times)]
        return {"trials": times} | {name: sum(outcome[name] for outcome in outcomes) for name in outcomes[0]}

    cells = {NEW_CLASS: (_new_class, trials // 4), NO_CHANGE: (_no_change, trials), RESENT: (_resent, trials // 2)}
    for name, arguments in cells.items():
        print(f"{record.name}, {name}:", record.cell(name, count, *arguments), flush=True)


def cost(model: Model, **_: Any) -> Cost:
    tokens = 20 * _MOST_POOL_ROWS
    return Cost(3, model.forward(tokens), model.stored(tokens), 0, has_seeds=False)


def _new_class(pool: _Pool, rows: int, generator: np.random.Generator) -> dict[str, bool]:
    """The class is in the first group if it makes up most of that group."""
    wanted = round(_NEW_CLASS_SHARE * rows)
    classes, counts = np.unique(pool.labels, return_counts=True)
    withheld = generator.choice(classes[counts >= wanted])
    usual = generator.permutation(np.flatnonzero(pool.labels != withheld))
    strangers = generator.permutation(np.flatnonzero(pool.labels == withheld))[:wanted]
    new = np.concatenate([usual[rows : 2 * rows - wanted], strangers])

    change = _compare(pool, _period(pool, usual[:rows]), _period(pool, new))
    groups = change.groups()
    is_first = bool(groups) and bool(np.mean(pool.labels[new[groups[0].rows]] == withheld) > 0.5)
    return {"changed": change.p_value <= LEVEL, "in_first_group": is_first}


def _no_change(pool: _Pool, rows: int, generator: np.random.Generator) -> dict[str, bool]:
    old, new = np.split(generator.permutation(len(pool.texts))[: 2 * rows], [rows])
    return {"changed": _compare(pool, _period(pool, old), _period(pool, new)).p_value <= LEVEL}


def _resent(pool: _Pool, rows: int, generator: np.random.Generator) -> dict[str, bool]:
    """One period is three times the other: the old one in about half of the trials."""
    parts = np.split(generator.permutation(len(pool.texts))[: 2 * rows], [rows // 2])
    periods = [_period(pool, parts[place]) for place in generator.permutation(2)]
    for period in periods:
        for row in period.rows[: round(_RESENT_SHARE * len(period.rows))]:
            for again in range(generator.integers(1, _MOST_RESENDINGS + 1)):
                period.rows.append(row)
                period.texts.append(f"{pool.texts[row]} ({again + 2})")
    return {"changed": _compare(pool, *periods).p_value <= LEVEL}


def _period(pool: _Pool, rows: np.ndarray) -> _Period:
    return _Period(rows=rows.tolist(), texts=[pool.texts[row] for row in rows])


def _compare(pool: _Pool, old: _Period, new: _Period) -> TextChange:
    """What `gj.drift` does once it has the vectors."""
    periods = Periods.of([*old.texts], [*new.texts])
    rows = np.array(old.rows + new.rows)[periods.places + len(old.rows) * periods.is_new]
    return TextChange(periods, pool.vectors[rows])
