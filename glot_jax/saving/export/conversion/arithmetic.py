"""Operations whose nearest ONNX operator differs from JAX: at tiny values, at NaN, or at a zero divisor."""

import math
from typing import Any

import numpy as np

from glot_jax.saving.export.conversion.builder import GraphBuilder, Value

# Past every float32, and short of float64's infinity.
_HUGE = 1e300
# From here on, 1 − erf has lost digits, and this many terms of erfc's continued fraction have them all.
_ERFC_TAIL, _ERFC_TERMS = 1.5, 20


def log1p(graph: GraphBuilder, x: Value, **_: Any) -> Value:
    """log(u) − ((u − 1) − x) / u, for u = 1 + x. The second term puts back what the sum rounded away."""
    total = graph.each("Add", x, 1)
    plain = graph.each("Log", total)
    lost = graph.each("Sub", graph.each("Sub", total, 1), x)
    mended = graph.each("Sub", plain, graph.each("Div", lost, total))
    return graph.each("Where", _is_small(graph, x), mended, plain)


def expm1(graph: GraphBuilder, x: Value, **_: Any) -> Value:
    """Near zero it is 2t / (1 − t), for t = tanh(x / 2)."""
    tanh = graph.each("Tanh", graph.each("Mul", x, 0.5))
    near_zero = graph.each("Div", graph.each("Mul", tanh, 2), graph.each("Sub", 1, tanh))
    return graph.each("Where", _is_small(graph, x), near_zero, graph.each("Sub", graph.each("Exp", x), 1))


def erfc(graph: GraphBuilder, x: Value, **_: Any) -> Value:
    """In the tail it is exp(−x²) / √π / (x + ½ / (x + 1 / (x + 1½ / (x + …))))."""
    fraction = x
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = graph.each("Add", x, graph.each("Div", term / 2, fraction))
    bell = graph.each("Exp", graph.each("Neg", graph.each("Mul", x, x)))
    tail = graph.each("Div", bell, graph.each("Mul", fraction, math.sqrt(math.pi)))
    is_tail = graph.each("Greater", x, _ERFC_TAIL, dtype=bool)
    return graph.each("Where", is_tail, tail, graph.each("Sub", 1, graph.each("Erf", x)))


def logistic(graph: GraphBuilder, x: Value, **_: Any) -> Value:
    """The operator Sigmoid gives 0 below −18."""
    return graph.each("Reciprocal", graph.each("Add", graph.each("Exp", graph.each("Neg", x)), 1))


def quotient(graph: GraphBuilder, a: Value, b: Value, **_: Any) -> Value:
    """A whole number over zero is −1 in JAX, and an error in ONNX Runtime."""
    if not _may_be_whole_zero(b):
        return graph.each("Div", a, b)
    is_zero, divisor = _without_zeros(graph, b)
    return graph.each("Where", is_zero, graph.constant(np.array(-1).astype(a.dtype)), graph.each("Div", a, divisor))


def remainder(graph: GraphBuilder, a: Value, b: Value, **_: Any) -> Value:
    """That of a whole number over zero is the number."""
    if not _may_be_whole_zero(b):
        return graph.each("Mod", a, b, fmod=1)
    is_zero, divisor = _without_zeros(graph, b)
    return graph.each("Where", is_zero, a, graph.each("Mod", a, divisor, fmod=1))


def cast(graph: GraphBuilder, x: Value, dtype: np.dtype) -> Value:
    """To a whole number, JAX takes NaN as 0, and a float that is out of range as the nearest bound."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return graph.cast(x, dtype)
    bounds, x = np.iinfo(dtype), graph.cast(x, np.float64)
    return graph.cast(_clipped(graph, x, bounds.min, bounds.max, nan=0), dtype)


def zero_or_nan(graph: GraphBuilder, x: Value) -> Value:
    """The operators that reduce to a maximum or a minimum pass over NaN. Adding the sum of these puts it back."""
    return graph.each("Min", graph.each("Abs", x), 0)


def ranking_keys(graph: GraphBuilder, x: Value, nan: float) -> Value:
    """Numbers in the same order, among which NaN is alone at one end: `nan` is plus or minus infinity."""
    keys = graph.cast(x, np.float64)
    return _clipped(graph, keys, -_HUGE, _HUGE, nan) if x.dtype.kind == "f" else keys


def _clipped(graph: GraphBuilder, x: Value, low: float, high: float, nan: float) -> Value:
    clipped = graph.each("Min", graph.each("Max", x, low), high)
    return graph.each("Where", graph.each("IsNaN", x, dtype=bool), nan, clipped)


def _is_small(graph: GraphBuilder, x: Value) -> Value:
    return graph.each("Less", graph.each("Abs", x), 0.5, dtype=bool)


def _may_be_whole_zero(x: Value) -> bool:
    return x.dtype.kind in "iu" and (x.array is None or not x.array.all())


def _without_zeros(graph: GraphBuilder, x: Value) -> tuple[Value, Value]:
    """Where the zeros are, and the numbers with ones in their place."""
    is_zero = graph.each("Equal", x, 0, dtype=bool)
    return is_zero, graph.each("Where", is_zero, 1, x)
