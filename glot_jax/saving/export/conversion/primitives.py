"""What each of JAX's primitives is in ONNX, and the walk over a jaxpr that applies those rules.

Broadcasts are put off: a value may have size 1 along an axis where JAX's array repeats it. Operators on each element
take it so, and any other rule gets it expanded.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive
from jaxtyping import Array

from glot_jax.saving.export.conversion import arithmetic
from glot_jax.saving.export.conversion.builder import GraphBuilder, Shape, Value, is_static
from glot_jax.saving.export.conversion.fusions import fused
from glot_jax.saving.export.conversion.indexing import dynamic_slice, gather, scatter, where

# A constant is computed now unless it has more elements than both this and its inputs.
_MOST_FOLDED = 4096


def convert(function: Callable[..., Mapping[str, Array]], inputs: Mapping[str, jax.ShapeDtypeStruct]) -> GraphBuilder:
    """`function` takes the inputs in order, and names its outputs. Raises `NotImplementedError` for what ONNX lacks."""
    jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    graph = GraphBuilder()
    for name, given in inputs.items():
        graph.read_sizes(graph.input(given.shape, given.dtype, name))
    for name, value in zip(sorted(outputs), _walk(graph, jaxpr, graph.inputs), strict=True):
        graph.output(graph.expand(value, outputs[name].shape), name)
    return graph


_operator = Primitive("onnx_operator")
_operator.def_abstract_eval(lambda *inputs, shape, dtype, **_: jax.core.ShapedArray(shape, dtype))


def onnx_operator(name: str, inputs: Sequence[Any], shape: Shape, dtype: Any, **attributes: Any) -> Array:
    """One of ONNX's operators, within a function that is to be converted."""
    return _operator.bind(*inputs, name=name, shape=shape, dtype=np.dtype(dtype), attributes=tuple(attributes.items()))


def assume_shape(x: Array, shape: Shape) -> Array:
    """A reshape between sizes that only the running program knows to be equal."""
    return onnx_operator("Reshape", [x], shape, x.dtype)


