"""Functions of an array with free sizes, in ONNX Runtime against JAX."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from glot_jax.saving.export.conversion.builder import save
from glot_jax.saving.export.conversion.primitives import convert


def whole(x):
    """From about −6 to 6, so that some are out of any bounds."""
    return (3 * x).astype(jnp.int32)


FUNCTIONS = {
    "floats": lambda x: [
        *(f(x) for f in (jnp.abs, jnp.ceil, jnp.floor, jnp.sign, jnp.sin, jnp.cos, jnp.sinh, jnp.cosh, jnp.arctan)),
        *(f(x / 9) for f in (jnp.arccos, jnp.arcsin, jnp.tan, jnp.log1p, jnp.expm1, lax.erfc, jax.nn.softplus)),
        *(jax.nn.sigmoid(x), jax.nn.elu(x), x**-2, x**0, abs(x) ** 0.3, lax.clamp(-0.5, x, 0.2), x % 0.7),
        jnp.isfinite(jnp.log(x)),
    ],
    "whole numbers and booleans": lambda x: [
        *(whole(x) // 2, whole(x) % 4, whole(x) & 3, whole(x) != 1, (x > 0) ^ (x < 1), jnp.where(x > 0, x > 1, x < -1)),
        *((x > 0).any(1), (x > -1).all((0, 2)), (x > 0).argmax(2), lax.select_n(whole(x) % 3, x, -x, 2 * x)),
    ],
    "views": lambda x: [
        *(x[:, ::-1], x[:, -1], x[..., 1::2], x[..., -3:], x.T.reshape(2, -1), jnp.tile(x[:, :1], (1, 3, 1))),
        *(jnp.pad(x, ((0, 1), (2, 0), (0, 0)), constant_values=3), jnp.roll(x, 1, 1), *jnp.split(x, [1], 2)),
        *(jnp.stack([x, jnp.ones_like(x)], 2), lax.dynamic_slice_in_dim(x, whole(x)[0, 0, 0], 2, 2)),
    ],
    "reductions and products": lambda x: [
        *(x.prod(1), x.min((0, 1)), x.argmin(1), x.cumsum(1), lax.cummax(x, 1), lax.cummax(x, 0, reverse=True)),
        *(jnp.einsum("abd,cbd->cba", x, x), jnp.einsum("abd,abe->ed", x, x), jnp.diagonal(x @ x.mT, 0, 1, 2)),
        *(jnp.argsort(whole(x), 1), *lax.top_k(x, 2), jax.nn.softmax(x, 1), jax.nn.gelu(x), x.std(0)),
    ],
    "gathers": lambda x: [
        x.take(whole(x)[0, :, 0], 2, mode="clip"),
        x.take(whole(x)[0, :, 0], 1, fill_value=7),
        jnp.take_along_axis(x, whole(x), 1, fill_value=7),
        x.at[whole(x)[0], :, whole(x)[-1]].get(mode="fill", fill_value=7),
    ],
    "scatters": lambda x: [
        jax.vmap(lambda row: jax.ops.segment_sum(row, whole(row)[:, 0], 3))(x),
        jax.ops.segment_max(x, whole(x)[:, 0, 0], 2),
        x.at[:, whole(x)[0, 0]].min(0.1, mode="clip"),
        x.at[0].set(2),
    ],
    "sizes, branches and loops": lambda x: [
        jnp.arange(x.shape[1] ** 2 + (3 - x.shape[0]) % 4 + jax.core.max_dim((1 - x.shape[0]) // 2, -1) + 1),
        lax.switch(x.shape[0] - 1, [jnp.sin, jnp.zeros_like, jnp.cos], x),
        *lax.scan(lambda total, row: (total + row.sum(0), total * x[0, 0]), jnp.ones(4), x),
    ],
}


def converted(function, file):
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, length, 4"), jnp.float32)
    save(convert(lambda x: {f"y{number}": y for number, y in enumerate(function(x))}, {"x": like}), file)
    onnx.checker.check_model(file, full_check=True)
    return onnxruntime.InferenceSession(file)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(3, 5, 4), pytest.param((1, 1, 4), marks=pytest.mark.large)])
def test_a_converted_function_gives_what_jax_does(name, shape, tmp_path):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    session = converted(FUNCTIONS[name], tmp_path / "model.onnx")
    for number, expected in enumerate(jax.jit(FUNCTIONS[name])(x)):
        (found,) = session.run([f"y{number}"], {"x": x})
        assert found.shape == expected.shape, number
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=str(number))


def test_tiny_results_keep_their_digits(tmp_path):
    def function(x):
        near_zero = jnp.sign(x) * jnp.exp(-abs(x))
        tails = [jnp.log(jax.nn.softplus(x)), jax.nn.log_sigmoid(x), jax.nn.sigmoid(x), lax.erfc(x / 8)]
        return [*tails, jnp.log1p(near_zero), jnp.expm1(near_zero)]

    x = np.linspace(-40, 40, 400, dtype=np.float32).reshape(2, 50, 4)
    found = converted(function, tmp_path / "model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, jax.jit(function)(x), rtol=1e-5)


def test_nan_infinity_and_a_zero_divisor_give_what_they_do_in_jax(tmp_path):
    def function(x):
        divisors = whole(x) % 3
        return [
            *(f(x, axis) for f in (jnp.max, jnp.min, jnp.argmax, jnp.argmin, jnp.argsort) for axis in (0, 1, 2)),
            *(jnp.maximum(x, 0), jnp.minimum(0, x), jnp.clip(x, -1, 1), jax.nn.relu(x), lax.cummax(x, 1), jnp.sign(x)),
            *(jax.ops.segment_max(x, jnp.arange(x.shape[0]) // 2, 2), x.at[0].min(x[-1]), *lax.top_k(x, 2)),
            *(jnp.log1p(x), jnp.expm1(x), lax.erfc(x), jax.nn.sigmoid(x), jax.nn.softmax(x), whole(x)),
            *(jnp.where(divisors != 0, 7 // divisors, 0), lax.div(7, divisors), lax.rem(7, divisors), 7 % divisors),
        ]

    x = np.random.default_rng(0).standard_normal((3, 20, 4), np.float32)
    x[0, 0, 0] = x[1, 9, 2] = x[2, 19, 3] = np.nan
    x[1, 9, 0], x[0, 3, 1], x[0, 4, 1] = np.inf, -np.inf, -1
    session = converted(function, tmp_path / "model.onnx")
    for number, expected in enumerate(jax.jit(function)(x)):
        (found,) = session.run([f"y{number}"], {"x": x})
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, err_msg=str(number))


def test_silu_takes_the_runtimes_own_operator(tmp_path):
    converted(lambda x: [jax.nn.silu(x)], tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Sigmoid", "Mul", "Identity"]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: lax.lgamma(x), "lgamma"),
        (lambda x: lax.scan(lambda total, row: (total + row, None), x[0], x, reverse=True)[0], "scan in reverse"),
        (lambda x: jax.vmap(lambda row: lax.dynamic_slice(row, [whole(row)[0]], [2]))(x[0]), "several slices"),
        (lambda x: x.at[..., 1:3].add(1), "scatter of slices"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 3), "between elements"),
    ],
)
def test_what_onnx_lacks_is_named(function, cause, tmp_path):
    with pytest.raises(NotImplementedError, match=cause):
        converted(lambda x: [function(x)], tmp_path / "model.onnx")
