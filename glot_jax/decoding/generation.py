"""Generates tokens for a batch of prompts, in a compiled loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from glot_jax.decoding.cache import Cache, prefill, read_token
from glot_jax.decoding.causal_lm import CausalLM
from glot_jax.decoding.sampling import Sampler
from glot_jax.features.packing import round_up
from glot_jax.features.tokenizing import TokenIds

# The loop returns to the host this often: to look for stop strings, and so that it can be interrupted.
_STEPS_PER_CALL = 8
_SMALLEST_CAPACITY = 128


class Request(NamedTuple):
    prompt: TokenIds
    max_new_tokens: int
    # With the seed, this decides the request's random numbers; its batch does not.
    number: int
    # Whether these new tokens are enough.
    is_complete: Callable[[list[int]], bool]


class _State(NamedTuple):
    cache: Cache
    # Each row's last token, which the cache has yet to read, and its place.
    ids: Int[Array, " rows"]
    places: Int[Array, " rows"]
    # How many more tokens each row may have; 0 once it has ended.
    remaining: Int[Array, " rows"]
    # The tokens that each row has had; kept only for a repetition penalty.
    seen: Bool[Array, "rows vocabulary"] | None


def generate(
    model: CausalLM, requests: Sequence[Request], sampler: Sampler, seed: int, end_tokens: Sequence[int]
) -> list[list[int]]:
    """Each request's new tokens, without its end token. A few may follow the one that made it complete."""
    idle = Request(np.zeros(1, np.int32), 0, 0, lambda tokens: True)
    batch = [*requests, *[idle] * (round_up(len(requests), steps=2) - len(requests))]
    capacity = round_up(max(_SMALLEST_CAPACITY, *(len(row.prompt) + row.max_new_tokens for row in batch)), steps=2)
    ids, places, remaining, numbers = np.array(
        [(row.prompt[-1], len(row.prompt) - 1, row.max_new_tokens, row.number) for row in batch], np.int32
    ).T
    vocabulary = np.arange(model.decoder.config.vocabulary)
    is_end = np.isin(vocabulary, end_tokens)
    seen = None
    if sampler.repetition_penalty is not None:
        seen = jnp.asarray(np.stack([np.isin(vocabulary, row.prompt) for row in batch]))
    state = _State(prefill(model, [row.prompt[:-1] for row in batch], capacity), ids, places, remaining, seen)
    generated: list[list[int]] = [[] for _ in batch]
    while np.any(state.remaining):
        state, new = _run_steps(model, state, sampler, jax.random.key(seed), numbers, is_end)
        for tokens, row in zip(generated, np.asarray(new), strict=True):
            tokens.extend(row[row >= 0].tolist())
        complete = [row.is_complete(tokens) for row, tokens in zip(batch, generated, strict=True)]
        state = state._replace(remaining=jnp.asarray(np.where(complete, 0, state.remaining)))
    return generated[: len(requests)]


@partial(jax.jit, donate_argnames="state")
def _run_steps(
    model: CausalLM,
    state: _State,
    sampler: Sampler,
    key: Array,
    numbers: Int[Array, " rows"],
    is_end: Bool[Array, " vocabulary"],
) -> tuple[_State, Int[Array, "rows steps"]]:
    """The new tokens come with −1 where a row had ended."""

    def choose(logits: Array, number: Array, place: Array) -> Array:
        return sampler(logits, jax.random.fold_in(jax.random.fold_in(key, number), place))

    def goes_on(loop: tuple[Array, _State, Array]) -> Array:
        return (loop[0] < _STEPS_PER_CALL) & jnp.any(loop[1].remaining)

    def take_step(loop: tuple[Array, _State, Array]) -> tuple[Array, _State, Array]:
        step, (cache, ids, places, remaining, seen), new = loop
        logits, cache = read_token(model, cache, ids, places)
        if seen is not None:
            seen = seen.at[jnp.arange(len(ids)), ids].set(True)
            logits = sampler.penalised(logits, seen)
        ids = jax.vmap(choose)(logits, numbers, places).astype(ids.dtype)
        kept = (remaining > 0) & ~is_end[ids]
        state = _State(cache, ids, places + kept, jnp.where(kept, remaining - 1, 0), seen)
        return step + 1, state, new.at[:, step].set(jnp.where(kept, ids, -1))

    none_yet = jnp.full((len(numbers), _STEPS_PER_CALL), -1, jnp.int32)
    return jax.lax.while_loop(goes_on, take_step, (jnp.int32(0), state, none_yet))[1:]
