"""What a head reads: a batch of states in packed rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.features.calls import one_call
from glot_jax.features.corpus import Corpus, Entries
from glot_jax.features.passes import ForwardPass
from glot_jax.features.store import MEANS
from glot_jax.graphs.tokens import DENSE_LIMIT


class Block(NamedTuple):
    states: Shaped[ArrayLike, "rows length width"]
    # A token's slot in the batch, and −1 for padding.
    segments: Int[ArrayLike, "rows length"]


class Batch(NamedTuple):
    """Texts past `DENSE_LIMIT` have a block of their own, after that of the others, whose rows are no longer than that.

    So a pooler that chooses its form by the rows' length chooses by each text's own length.
    """

    # Empty where no tokens are read.
    blocks: tuple[Block, ...]
    layer_means: Float[ArrayLike, "slots layers width"] | None
    # The first block's token graph, where it was built beforehand.
    graph: Bool[Array, "rows length length"] | None = None
    # From the live source, whose blocks hold each token's id and type in place of its states.
    network: Network | None = None
    forward: ForwardPass | None = None


class RowStates(NamedTuple):
    """The states of one call's token rows, from the network or from the store."""

    layers: tuple[Float[ArrayLike, "rows length width"], ...]
    layer_means: Float[ArrayLike, "slots layers width"] | None
    segments: Int[ArrayLike, "rows length"]

    def as_batch(self, slots: int) -> Batch:
        """As in training: the layers are joined end to end, and padding is zeros."""
        if not self.layers:
            return Batch((), self.layer_means)
        is_padding = jnp.asarray(self.segments)[..., None] < 0
        states = jnp.where(is_padding, 0, jnp.concatenate(self.layers, axis=-1))
        return Batch(_blocks_by_length(Block(states, self.segments), slots), self.layer_means)


def stored_states(corpus: Corpus, entries: Entries, rows: TokenRows) -> RowStates:
    """What the network would compute for these rows, whose slot i holds entry i."""
    means = None
    if corpus.reader.means:
        means = np.stack(corpus.stored_states(MEANS, entries))
        means = np.pad(means, ((0, rows.slots - len(means)), (0, 0), (0, 0)))
    return RowStates(_stored_layers(corpus, entries, rows.segments), means, rows.segments)


def sample_blocks(corpus: Corpus, entries: Entries) -> list[Block]:
    """All of these stored texts at once, on the host, for a pooler to calibrate on."""
    is_long = corpus.lengths[entries] > DENSE_LIMIT
    blocks = []
    for group in (entries[~is_long], entries[is_long]):
        if len(group) and corpus.reader.layers:
            segments = one_call(*corpus.sequences(group), None).segments
            blocks.append(Block(np.concatenate(_stored_layers(corpus, group, segments), axis=-1), segments))
    return blocks


def _stored_layers(corpus: Corpus, entries: Entries, segments: Int[ArrayLike, "rows length"]) -> tuple[np.ndarray, ...]:
    owners = np.ravel(segments)
    by_slot = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
    layers = []
    for layer in corpus.reader.layers:
        tokens = np.concatenate(corpus.stored_states(layer, entries))
        states = np.zeros((len(owners), tokens.shape[1]), tokens.dtype)
        states[by_slot] = tokens
        layers.append(states.reshape(*np.shape(segments), -1))
    return tuple(layers)


def _blocks_by_length(block: Block, slots: int) -> tuple[Block, ...]:
    """Long rows as a `Batch` needs them: any short text is moved to a row of its own in a second block."""
    states, segments = jnp.asarray(block.states), jnp.asarray(block.segments)
    if segments.shape[1] <= DENSE_LIMIT:
        return (block,)
    members = jnp.arange(slots)[:, None] == segments.ravel()[None]
    lengths = members.sum(1)
    is_short = lengths <= DENSE_LIMIT
    positions = jnp.arange(DENSE_LIMIT)[None]
    tokens = members.argmax(1)[:, None] + positions
    is_token = is_short[:, None] & (positions < lengths[:, None])
    short_states = jnp.where(is_token[..., None], states.reshape(segments.size, -1).at[tokens].get(mode="clip"), 0)
    short = Block(short_states, jnp.where(is_token, jnp.arange(slots)[:, None], -1))
    was_moved = is_short[segments]
    return short, Block(jnp.where(was_moved[..., None], 0, states), jnp.where(was_moved, -1, segments))
