"""An ONNX graph while it is built. Equal nodes are made once, views of views collapse, and unused nodes are dropped."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Each size is a whole number, or one of JAX's symbolic dimensions.
Shape = tuple[Any, ...]

_OPSET, _IR_VERSION = 20, 9
# A protocol buffer holds at most 2 GiB, so more weights than this go in a file beside it.
_MOST_INLINE_BYTES = 2_000_000_000
_SMALL_BYTES = 1024
# ONNX Runtime maps weights from a file where they start at a multiple of this.
_ALIGNMENT = 65536
_WIDENED = {"int32": "int64", "bfloat16": "float32", "float16": "float32"}
_SIZE_OPERATORS = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow", "max": "Max", "min": "Min"}


@dataclass(eq=False)
class Value:
    name: str
    shape: Shape
    dtype: np.dtype
    node: "Node | None" = None
    array: np.ndarray | None = None

    def made_by(self, operator: str) -> bool:
        return self.node is not None and self.node.operator == operator

    @property
    def source(self) -> "Value":
        """Its node's first input."""
        assert self.node is not None
        return self.node.inputs[0]


@dataclass(eq=False)
class Node:
    operator: str
    inputs: Sequence[Value]
    attributes: Mapping[str, Any]
    outputs: list[Value] = field(default_factory=list)


def onnx_dtype(dtype: Any) -> np.dtype:
    """JAX's whole numbers become int64, as ONNX's indices and sizes are. A CPU has few operators for short floats."""
    return np.dtype(_WIDENED.get(np.dtype(dtype).name, dtype))


def is_static(shape: Shape) -> bool:
    return all(isinstance(size, int | np.integer) for size in shape)


