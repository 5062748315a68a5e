"""Generates tokens for a batch of prompts in a compiled loop, with a key-value cache of the token stream alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.attention import attend, visible_keys
from glot_jax.backbones.network import Streams, TokenRows
from glot_jax.backbones.packing import packed_calls, round_up
from glot_jax.errors import GlotError, check_integer, check_number
from glot_jax.forks import refuse_forked_child
from glot_jax.language.scoring import CausalLM
from glot_jax.monitors.continuations import Monitor, remember_prompts
from glot_jax.monitors.follower import Memory
from glot_jax.text.reader import TokenIds

# A token this far below the likeliest has no probability in float32; halving the range 32 times then exhausts it.
_LOGIT_RANGE = 100.0
_HALVINGS = 32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampler:
    """None switches a step off, and leaves it out of the compiled loop. With no temperature the choice is greedy."""

    temperature: Float[ArrayLike, ""] | None
    top_p: Float[ArrayLike, ""] | None
    top_k: int | None = field(metadata={"static": True})
    repetition_penalty: Float[ArrayLike, ""] | None = None

    @classmethod
    def checked(
        cls, temperature: float | None, top_k: int | None, top_p: float | None, repetition_penalty: float | None = None
    ) -> "Sampler":
        """Asking for `top_k` or `top_p` means sampling, at temperature 1 unless another is given."""
        if top_k is not None:
            check_integer("top_k", top_k, 1)
        if top_p is not None:
            check_number("top_p", top_p, 0, 1)
            if top_p == 0:
                raise GlotError("top_p must be above 0")
        if repetition_penalty is not None:
            check_number("repetition_penalty", repetition_penalty, 1e-6)
        penalty = None if repetition_penalty in (None, 1) else float(repetition_penalty)
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        check_number("temperature", temperature, 0)
        refuse_forked_child()  # This is where generation first computes.
        if jnp.float32(temperature) == 0:
            return cls(None, None, None, penalty)
        return cls(float(temperature), None if top_p in (None, 1) else float(top_p), top_k and int(top_k), penalty)

    def penalised(
        self, logits: Float[Array, "rows vocabulary"], seen: Bool[Array, "rows vocabulary"]
    ) -> Float[Array, "rows vocabulary"]:
        """The repetition penalty of Keskar et al. (arXiv 1909.05858), as transformers applies it to either sign."""
        assert self.repetition_penalty is not None
        lowered = jnp.where(logits < 0, logits * self.repetition_penalty, logits / self.repetition_penalty)
        return jnp.where(seen, lowered, logits)

    def __call__(self, logits: Float[Array, " vocabulary"], key: Array) -> Int[Array, ""]:
        """In transformers' order: the temperature, then top-k, then top-p."""
        if self.temperature is None:
            return logits.argmax()
        logits = (logits - logits.max()) / self.temperature
        tokens = jnp.arange(len(logits))
        if self.top_k is not None:
            logits, tokens = jax.lax.top_k(logits, min(self.top_k, len(logits)))
        if self.top_p is not None:
            logits = jnp.where(logits >= _nucleus_floor(logits, self.top_p), logits, -jnp.inf)
        return tokens[jax.random.categorical(key, logits)]


def _nucleus_floor(logits: Float[Array, " tokens"], mass: Float[ArrayLike, ""]) -> Float[Array, ""]:
    """The highest cut that keeps `mass`, for logits that peak at 0. Bisection is far cheaper than sorting them."""
    probabilities = jax.nn.softmax(logits)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        enough = probabilities.sum(where=logits >= middle) >= mass
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    return jax.lax.fori_loop(0, _HALVINGS, halve, (jnp.float32(-_LOGIT_RANGE), jnp.float32(0)))[0]


class BlockCache(NamedTuple):
    """Row r, place p holds token p of sequence r."""

    keys: Float[Array, "rows groups capacity size"]
    values: Float[Array, "rows groups capacity size"]


Cache = list[BlockCache]


