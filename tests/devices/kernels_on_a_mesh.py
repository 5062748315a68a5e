"""Run with four simulated devices. Holds each kernel on a mesh, in interpret mode, to the plain form on one device."""

import sys
from unittest.mock import patch

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from glot_jax.backbones.row_attention import attention_form, chosen_form
from tests.attention_cases import Case, assert_all_close
from tests.devices.stand_ins import CUDNN_VERSION

# The form, the mesh's shape, the case, and the rows and heads that each device's kernel should get.
RUNS = [
    ("gpu", (1, 4), Case(16, heads=12, groups=3), (2, 3)),
    ("tpu", (2, 2), Case(16, groups=1, window=5), (1, 2)),
    ("gpu", (2, 2), Case(16, heads=3, groups=1, rows=3), (3, 3)),
    ("gpu", (2, 2), Case(16, extra="hub", offset_by_head=True), (1, 4)),
]


def check(form, mesh, case, share):
    inputs, cotangent = case.inputs()
    with attention_form("plain"):
        expected = jax.jit(case.results)(inputs, cotangent)
    placed = jax.device_put((inputs, cotangent), NamedSharding(mesh, PartitionSpec()))
    with attention_form(form, interpret=True):
        traced = jax.jit(case.results).trace(*placed)
        assert_all_close(traced.lower().compile()(*placed), expected)
    rows, heads = share
    assert "shard_map" in str(traced.jaxpr)
    assert f"f32[{rows},{case.length},{heads},{case.size}]" in str(traced.jaxpr)


def check_cudnn_lowers(mesh, case):
    narrow = jax.tree.map(lambda x: x.astype("bfloat16"), case.inputs())
    placed = jax.device_put(narrow, NamedSharding(mesh, PartitionSpec()))
    with attention_form("gpu"), patch(*CUDNN_VERSION):
        program = jax.jit(case.results).trace(*placed).lower(lowering_platforms=("cuda",)).as_text()
    assert "__cudnn$fmha" in program and "manual_computation" in program
    assert "CustomSPMDPartitioning" not in program  # It fails when the shards outnumber the key-value heads.


def check_a_jit_that_closes_over_the_mesh(mesh):
    case = Case(16)
    (query, keys, values, _), _ = case.inputs()
    weight = jax.device_put(np.float32(1), NamedSharding(mesh, PartitionSpec()))
    with attention_form("gpu", interpret=True):
        found = jax.jit(lambda query: case.attend(weight * query, keys, values, None))(query)
    assert len(found.devices()) == mesh.size
    assert_all_close([found], [jax.jit(case.attend)(query, keys, values, None)])


def check_a_callers_own_shard_map(mesh):
    case = Case(16)

    def on_each_device(query):
        assert chosen_form(query, case.mask) == "plain"
        return query

    rows = PartitionSpec(None, "data")
    with attention_form("gpu", interpret=True):
        jax.eval_shape(jax.shard_map(on_each_device, mesh=mesh, in_specs=rows, out_specs=rows), case.inputs()[0][0])


def mesh_in(shape):
    return Mesh(np.reshape(jax.devices(), shape), ("data", "model"))


if __name__ == "__main__":
    assert "jax.experimental.pallas" not in sys.modules, "Pallas should be imported only when a kernel is used"
    for form, shape, case, share in RUNS:
        check(form, mesh_in(shape), case, share)
    check_cudnn_lowers(mesh_in((1, 4)), Case(2100, window=9))
    check_cudnn_lowers(Mesh(np.reshape(jax.devices(), (2, 2)), ("runs", "data")), Case(64))
    check_a_jit_that_closes_over_the_mesh(mesh_in((2, 2)))
    check_a_callers_own_shard_map(mesh_in((2, 2)))
