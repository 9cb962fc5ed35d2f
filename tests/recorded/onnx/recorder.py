"""Makes ONNX models, and runs them with onnxruntime or, where that cannot, with onnx itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ..case import Case
from ..data import Array

OPSET = 21

# Runs a model on its inputs, and gives its own name and the outputs.
Engine = Callable[[onnx.ModelProto, dict[str, Array]], tuple[str, Sequence[Any]]]


@dataclass
class Const:
    values: Array


# An array is an input of the model. A number or a list is a constant of i64 or f32, and None an
# input that is left out.
Operand = Array | Const | float | list[Any] | None


def runtime(model: onnx.ModelProto, inputs: dict[str, Array]) -> tuple[str, Sequence[Any]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return f"onnxruntime {onnxruntime.__version__}", session.run(None, inputs)


def evaluator(model: onnx.ModelProto, inputs: dict[str, Array]) -> tuple[str, Sequence[Any]]:
    outputs = ReferenceEvaluator(model).run(None, inputs)
    return f"the evaluator of onnx {onnx.__version__}", list(outputs)


def with_float_outputs(
    model: onnx.ModelProto, inputs: dict[str, Array]
) -> tuple[str, Sequence[Any]]:
    """onnxruntime, for an operator of which it cannot infer that each result is f32."""
    for port in model.graph.output:
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return runtime(model, inputs)


def like(twin: Case) -> Engine:
    """For a form that neither engine runs: the outputs of a model that means the same."""
    return lambda _model, _inputs: (f"{twin.source} on {twin.name}", list(twin.outputs.values()))


def node(
    operator: str,
    *operands: Operand,
    opset: int = OPSET,
    results: int = 1,
    by: Engine = runtime,
    **attributes: Any,
) -> Case:
    """One operator, with its domain in front. An attribute's name may end in a spare underscore."""
    attributes = {name.removesuffix("_"): value for name, value in attributes.items()}
    made, inputs = graph_of_one(operator, operands, results, attributes)
    return recorded(operator, made, inputs, opset, by)


def graph(
    name: str, results: str, nodes: str, opset: int = OPSET, by: Engine = runtime, **inputs: Array
) -> Case:
    """Several operators, in ONNX's text form."""
    parsed = onnx.parser.parse_graph(f"g () => ({results}) {{ {nodes} }}")
    parsed.input.extend(declared(inputs))
    return recorded(name, parsed, inputs, opset, by)


def refused(
    operator: str, words: str, *operands: Operand, opset: int = OPSET, **attributes: Any
) -> Case:
    made, _ = graph_of_one(operator, operands, 1, attributes)
    refusal = {"output": made.output[0].name, "operator": operator, "words": words}
    return Case(operator, model_of(made, opset).SerializeToString(), refusal=refusal)


def graph_of_one(
    operator: str, operands: Sequence[Operand], results: int, attributes: dict[str, Any]
) -> tuple[onnx.GraphProto, dict[str, Array]]:
    names = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    named = dict(zip(names, operands, strict=True))
    inputs = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
    constants = [
        numpy_helper.from_array(constant(x), name)
        for name, x in named.items()
        if name and name not in inputs
    ]
    outputs = [f"y{index}" for index in range(results)]
    domain, _, name = operator.rpartition(".")
    only = helper.make_node(name, names, outputs, domain=domain or None, **attributes)
    ports = [helper.make_empty_tensor_value_info(output) for output in outputs]
    return helper.make_graph([only], "g", declared(inputs), ports, constants), inputs


def constant(operand: Operand) -> Array:
    if isinstance(operand, Const):
        return operand.values
    values = np.array(operand)
    return values.astype(np.float32) if values.dtype == np.float64 else values


def declared(inputs: dict[str, Array]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]


def model_of(made: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    others = sorted({each.domain for each in made.node} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in others)]
    return helper.make_model(made, opset_imports=opsets, ir_version=10)


def recorded(
    name: str, made: onnx.GraphProto, inputs: dict[str, Array], opset: int, by: Engine
) -> Case:
    model = model_of(made, opset)
    source, values = by(model, inputs)
    outputs = {port.name: np.asarray(y) for port, y in zip(made.output, values, strict=True)}
    return Case(f"{name}-{opset}", model.SerializeToString(), inputs, outputs, source)