def prefill(
    model: CausalLM, sequences: Sequence[TokenIds], capacity: int, monitor: Monitor | None = None
) -> tuple[Cache, Memory | None]:
    """A cache, and any monitor's memory, that have read these sequences. They are packed for that as for scoring."""
    config = model.decoder.config
    dtype = model.decoder.embeddings.tokens.embedding.dtype
    shape = (len(sequences), config.groups, capacity, config.head_size)
    cache = [BlockCache(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for _ in range(config.depth)]
    memory = None if monitor is None else monitor.follower.empty_memory(len(sequences))
    for rows, places in packed_calls(sequences, mesh=model.decoder.mesh):
        sequence_of_slot = np.zeros(rows.slots, np.int32)
        sequence_of_slot[: len(places)] = list(places)
        followed = []
        for number, layer in enumerate(model.decoder.layers(rows, model.strategy)):
            if number:
                cache[number - 1] = _write(cache[number - 1], rows, sequence_of_slot, layer.keys, layer.values)
            if monitor is not None and number in monitor.follower.layers:
                followed.append(layer.streams)
        if monitor is not None:
            memory = remember_prompts(monitor, model.decoder, memory, followed, rows, sequence_of_slot)
    return cache, memory


def read_token(
    model: CausalLM, cache: Cache, ids: Int[Array, " rows"], places: Int[Array, " rows"]
) -> tuple[Float[Array, "rows vocabulary"], Cache, list[Streams]]:
    """Reads one more token of each sequence. It gives the logits of the next, and this one's streams in every layer."""
    decoder, _, strategy = model
    rows = TokenRows(
        ids=ids[:, None], positions=places[:, None], segments=jnp.arange(len(ids))[:, None], slots=len(ids)
    )
    distances = places[:, None, None] - jnp.arange(cache[0].keys.shape[2])[None, None, :]
    streams, positions = decoder.embeddings(rows, strategy)
    updated, layers = [], [streams]
    for number, (block, kept) in enumerate(zip(decoder.blocks, cache, strict=True)):
        query, keys, values = block.project(streams, positions)
        kept = _write(kept, rows, jnp.arange(len(ids)), keys[0], values[0])
        updated.append(kept)
        mask = visible_keys(distances, block.window)
        extra = strategy.extra_key(number, keys, values)
        attended = attend(query, kept.keys, kept.values, mask, extra, decoder.config.attention_cap)
        streams = block.finish(streams, attended)
        layers.append(streams)
    return model.head(decoder.final_norm(streams[0, :, 0])), updated, layers


@partial(jax.jit, donate_argnames="cache")
def _write(
    cache: BlockCache, rows: TokenRows, sequence_of_slot: Int[Array, " slots"], keys: ArrayLike, values: ArrayLike
) -> BlockCache:
    sequences = jnp.where(jnp.asarray(rows.segments) < 0, -1, sequence_of_slot[rows.segments])

    def put(kept: Array, new: ArrayLike) -> Array:
        # Padding has segment −1, and is dropped.
        return kept.at[sequences, :, rows.positions].set(new, mode="drop", wrap_negative_indices=False)

    return BlockCache(put(cache.keys, keys), put(cache.values, values))


# The loop returns to the host this often: to look for stop strings, and so that it can be interrupted.
_STEPS_PER_CALL = 8
_SMALLEST_CAPACITY = 128


class GenerationRequest(NamedTuple):
    prompt: TokenIds
    max_new_tokens: int
    # With the seed, this decides the request's random numbers; its batch does not.
    number: int
    # Whether these new tokens are enough.
    is_complete: Callable[[list[int]], bool]


class Generated(NamedTuple):
    # Without the end token. A few may follow the one that made the request complete.
    ids: list[int]
    # From a monitor: on the prompt, and then after each of the tokens. Any further ones mean nothing.
    log_odds: list[Float[np.ndarray, " classes"]]


class _Following(NamedTuple):
    memory: Memory
    # Whether the monitor has yet to see the row's last token. That takes a step, even after the row has ended.
    is_behind: Bool[Array, " rows"]


class _State(NamedTuple):
    cache: Cache
    # Each row's last token, which the cache has yet to read, and its place.
    ids: Int[Array, " rows"]
    places: Int[Array, " rows"]
    # How many more tokens each row may have; 0 once it has ended.
    remaining: Int[Array, " rows"]
    # The tokens that each row has had; kept only for a repetition penalty.
    seen: Bool[Array, "rows vocabulary"] | None
    following: _Following | None = None

    def has_work(self) -> Bool[Array, ""]:
        if self.following is None:
            return self.remaining.any()
        return self.remaining.any() | self.following.is_behind.any()


class _Steps(NamedTuple):
    """What one call of the loop gives."""

    # Where a row had ended, it has −1.
    ids: Int[Array, "rows steps"]
    # After the token that the step read, which is the one before the token that it chose.
    log_odds: Float[Array, "rows steps classes"] | None


def generate(
    model: CausalLM,
    requests: Sequence[GenerationRequest],
    sampler: Sampler,
    seed: int,
    end_tokens: Sequence[int],
    monitor: Monitor | None = None,
) -> list[Generated]:
    idle = GenerationRequest(prompt=np.zeros(1, np.int32), max_new_tokens=0, number=0, is_complete=lambda tokens: True)
    batch = [*requests, *[idle] * (round_up(len(requests), steps=2) - len(requests))]
    capacity = round_up(max(_SMALLEST_CAPACITY, *(len(row.prompt) + row.max_new_tokens for row in batch)), steps=2)
    ids, places, remaining, numbers = np.array(
        [(row.prompt[-1], len(row.prompt) - 1, row.max_new_tokens, row.number) for row in batch], np.int32
    ).T
    vocabulary = np.arange(model.decoder.config.vocabulary)
    is_end = np.isin(vocabulary, end_tokens)
    seen = following = None
    if sampler.repetition_penalty is not None:
        seen = jnp.asarray(np.stack([np.isin(vocabulary, row.prompt) for row in batch]))
    cache, memory = prefill(model, [row.prompt[:-1] for row in batch], capacity, monitor)
    if memory is not None:
        following = _Following(memory=memory, is_behind=jnp.ones(len(batch), bool))
    state = _State(cache=cache, ids=ids, places=places, remaining=remaining, seen=seen, following=following)

    generated = [Generated(ids=[], log_odds=[]) for _ in batch]
    while state.has_work():
        state, steps = _run_steps(model, state, sampler, jax.random.key(seed), numbers, is_end, monitor)
        _collect(generated, jax.device_get(steps))
        complete = [row.is_complete(own.ids) for row, own in zip(batch, generated, strict=True)]
        state = state._replace(remaining=jnp.asarray(np.where(complete, 0, state.remaining)))
    return generated[: len(requests)]


def _collect(generated: list[Generated], steps: _Steps) -> None:
    for row, own in enumerate(generated):
        ids = steps.ids[row]
        own.ids.extend(ids[ids >= 0].tolist())
        if steps.log_odds is not None:
            own.log_odds.extend(steps.log_odds[row])


@partial(jax.jit, donate_argnames="state")
def _run_steps(
    model: CausalLM,
    state: _State,
    sampler: Sampler,
    key: Array,
    numbers: Int[Array, " rows"],
    is_end: Bool[Array, " vocabulary"],
    monitor: Monitor | None = None,
) -> tuple[_State, _Steps]:
    def choose(logits: Array, number: Array, place: Array) -> Array:
        return sampler(logits, jax.random.fold_in(jax.random.fold_in(key, number), place))

    def goes_on(loop: tuple[Array, _State, _Steps]) -> Array:
        return (loop[0] < _STEPS_PER_CALL) & loop[1].has_work()

    def take_step(loop: tuple[Array, _State, _Steps]) -> tuple[Array, _State, _Steps]:
        step, (cache, ids, places, remaining, seen, following), steps = loop
        logits, cache, layers = read_token(model, cache, ids, places)
        if seen is not None:
            seen = seen.at[jnp.arange(len(ids)), ids].set(True)
            logits = sampler.penalised(logits, seen)
        ids = jax.vmap(choose)(logits, numbers, places).astype(ids.dtype)
        kept = (remaining > 0) & ~is_end[ids]

        log_odds = None
        if monitor is not None and following is not None:
            memory, log_odds = monitor.advance(model.decoder, following.memory, layers)
            kept &= ~monitor.passes(log_odds).any(1)
            following = _Following(memory=memory, is_behind=kept)

        remaining = jnp.where(kept, remaining - 1, 0)
        state = _State(cache=cache, ids=ids, places=places + kept, remaining=remaining, seen=seen, following=following)
        new = _Steps(ids=jnp.where(kept, ids, -1), log_odds=log_odds)
        return step + 1, state, jax.tree.map(lambda every, one: every.at[:, step].set(one), steps, new)

    shape = (len(numbers), _STEPS_PER_CALL)
    none_yet = _Steps(ids=jnp.full(shape, -1, jnp.int32), log_odds=None)
    if monitor is not None:
        none_yet = none_yet._replace(log_odds=jnp.zeros((*shape, len(monitor.thresholds)), jnp.float32))
    return jax.lax.while_loop(goes_on, take_step, (jnp.int32(0), state, none_yet))[1:]
