"""The loss that makes every prefix count, from one label for each text.

A text's score for a watched class is Σ_t softmax(s)_t s_t, where s_t is that class's log-odds after token t. So in a
text without the class every prefix must score low, and in a text with it any one may score high.
"""

from typing import cast

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Shaped

from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError
from glot_jax.graphs.edges import masked_softmax
from glot_jax.model import Model, as_batch
from glot_jax.model_config import ModelConfig
from glot_jax.poolers.base import Batch
from glot_jax.poolers.parts import flatten_rows, membership
from glot_jax.prefixes import Follower, check_can_follow
from glot_jax.tasks.base import Task
from glot_jax.tasks.labelling import Labelling, class_numbers
from glot_jax.training.config import Training


def watched_classes(training: Training, config: ModelConfig, backbone: Backbone, task: Task) -> tuple[int, ...]:
    """Their numbers. A model that cannot be trained on prefixes is refused."""
    if not training.watch:
        return ()
    check_can_follow(config, backbone, task)
    if config.pooler.reads_layer_means:
        raise GlotError(
            f"watch trains on each token's state, and the pooler {config.pooler.name} reads only means; "
            'take a pooler of tokens, such as pooler="rolling-max"'
        )
    labelling = cast(Labelling, task)
    numbers = set(class_numbers(training.watch, labelling.classes).tolist())
    if task.has_one_label and len(numbers) == len(labelling.classes):
        raise GlotError("watch names every class; leave out the one that a text has until something happens in it")
    return tuple(sorted(numbers))


def watching_losses(
    model: Model, task: Task, watched: tuple[int, ...], batch: Batch, targets: Shaped[Array, "slots ..."], key: Array
) -> Float[Array, " slots"]:
    """The mean of the usual loss, on the whole text, and of the prefixes'."""
    labelling, columns = cast(Labelling, task), np.array(watched)
    states = as_batch(model.states(batch, key))
    of_whole_texts = task.losses(model.head(model.head.features(states, key)), targets)

    scores = jnp.zeros((batch.slots, len(watched)))
    for block in states.blocks:
        layers = jnp.split(jnp.asarray(block.states), len(model.layers), axis=-1)
        follower = Follower(head=model.head, layers=model.layers, token_layers=model.layers, width=layers[0].shape[-1])
        _, outputs = follower.scan_rows(layers, block.segments)
        log_odds = labelling.log_odds(flatten_rows(outputs), watched).T
        weights = masked_softmax(log_odds[None], membership(block.segments, batch.slots)[:, None])
        scores += (weights * log_odds[None]).sum(-1)
    of_prefixes = optax.sigmoid_binary_cross_entropy(scores, labelling.flags(targets)[:, columns]).sum(1)
    return (of_whole_texts + of_prefixes) / 2
