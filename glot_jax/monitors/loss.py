"""Training that makes every prefix count, from one label for each text.

In a text without a watched class, every prefix must give it a low probability. In a text with it, any one prefix may
give it a high one.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Shaped

from glot_jax.backbones.backbone import Backbone
from glot_jax.errors import GlotError
from glot_jax.graphs.edges import masked_softmax
from glot_jax.model import Model, as_batch
from glot_jax.model_config import ModelConfig
from glot_jax.monitors.follower import Follower, check_can_follow
from glot_jax.poolers.base import Batch
from glot_jax.poolers.parts import flatten_rows, membership
from glot_jax.tables.labels import Label
from glot_jax.tasks.base import Task
from glot_jax.tasks.labelling import Labelling, class_numbers

_OUTPUT_KERNEL = "output.linear.kernel"


class Watch(NamedTuple):
    """Hashable, since the step is specialised on it."""

    task: Labelling
    # Their numbers.
    classes: tuple[int, ...]
    # The pooler's. Under `constrained` weights, a text's last prefix is then its highest, and stands for all.
    keeps_peaks: bool

    def losses(
        self, model: Model, batch: Batch, targets: Shaped[Array, "slots ..."], key: Array
    ) -> Float[Array, " slots"]:
        """The usual loss, on the whole text; or the mean of that and the prefixes'."""
        states = as_batch(model.states(batch, key))
        of_whole_texts = self.task.losses(model.head(model.head.for_step(key).features(states, key)), targets)
        if self.keeps_peaks:
            return of_whole_texts
        flags = self.task.flags(targets)[:, np.array(self.classes)]
        of_prefixes = optax.sigmoid_binary_cross_entropy(self._soft_peaks(model, states), flags).sum(1)
        return (of_whole_texts + of_prefixes) / 2

    def constrained(self, weights: dict[str, Array]) -> dict[str, Array]:
        """No peak may count against a watched class. Harmless text would reach such peaks, and so dilute an alarm."""
        if not self.keeps_peaks:
            return weights
        kernel = weights[_OUTPUT_KERNEL]
        is_watched = np.isin(np.arange(kernel.shape[1]), self.classes)
        of_others = kernel
        if self.task.has_one_label:  # What raises another class lowers these.
            of_others = jnp.minimum(kernel, 0)
        return weights | {_OUTPUT_KERNEL: jnp.where(is_watched[None], jnp.maximum(kernel, 0), of_others)}

    def _soft_peaks(self, model: Model, states: Batch) -> Float[Array, "slots classes"]:
        """Σ_t softmax(s)_t s_t, where s_t is a class's log-odds after token t."""
        peaks = jnp.zeros((states.slots, len(self.classes)))
        for block in states.blocks:
            layers = jnp.split(jnp.asarray(block.states), len(model.layers), axis=-1)
            width = layers[0].shape[-1]
            follower = Follower(head=model.head, layers=model.layers, token_layers=model.layers, width=width)
            _, outputs = follower.scan_rows(layers, block.segments)
            log_odds = self.task.log_odds(flatten_rows(outputs), self.classes).T[None]
            weights = masked_softmax(log_odds, membership(block.segments, states.slots)[:, None])
            peaks += (weights * log_odds).sum(-1)
        return peaks


def watch_of(labels: Sequence[Label], config: ModelConfig, backbone: Backbone, task: Task) -> Watch | None:
    """A model that cannot be trained on prefixes is refused."""
    if not labels:
        return None
    if not task.gives_probabilities:
        raise GlotError(f"watch trains a monitor, which must be a TextClassifier; unset it for a {task.estimator}")
    check_can_follow(config, backbone, task)
    if config.pooler.reads_layer_means:
        raise GlotError(
            f"watch trains on each token's state, and the pooler {config.pooler.name} reads only means; "
            'take a pooler of tokens, such as pooler="rolling-max"'
        )
    labelling = cast(Labelling, task)
    numbers = set(class_numbers(labels, labelling.classes).tolist())
    if task.has_one_label and len(numbers) == len(labelling.classes):
        raise GlotError("watch names every class; leave out the one that a text has until something happens in it")
    return Watch(task=labelling, classes=tuple(sorted(numbers)), keeps_peaks=config.pooler.keeps_peaks)
