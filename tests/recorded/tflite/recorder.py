"""Writes .tflite files an operator at a time, and runs them in LiteRT."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import DTypeLike

from ..case import Case
from ..data import Array, ints

SOURCE = f"LiteRT {metadata.version('ai-edge-litert')}"
SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)

# The tables of options that are not named as their operator is.
TABLES = {
    r"\w+_POOL_2D": "Pool2D",
    r"CONV_3D_TRANSPOSE": "Conv3D",
    r"MEAN|SUM|REDUCE_(ALL|ANY|MAX|MIN|PROD)": "Reducer",
    r"L2_NORMALIZATION": "L2Norm",
    r"UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


@dataclass
class Tensor:
    """An operand or a result. It is an input of its graph if it has data and is no constant."""

    dtype: DTypeLike
    shape: Sequence[int] = ()
    data: Array | None = None
    is_constant: bool = False
    is_variable: bool = False
    scale: float | Sequence[float] | Array | None = None
    zero_point: int = 0
    axis: int = 0
    # Fields of the schema's table, which win over those above.
    fields: dict[str, Any] = field(default_factory=dict)


Operand = Tensor | Array | Sequence[Any] | float | None


def quantized(data: Array, scale: Any, zero_point: int = 0, axis: int = 0) -> Tensor:
    return Tensor(data.dtype, data.shape, data, scale=scale, zero_point=zero_point, axis=axis)


def codes(dtype: DTypeLike, *shape: int) -> Array:
    """Integers from the whole range of a type."""
    limits = np.iinfo(np.dtype(dtype).name)
    return ints(*shape, low=limits.min, high=limits.max, dtype=dtype)


def constant(x: Operand) -> Tensor:
    return replace(as_tensor(x), is_constant=True)


def result(dtype: DTypeLike, scale: float | None = None, zero_point: int = 0) -> Tensor:
    return Tensor(dtype, scale=scale, zero_point=zero_point)


def variable(like: Tensor, *shape: int) -> Tensor:
    return replace(like, shape=shape, data=None, is_variable=True)


def as_tensor(x: Operand) -> Tensor:
    """An array is an input, and a number or a list a constant of 32 bits."""
    if isinstance(x, Tensor):
        return x
    data = np.asarray(x)
    if isinstance(x, np.ndarray):
        return Tensor(data.dtype, data.shape, data)
    data = data.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[data.dtype.kind])
    return Tensor(data.dtype, data.shape, data, is_constant=True)


def options_of(operator: str, values: dict[str, Any]) -> tuple[str, int, Any] | None:
    """The union that has the operator's options, their tag in it, and their table."""
    names = (table for pattern, table in TABLES.items() if re.fullmatch(pattern, operator))
    wanted = f"{next(names, operator)}Options".replace("_", "").lower()
    for union in ["BuiltinOptions", "BuiltinOptions2"]:
        for name, tag in vars(getattr(schema, union)).items():
            if name.lower() == wanted:
                table = getattr(schema, f"{name}T")()
                fields = {each.lower(): each for each in vars(table)}
                for key, value in values.items():
                    key = "fusedactivationfunction" if key == "activation" else key
                    setattr(table, fields[key.replace("_", "")], value)
                return union, tag, table
    assert not values, f"{operator} has no options"
    return None


