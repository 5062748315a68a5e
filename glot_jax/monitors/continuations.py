"""A classifier that follows generation, on the states that it computes anyway, and may stop a row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy.special import expit, logit

from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.decoder import Decoder, DecoderConfig
from glot_jax.backbones.network import LayerStates, Streams, TokenRows
from glot_jax.devices import replicate
from glot_jax.errors import GlotError, check_number
from glot_jax.monitors.follower import Follower, Memory, choose_rows
from glot_jax.monitors.prefixes import follower_of
from glot_jax.pipeline import Pipeline
from glot_jax.tables.labels import Label
from glot_jax.tasks.labelling import Labelling, class_numbers


class Classifier(Protocol):
    """A fitted `TextClassifier`, which lies above this package."""

    @property
    def pipeline_(self) -> Pipeline: ...

    def predict_prefixes(self, texts: Iterable[str]) -> list[Float[np.ndarray, "tokens classes"]]: ...


@dataclass(frozen=True, eq=False)
class Monitored:
    """A continuation, and what a monitor made of it as it grew.

    Attributes:
        text: The continuation. Where the monitor stopped it, it ends with the token that passed the threshold.
        ids: Its tokens' ids, up to the last token of any `stop` string.
        probabilities: [tokens, classes]. Row i is for the prompt and the new tokens up to and including `ids[i]`.
        prompt_probabilities: [classes], for the prompt alone.
        flagged: The classes that passed their `stop_above`, and so ended it. It is empty if none did.
    """

    text: str
    ids: list[int]
    probabilities: Float[np.ndarray, "tokens classes"]
    prompt_probabilities: Float[np.ndarray, " classes"]
    flagged: list[Label]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Monitor:
    """What the compiled loop needs of a classifier.

    It works in log-odds, since float32 rounds every probability within 3e-8 of 1, and so any such threshold, to 1.
    """

    follower: Follower
    # As log-odds; infinite for a class that stops nothing.
    thresholds: Float[np.ndarray, " classes"]
    task: Labelling = field(metadata={"static": True})
    # The one of a plug-in's streams that is read.
    stream: int = field(metadata={"static": True})

    def states(self, decoder: Decoder, followed: Sequence[Streams]) -> list[LayerStates]:
        """As `Decoder.states` gives them, from the streams of the follower's layers."""
        states = [streams[self.stream] for streams in followed]
        if self.follower.layers[-1] == len(decoder.blocks):
            states[-1] = decoder.finish(states[-1])
        return states

    def advance(
        self, decoder: Decoder, memory: Memory, layers: Sequence[Streams]
    ) -> tuple[Memory, Float[Array, "rows classes"]]:
        """From one more token's streams in every layer: the next memory, and each class's log-odds."""
        states = self.states(decoder, [layers[layer] for layer in self.follower.layers])
        memory, outputs = self.follower.advance(memory, [layer[:, 0] for layer in states])
        return memory, self.task.log_odds(outputs, range(len(self.thresholds)))

    def passes(self, log_odds: Float[Any, "rows classes"]) -> Bool[Any, "rows classes"]:
        """Of NumPy's arrays or of JAX's."""
        return log_odds > self.thresholds[None]

    def result(self, text: str, ids: list[int], by_prefix: Sequence[Float[np.ndarray, " classes"]]) -> Monitored:
        """From each prefix's log-odds. The first is the prompt, and any past the last of the `ids` are dropped."""
        log_odds = np.stack(by_prefix[: 1 + len(ids)])
        probabilities = expit(log_odds.astype(np.float64))
        return Monitored(
            text=text,
            ids=ids,
            probabilities=probabilities[1:],
            prompt_probabilities=probabilities[0],
            flagged=self.task.classes[self.passes(log_odds)[-1]].tolist(),
        )


@jax.jit
def remember_prompts(
    monitor: Monitor,
    decoder: Decoder,
    memory: Memory,
    followed: Sequence[Streams],
    rows: TokenRows,
    sequence_of_slot: Int[ArrayLike, " slots"],
) -> Memory:
    """Each sequence that these packed rows hold gets the memory after its last token."""
    after_each_token, _ = monitor.follower.scan_rows(monitor.states(decoder, followed), rows.segments)
    segments = jnp.ravel(rows.segments)
    sequences = jnp.where(segments < 0, -1, jnp.asarray(sequence_of_slot)[segments])
    last_tokens = jax.ops.segment_max(jnp.arange(len(sequences)), sequences, len(memory.lengths)).clip(min=-1)
    row, place = jnp.divmod(last_tokens, jnp.shape(rows.segments)[1])
    found = jax.tree.map(lambda array: array[row, place], after_each_token)
    return choose_rows(last_tokens >= 0, found, memory)


def checked_monitor(
    classifier: Classifier, stop_above: Mapping[Any, float] | None, backbone: Backbone, plugin: Plugin | None
) -> Monitor:
    """For generation with this backbone, under this plug-in."""
    if not hasattr(classifier, "predict_prefixes"):
        raise GlotError(f"monitor must be a fitted TextClassifier, as from glot_jax.load; got {classifier!r:.60}")
    pipeline = classifier.pipeline_
    follower = follower_of(pipeline)
    _check_same_states(pipeline, backbone, plugin)
    task = cast(Labelling, pipeline.task)
    thresholds = _thresholds(stop_above, task.classes)
    return Monitor(
        follower=replicate(follower, backbone.frozen_network.mesh),
        thresholds=thresholds,
        task=task,
        stream=0 if plugin is None else plugin.pooled_stream,
    )


def _check_same_states(pipeline: Pipeline, backbone: Backbone, plugin: Plugin | None) -> None:
    """A head that is given other states than it learnt from would answer wrongly, and nothing would show it."""
    config = pipeline.config
    if pipeline.backbone.digest != backbone.digest:
        raise GlotError(f"the monitor was fitted on {pipeline.backbone.name}, and this model is {backbone.name}")
    if config.adapt is not None:
        raise GlotError("the monitor reads an adapted backbone, whose states generation lacks; fit it without adapt")
    if config.prompt or pipeline.reader.lower_case:
        raise GlotError(
            "the monitor puts a prompt before its texts or lower-cases them, and generation does neither; "
            'fit it on texts as they are generated, with prompt=""'
        )
    if plugin is not None:
        plugin = plugin.for_decoder(cast(DecoderConfig, backbone.config))
    if config.plugin != plugin:
        raise GlotError(
            f"the monitor was fitted with plugin={config.plugin}, and this model has plugin={plugin}; "
            "give both the same"
        )


def _thresholds(stop_above: Mapping[Any, float] | None, classes: np.ndarray) -> Float[np.ndarray, " classes"]:
    thresholds = np.full(len(classes), np.inf, np.float32)
    if stop_above is None:
        return thresholds
    if not isinstance(stop_above, Mapping):
        example = {classes.tolist()[-1]: 0.9}
        raise GlotError(f"stop_above must give classes a probability, as in {example!r:.80}; got {stop_above!r:.60}")
    for label, threshold in stop_above.items():
        check_number(f"stop_above[{label!r}]", threshold, 0, 1)
    thresholds[class_numbers(list(stop_above), classes)] = logit(np.array([*stop_above.values()], float))
    return thresholds
