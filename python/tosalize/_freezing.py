"""Makes a GraphDef without variables of a concrete TensorFlow function."""

import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any
from unittest import mock

from ._errors import refusal
from ._exported import distinct, output_name, refusing

_WRITES = re.compile(
    "Assign(Add|Sub)?VariableOp|Resource(Scatter|(Sparse)?Apply|StridedSliceAssign|CountUpTo).*"
)


def freeze(function: Any) -> tuple[bytes, list[str], list[str]]:
    """With the names of its inputs and outputs, in the order in which TensorFlow flattens them."""
    _refuse_state(function)
    _refuse_composites(function)
    with refusing(
        "unsupported", "TensorFlow cannot freeze the model", "convert it to a .tflite file"
    ):
        frozen = _frozen(function)
    definition, inputs, outputs = _with_ports(frozen, function)
    return definition.SerializeToString(), inputs, outputs


def nodes_of(function: Any) -> list[Any]:
    """With those of the functions that it calls."""
    definition = function.graph.as_graph_def()
    called = (node for each in definition.library.function for node in each.node_def)
    return [*definition.node, *called]


def _refuse_state(function: Any) -> None:
    """Freezing drops writes to variables, so only the first run would be right."""

    # The seeds of dropout advance in a saved model too, though nothing uses their numbers.
    def is_seed(variable: Any) -> bool:
        return "seed_generator" in variable.name and bool(variable.dtype.is_integer)

    others = {each.dtype for each in function.variables if not is_seed(each)}
    seeds = {each.dtype.as_datatype_enum for each in function.variables if each.dtype not in others}
    for node in nodes_of(function):
        if _WRITES.fullmatch(node.op) and not (
            "dtype" in node.attr and node.attr["dtype"].type in seeds
        ):
            message = f"the model changes a variable when it runs, in {node.name!r}"
            raise refusal(
                "unsupported",
                message,
                "make the state an argument and a result, or convert it to a .tflite file",
            )


def _refuse_composites(function: Any) -> None:
    nest, ports = (
        sys.modules["tensorflow"].nest,
        [function.structured_input_signature, function.structured_outputs],
    )
    if len(nest.flatten(ports)) != len(nest.flatten(ports, expand_composites=True)):
        message = "an input or a result is a ragged or sparse tensor, which TOSA lacks"
        raise refusal("unsupported", message, "take and return its parts as plain tensors")


def _output_names(results: object, path: tuple[object, ...] = ()) -> list[str]:
    """In the order in which TensorFlow flattens them."""
    if isinstance(results, Mapping):
        return [
            name for key in sorted(results) for name in _output_names(results[key], (*path, key))
        ]
    if isinstance(results, tuple | list):
        keyed = zip(getattr(results, "_fields", range(len(results))), results, strict=True)
        return [name for key, each in keyed for name in _output_names(each, (*path, key))]
    return [] if results is None else [output_name(path)]


def _as_node_name(name: str) -> str:
    return re.sub(r"[^\w./-]|^[^A-Za-z0-9]", "x", name, flags=re.ASCII)


def _frozen(function: Any) -> Any:
    """The GraphDef that `convert_variables_to_constants_v2` would import.

    That import fails on a write to a seed, which no result needs. And it lowers `tf.switch_case`
    to Switch and Merge, which hide the structure, even when it is told not to lower control flow.
    """
    constants = import_module("tensorflow.python.framework.convert_to_constants")
    kept = constants._CONTROL_FLOW_OPS | {"Case", "StatelessCase"}
    with mock.patch.object(constants, "_CONTROL_FLOW_OPS", kept):
        data = constants._FunctionConverterDataInEager(
            function, lower_control_flow=False, aggressive_inlining=True
        )
    return constants._replace_variables_by_constants(data)[0]


def _with_ports(definition: Any, function: Any) -> tuple[Any, list[str], list[str]]:
    """A graph with only the inputs and what the results need, and the names of both."""
    nodes = {node.name: node for node in definition.node}
    placeholders = [
        tensor.op.name
        for tensor in function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    ]
    needed, waiting = set(placeholders), [tensor.op.name for tensor in function.outputs]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            nodes[name].input[:] = [edge for edge in nodes[name].input if not edge.startswith("^")]
            waiting += [edge.partition(":")[0] for edge in nodes[name].input]

    # Tracing puts a name into lower case, and keeps the real one aside.
    given = [nodes[name].attr["_user_specified_name"].s.decode() or name for name in placeholders]
    wanted = map(_as_node_name, given + _output_names(function.structured_outputs))
    names = distinct(list(wanted), needed - set(placeholders))
    inputs, outputs = names[: len(given)], names[len(given) :]
    renamed = dict(zip(placeholders, inputs, strict=True))

    def edge_to(tensor: str) -> str:
        return renamed.get(tensor.removesuffix(":0"), tensor)

    pruned = type(definition)(versions=definition.versions, library=definition.library)
    pruned.node.extend(nodes[name] for name in placeholders)
    pruned.node.extend(
        node for node in definition.node if node.name in needed and node.name not in renamed
    )
    for node in pruned.node:
        node.name, node.input[:] = edge_to(node.name), list(map(edge_to, node.input))
    for name, tensor in zip(outputs, function.outputs, strict=False):
        node = pruned.node.add(name=name, op="Identity", input=[edge_to(tensor.name)])
        node.attr["T"].type = tensor.dtype.as_datatype_enum
    return pruned, inputs, outputs
