"""Writing an ONNX graph as array code: each operation on a `Value` adds a node."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from diffident.core.packing import narrowest

ML, RUNTIME = "ai.onnx.ml", "com.microsoft"
_VERSIONS = {"": 20, ML: 4, RUNTIME: 1}
_IR_VERSION = 9
_END = np.iinfo(np.int64).max

Shape = Sequence[int | str | None]
type Operand = Value | ArrayLike
type Index = Operand | slice | None


def _onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def tensor(array: np.ndarray, name: str = "") -> onnx.TensorProto:
    """Small whole numbers go in the field that takes a byte or two for each."""
    if array.dtype == np.int64 and array.size > 1 and array.min() >= 0 and array.max() < 1 << 42:
        return helper.make_tensor(name, onnx.TensorProto.INT64, array.shape, array.ravel().tolist())
    if array.dtype == object:
        texts = [text.encode() for text in array.ravel()]
        return onnx.TensorProto(name=name, data_type=onnx.TensorProto.STRING, dims=array.shape, string_data=texts)
    return numpy_helper.from_array(array, name)


def _operator(
    kind: str, result: DTypeLike | None = None, *, reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        pair = self, self.like(other)
        return self.graph.op(kind, *(pair[::-1] if reflected else pair), dtype=result)

    return apply


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Numbers and arrays that meet it take its type; other values are never converted."""

    graph: Graph
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array * value` comes here

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __floordiv__ = _operator("Div")  # for whole numbers that are not negative
    __mod__, __matmul__ = _operator("Mod"), _operator("MatMul")
    __lt__, __le__ = _operator("Less", bool), _operator("LessOrEqual", bool)
    __gt__, __ge__ = _operator("Greater", bool), _operator("GreaterOrEqual", bool)
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("BitwiseXor")
    equals, at_least, at_most = _operator("Equal", bool), _operator("Max"), _operator("Min")

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def op(
        self, kind: str, *others: Operand, dtype: DTypeLike | None = None, domain: str = "", **attributes: object
    ) -> Value:
        return self.graph.op(kind, self, *others, dtype=dtype, domain=domain, **attributes)

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __abs__(self) -> Value:
        return self.op("Abs")

    def __invert__(self) -> Value:
        return self.op("Not")

    def __lshift__(self, bits: Operand) -> Value:
        return self.op("BitShift", self.like(bits), direction="LEFT")

    def __rshift__(self, bits: Operand) -> Value:
        return self.op("BitShift", self.like(bits), direction="RIGHT")

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Value:
        """Per axis: a slice, None, or positions. A mask picks along the first axis."""
        value, axis = self, 0
        for part in key if isinstance(key, tuple) else (key,):
            if part is None:
                value = value.op("Unsqueeze", [axis])
            elif isinstance(part, Value) and part.dtype == bool:
                value = value.op("Compress", part, axis=axis)
            elif not isinstance(part, slice):
                value = value.op("Gather", part if isinstance(part, Value) else np.asarray(part, np.int64), axis=axis)
            elif part != slice(None):
                ends = [self.graph.shape(end) for end in (part.start or 0, _END if part.stop is None else part.stop)]
                value = value.op("Slice", *ends, [axis])
            axis += not isinstance(part, int)
        return value

    def take(self, positions: Value) -> Value:
        """`self[positions]` for a flat tensor, which onnxruntime does several times faster this way."""
        return self.op("GatherElements", positions.op("Reshape", [-1])).op(
            "Reshape", positions.op("Shape"), allowzero=1
        )

    def astype(self, dtype: DTypeLike) -> Value:
        return self if self.dtype == dtype else self.op("Cast", dtype=dtype, to=_onnx_type(dtype))

    def reshape(self, *sizes: int | Value) -> Value:
        return self.op("Reshape", self.graph.shape(*sizes), allowzero=1)

    def expand(self, *sizes: int | Value) -> Value:
        return self.op("Expand", self.graph.shape(*sizes))

    def size(self, axis: int = 0) -> Value:
        return self.op("Shape", dtype=np.int64)[axis]

    def clip(self, low: Operand, high: Operand) -> Value:
        return self.at_least(low).at_most(high)

    def exp(self) -> Value:
        return self.op("Exp")

    def log(self) -> Value:
        return self.op("Log")

    def sqrt(self) -> Value:
        return self.op("Sqrt")

    def floor(self) -> Value:
        return self.op("Floor")

    def is_nan(self) -> Value:
        return self.op("IsNaN", dtype=bool)

    def sum(self, axis: int = 1) -> Value:
        """This and the other reductions keep their axis, with size 1."""
        return self.op("ReduceSum", [axis])

    def max(self, axis: int = 1) -> Value:
        return self.op("ReduceMax", [axis])

    def min(self, axis: int = 1) -> Value:
        return self.op("ReduceMin", [axis])

    def any(self) -> Value:
        return self.astype(np.int64).op("ReduceSum", keepdims=0) > 0

    def cumsum(self, axis: int = 0, *, exclusive: bool = False) -> Value:
        return self.astype(np.int64).op("CumSum", axis, exclusive=int(exclusive))

    def scatter(self, positions: Value, values: Value, reduction: str = "none") -> Value:
        """A copy with `values` put at `positions` of the first axis, or combined by "add", "min" or "max"."""
        return self.op("ScatterElements", positions, values, reduction=reduction)

    def matches(self, pattern: str) -> Value:
        return self.op("RegexFullMatch", dtype=bool, pattern=pattern)

    def position_among(self, keys: np.ndarray) -> Value:
        """Where each string or whole number is in `keys`, or -1."""
        return self.look_up(keys, np.arange(len(keys)), -1)

    def look_up(self, keys: np.ndarray, values: np.ndarray, default: int) -> Value:
        if not len(keys):
            return self.graph.constant(default).op("Expand", self.op("Shape", dtype=np.int64))
        tables = {"keys": keys.astype(self.dtype), "values": values.astype(np.int64), "default": np.array([default])}
        attributes = {f"{name}_tensor": tensor(array) for name, array in tables.items()}
        return self.op("LabelEncoder", dtype=np.int64, domain=ML, **attributes)

    def sorted(self) -> tuple[Value, Value]:
        """Of a flat tensor: its values in rising order, and where each was."""
        values, order = self.graph.node(
            "TopK", [self, self.graph.shape(self.size())], [self.dtype, np.int64], largest=0
        )
        return values, order

    def unique(self) -> tuple[Value, Value, Value, Value]:
        """Of a flat tensor: the distinct values, where each first is, which of them each entry is, and their counts."""
        distinct, first, codes, counts = self.graph.node("Unique", [self], [self.dtype, *[np.int64] * 3])
        return distinct, first, codes, counts


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    model = yes if isinstance(yes, Value) else no if isinstance(no, Value) else condition.graph.constant(yes)
    return condition.op("Where", model.like(yes), model.like(no), dtype=model.dtype)


def concat(parts: Sequence[Operand], axis: int) -> Value:
    model = next(part for part in parts if isinstance(part, Value))
    return model if len(parts) == 1 else model.graph.op("Concat", *map(model.like, parts), axis=axis)


def stack(parts: Sequence[Value]) -> Value:
    """Flat tensors as columns."""
    return concat([part[:, None] for part in parts], 1)


class Graph:
    """Nodes go into the innermost open `loop` or `either`. Equal nodes and constants are written once."""

    def __init__(self, taken_names: Sequence[str] = ()) -> None:
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in taken_names):
            self._prefix += "_"
        self._n_names = 0
        self._scopes: list[list[onnx.NodeProto]] = [[]]
        self._known: ChainMap[bytes, list[Value]] = ChainMap()
        self._constants: dict[bytes, Value] = {}
        self._initializers: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._domains = {""}
        self._undeducible: dict[str, onnx.ValueInfoProto] = {}  # outputs of operators that ONNX's checker lacks

    def _fresh(self, dtype: DTypeLike) -> Value:
        self._n_names += 1
        return Value(self, f"{self._prefix}{self._n_names}", np.dtype(dtype))

    def input(self, name: str, dtype: DTypeLike, shape: Shape, about: str) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), shape, about))
        return Value(self, name, np.dtype(dtype))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(values, dtype)
        written = tensor(array.astype(object) if array.dtype.kind in "UT" else array)
        key = written.SerializeToString()
        if key not in self._constants:
            self._constants[key] = self._fresh(helper.tensor_dtype_to_np_dtype(written.data_type))
            written.name = self._constants[key].name
            self._initializers.append(written)
        return self._constants[key]

    def compact(self, weights: np.ndarray, rows: Value | None = None) -> Value:
        """Floats, or some rows of them, as float64. The file holds them in the smallest type that is exact."""
        narrow, exponent = narrowest(weights.ravel())
        stored = self.constant(narrow.reshape(weights.shape))
        if rows is None:
            return self.once(lambda: stored.astype(float) * 2.0**exponent)
        return stored[rows].astype(float) * 2.0**exponent

    def once(self, build: Callable[[], Value]) -> Value:
        """Build from constants alone in the outermost graph, where a runtime computes it when it loads the file."""
        scopes, known = self._scopes, self._known
        self._scopes, self._known = scopes[:1], ChainMap(known.maps[-1])
        value = build()
        self._scopes, self._known = scopes, known
        return value

    def shape(self, *sizes: int | Value) -> Value:
        if len(known := [size for size in sizes if not isinstance(size, Value)]) == len(sizes):
            return self.constant(known, np.int64)
        return concat([size[None] if isinstance(size, Value) else [size] for size in sizes], 0)

    def full(self, fill: ArrayLike, *sizes: int | Value) -> Value:
        return self.constant(fill).expand(*sizes)

    def range(self, end: Value) -> Value:
        return self.op("Range", 0, end, 1)

    def node(
        self, kind: str, inputs: Sequence[Operand], dtypes: Sequence[DTypeLike], domain: str = "", **attributes: object
    ) -> list[Value]:
        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        node = helper.make_node(kind, names, [], domain=domain or None, name=str(attributes.pop("name", "")))
        node.attribute.extend(helper.make_attribute(key, value) for key, value in sorted(attributes.items()))
        key = node.SerializeToString()
        if key not in self._known:
            self._known[key] = [self._fresh(dtype) for dtype in dtypes]
            node.output.extend(value.name for value in self._known[key])
            self._scopes[-1].append(node)
            self._domains.add(domain)
            if domain == RUNTIME:
                self._undeducible[node.output[0]] = _described(self._known[key][0], None)
        return self._known[key]

    def op(
        self, kind: str, *inputs: Operand, dtype: DTypeLike | None = None, domain: str = "", **attributes: object
    ) -> Value:
        """A node with one output, of the type of its first input unless `dtype` is given."""
        first = inputs[0] if isinstance(inputs[0], Value) else self.constant(inputs[0])
        return self.node(kind, inputs, [first.dtype if dtype is None else dtype], domain, **attributes)[0]

    def refuse(self, is_bad: Value, problem: str) -> Value:
        """Zero, unless any of `is_bad` holds: the run then fails, in a node whose name says why."""
        return self.op("Gather", [0], is_bad.any().astype(np.int64), name=problem)

    def _subgraph(
        self, inputs: list[Value], build: Callable[[], Sequence[Value]]
    ) -> tuple[onnx.GraphProto, list[np.dtype]]:
        self._scopes.append([])
        self._known = self._known.new_child()
        outputs = [self._renamed(value, self._fresh(value.dtype).name) for value in build()]
        self._known = self._known.parents
        # A loop's first inputs, its count and its condition, are scalars.
        given = [_described(value, () if at < 2 else None) for at, value in enumerate(inputs)]
        body = self._close_scope("body", given, [_described(value, None) for value in outputs])
        return body, [value.dtype for value in outputs]

    def _close_scope(
        self, name: str, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        nodes = self._scopes.pop()
        notes = [self._undeducible[node.output[0]] for node in nodes if node.domain == RUNTIME]
        return helper.make_graph(nodes, name, inputs, outputs, value_info=notes)

    def _renamed(self, value: Value, name: str) -> Value:
        if name != value.name:
            self._scopes[-1].append(helper.make_node("Identity", [value.name], [name]))
        return Value(self, name, value.dtype)

    def either(self, condition: Value, build: Callable[[], Sequence[Value]], otherwise: Sequence[Value]) -> list[Value]:
        """What `build` returns, computed only if the scalar `condition` holds."""
        (yes, dtypes), (no, _) = self._subgraph([], build), self._subgraph([], lambda: otherwise)
        return self.node("If", [condition], dtypes, then_branch=yes, else_branch=no)

    def loop(
        self,
        n_turns: int | Value,
        carried: Sequence[Value],
        step: Callable[..., Sequence[Value | bool]],
    ) -> list[Value]:
        """`step(turn, *carried)` returns True or whether to go on, the new `carried`, then any values to stack."""
        turn, going, given = self._fresh(np.int64), self._fresh(bool), [self._fresh(each.dtype) for each in carried]

        def build() -> list[Value]:
            return [going if isinstance(each, bool) else each for each in step(turn, *given)]

        body, dtypes = self._subgraph([turn, going, *given], build)
        return self.node("Loop", [n_turns, True, *carried], dtypes[1:], body=body)

    def finish(self, outputs: dict[str, tuple[Value, Shape]]) -> onnx.ModelProto:
        described = [_described(self._renamed(value, name), shape) for name, (value, shape) in outputs.items()]
        graph = self._close_scope("diffident", self._inputs, described)
        graph.initializer.extend(self._initializers)
        _drop_unused(graph, set())
        versions = [helper.make_opsetid(domain, _VERSIONS[domain]) for domain in sorted(self._domains)]
        return helper.make_model(graph, opset_imports=versions, ir_version=_IR_VERSION)


def _described(value: Value, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, _onnx_type(value.dtype), shape)


def _drop_unused(graph: onnx.GraphProto, needed: set[str]) -> None:
    needed.update(output.name for output in graph.output)
    for at in reversed(range(len(graph.node))):
        node = graph.node[at]
        if needed.isdisjoint(node.output):
            del graph.node[at]
            continue
        needed.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_unused(attribute.g, needed)
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in needed:
            del graph.initializer[at]