def _walk(graph: GraphBuilder, closed: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    values = dict(zip(jaxpr.constvars, map(graph.constant, getattr(closed, "consts", ())), strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(variable: Any) -> Value:
        dtype = variable.aval.dtype
        return graph.constant(variable.val, dtype) if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        found = _apply(graph, equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, [found] if isinstance(found, Value) else found, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: GraphBuilder, equation: Any, inputs: list[Value]) -> Value | Sequence[Value]:
    name, params = equation.primitive.name, equation.params
    results = [variable.aval for variable in equation.outvars]
    if name in _CALLS:
        return _walk(graph, params[_CALLS[name]], inputs)
    if name == "call_hi_primitive":  # Such as `nonzero`, which JAX itself writes with other primitives.
        expanded = jax.make_jaxpr(partial(equation.primitive.to_lojax, **params))
        return _walk(graph, expanded(*(variable.aval for variable in equation.invars)), inputs)
    if name in _UNCHANGED:
        return inputs
    if name == "cond":
        return _cond(graph, results, *inputs, **params)
    if name in _VIEWS:
        return _VIEWS[name](graph, results[0], *inputs, **params)
    if name not in _ELEMENTWISE and name not in _RULES:
        raise NotImplementedError(f"JAX's operation {name} has no counterpart in ONNX")
    if _is_constant(equation, inputs):
        return _folded(graph, equation, inputs)
    if name in _ELEMENTWISE:
        return fused(graph, _ELEMENTWISE[name](graph, *inputs, **params))
    inputs = [graph.expand(x, variable.aval.shape) for x, variable in zip(inputs, equation.invars, strict=True)]
    return _RULES[name](graph, results if equation.primitive.multiple_results else results[0], *inputs, **params)


def _is_constant(equation: Any, inputs: Sequence[Value]) -> bool:
    shapes = [variable.aval.shape for variable in (*equation.invars, *equation.outvars)]
    if not inputs or any(x.array is None for x in inputs) or not all(map(is_static, shapes)):
        return False
    is_small = max(map(math.prod, shapes)) <= max(_MOST_FOLDED, sum(math.prod(x.shape) for x in inputs))
    return is_small and equation.primitive is not _operator and equation.primitive.name != "scan"


def _folded(graph: GraphBuilder, equation: Any, inputs: Sequence[Any]) -> list[Value]:
    avals = [variable.aval for variable in equation.invars]
    arrays = [np.broadcast_to(x.array, aval.shape).astype(aval.dtype) for x, aval in zip(inputs, avals, strict=True)]
    with jax.core.eval_context():
        return list(map(graph.constant, jax.tree.leaves(equation.primitive.bind(*arrays, **equation.params))))


def _cond(graph: GraphBuilder, results: Any, index: Value, *inputs: Value, branches: Any, **params: Any) -> list[Value]:
    if platforms := params.get("branches_platforms"):
        return _walk(graph, branches[platforms.index(None)], inputs)
    if len(branches) == 1:
        return _walk(graph, branches[0], inputs)

    def branch(choices: Any) -> GraphBuilder:
        body = GraphBuilder(graph)
        for value, result in zip(_cond(body, results, index, *inputs, branches=choices), results, strict=True):
            body.output(body.expand(value, result.shape))
        return body

    is_last = graph.each("Equal", index, len(branches) - 1, dtype=bool)
    shapes = [(result.shape, result.dtype) for result in results]
    return graph.add_node("If", [is_last], shapes, then_branch=branch(branches[-1:]), else_branch=branch(branches[:-1]))


def _scan(
    graph: GraphBuilder, results: Any, *inputs: Value, jaxpr: Any, length: Any, reverse: bool, **_: Any
) -> list[Value]:
    if reverse:
        raise NotImplementedError("a scan in reverse has no counterpart in ONNX")
    # The inputs are constants, the carry, and then what is sliced; the results are the carry, and what is stacked.
    carried = sum(result.ndim == own.ndim for result, own in zip(results, jaxpr.out_avals, strict=True))
    whole = sum(len(x.shape) == own.ndim for x, own in zip(inputs, jaxpr.in_avals, strict=True))
    first_carry = inputs[whole - carried : whole]
    body = GraphBuilder(graph)
    step = body.input((), np.int64)
    body.output(body.input((), bool))
    carry = [body.input(x.shape, x.dtype) for x in first_carry]
    slices = [body.add("Gather", [x, step], x.shape[1:]) for x in inputs[whole:]]
    found = _walk(body, jaxpr, [*inputs[: whole - carried], *carry, *slices])
    for value, own in zip(found, jaxpr.out_avals, strict=True):
        body.output(body.expand(value, own.shape))
    shapes = [(result.shape, result.dtype) for result in results]
    return graph.add_node("Loop", [graph.size(length), graph.constant(True), *first_carry], shapes, body=body)


def _broadcast(graph: GraphBuilder, result: Any, x: Value, *, broadcast_dimensions: Sequence[int], **_: Any) -> Value:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return graph.reshape(x, [sizes.get(axis, 1) for axis in range(result.ndim)])


def _reshape(graph: GraphBuilder, result: Any, x: Value, *, dimensions: Sequence[int] | None, **_: Any) -> Value:
    return graph.reshape(x if dimensions is None else graph.transpose(x, dimensions), result.shape)


def _product(graph: GraphBuilder, result: Any, a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a_free = [axis for axis in range(len(a.shape)) if axis not in (*a_summed, *a_batch)]
    b_free = [axis for axis in range(len(b.shape)) if axis not in (*b_summed, *b_batch)]

    def matrices(x: Value, batch: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Value:
        shape = [x.shape[axis] for axis in batch if x.shape[axis] != 1]
        shape += [math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns)]
        return graph.reshape(graph.transpose(graph.cast(x, result.dtype), [*batch, *rows, *columns]), shape)

    a, b = matrices(a, a_batch, a_free, a_summed), matrices(b, b_batch, b_summed, b_free)
    return graph.reshape(graph.add("MatMul", [a, b], (*a.shape[:-1], b.shape[-1])), result.shape)


def _reduce(operator: str, graph: GraphBuilder, result: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    if not axes:
        return x
    x = graph.cast(x, np.int64) if x.dtype == bool else x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    reduced = graph.add(operator, [x, graph.sizes(axes)], shape)
    if operator in ("ReduceMax", "ReduceMin") and x.dtype.kind == "f":
        nans = graph.add("ReduceSum", [arithmetic.zero_or_nan(graph, x), graph.sizes(axes)], shape)
        reduced = graph.add("Add", [reduced, nans], shape)
    return graph.reshape(graph.cast(reduced, result.dtype), result.shape)


def _best_place(operator: str, graph: GraphBuilder, result: Any, x: Value, *, axes: Sequence[int], **_: Any) -> Value:
    keys = arithmetic.ranking_keys(graph, x, nan=math.inf if operator == "ArgMax" else -math.inf)
    return graph.add(operator, [keys], result.shape, np.int64, axis=axes[0], keepdims=0)


def _top_k(graph: GraphBuilder, results: Any, x: Value, *, k: Any, axis: int = -1, **_: Any) -> list[Value]:
    keys, shape = arithmetic.ranking_keys(graph, x, nan=math.inf), results[0].shape
    order = graph.add_node("TopK", [keys, graph.sizes([k])], [(shape, keys.dtype), (shape, np.int64)], axis=axis)[1]
    return [graph.add("GatherElements", [x, order], shape, axis=axis), order]


def _sort(graph: GraphBuilder, results: Any, *arrays: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    if num_keys > 1:
        raise NotImplementedError("a sort by several keys has no counterpart in ONNX")
    keys = arithmetic.ranking_keys(graph, arrays[0], nan=math.inf)
    shapes = [(keys.shape, keys.dtype), (keys.shape, np.int64)]
    order = graph.add_node("TopK", [keys, graph.sizes([keys.shape[dimension]])], shapes, axis=dimension, largest=0)[1]
    return [graph.add("GatherElements", [x, order], x.shape, axis=dimension) for x in arrays]


def _slice(graph: GraphBuilder, result: Any, x: Value, *, start_indices: Any, strides: Any, **_: Any) -> Value:
    for axis, size in enumerate(result.shape):
        x = graph.slice(x, axis, start_indices[axis], size, strides[axis] if strides else 1)
    return x


def _split(graph: GraphBuilder, results: Any, x: Value, *, sizes: Sequence[Any], axis: int) -> list[Value]:
    return [graph.slice(x, axis, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _unstack(graph: GraphBuilder, results: Any, x: Value, *, axis: int) -> list[Value]:
    return [graph.reshape(graph.slice(x, axis, place, 1), own.shape) for place, own in enumerate(results)]


def _concatenate(graph: GraphBuilder, result: Any, *parts: Value, dimension: int) -> Value:
    return graph.add("Concat", [x for x in parts if x.shape[dimension] != 0], result.shape, axis=dimension)


def _stack(graph: GraphBuilder, result: Any, *parts: Value, axis: int) -> Value:
    shape = (*result.shape[:axis], 1, *result.shape[axis + 1 :])
    return _concatenate(graph, result, *(graph.reshape(x, shape) for x in parts), dimension=axis)


def _pad(graph: GraphBuilder, result: Any, x: Value, fill: Value, *, padding_config: Any) -> Value:
    before, after, between = zip(*padding_config, strict=True)
    if any(size != 0 for size in between):
        raise NotImplementedError("padding between elements has no counterpart in ONNX")
    is_padded = any(size != 0 for size in before + after)
    return graph.add("Pad", [x, graph.sizes(before + after), fill], result.shape) if is_padded else x


def _reverse(graph: GraphBuilder, result: Any, x: Value, *, dimensions: Sequence[int]) -> Value:
    start, end, step = (graph.sizes([number] * len(dimensions)) for number in (-1, np.iinfo(np.int64).min, -1))
    return graph.add("Slice", [x, start, end, graph.sizes(dimensions), step], x.shape)


def _running_maximum(graph: GraphBuilder, result: Any, x: Value, *, axis: int, reverse: bool) -> Value:
    """Each step doubles how far back the maximum reaches."""

    def step(found: Array, reach: Any) -> tuple[Array, None]:
        places = jnp.arange(found.shape[axis]) + (reach if reverse else -reach)
        return jnp.maximum(found, jnp.take(found, places, axis, mode="clip")), None

    return _walk(graph, jax.make_jaxpr(lambda x: jax.lax.scan(step, x, 2 ** np.arange(30))[0])(result), [x])[0]


def _onnx_operator(graph: GraphBuilder, result: Any, *inputs: Value, name: str, attributes: Any, **_: Any) -> Value:
    if name == "Reshape":
        return graph.reshape(inputs[0], result.shape)
    return graph.add(name, inputs, result.shape, result.dtype, **dict(attributes))


def _whole_power(graph: GraphBuilder, x: Value, *, y: int, **_: Any) -> Value:
    power = reduce(partial(graph.each, "Mul"), [x] * abs(y)) if y else graph.each("Pow", x, 0)
    return graph.each("Reciprocal", power) if y < 0 else power


def _select(graph: GraphBuilder, index: Value, first: Value, *others: Value) -> Value:
    for number, case in enumerate(others, 1):
        is_chosen = index if index.dtype == bool else graph.each("Equal", index, number, dtype=bool)
        first = where(graph, is_chosen, case, first)
    return first


def _plain(operator: str, on_booleans: str | None = None) -> Callable[..., Value]:
    def rule(graph: GraphBuilder, *inputs: Value, **_: Any) -> Value:
        return graph.each(on_booleans if on_booleans and inputs[0].dtype == bool else operator, *inputs)

    return rule


def _comparison(operator: str) -> Callable[..., Value]:
    return lambda graph, a, b, **_: graph.each(operator, a, b, dtype=bool)


# By the parameter that holds what is called.
_CALLS = {
    **dict.fromkeys(["jit", "pjit", "checkpoint", "remat2"], "jaxpr"),
    **dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
}
_UNCHANGED = ("copy", "device_put", "name", "optimization_barrier", "sharding_constraint", "stop_gradient")
# These take a value with its broadcasts put off, and leave it so.
_VIEWS: dict[str, Callable[..., Value]] = {
    "broadcast_in_dim": _broadcast,
    "convert_element_type": lambda graph, result, x, **_: arithmetic.cast(graph, x, result.dtype),
    "dim_as_value": lambda graph, result, dim: graph.size(dim),
    "iota": lambda graph, result, dimension, **_: graph.cast(graph.iota(result.shape, dimension), result.dtype),
    "platform_index": lambda graph, result, **_: graph.constant(0),
    "transpose": lambda graph, result, x, permutation: graph.transpose(x, permutation),
}
_SAME_NAME = "abs acos add asin atan ceil cos cosh erf exp floor log mul neg sign sin sinh sqrt sub tan tanh"
_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name: _plain(name.capitalize()) for name in _SAME_NAME.split()},
    **{name: _plain(f"Bitwise{name.capitalize()}", name.capitalize()) for name in ("and", "not", "or", "xor")},
    "add_any": _plain("Add"),
    "max": _plain("Max", "Or"),
    "min": _plain("Min", "And"),
    "pow": _plain("Pow"),
    "eq": _comparison("Equal"),
    "ge": _comparison("GreaterOrEqual"),
    "gt": _comparison("Greater"),
    "le": _comparison("LessOrEqual"),
    "lt": _comparison("Less"),
    "ne": lambda graph, a, b, **_: graph.each("Not", graph.each("Equal", a, b, dtype=bool)),
    "clamp": lambda graph, low, x, high, **_: graph.each("Min", graph.each("Max", x, low), high),
    "div": arithmetic.quotient,
    "erfc": arithmetic.erfc,
    "expm1": arithmetic.expm1,
    "integer_pow": _whole_power,
    "is_finite": lambda graph, x, **_: graph.each("Less", graph.each("Abs", x), math.inf, dtype=bool),
    "log1p": arithmetic.log1p,
    "logistic": arithmetic.logistic,
    "rem": arithmetic.remainder,
    "rsqrt": lambda graph, x, **_: graph.each("Reciprocal", graph.each("Sqrt", x)),
    "select_n": _select,
    "square": lambda graph, x, **_: graph.each("Mul", x, x),
}
_RULES: dict[str, Callable[..., Any]] = {
    "argmax": partial(_best_place, "ArgMax"),
    "argmin": partial(_best_place, "ArgMin"),
    "concatenate": _concatenate,
    "cummax": _running_maximum,
    "cumsum": lambda graph, _, x, axis, reverse: graph.add("CumSum", [x, graph.size(axis)], x.shape, reverse=reverse),
    "dot_general": _product,
    "dynamic_slice": dynamic_slice,
    "gather": gather,
    "onnx_operator": _onnx_operator,
    "pad": _pad,
    "reduce_and": partial(_reduce, "ReduceMin"),
    "reduce_max": partial(_reduce, "ReduceMax"),
    "reduce_min": partial(_reduce, "ReduceMin"),
    "reduce_or": partial(_reduce, "ReduceMax"),
    "reduce_prod": partial(_reduce, "ReduceProd"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    "reshape": _reshape,
    "rev": _reverse,
    "scan": _scan,
    "scatter": partial(scatter, "none"),
    "scatter-add": partial(scatter, "add"),
    "scatter-max": partial(scatter, "max"),
    "scatter-min": partial(scatter, "min"),
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, result, x, **_: graph.reshape(x, result.shape),
    "stack": _stack,
    "tile": lambda graph, result, x, reps: graph.add("Tile", [x, graph.sizes(reps)], result.shape),
    "top_k": _top_k,
    "unstack": _unstack,
}
