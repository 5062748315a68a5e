"""Finds softmax, layer normalisation, GELU and SiLU among the operations that spell them out. Each has an operator."""

import math
from typing import Any

from glot_jax.saving.export.conversion.builder import GraphBuilder, Value

# A tuple is an operator and its inputs, a number is that constant, and a string names any value.
Pattern = tuple[Any, ...] | float | str

_MAXIMUM = ("Add", ("ReduceMax", "x", "axes"), ("ReduceSum", ("Min", ("Abs", "x"), 0.0), "axes"))
_EXPONENTIALS = ("Exp", ("Sub", "x", ("Max", -math.inf, _MAXIMUM)))
_SOFTMAX = ("Div", _EXPONENTIALS, ("ReduceSum", _EXPONENTIALS, "axes"))

_CENTRED = ("Sub", "x", ("Div", ("ReduceSum", "x", "axes"), "width"))
_VARIANCE = ("Div", ("ReduceSum", ("Mul", _CENTRED, _CENTRED), "axes"), "width")
_NORM = ("Mul", _CENTRED, ("Mul", ("Reciprocal", ("Sqrt", ("Add", _VARIANCE, "epsilon"))), "scale"))
_SHIFTED_NORM = ("Add", ("LayerNormalization", "x", "scale"), "bias")

_CUBIC = ("Add", "x", ("Mul", 0.044715, ("Mul", ("Mul", "x", "x"), "x")))
_GELUS = {
    "none": ("Mul", ("Mul", 0.5, "x"), ("Add", 1.0, ("Erf", ("Mul", "x", 0.5**0.5)))),
    "tanh": ("Mul", "x", ("Mul", 0.5, ("Add", 1.0, ("Tanh", ("Mul", (2 / math.pi) ** 0.5, _CUBIC))))),
}
_SILU = ("Mul", "x", ("Reciprocal", ("Add", ("Exp", ("Neg", "x")), 1.0)))


def fused(graph: GraphBuilder, value: Value) -> Value:
    """The same value, by one operator if it ends one of the patterns."""
    if value.made_by("Reshape"):
        return graph.reshape(fused(graph, value.source), value.shape)
    for approximate, pattern in _GELUS.items():
        if found := _match(value, pattern):
            return graph.add("Gelu", [found["x"]], value.shape, approximate=approximate)
    if found := _match(value, _SILU):
        return graph.each("Mul", found["x"], graph.each("Sigmoid", found["x"]))
    if (found := _match(value, _SOFTMAX)) and _number(found["axes"]) is not None:
        return graph.add("Softmax", [found["x"]], value.shape, axis=_number(found["axes"]))
    if found := _match(value, _NORM):
        x, epsilon = found["x"], _number(found["epsilon"])
        is_by_rows = (_number(found["axes"]), _number(found["width"])) == (len(x.shape) - 1, x.shape[-1])
        if is_by_rows and epsilon is not None and _is_one_row(found["scale"], x):
            scale = graph.reshape(found["scale"], x.shape[-1:])
            return graph.add("LayerNormalization", [x, scale], x.shape, epsilon=epsilon)
    if (found := _match(value, _SHIFTED_NORM)) and _is_one_row(found["bias"], value):
        norm, bias = value.source.node, graph.reshape(found["bias"], value.shape[-1:])
        assert norm is not None
        return graph.add(norm.operator, [*norm.inputs, bias], value.shape, **norm.attributes)
    return value


def _match(value: Value, pattern: Pattern) -> dict[str, Value]:
    """The values that the pattern names; none if it does not fit."""
    found: dict[str, Value] = {}

    def fits(value: Value, pattern: Pattern) -> bool:
        if isinstance(pattern, str):
            return found.setdefault(pattern, value) is value
        if not isinstance(pattern, tuple):
            return (number := _number(value)) is not None and math.isclose(number, pattern, rel_tol=1e-6)
        operator, *inputs = pattern
        node = value.node
        if node is None or (node.operator, len(node.inputs)) != (operator, len(inputs)):
            return False
        return all(map(fits, node.inputs, inputs))

    return found if fits(value, pattern) else {}


def _number(value: Value) -> Any:
    return value.array.item() if value.array is not None and value.array.size == 1 else None


def _is_one_row(row: Value, x: Value) -> bool:
    return row.shape == (*[1] * (len(x.shape) - 1), x.shape[-1])
