"""How a backbone is to read texts; and a list of them, tokenized once, with their states in the store."""

import hashlib
import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.arach.plugins import Plugin, attention_strategy, strategy_digest
from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.cutting import first_averaged
from glot_jax.backbones.packing import round_up, tokens_per_call
from glot_jax.backbones.passes import ForwardPass, States, extract
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.hosts import is_ours, on_any_host, wait_for_hosts
from glot_jax.progress import progress_bar
from glot_jax.states.exchange import exchange
from glot_jax.states.store import KEY, LATER_MEANS, MEANS, StateStore, StoreLabel, lack_of_room
from glot_jax.text.inputs import Text
from glot_jax.text.reader import TextReader, TextSettings, TokenIds, Tokenized, warn_of_cut_texts
from glot_jax.text.windows import Windows


@dataclass(frozen=True)
class Reader(TextSettings):
    """How a backbone reads texts, and the states to take. Of several layers, a token's are joined end to end."""

    backbone: Backbone
    layers: tuple[int, ...]
    max_length: int
    # Whether to take the mean of every layer as well.
    means: bool = False
    plugin: Plugin | None = None
    # In place of the backbone's own.
    pair_separator: str | None = None
    # In any mean over a text's tokens: the layers', and the floor's.
    skips_first_token: bool = False
    # The store's names of the means that its pass takes for other readers.
    means_of_others: tuple[str, ...] = ()

    @cached_property
    def text(self) -> TextReader:
        return self.backbone.text_reader(self.max_length, self.pair_separator, **self.text_settings)

    def tokenize(self, texts: Sequence[Text]) -> Tokenized:
        return self.text.tokenize(texts)

    def with_states_of(self, others: Sequence["Reader"]) -> "Reader":
        """One whose pass also takes all that the others do."""
        if not others:
            return self
        layers = {layer for reader in (self, *others) for layer in reader.layers}
        means = {name for reader in (self, *others) for name in reader.stored_means}
        return replace(self, layers=tuple(sorted(layers)), means_of_others=tuple(sorted(means)))

    @property
    def windows(self) -> Windows | None:
        return self.text.windows if self.reads_whole else None

    @property
    def is_live(self) -> bool:
        """It takes no states at all, since training computes them from the token ids."""
        return not self.stored

    @property
    def stored(self) -> list[int | str]:
        return [*self.layers, *self.stored_means]

    @property
    def means_name(self) -> str:
        """Under which the store keeps the layer means that it reads."""
        return LATER_MEANS if self.skips_first_token else MEANS

    @property
    def stored_means(self) -> list[str]:
        names = set(self.means_of_others)
        if self.means:
            names.add(self.means_name)
        return sorted(names)

    @cached_property
    def forward(self) -> ForwardPass:
        """With a plug-in, this loads the weights."""
        if self.plugin is None:
            return ForwardPass(windows=self.windows)
        with jax.core.eval_context():  # Its first use may be under a user's `jit`.
            strategy = attention_strategy(self.plugin, self.backbone.frozen_network)
        return ForwardPass(strategy, self.plugin.pooled_stream, self.windows)

    def store_salt(self, tokens: int, is_pair: bool = False) -> bytes:
        """All that the states of a text of this length depend on, besides its ids, its types and the backbone."""
        if tokens <= self.max_length or self.windows is None:
            return self._plugin_digest
        of_pair = repr(self.windows.pair) if is_pair and self.windows.pair else ""
        return self._plugin_digest + (repr(self.windows) + of_pair).encode()

    @cached_property
    def _plugin_digest(self) -> bytes:
        if self.plugin is None:
            return b""
        digest = strategy_digest(self.forward.strategy, self.backbone.frozen_network)
        return hashlib.sha256(digest + repr(self.forward.stream).encode()).digest()

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


_TEXTS_PER_TOKENIZER_CALL = 512
# At least this much is packed together.
_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK = 32768, 4

Entries = Int[np.ndarray, " entries"]


