"""The log-probabilities of given tokens, under any attention strategy."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.decoder import Decoder, OutputHead
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.packing import packed_calls, round_up
from glot_jax.devices import copies, divide_rows, one_ahead
from glot_jax.hosts import is_ours, sum_over_hosts
from glot_jax.text.reader import TokenIds


class CausalLM(NamedTuple):
    """A decoder, its output layer and the way that it attends, as one pytree to pass through `jit`."""

    decoder: Decoder
    head: OutputHead
    strategy: AttentionStrategy


# A device holds this many tokens' logits at a time; fewer tokens take one of a few smaller sizes.
_MOST_LOGIT_ROWS = 256
_FEWEST_LOGIT_ROWS = 16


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
    start = 0
    scored = 1
    while scored < len(ids):
        yield Passage(ids[start : start + window], scored - start)
        scored = start + window
        start += stride


def score(model: CausalLM, passages: Sequence[Passage], advance: Callable[[int], None]) -> list[Scores]:
    """Each host scores a share of the passages, and gets all the scores. `advance` is told of the tokens scored."""
    counts = np.array([max(0, len(ids) - first_scored) for ids, first_scored in passages], int)
    ends = np.cumsum(counts)
    found = np.zeros((len(Scores._fields), counts.sum()), np.float32)
    waiting = np.flatnonzero(is_ours(np.arange(len(passages))) & (counts > 0))

    def launch(rows: TokenRows, places: dict[int, slice]) -> tuple[np.ndarray, list[tuple[Array, Array]]]:
        (states,) = model.decoder.states(rows, [model.decoder.config.depth], model.strategy)
        here = waiting[list(places)].tolist()
        targets = np.concatenate([passages[number].ids[passages[number].first_scored :] for number in here])
        readers = _runs([span.stop for span in places.values()], counts[here])
        return _runs(ends[here], counts[here]), _score_tokens(model, states, readers, targets)

    # A passage's last token is predicted, but never read.
    calls = packed_calls([passages[number].ids[:-1] for number in waiting.tolist()], mesh=model.decoder.mesh)
    for tokens, chunks in one_ahead(starmap(launch, calls)):
        found[:, tokens] = np.concatenate(jax.device_get(chunks), axis=1)[:, : len(tokens)]
        advance(len(tokens) * jax.process_count())
    by_passage = np.split(sum_over_hosts(found) if found.size else found, ends, axis=1)[:-1]
    return [Scores(logprobs.astype(np.float64), greedy > 0) for logprobs, greedy in by_passage]


def _runs(ends: Iterable[int], counts: Iterable[int]) -> Int[np.ndarray, " places"]:
    return np.concatenate([np.arange(end - count, end) for end, count in zip(ends, counts, strict=True)])


def _score_tokens(
    model: CausalLM, states: Array, readers: Int[np.ndarray, " scored"], targets: TokenIds
) -> list[tuple[Array, Array]]:
    mesh = model.decoder.mesh
    most = _MOST_LOGIT_ROWS * copies(mesh)
    chunks = []
    for first in range(0, len(targets), most):
        chunk = np.stack([readers, targets])[:, first : first + most]
        size = copies(mesh) * max(_FEWEST_LOGIT_ROWS, round_up(math.ceil(chunk.shape[1] / copies(mesh)), steps=1))
        padded = np.pad(chunk, ((0, 0), (0, size - chunk.shape[1])))
        chunks.append(_score_chunk(model.head, states, *divide_rows(tuple(padded), mesh)))
    return chunks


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