class Model:
    """Its first graph is the main one."""

    def __init__(self) -> None:
        self.file = schema.ModelT()
        self.file.version, self.file.buffers = 3, [schema.BufferT()]
        self.file.operatorCodes, self.file.subgraphs, self.file.signatureDefs = [], [], []
        self.main = Graph(self)

    def serialized(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def function(self, body: Callable[..., Sequence[Tensor]], *inputs: Operand) -> int:
        """The index of a new graph. `body` gets it, and inputs of the types that these have."""
        graph = Graph(self)
        arguments = [replace(as_tensor(x), data=None, is_constant=False) for x in inputs]
        graph.table.inputs = [graph.index(x) for x in arguments]
        graph.returns(*body(graph, *arguments))
        return graph.number

    def case(self, name: str, *outputs: Tensor, uses_default_kernels: bool = False) -> Case:
        self.main.returns(*outputs)
        model, inputs = self.serialized(), self.main.inputs
        return Case(
            name, model, inputs, run(interpreter(model, uses_default_kernels), inputs), SOURCE
        )


class Graph:
    def __init__(self, model: Model) -> None:
        self.model, self.table = model, schema.SubGraphT()
        self.number = len(model.file.subgraphs)
        self.table.tensors, self.table.operators = [], []
        self.table.inputs, self.table.outputs = [], []
        self.tensors: list[Tensor] = []
        self.inputs: dict[str, Array] = {}
        model.file.subgraphs.append(self.table)

    def index(self, operand: Operand) -> int:
        if operand is None:
            return -1
        tensor = as_tensor(operand)
        for position, known in enumerate(self.tensors):
            if known is tensor:
                return position
        table, position = schema.TensorT(), len(self.tensors)
        table.name = f"t{position}" if self.number == 0 else f"g{self.number}t{position}"
        table.type = getattr(schema.TensorType, np.dtype(tensor.dtype).name.upper())
        table.shape, table.isVariable = list(tensor.shape), tensor.is_variable
        if tensor.scale is not None:
            table.quantization = schema.QuantizationParametersT()
            table.quantization.scale = np.ravel(tensor.scale).tolist()
            table.quantization.zeroPoint = [tensor.zero_point] * np.size(tensor.scale)
            table.quantization.quantizedDimension = tensor.axis
        vars(table).update(tensor.fields)
        if tensor.data is not None and tensor.is_constant:
            table.buffer = len(self.model.file.buffers)
            self.model.file.buffers.append(schema.BufferT())
            self.model.file.buffers[-1].data = np.frombuffer(tensor.data.tobytes(), np.uint8)
        elif tensor.data is not None:
            self.inputs[table.name] = tensor.data
            self.table.inputs.append(position)
        self.tensors.append(tensor)
        self.table.tensors.append(table)
        return position

    def many(
        self, operator: str, operands: Sequence[Operand], results: Sequence[Tensor], **options: Any
    ) -> list[Tensor]:
        """`custom` has the options of a custom operator, and `intermediates` those of an LSTM."""
        code, table = schema.OperatorCodeT(), schema.OperatorT()
        if "custom" in options:
            code.builtinCode, code.customCode = schema.BuiltinOperator.CUSTOM, operator
            table.customOptions = list(options.pop("custom"))
        else:
            code.builtinCode = getattr(schema.BuiltinOperator, operator)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        table.opcodeIndex = len(self.model.file.operatorCodes)
        self.model.file.operatorCodes.append(code)
        outputs = [replace(each, data=None, is_constant=False) for each in results]
        table.inputs = [self.index(x) for x in operands]
        table.outputs = [self.index(y) for y in outputs]
        table.intermediates = [self.index(x) for x in options.pop("intermediates", [])]
        if found := options_of(operator, options):
            union, tag, values = found
            setattr(table, f"b{union[1:]}", values)
            setattr(table, f"b{union[1:]}Type", tag)
        self.table.operators.append(table)
        return outputs

    def op(
        self, operator: str, *operands: Operand, to: Tensor | None = None, **options: Any
    ) -> Tensor:
        """The result has the type and the quantization of the first operand, unless `to` does."""
        return self.many(operator, operands, [to or like(operands[0])], **options)[0]

    def returns(self, *outputs: Tensor) -> None:
        self.table.outputs = [self.index(y) for y in outputs]


def like(operand: Operand) -> Tensor:
    return replace(as_tensor(operand), shape=(), data=None, is_constant=False, fields={})


def op(
    operator: str, *operands: Operand, to: Tensor | list[Tensor] | None = None, **options: Any
) -> Case:
    """One operator, as in `Graph.op`. It may have a list of results."""
    model, results = Model(), to if isinstance(to, list) else [to or like(operands[0])]
    outputs = model.main.many(operator, operands, results, **options)
    return model.case(operator, *outputs, uses_default_kernels="custom" in options)


def refused(
    operator: str, words: str, *operands: Operand, to: Tensor | None = None, **options: Any
) -> Case:
    model, name = Model(), f"CUSTOM.{operator}" if "custom" in options else operator
    output = model.main.op(operator, *operands, to=to, **options)
    model.main.returns(output)
    refusal = {"output": f"t{model.main.index(output)}", "operator": name, "words": words}
    return Case(name, model.serialized(), refusal=refusal)


def interpreter(model: bytes, uses_default_kernels: bool = False) -> Any:
    """The default kernels are XNNPACK's, and only those have MediaPipe's operators."""
    kernels = OpResolverType.BUILTIN if uses_default_kernels else OpResolverType.BUILTIN_REF
    made = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=1)
    made.allocate_tensors()
    return made


def run(made: Any, inputs: dict[str, Array]) -> dict[str, Array]:
    for port in made.get_input_details():
        made.set_tensor(port["index"], inputs[port["name"]])
    made.invoke()
    return {port["name"]: made.get_tensor(port["index"]) for port in made.get_output_details()}


def over_ten_runs(case: Case, suits_npu: bool = False) -> Case:
    """With nine more runs, on the same elements in other places."""
    assert isinstance(case.model, bytes)
    made = interpreter(case.model)
    feeds = [{name: np.roll(x, turn) for name, x in case.inputs.items()} for turn in range(10)]
    runs = [(inputs, run(made, inputs)) for inputs in feeds]
    return replace(case, later_runs=runs[1:], suits_npu=suits_npu)
