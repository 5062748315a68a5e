"""Heads of one structure as plain arrays, with a leading axis of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import ArrayLike

from glot_jax.devices.hosts import from_first_host
from glot_jax.devices.meshes import Tree, constrain, replicate
from glot_jax.heads.head import Head

# By their paths in the head, such as "pooler.readout.v".
Arrays = dict[str, Any]


@dataclass(frozen=True)
class Structure:
    """A head without its arrays. They pass in and out of `jit` as dictionaries, which is far quicker than a module."""

    graph: Any
    paths: tuple[tuple[Any, ...], ...]
    # The arrays that are random keys. NumPy cannot hold those, so they travel as their words.
    keys: tuple[str, ...]

    def filled(self, weights: Arrays, untrained: Arrays) -> Head:
        arrays = weights | untrained | {name: jax.random.wrap_key_data(untrained[name]) for name in self.keys}
        return nnx.merge(self.graph, nnx.from_flat_state([(path, arrays[path_name(path)]) for path in self.paths]))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.paths)


class SplitHead(NamedTuple):
    structure: Structure
    weights: Arrays
    untrained: Arrays

    def head(self) -> Head:
        return self.structure.filled(*jax.tree.map(jnp.asarray, (self.weights, self.untrained)))


def split_head(head: Head) -> SplitHead:
    graph, *states = nnx.split(head, nnx.Param, ...)
    trained, untrained = (dict(nnx.to_flat_state(nnx.as_pure(state))) for state in states)
    weights, others = ({path_name(path): array for path, array in arrays.items()} for arrays in (trained, untrained))
    keys = {name: jax.random.key_data(array) for name, array in others.items() if _is_key(array)}
    return SplitHead(Structure(graph, (*trained, *untrained), tuple(keys)), weights, others | keys)


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)


def path_name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def stack_runs(runs: Sequence[Tree], mesh: Mesh | None) -> Tree:
    """On every device. Hosts that kept their own values, which may differ by rounding, would drift apart."""
    return replicate(from_first_host(jax.tree.map(lambda *arrays: np.stack(arrays), *runs)), mesh)


def one_run(stacked: Tree, run: int) -> Tree:
    """A copy on the host, which no later step overwrites."""
    return jax.tree.map(lambda array: np.array(np.asarray(array)[run]), stacked)


def for_each_run(work: Callable[..., Any], mesh: Mesh | None, *stacked: ArrayLike | Any) -> Any:
    """Under `jit`: maps `work` over the runs. Every device gets all of the results."""
    if len(jax.tree.leaves(stacked)[0]) == 1:  # So that a lone fit also takes a pooler that `vmap` cannot.
        results = jax.tree.map(lambda x: x[None], work(*jax.tree.map(lambda x: x[0], stacked)))
    else:
        results = jax.vmap(work, spmd_axis_name=None if mesh is None else "runs")(*constrain(stacked, mesh, "runs"))
    return constrain(results, mesh)
