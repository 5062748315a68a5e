"""XLA's gather and scatter in ONNX's terms: the axes that are indexed become one, and each index one number."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from glot_jax.saving.export.conversion.arithmetic import zero_or_nan
from glot_jax.saving.export.conversion.builder import GraphBuilder, Shape, Value


def gather(graph: GraphBuilder, result: Any, x: Value, indices: Value, **params: Any) -> Value:
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    starts = _columns(graph, indices, numbers.start_index_map)
    starts |= _counters(graph, indices, numbers.operand_batching_dims, numbers.start_indices_batching_dims)
    # A slice as long as its axis can start only at 0.
    starts = {axis: start for axis, start in starts.items() if axis in dropped or sizes[axis] != x.shape[axis]}
    for axis in [axis for axis in starts if sizes[axis] != 1]:
        if math.prod(indices.shape[:-1]) != 1:
            raise NotImplementedError("a gather of several slices has no counterpart in ONNX")
        x = _slice_from(graph, x, axis, starts.pop(axis), sizes[axis])
    others = [axis for axis in range(len(x.shape)) if axis not in starts]
    for axis in others:
        x = graph.slice(x, axis, 0, sizes[axis])
    if not starts:
        shape = [size for axis, size in enumerate(x.shape) if axis not in dropped]
        shape = [shape.pop(0) if axis in numbers.offset_dims else 1 for axis in range(result.ndim)]
        return graph.reshape(x, shape)

    places, is_inside = _places(graph, starts, x.shape, indices.shape[:-1])
    rows = graph.reshape(graph.transpose(x, [*starts, *others]), _as_rows(x.shape, list(starts), others))
    found = graph.add("Gather", [rows, places], (*places.shape, *rows.shape[1:]))
    if params["mode"] == GatherScatterMode.FILL_OR_DROP:
        is_inside = graph.reshape(is_inside, (*is_inside.shape, *[1] * len(others)))
        found = where(graph, is_inside, found, graph.constant(params["fill_value"], x.dtype))
    order = [axis for axis in range(result.ndim) if axis not in numbers.offset_dims] + list(numbers.offset_dims)
    return graph.transpose(graph.reshape(found, [result.shape[axis] for axis in order]), np.argsort(order).tolist())


def scatter(
    reduction: str, graph: GraphBuilder, result: Any, x: Value, indices: Value, updates: Value, **params: Any
) -> Value:
    """Through ScatterElements, since ONNX Runtime's ScatterND divides repeated indices among threads."""
    numbers = params["dimension_numbers"]
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    others = [axis for axis in range(len(x.shape)) if axis not in dropped]
    if [updates.shape[axis] for axis in numbers.update_window_dims] != [x.shape[axis] for axis in others]:
        raise NotImplementedError("a scatter of slices has no counterpart in ONNX")
    starts = dict.fromkeys(dropped, graph.constant(0)) | _columns(graph, indices, numbers.scatter_dims_to_operand_dims)
    starts |= _counters(graph, indices, numbers.operand_batching_dims, numbers.scatter_indices_batching_dims)
    order = [*sorted(dropped), *others]
    count, *row = _as_rows(x.shape, dropped, others)

    places, is_inside = _places(graph, {axis: starts[axis] for axis in sorted(dropped)}, x.shape, indices.shape[:-1])
    if params["mode"] != GatherScatterMode.CLIP:
        places = graph.each("Where", is_inside, places, graph.size(count))
    listed = [axis for axis in range(len(updates.shape)) if axis not in numbers.update_window_dims]
    shape = (math.prod(places.shape), math.prod(row))
    updates = graph.reshape(graph.transpose(updates, [*listed, *numbers.update_window_dims]), shape)
    places = graph.expand(graph.reshape(places, (shape[0], 1)), shape)
    rows = graph.reshape(graph.transpose(x, order), (count, shape[1]))
    # What is to be dropped goes to one more row.
    spare = graph.expand(graph.constant([[0]], x.dtype), (1, shape[1]))
    rows = graph.add("Concat", [rows, spare], (count + 1, shape[1]), axis=0)
    scattered = graph.add("ScatterElements", [rows, places, updates], rows.shape, reduction=reduction)
    if reduction in ("max", "min") and x.dtype.kind == "f":
        scattered = graph.each("Add", scattered, zero_or_nan(graph, rows))
        nans = zero_or_nan(graph, updates)
        scattered = graph.add("ScatterElements", [scattered, places, nans], rows.shape, reduction="add")
    rows = graph.slice(scattered, 0, 0, count)
    return graph.transpose(graph.reshape(rows, [x.shape[axis] for axis in order]), np.argsort(order).tolist())


def dynamic_slice(graph: GraphBuilder, result: Any, x: Value, *starts: Value, **params: Any) -> Value:
    for axis, size in enumerate(result.shape):
        x = _slice_from(graph, x, axis, starts[axis], size)
    return x


def where(graph: GraphBuilder, condition: Value, chosen: Value, otherwise: Value) -> Value:
    if chosen.dtype != bool:
        return graph.each("Where", condition, chosen, otherwise)
    # ONNX Runtime's Where takes no booleans.
    unchosen = graph.each("And", graph.each("Not", condition), otherwise)
    return graph.each("Or", graph.each("And", condition, chosen), unchosen)


def _slice_from(graph: GraphBuilder, x: Value, axis: int, start: Value, size: Any) -> Value:
    return graph.slice(x, axis, graph.reshape(_clipped(graph, start, x.shape[axis] - size), (1,)), size)


def _columns(graph: GraphBuilder, indices: Value, axes: Sequence[int]) -> dict[int, Value]:
    """For each of the operand's axes that the indices name, its index."""
    last = len(indices.shape) - 1
    columns = (graph.slice(graph.cast(indices, np.int64), last, column, 1) for column in range(len(axes)))
    return {axis: graph.reshape(column, indices.shape[:-1]) for axis, column in zip(axes, columns, strict=True)}


def _counters(graph: GraphBuilder, indices: Value, axes: Sequence[int], index_axes: Sequence[int]) -> dict[int, Value]:
    """Likewise for the axes that the operand shares with the indices."""
    return {axis: graph.iota(indices.shape[:-1], own) for axis, own in zip(axes, index_axes, strict=True)}


def _places(graph: GraphBuilder, starts: dict[int, Value], sizes: Shape, shape: Shape) -> tuple[Value, Value]:
    """The nearest place along those axes laid end to end, and whether the indices are within their bounds."""
    places = graph.constant(0)
    checks: list[Value] = []
    for axis, start in starts.items():
        clipped = _clipped(graph, start, sizes[axis] - 1)
        places = graph.each("Add", graph.each("Mul", places, graph.size(sizes[axis])), clipped) if checks else clipped
        checks.append(graph.each("Equal", start, clipped, dtype=bool))
    is_inside = reduce(partial(graph.each, "And"), checks or [graph.constant(True)])
    return graph.expand(graph.reshape(places, places.shape or [1] * len(shape)), shape), is_inside


def _clipped(graph: GraphBuilder, index: Value, highest: Any) -> Value:
    return graph.each("Min", graph.each("Max", index, 0), graph.size(highest))


def _as_rows(shape: Shape, indexed: Sequence[int], others: Sequence[int]) -> Shape:
    return (math.prod(shape[axis] for axis in indexed), *(shape[axis] for axis in others))
