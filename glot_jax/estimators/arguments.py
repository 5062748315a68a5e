"""The arguments that every `fit` and `compare` take, in the forms that scikit-learn's users give them."""

from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float
from sklearn.utils import check_random_state

from glot_jax.adapters import as_adaptation
from glot_jax.backbones.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.errors import GlotError, check_integer, check_number
from glot_jax.hosts import join_hosts, json_from_first_host
from glot_jax.model_config import ModelConfig, reads_whole
from glot_jax.poolers.base import as_config
from glot_jax.states.given import NoBackbone
from glot_jax.tables.labels import plain_value
from glot_jax.tables.reading import inputs_of, is_table, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.base import Rows, Task, TaskSettings
from glot_jax.text.inputs import as_list, texts_of
from glot_jax.text.reader import checked_prompt
from glot_jax.training.config import Training

RandomState = int | np.random.RandomState | None
Weights = Float[np.ndarray, " rows"]


class Settings(NamedTuple):
    training: Training
    seed: int


def checked_settings(training: Training | None, random_state: RandomState, validation: object = None) -> Settings:
    """With no seed, one is drawn from NumPy's generator. It is saved, so the run can be repeated.

    A `validation` that is a number is the share of the rows to hold out.
    """
    training = training or Training()
    if not isinstance(training, Training):
        raise GlotError(f"training must be a Training; got {training!r:.60}")
    if isinstance(validation, Real):
        check_number("validation, as a fraction of the rows,", validation, 0, 0.5)
        training = replace(training, held_out=float(validation))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        join_hosts()
        return Settings(training, json_from_first_host(int(check_random_state(random_state).randint(2**31 - 1))))
    check_integer("random_state", random_state, 0, 2**32 - 1)
    return Settings(training, int(random_state))


def model_config(
    pooler: Any,
    adapt: Any,
    training: Training,
    backbone: Any,
    *,
    max_length: int | None,
    prompt: str | None,
    long_texts: str | None,
    plugin: Any,
) -> ModelConfig:
    """All of a text is read, unless the user, a paper's preset or the checkpoint's maker says to cut it.

    With no backbone, the settings are only checked.
    """
    config = ModelConfig(
        pooler=as_config(pooler),
        adapt=None if adapt is None else as_adaptation(adapt),
        max_length=max_length,
        prompt=checked_prompt(prompt),
        reads_whole=long_texts is None or reads_whole(long_texts),
        plugin=plugin,
    )
    if long_texts is None and training.cut_long_texts:
        config = replace(config, reads_whole=False)
    if backbone is None:
        return config

    recipe = config.pooler.recipe(backbone)
    if long_texts is None and recipe.long_texts == "cut":
        _refuse_cutting_from_the_left(backbone)
        config = replace(config, reads_whole=False)
    if prompt is None:
        config = replace(config, prompt=recipe.default_prompt)
    if config.plugin is not None and backbone.config.causal:
        config = replace(config, plugin=config.plugin.for_decoder(backbone.config))
    return config


def _refuse_cutting_from_the_left(backbone: Backbone) -> None:
    if backbone.checkpoint.cuts_from_the_left:
        raise GlotError(
            f"{backbone.name} has truncation_side left, which is not followed; "
            'pass long_texts="windows" to read all of a text, or "cut" to read its start'
        )


def open_backbone(backbone: BackboneLike | None, configs: list[ModelConfig], inputs: Any) -> Backbone:
    """With None, the inputs are the user's own states, and what stands in for a backbone has their shape."""
    if backbone is not None:
        return as_backbone(backbone)
    for config in configs:
        needs = {name: getattr(config, name) for name in ("adapt", "max_length", "prompt", "plugin")}
        for name, is_set in (needs | {f"the pooler {config.pooler.name}": config.pooler.is_of_checkpoint}).items():
            if is_set:
                raise GlotError(f"{name} needs a backbone, and does not apply to your own States")
    return cast(Backbone, NoBackbone.of(texts_of(inputs[0])[0] if len(inputs) else None))


def weighted(rows: Rows, sample_weight: Any) -> tuple[Rows, Weights]:
    """From rows that are lists. One of weight 0 is as if it were not there, and the other weights have a mean of 1."""
    if sample_weight is None:
        return rows, np.ones(len(rows.inputs))
    given = [plain_value(weight) for weight in as_list(sample_weight, "sample_weight")]
    if len(given) != len(rows.inputs):
        raise GlotError(f"there are {len(rows.inputs)} rows but {len(given)} values of sample_weight")
    for index, weight in enumerate(given):
        check_number(f"sample_weight[{index}]", weight, 0)
    if not any(given):
        raise GlotError("sample_weight gives every row the weight 0")
    weights = np.array(given, np.float64)
    return rows.take(np.flatnonzero(weights)), weights[weights > 0] / weights[weights > 0].mean()


def further_rows(task: Task, given: Any, name: str) -> Rows | None:
    """Rows to validate or to report on, checked; or None where they are to be held out."""
    if given is None or isinstance(given, Real):
        return None
    if is_table(given):
        rows = task.rows_to_score(read_table(given, Columns()))
    elif isinstance(given, tuple | list) and len(given) == 2:
        rows = Rows(given[0] if given[1] is None else inputs_of(given[0], task.takes_pairs), given[1])
    else:
        raise GlotError(f"{name} must be (texts, labels), a Dataset or a DataFrame; got {given!r:.60}")
    rows = task.checked(rows, name)
    if not rows.inputs:
        raise GlotError(f"{name} holds no texts")
    return rows


def task_settings(training: Training, **own: Any) -> TaskSettings:
    shared = {name: getattr(training, name) for name in ("lowest_cosine", "temperature", "batch_size")}
    return TaskSettings(**shared, **own)