class Corpus:
    """Texts by their token ids, which decide their states together with the weights, dtype, layer and way of reading.

    Texts with the same ids, whatever the tokenizer, prompt or length limit that made them so, share one entry.

    Attributes:
        entries: Each text's entry.
        keys, lengths: Each entry's key in the store, and its number of tokens.
        tokens_computed: How many tokens `store` has sent through the backbone.
    """

    def __init__(self, reader: Reader, texts: Sequence[Text], progress: bool | None = None) -> None:
        self.reader = reader
        self.tokens_computed = 0
        self._progress = progress
        self._stores: dict[int | str, StateStore] = {}
        # The layers that are computed whenever they are read, and the states that were last computed so.
        self._live_layers: set[int | str] = set()
        self._last_computed: dict[tuple[int | str, bytes], list[States]] = {}
        self._cut = 0
        keys = np.empty(len(texts), KEY)
        lengths, second_lengths = np.empty((2, len(texts)), np.int32)
        ids = [np.zeros(0, np.int32)]
        for first in range(0, len(texts), _TEXTS_PER_TOKENIZER_CALL):
            span = slice(first, first + _TEXTS_PER_TOKENIZER_CALL)
            tokenized = reader.tokenize(texts[span])
            keys[span] = list(map(self._key, tokenized.sequences, tokenized.second_lengths))
            lengths[span] = list(map(len, tokenized.sequences))
            second_lengths[span] = tokenized.second_lengths
            ids.append(np.concatenate(tokenized.sequences))
            self._cut += tokenized.cut
        self.keys, first_texts, self.entries = np.unique(keys, return_index=True, return_inverse=True)
        self.lengths = lengths[first_texts]
        self._second_lengths = second_lengths[first_texts]
        self._ids = np.concatenate(ids)
        self._ends = np.cumsum(lengths, dtype=np.int64)[first_texts]

    def read_by(self, reader: Reader) -> "Corpus":
        """The same texts and open stores, for a reader of other layers."""
        other = copy(self)
        other.reader = reader
        return other

    @property
    def needs_windows(self) -> bool:
        """If not, reading these texts whole is the same as cutting them."""
        return bool(np.any(self.lengths > self.reader.max_length))

    @property
    def has_live_states(self) -> bool:
        return bool(self._live_layers)

    @property
    def forward(self) -> ForwardPass:
        """The reader's, but good for these texts alone: under `jit` it makes no room for windows that none needs."""
        forward = self.reader.forward
        if forward.windows is None or not self.needs_windows:
            return replace(forward, windows=None)
        shorter = np.minimum(self._second_lengths, self.lengths - self._second_lengths)
        is_long = self.lengths > forward.windows.length
        if not self._second_lengths[is_long].any():
            return replace(forward, windows=replace(forward.windows, pair=None))
        return replace(forward, windows=replace(forward.windows, shorter=round_up(shorter[is_long].max(), steps=2)))

    def warn_of_cut_texts(self) -> None:
        warn_of_cut_texts(self._cut, len(self.entries), self.reader.max_length)

    def sequences(self, entries: Entries) -> tuple[list[TokenIds], list[int]]:
        """Their token ids, and how many of each one's last tokens are a pair's second text."""
        spans = zip(self._ends[entries].tolist(), self.lengths[entries].tolist(), strict=True)
        return [self._ids[end - length : end] for end, length in spans], self._second_lengths[entries].tolist()

    def chunks(self, entries: Entries) -> list[Entries]:
        """Runs of entries to pack together."""
        size = max(_TOKENS_PER_CHUNK, _CALLS_PER_CHUNK * tokens_per_call() * jax.local_device_count())
        chunk_numbers = np.cumsum(self.lengths[entries].clip(min=1), dtype=np.int64) // size
        return np.split(entries, np.flatnonzero(np.diff(chunk_numbers)) + 1) if len(entries) else []

    def stored_states(self, layer: int | str, entries: Entries, together: bool = False) -> list[States]:
        """Views of the store's file. For layer means, each has a row for every layer.

        With `together`, every host asks for the same entries, and they share out any that must be computed.
        """
        if layer in self._live_layers:
            return self._live_states(layer, entries, together)
        store = self._store(layer)
        return [store[entry] for entry in entries]

    def mean_vectors(self, entries: Entries) -> Float[np.ndarray, "entries width"]:
        """Of the last layer that is read. A text of no tokens gets zeros."""
        vectors = [self._mean_vectors(chunk) for chunk in self.chunks(entries)]
        return np.concatenate([np.zeros((0, self.reader.backbone.width), np.float32), *vectors])

    def is_stored(self, entries: Entries) -> Bool[np.ndarray, " entries"]:
        return np.all([self._store(layer).present[entries] for layer in self.reader.stored], axis=0)

    def stored_bytes(self, layer: int | str) -> Int[np.ndarray, " entries"]:
        backbone = self.reader.backbone
        return self._rows(layer).astype(np.int64) * backbone.width * jnp.dtype(backbone.dtype).itemsize

    def store(self) -> None:
        """Computes the states that the store lacks, and writes them as they come. Each host computes a share.

        If the disk has no room for them, it warns, and they are computed each time that they are read.
        """
        if self._live_layers.issuperset(self.reader.stored):
            return
        waiting = self._missing_on_any_host()
        if not len(waiting):
            return
        lacking = (self.stored_bytes(layer)[~self._store(layer).present] for layer in self.reader.stored)
        if cause := lack_of_room(sum(int(sizes.sum()) for sizes in lacking)):
            message = f"the backbone will run again whenever these texts are read, because {cause}"
            warnings.warn(message, GlotWarning, stacklevel=1)
            self.compute_live()
            return
        self._write(waiting[is_ours(waiting)])
        wait_for_hosts()
        self._refresh()
        if len(self._missing(waiting[is_ours(waiting)])):
            raise GlotError("the cache of hidden states was cleared during the extraction; run it again")
        self._send_round(self._missing_on_any_host())

    def compute_live(self) -> None:
        """In place of `store`: unless the store has them all, the states are computed each time that they are read."""
        if len(self._missing_on_any_host()):
            self._live_layers.update(self.reader.stored)

    def _mean_vectors(self, entries: Entries) -> Float[np.ndarray, "entries width"]:
        if self.reader.means:
            return np.array([means[-1] for means in self.stored_states(self.reader.means_name, entries)], np.float32)
        by_text = map(self._averaged, self.stored_states(self.reader.layers[-1], entries))
        return np.array([states.sum(0, dtype=np.float32) / max(len(states), 1) for states in by_text], np.float32)

    def _averaged(self, states: States) -> States:
        return states[first_averaged(len(states), self.reader.skips_first_token) :]

    def _write(self, waiting: Entries) -> None:
        for layer in self.reader.stored:
            self._store(layer).create()
        with progress_bar("Extracting states", len(waiting), self._progress) as advance:
            for chunk in self.chunks(waiting):
                self._refresh()
                missing = self._missing(chunk)
                advance(len(chunk) - len(missing))
                self.tokens_computed += int(self.lengths[missing].sum())
                for finished in self._extract(missing):
                    for number, layer in enumerate(self.reader.stored):
                        self._store(layer).add({entry: arrays[number] for entry, arrays in finished.items()})
                    advance(len(finished))

    def _extract(self, entries: Entries) -> Iterator[dict[int, list[States]]]:
        """Call by call: the entries that are finished, each with an array for each of the reader's `stored`."""
        if not len(entries):
            return
        reader = self.reader
        sequences, second_lengths = self.sequences(entries)
        averaged = range(reader.backbone.depth + 1) if reader.stored_means else ()
        skips = [name == LATER_MEANS for name in reader.stored_means]
        network = reader.backbone.frozen_network
        for finished in extract(network, sequences, reader.layers, averaged, second_lengths, reader.forward, skips):
            yield {int(entries[text]): arrays for text, arrays in finished.items()}

    def _send_round(self, entries: Entries) -> None:
        """For hosts that each have a store of their own."""
        for chunk in self.chunks(entries):
            for layer in self.reader.stored:
                store = self._store(layer)
                states = self._exchanged(layer, chunk, [store[entry] for entry in chunk[is_ours(chunk)]])
                store.add(dict(zip(chunk.tolist(), states, strict=True)))

    def _live_states(self, layer: int | str, entries: Entries, together: bool) -> list[States]:
        """One pass of the backbone serves all of the reader's layers."""
        key = entries.tobytes() + bytes([together])
        if (layer, key) not in self._last_computed:
            self._last_computed.clear()
            own = entries[is_ours(entries)] if together else entries
            found = {entry: arrays for finished in self._extract(np.unique(own)) for entry, arrays in finished.items()}
            for number, stored in enumerate(self.reader.stored):
                states = [found[entry][number] for entry in own.tolist()]
                self._last_computed[stored, key] = self._exchanged(stored, entries, states) if together else states
        return self._last_computed[layer, key]

    def _exchanged(self, layer: int | str, entries: Entries, own: list[States]) -> list[States]:
        backbone = self.reader.backbone
        return exchange(own, entries, self._rows(layer)[entries], backbone.width, jnp.dtype(backbone.dtype))

    def _rows(self, layer: int | str) -> Int[np.ndarray, " entries"]:
        if layer in (MEANS, LATER_MEANS):
            return np.broadcast_to(self.reader.backbone.depth + 1, len(self.keys))
        return self.lengths

    def _store(self, layer: int | str, seals: bool = False) -> StateStore:
        if layer not in self._stores:
            backbone = self.reader.backbone
            label = StoreLabel(model=backbone.name, digest=backbone.digest, dtype=backbone.numerics, layer=layer)
            self._stores[layer] = StateStore(label, backbone.width, jnp.dtype(backbone.dtype), self.keys, seals)
        return self._stores[layer]

    def _missing_on_any_host(self) -> Entries:
        is_missing = np.zeros(len(self.keys), bool)
        for layer in self.reader.stored:
            is_missing |= ~self._store(layer, seals=True).present
        return np.flatnonzero(on_any_host(is_missing))

    def _refresh(self) -> None:
        for layer in self.reader.stored:
            self._store(layer).refresh()

    def _missing(self, entries: Entries) -> Entries:
        return entries[~self.is_stored(entries)]

    def _key(self, ids: TokenIds, second_length: int) -> bytes:
        # No token has a negative id, so a pair never has the key of a single text.
        marked = np.append(ids, np.int32(-second_length)) if second_length else ids
        salt = self.reader.store_salt(len(ids), is_pair=second_length > 0)
        return hashlib.blake2b(marked.tobytes() + salt, digest_size=KEY.itemsize).digest()
