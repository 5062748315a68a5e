"""Hosts that share no store send each other the states that they have computed."""

import numpy as np
from jaxtyping import Int, Shaped

from glot_jax.backbones.packing import round_up
from glot_jax.hosts import from_every_host, owners


def exchange(
    own: list[Shaped[np.ndarray, "tokens width"]],
    entries: Int[np.ndarray, " entries"],
    lengths: Int[np.ndarray, " entries"],
    width: int,
    dtype: np.dtype,
) -> list[Shaped[np.ndarray, "tokens width"]]:
    """The states of all these entries, given those of this host's share, in their order."""
    hosts = owners(entries)
    # From a ladder of sizes, since each is compiled.
    room = round_up(int(np.bincount(hosts, weights=lengths).max()) + 1, steps=2)
    sent = np.zeros((room, width), dtype)
    np.concatenate([sent[:0], *own], out=sent[: sum(map(len, own))])
    received = from_every_host(sent)

    states, ends = [], np.zeros(len(received), int)
    for host, length in zip(hosts, lengths, strict=True):
        ends[host] += length
        states.append(received[host, ends[host] - length : ends[host]])
    return states
