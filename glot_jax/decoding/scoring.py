"""The log-probabilities of given tokens."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from glot_jax.backbones.decoder import OutputHead
from glot_jax.decoding.model import Model
from glot_jax.features.extraction import TokenIds, packed_calls
from glot_jax.features.packing import round_up

# Logits exist for this many tokens at a time; fewer tokens take one of a few smaller sizes.
_MOST_LOGIT_ROWS, _FEWEST_LOGIT_ROWS = 256, 16


class Passage(NamedTuple):
    """Tokens to read, of which those from `first_scored` on are scored. That is at least 1."""

    ids: TokenIds
    first_scored: int


class Scores(NamedTuple):
    logprobs: Float[np.ndarray, " scored"]
    # Whether the token was the model's first choice.
    greedy: Bool[np.ndarray, " scored"]


def sliding_windows(ids: TokenIds, window: int, stride: int) -> Iterator[Passage]:
    """Windows that start `stride` tokens apart, each scoring what no earlier one did: every token after the first."""
    start, scored = 0, 1
    while scored < len(ids):
        yield Passage(ids[start : start + window], scored - start)
        start, scored = start + stride, start + window


def score(model: Model, passages: Sequence[Passage], advance: Callable[[int], None]) -> list[Scores]:
    """`advance` is told of the tokens scored, as they are."""
    found = [Scores(np.zeros(0), np.zeros(0, bool))] * len(passages)
    waiting = [number for number, (ids, first_scored) in enumerate(passages) if first_scored < len(ids)]
    # A passage's last token is predicted, but never read.
    for rows, places in packed_calls([passages[number].ids[:-1] for number in waiting]):
        (states,) = model.decoder.states(rows, [model.decoder.config.depth], model.strategy)
        here = {waiting[index]: span for index, span in places.items()}
        targets = [passages[number].ids[passages[number].first_scored :] for number in here]
        readers = [np.arange(span.stop - len(ids), span.stop) for span, ids in zip(here.values(), targets, strict=True)]
        logprobs, greedy = _score_tokens(model.head, states, np.concatenate(readers), np.concatenate(targets))
        ends = np.cumsum([len(ids) for ids in targets])[:-1]
        for number, *scores in zip(here, np.split(logprobs, ends), np.split(greedy, ends), strict=True):
            found[number] = Scores(*scores)
        advance(len(logprobs))
    return found


def _score_tokens(head: OutputHead, states: Array, readers: Int[np.ndarray, " scored"], targets: TokenIds) -> Scores:
    chunks = []
    for first in range(0, len(targets), _MOST_LOGIT_ROWS):
        chunk = np.stack([readers, targets])[:, first : first + _MOST_LOGIT_ROWS]
        padding = max(_FEWEST_LOGIT_ROWS, round_up(chunk.shape[1], steps=1)) - chunk.shape[1]
        chunks.append(_score_chunk(head, states, *np.pad(chunk, ((0, 0), (0, padding)))))
    logprobs, greedy = (np.concatenate(parts)[: len(targets)] for parts in zip(*chunks, strict=True))
    return Scores(logprobs.astype(np.float64), greedy)


@jax.jit
def _score_chunk(
    head: OutputHead,
    states: Float[Array, "rows length width"],
    readers: Int[Array, " chunk"],
    targets: Int[Array, " chunk"],
) -> tuple[Float[Array, " chunk"], Bool[Array, " chunk"]]:
    logits = head(states.reshape(-1, states.shape[-1])[readers])
    chosen = jnp.take_along_axis(logits, targets[:, None], axis=1)[:, 0]
    return chosen - jax.nn.logsumexp(logits, axis=1), chosen == logits.max(1)
