"""Where a run's arrays lie on the mesh.

A head is whole on every device, and the frozen network stays in the shards that it was loaded in. An adapter's
matrices, their gradients and their optimizer's state are divided among all the devices, as in ZeRO (arXiv 1910.02054).
"""

from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import DictKey, KeyPath

from glot_jax.backbones.weights import weight_axes
from glot_jax.devices import constrain, global_mesh, mesh_of, put, replicate
from glot_jax.hosts import Tree, from_first_host
from glot_jax.model import is_of_adapter

# By their `variable_name`.
Arrays = dict[str, Any]

_EMBEDDINGS = "network.embeddings.tokens.embedding"


def training_mesh(frozen: Arrays, runs: int = 1) -> Mesh | None:
    own = mesh_of(frozen[_EMBEDDINGS]) if frozen else None
    return global_mesh(runs, shards=1 if own is None else own.shape["model"])


def place_frozen(frozen: Arrays, mesh: Mesh | None) -> Arrays:
    """Joins each host's copy of the network into arrays that span the hosts. No weight is copied."""
    if mesh is None:
        return replicate(frozen, mesh)

    def joined(array: jax.Array) -> jax.Array:
        sharding = NamedSharding(mesh, getattr(array.sharding, "spec", PartitionSpec()))
        parts = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, sharding, parts)

    of_network = {name: joined(array) for name, array in frozen.items() if name.startswith("network.")}
    of_plugin = {name: array for name, array in frozen.items() if name not in of_network}
    return of_network | replicate(of_plugin, mesh)


def place_runs(stacked: Tree, mesh: Mesh | None) -> Tree:
    """From the host, of arrays that have a leading axis of runs."""
    if mesh is None:
        return replicate(stacked, mesh)
    return jax.tree.map(put, stacked, run_shardings(stacked, mesh))


def run_shardings(stacked: Any, mesh: Mesh) -> Any:
    def sharding(path: KeyPath, array: Any) -> NamedSharding:
        axes = _axes(_name_in(path), array.shape[1:], mesh)
        return NamedSharding(mesh, PartitionSpec(None, *axes) if axes else PartitionSpec())

    return jax.tree.map_with_path(sharding, stacked)


def constrain_runs(stacked: Tree, mesh: Mesh | None) -> Tree:
    """Under `jit`: as `place_runs` would place them."""
    if mesh is None:
        return stacked
    return jax.lax.with_sharding_constraint(stacked, run_shardings(stacked, mesh))


def constrain_gradients(gradients: Arrays, mesh: Mesh | None) -> Arrays:
    """Under `jit`, of one run: so that no device holds all of an adapter's."""
    if mesh is None:
        return gradients
    divided = {}
    for name, gradient in gradients.items():
        if axes := _axes(name, gradient.shape, mesh):
            divided[name] = jax.lax.with_sharding_constraint(gradient, NamedSharding(mesh, PartitionSpec(*axes)))
    return gradients | divided


def gather_factors(weights: Arrays, mesh: Mesh | None) -> Arrays:
    """Under `jit`, of one run: LoRA's factors are small, so it is cheaper to fetch them whole than to move states."""
    factors = {name: array for name, array in weights.items() if is_of_adapter(name) and not _is_a_copy(name)}
    return weights | constrain(factors, mesh)


def agreed(arrays: Tree) -> Tree:
    """With the first host's head. Hosts that kept their own, which may differ by rounding, would drift apart.

    An adapter is a copy of a checkpoint, a seeded draw or a gathered result, and so is the same on every host.
    """
    by_path, tree = jax.tree.flatten_with_path(arrays)
    of_head = {place: array for place, (path, array) in enumerate(by_path) if not is_of_adapter(_name_in(path))}
    of_head = from_first_host(of_head)
    return jax.tree.unflatten(tree, [of_head.get(place, array) for place, (_, array) in enumerate(by_path)])


def _name_in(path: KeyPath) -> str:
    """An optimizer's state holds dictionaries with the weights' own names."""
    return next((str(key.key) for key in reversed(path) if isinstance(key, DictKey)), "")


def _is_a_copy(name: str) -> bool:
    return name.startswith("adapter.network.")


def _axes(name: str, shape: tuple[int, ...], mesh: Mesh) -> list[Any]:
    """Empty for an array that stays whole. A copy of a frozen matrix is divided along `model` as that one is."""
    if not is_of_adapter(name) or len(shape) != 2:
        return []
    axes: list[Any] = [None, None]
    if _is_a_copy(name):
        axes = weight_axes(tuple(name.split(".")), shape, mesh.shape["model"])
    free = [axis for axis in (0, 1) if axes[axis] is None and shape[axis] % mesh.shape["data"] == 0]
    if free:
        axes[max(free, key=shape.__getitem__)] = "data"
    return axes
