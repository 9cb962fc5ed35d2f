"""Exports a function or a module as docs/frameworks.md says, and runs it."""

import json
from collections.abc import Callable
from typing import Any

import oneflow as flow
from google.protobuf.json_format import MessageToJson

from ..case import Case
from ..data import Array, floats, positive

Function = Callable[..., Any]
Op = dict[str, Any]

# Paths of this machine, numbers that depend on earlier graphs, and the placement of tensors.
LEFT_OUT = {"loc", "scopeSymbolId", "deviceTag", "ndSbp", "randomSeed", "initializer"}


class Call(flow.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class Graph(flow.nn.Graph):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.model = module

    def build(self, *inputs: Any) -> Any:
        return self.model(*inputs)


def case(name: str, function: Function, *inputs: Array, twin: Function | None = None) -> Case:
    """A module gets parameters and buffers of its own, and is run for inference.

    Where OneFlow cannot run the graph on a CPU, `twin` gives the values by its other operators.
    """
    module = function if isinstance(function, flow.nn.Module) else Call(function)
    for key, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.is_floating_point():
            values = positive if key.endswith("running_var") else floats
            tensor.data = flow.tensor(values(*tensor.shape))
    graph, tensors = Graph(module.eval()), [flow.tensor(x) for x in inputs]
    if twin:
        graph.build_graph(*tensors)
    results = (twin or graph)(*tensors)
    results = results if isinstance(results, tuple) else (results,)
    ops, saved = exported(graph), variables(graph, module)

    def names(kind: str) -> list[str]:
        return [op["name"] for op in ops if kind in op]

    return Case(
        name,
        {"net": {"op": ops}},
        inputs=dict(zip(names("inputConf"), inputs, strict=True)),
        outputs=dict(zip(names("outputConf"), map(as_array, results), strict=True)),
        source=f"OneFlow {flow.__version__}",
        variables={name: saved[name] for name in names("variableConf")},
    )


def refusal(operator: str, words: str, function: Function, *inputs: Array) -> Case:
    """A function with one result, which is refused with these words because of this operator."""
    graph = Graph(Call(function))
    graph.build_graph(*map(flow.tensor, inputs))
    ops = exported(graph)
    [output] = [op["name"] for op in ops if "outputConf" in op]
    blame = {"output": output, "operator": operator, "words": words}
    return Case(operator, {"net": {"op": ops}}, refusal=blame)


def user_ops(recorded: Case, *operators: str) -> list[Op]:
    """The ops of these operators, to be edited into a form that OneFlow 0.9 cannot write."""
    assert isinstance(recorded.model, dict)
    users = [op["userConf"] for op in recorded.model["net"]["op"] if "userConf" in op]
    found = [user for user in users if user["opTypeName"] in operators]
    assert found, f"{recorded.name} has none of {operators}"
    return found


def exported(graph: Any) -> list[Op]:
    def kept(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if key not in LEFT_OUT}

    text = MessageToJson(graph._forward_job_proto.net, sort_keys=True)
    # A graph's name has a serial number.
    ops: list[Op] = json.loads(text.replace(f"_{graph.name}_", ""), object_hook=kept)["op"]
    return ops


def variables(graph: Any, module: Any) -> dict[str, Array]:
    """The recipe of docs/frameworks.md."""
    tensors = {key: value for key, value in graph.state_dict().items() if flow.is_tensor(value)}
    for key, value in [*module.state_dict().items(), *module.named_buffers()]:
        tensors[f"model.{key}"] = value
    return {key: value.numpy() for key, value in tensors.items()}


def as_array(tensor: Any) -> Array:
    """OneFlow leaves the sum of two true values as the byte 2."""
    array: Array = tensor.numpy().copy()
    return array.view("u1") != 0 if array.dtype == bool else array