class GraphBuilder:
    """The whole program; or, with a `parent` whose values it may read, a branch or a loop's body."""

    def __init__(self, parent: "GraphBuilder | None" = None) -> None:
        self.inputs: list[Value] = []
        self.outputs: list[Value] = []
        self.nodes: list[Node] = []
        self.numbers: count[int] = count() if parent is None else parent.numbers
        self.constants: dict[Any, Any] = {} if parent is None else parent.constants
        self.free_sizes: dict[str, Value] = {} if parent is None else parent.free_sizes
        self._made: dict[Any, list[Value]] = {}

    def input(self, shape: Shape, dtype: Any, name: str | None = None) -> Value:
        self.inputs.append(Value(name=name or self._name(), shape=tuple(shape), dtype=onnx_dtype(dtype)))
        return self.inputs[-1]

    def output(self, value: Value, name: str | None = None) -> None:
        self.outputs.append(Value(name or self._name(), value.shape, value.dtype))
        self.outputs[-1].node = Node(operator="Identity", inputs=[value], attributes={}, outputs=[self.outputs[-1]])
        self.nodes.append(self.outputs[-1].node)

    def constant(self, given: Any, dtype: Any = None) -> Value:
        array = np.asarray(given, dtype)
        array = array.astype(onnx_dtype(array.dtype), copy=False)
        key = (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _SMALL_BYTES else id(given)
        # `given` is kept, so that no other array gets its id.
        return self.constants.setdefault(key, (Value(self._name(), array.shape, array.dtype, array=array), given))[0]

    def add_node(
        self, operator: str, inputs: Sequence[Value], results: Sequence[tuple[Shape, Any]], **attributes: Any
    ) -> list[Value]:
        key = (operator, *inputs, *attributes.items(), *(tuple(shape) for shape, _ in results))
        if key not in self._made:
            node = Node(operator, inputs, attributes)
            node.outputs = [
                Value(name=self._name(), shape=tuple(shape), dtype=onnx_dtype(dtype), node=node)
                for shape, dtype in results
            ]
            self.nodes.append(node)
            self._made[key] = node.outputs
        return self._made[key]

    def add(self, operator: str, inputs: Sequence[Value], shape: Shape, dtype: Any = None, **attributes: Any) -> Value:
        """A node with one result, by default of its first input's dtype."""
        return self.add_node(operator, inputs, [(shape, dtype or inputs[0].dtype)], **attributes)[0]

    def each(self, operator: str, *operands: Value | float, dtype: Any = None, **attributes: Any) -> Value:
        """An operator on each element, of operands that broadcast. A plain number takes the last array's dtype."""
        like = [operand for operand in operands if isinstance(operand, Value)][-1]
        inputs = [x if isinstance(x, Value) else self.constant(x, like.dtype) for x in operands]
        arrays = [x for x in inputs if x.array is None or x.array.size > 1]
        shape = max((x.shape for x in inputs), key=len)
        for x in arrays:
            shape = tuple(own if size == 1 else size for size, own in zip(shape, x.shape or shape, strict=True))
        inputs = [x if x in arrays else self.reshape(x, ()) for x in inputs]
        # Done before a reshape, it lets that one cancel against the next.
        if all(x.made_by("Reshape") for x in arrays) and len({(x.shape, x.source.shape) for x in arrays}) == 1:
            sources = [x.source if x in arrays else x for x in inputs]
            return self.reshape(self.each(operator, *sources, dtype=dtype, **attributes), shape)
        own_shape = shape if any(x.shape for x in inputs) else ()
        return self.reshape(self.add(operator, inputs, own_shape, dtype or like.dtype, **attributes), shape)

    def cast(self, x: Value, dtype: Any) -> Value:
        dtype = onnx_dtype(dtype)
        if x.dtype == dtype:
            return x
        if x.array is not None:
            return self.constant(x.array.astype(dtype))
        return self.each("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        shape = tuple(shape)
        x = x.source if x.made_by("Reshape") and x.shape != shape else x
        if x.shape == shape:
            return x
        if x.array is not None:
            return self._view(x, np.reshape, shape)
        free = [not is_static((size,)) for size in shape]
        sizes = [-1 if is_free and sum(free) == 1 else size for size, is_free in zip(shape, free, strict=True)]
        return self.add("Reshape", [x, self.sizes(sizes)], shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """Axes of size 1 are set aside, since moving those moves no data."""
        shape = tuple(x.shape[axis] for axis in order)
        if x.array is not None:
            return self._view(x, np.transpose, tuple(order))
        kept = [axis for axis, size in enumerate(x.shape) if size != 1]
        order = [kept.index(axis) for axis in order if axis in kept]
        x = self.reshape(x, [x.shape[axis] for axis in kept])
        if x.node is not None and x.made_by("Transpose"):
            earlier = x.node.attributes["perm"]
            x, order = x.source, [earlier[axis] for axis in order]
        if order != sorted(order):
            x = self.add("Transpose", [x], tuple(x.shape[axis] for axis in order), perm=tuple(order))
        return self.reshape(x, shape)

    def expand(self, x: Value, shape: Shape) -> Value:
        if x.shape == tuple(shape):
            return x
        if x.array is not None and is_static(shape) and np.prod(shape) <= _SMALL_BYTES:
            return self._view(x, np.broadcast_to, tuple(shape))
        wanted = [1 if size == own else size for size, own in zip(shape, x.shape, strict=True)]
        return self.add("Expand", [x, self.sizes(wanted)], shape)

    def slice(self, x: Value, axis: int, start: Any, size: Any, step: int = 1) -> Value:
        """`start` may be a value, [1]."""
        if size == x.shape[axis] and step == 1:
            return x
        start = start if isinstance(start, Value) else self.sizes([start])
        end = self.each("Add", start, self.sizes([(size - 1) * step + 1]))
        shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
        return self.add("Slice", [x, start, end, self.sizes([axis]), self.sizes([step])], shape)

    def iota(self, shape: Shape, axis: int) -> Value:
        """Counts along one axis, and has size 1 in the others."""
        size = shape[axis]
        line = self.add("Range", [self.constant(0), self.size(size), self.constant(1)], (size,))
        return self.reshape(line, [size if other == axis else 1 for other in range(len(shape))])

    def read_sizes(self, x: Value) -> None:
        """Takes from an input each free dimension that no earlier one gave."""
        for axis, size in enumerate(x.shape):
            if str(size).isidentifier() and str(size) not in self.free_sizes:
                self.free_sizes[str(size)] = self.add("Shape", [x], (1,), np.int64, start=axis, end=axis + 1)

    def size(self, size: Any) -> Value:
        return self.reshape(self.sizes([size]), ())

    def sizes(self, shape: Sequence[Any]) -> Value:
        if is_static(tuple(shape)):
            return self.constant(list(shape), np.int64)
        # A symbolic dimension's printed form is its only public one.
        parts = [self._computed(ast.parse(str(size).replace("^", "**"), mode="eval").body) for size in shape]
        return parts[0] if len(parts) == 1 else self.add("Concat", parts, (len(parts),), axis=0)

    def _computed(self, formula: ast.expr) -> Value:
        match formula:
            case ast.Constant(number):
                return self.constant([number], np.int64)
            case ast.Name(name):
                return self.free_sizes[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self.each("Neg", self._computed(operand))
            case ast.BinOp(left, operator, right):
                return self.each(_SIZE_OPERATORS[type(operator)], self._computed(left), self._computed(right))
            case ast.Call(ast.Name("mod" | "floordiv" as name), [left, right]):
                dividend, divisor = self._computed(left), self._computed(right)
                rest = self.each("Mod", dividend, divisor)
                return rest if name == "mod" else self.each("Div", self.each("Sub", dividend, rest), divisor)
            case ast.Call(ast.Name(name), operands):
                return reduce(lambda a, b: self.each(_SIZE_OPERATORS[name], a, b), map(self._computed, operands))
        raise NotImplementedError(f"the size {ast.unparse(formula)} has no counterpart in ONNX")

    def _view(self, x: Value, view: Callable[..., Any], argument: Shape) -> Value:
        if (x, view, argument) not in self.constants:
            self.constants[x, view, argument] = self.constant(view(x.array, argument))
        return self.constants[x, view, argument]

    def _name(self) -> str:
        return f"v{next(self.numbers)}"


def save(graph: GraphBuilder, file: Path) -> None:
    """Weights that do not fit go in a second file, whose name ends in ".data"."""
    used: dict[Value, None] = {}
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(_proto(graph, used), opset_imports=opsets, ir_version=_IR_VERSION)
    arrays = {value.name: value.array for value in used if value.array is not None}
    is_large = sum(array.nbytes for array in arrays.values()) > _MOST_INLINE_BYTES
    beside = file.with_name(f"{file.name}.data")
    beside.unlink(missing_ok=True)
    for name, array in arrays.items():
        is_external = is_large and array.nbytes > _SMALL_BYTES
        tensor = _appended(array, name, beside) if is_external else numpy_helper.from_array(array, name)
        model.graph.initializer.append(tensor)
    file.write_bytes(model.SerializeToString())


def _appended(array: np.ndarray, name: str, file: Path) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    with file.open("ab") as stream:
        stream.write(bytes(-stream.tell() % _ALIGNMENT))
        for key, value in {"location": file.name, "offset": stream.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        stream.write(np.ascontiguousarray(array).data)
    return tensor


def _proto(graph: GraphBuilder, used: dict[Value, None]) -> onnx.GraphProto:
    """Adds to `used` all that it reads. That is a dictionary for its order, so that equal graphs give equal files."""
    used.update(dict.fromkeys(graph.outputs))
    nodes = []
    for node in reversed(graph.nodes):
        if any(output in used for output in node.outputs):
            used.update(dict.fromkeys(node.inputs))
            attributes = {
                key: _proto(x, used) if isinstance(x, GraphBuilder) else x for key, x in node.attributes.items()
            }
            inputs, outputs = ([value.name for value in values] for values in (node.inputs, node.outputs))
            nodes.append(helper.make_node(node.operator, inputs, outputs, **attributes))
    return helper.make_graph(nodes[::-1], "graph", [*map(_declared, graph.inputs)], [*map(_declared, graph.outputs)])


def _declared(value: Value) -> onnx.ValueInfoProto:
    shape = [int(size) if is_static((size,)) else str(size) for size in value.shape]
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
