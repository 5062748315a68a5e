"""The ILSE authors' search: a method tries every setting on one seed, and its best on validation rows gets the rest.

A cell's name holds its setting, so a longer search extends a shorter one.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from experiments import scoring
from experiments.estimates import Cost
from experiments.ilse.methods import Setting, axes_of
from experiments.records import NoFitError, Record
from glot_jax.errors import GlotError, check_choice

# The values to try for each setting. A method takes those that it has, and its defaults for the rest.
Axes = dict[str, list[Any]]

RATES: Axes = {"learning_rate": [1e-3, 1e-4]}
AUTHORS: Axes = RATES | {
    "weight_decay": [1e-4, 1e-3],
    "dropout": [0.0, 0.1, 0.2, 0.3],
    "gnn_layers": [1, 2],
    # In a GIN. Their search gives a GCN none.
    "mlp_layers": [1, 2],
    "readout": ["mean", "sum"],
    # Of the baseline MLP.
    "mlp_depth": [1, 2, 3],
    "maps_before": [0, 1, 2],
    "maps_after": [0, 1, 2],
}
_WITH = " with "


def settings_of(method: str, axes: Axes | None) -> list[Setting]:
    """With no axes, there is only the method's default."""
    axes = axes or {}
    if not isinstance(axes, dict):
        raise GlotError(f'search takes the values of each axis, as in {{"learning_rate": [0.001]}}; got {axes!r}')
    for axis, values in axes.items():
        check_choice("an axis of search", axis, [*AUTHORS, "patience"])
        if not isinstance(values, list) or not values:
            raise GlotError(f"search needs a list of one or more values for {axis}; got {values!r}")
    own = [axis for axis in axes_of(method) if axis in axes]
    return [dict(zip(own, values, strict=True)) for values in itertools.product(*(axes[axis] for axis in own))]


def in_words(setting: Setting) -> str:
    return ", ".join(f"{axis} {value}" for axis, value in setting.items())


def variant_name(method: str, setting: Setting) -> str:
    return method + _WITH + in_words(setting) if setting else method


def method_of(variant: str) -> str:
    return variant.partition(_WITH)[0]


def best_variant(trials: Mapping[str, Mapping[str, Any]]) -> str:
    """Ties go by name, so that the run and its page agree."""
    if all("validation" in trial for trial in trials.values()):
        return max(sorted(trials), key=lambda variant: trials[variant]["validation"])
    return min(sorted(trials), key=lambda variant: trials[variant]["train_loss"])


def fill(
    record: Record, tried: Mapping[str, list[Setting]], seeds: int, score: Callable[..., Any], shown: Iterable[str]
) -> None:
    """`score` takes a method, a setting and a seed. Among its figures is a `choosing_figure`."""
    refusals = []
    for method, settings in tried.items():
        try:
            _search(record, method, settings, seeds, score, shown)
        except NoFitError as refusal:  # The other methods may fit.
            refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _search(
    record: Record, method: str, settings: list[Setting], seeds: int, score: Callable[..., Any], shown: Iterable[str]
) -> None:
    def trial(setting: Setting, seed: int) -> dict[str, Any]:
        return score(method, setting, seed) | {"setting": setting}

    variants = {variant_name(method, setting): setting for setting in settings}
    found = record.cells(trial, {scoring.cell_name(name, 0): (setting, 0) for name, setting in variants.items()})
    best = best_variant({name: found[scoring.cell_name(name, 0)] for name in variants})
    scoring.fill(record, {best: variants[best]}, seeds, trial, shown)


def with_trials(cost: Cost, tried: Mapping[str, list[Setting]]) -> Cost:
    """The settings that do not win run on one seed."""
    return cost._replace(other_cells=cost.other_cells + sum(len(settings) - 1 for settings in tried.values()))
