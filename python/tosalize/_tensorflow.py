"""Freezes Keras models and TensorFlow functions into GraphDefs."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from ._arrays import Named, as_array
from ._engines import Engine, Request
from ._errors import refusal
from ._exported import Exported, distinct, output_name, refusing, required

_WRITES = re.compile("Assign(Add|Sub)?VariableOp|ResourceScatter.*|ResourceStridedSliceAssign")


def is_model(model: object) -> bool:
    return _is_keras(model) or _is_function(model) or _is_saved_model(model)


def _is_keras(model: object) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(model, keras.Layer)


def _is_function(model: object) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(model, tf.types.experimental.Callable)


def _is_saved_model(model: object) -> bool:
    return "tensorflow" in sys.modules and hasattr(model, "signatures")


def load(path: Path) -> object:
    tf = required("tensorflow", "keras")
    if path.is_dir():
        with refusing(
            "invalid", f"{path}: TensorFlow cannot load it", "write it with tf.saved_model.save"
        ):
            return tf.saved_model.load(str(path))
    with refusing(
        "invalid",
        f"{path}: Keras cannot load it",
        "load it with its custom objects, and give the model",
    ):
        return required("keras", "keras").saving.load_model(path, compile=False)


def export(model: Any, example: object, signature: str | None = None) -> Exported:
    tf = required("tensorflow", "keras")
    with refusing(
        "unsupported",
        "TensorFlow cannot trace the model",
        "check that it runs on the example within tf.function",
    ):
        if _is_keras(model):
            function = _traced_keras(model, example)
        elif _is_function(model):
            function = _traced_function(model, example)
        else:
            function = _signature(model, signature)
    _refuse_state(function)
    remedy = "convert it to a .tflite file"
    with refusing("unsupported", "TensorFlow cannot freeze the model", remedy):
        frozen = _frozen(function)

    inputs = [
        tensor.op.name
        for tensor in function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    ]
    definition, outputs = _with_outputs(frozen, function, inputs)

    def run(request: Request, _owner_of_variables: object = model) -> Named:
        arrays = [tf.constant(request.inputs[name]) for name in inputs]
        results = function._call_flat(arrays, function.captured_inputs)
        return dict(
            zip(outputs, map(as_array, filter(tf.is_tensor, tf.nest.flatten(results))), strict=True)
        )

    live = Engine("Keras" if _is_keras(model) else "TensorFlow", "TensorFlow", "tensorflow", run)
    return Exported(definition.SerializeToString(), live, inputs, _by_input(example, inputs))


def _by_input(example: object, inputs: list[str]) -> Named:
    if example is None:
        return {}
    if isinstance(example, Mapping) and example.keys() == set(inputs):
        return {name: as_array(example[name]) for name in inputs}
    leaves = [
        leaf for leaf in sys.modules["tensorflow"].nest.flatten(example) if hasattr(leaf, "shape")
    ]
    if len(leaves) != len(inputs):
        raise refusal(
            "argument",
            f"the model takes {inputs}, and the example has {len(leaves)} arrays",
            "give one for each",
        )
    return dict(zip(inputs, map(as_array, leaves), strict=True))


def _specs(example: object) -> Any:
    tf = sys.modules["tensorflow"]
    return tf.nest.map_structure(
        lambda x: tf.TensorSpec(x.shape, x.dtype) if hasattr(x, "shape") else x, example
    )


def _traced_keras(model: Any, example: object) -> Any:
    tf, backend = sys.modules["tensorflow"], sys.modules["keras"].backend.backend()
    if backend != "tensorflow":
        remedy = "save it as .keras, and give that file to a process with KERAS_BACKEND=tensorflow"
        raise refusal("unsupported", f"Keras is running on {backend}", remedy)
    # Only a functional model knows its inputs, and a built sequential one holds such a model.
    declared = getattr(getattr(model, "_functional", model), "_inputs_struct", None)
    if declared is not None:
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), declared)
    elif example is not None:
        specs = _specs(example)
    else:
        raise refusal(
            "argument", "the model does not declare its inputs", "give some with example_inputs="
        )
    with _without_recurrent_dropout(model):
        return tf.function(lambda inputs: model(inputs, training=False)).get_concrete_function(
            specs
        )


@contextmanager
def _without_recurrent_dropout(model: Any) -> Iterator[None]:
    """Keras draws a cell's masks even at inference, where it does not apply them."""
    cells = [
        layer for layer in model._flatten_layers() if hasattr(layer, "get_recurrent_dropout_mask")
    ]
    rates = [(cell.dropout, cell.recurrent_dropout) for cell in cells]
    try:
        for cell in cells:
            cell.dropout = cell.recurrent_dropout = 0.0
        yield
    finally:
        for cell, own in zip(cells, rates, strict=True):
            cell.dropout, cell.recurrent_dropout = own


def _traced_function(function: Any, example: object) -> Any:
    if not hasattr(function, "get_concrete_function"):
        return function
    if function.input_signature is not None:
        return function.get_concrete_function()
    if example is None:
        raise refusal(
            "argument",
            "the function has no input_signature",
            "give the arguments of one call with example_inputs=",
        )
    if isinstance(example, Mapping):
        return function.get_concrete_function(**_specs(dict(example)))
    return function.get_concrete_function(
        *_specs(tuple(example) if isinstance(example, tuple | list) else (example,))
    )


def _signature(saved: Any, name: str | None) -> Any:
    names = list(saved.signatures)
    name = name or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise refusal(
            "argument",
            f"the SavedModel has no signature {name!r}, only {names}",
            "choose one with signature=, or --signature",
        )
    return saved.signatures[name]


def _refuse_state(function: Any) -> None:
    """Freezing drops writes to variables, so only the first run would be right."""
    definition = function.graph.as_graph_def()
    nodes = [
        *definition.node,
        *(node for each in definition.library.function for node in each.node_def),
    ]
    # The seeds of dropout advance in a saved model too, though nothing uses their numbers.
    seeds = {
        each.dtype.as_datatype_enum for each in function.variables if "seed_generator" in each.name
    }
    for node in nodes:
        if _WRITES.fullmatch(node.op) and not (
            "dtype" in node.attr and node.attr["dtype"].type in seeds
        ):
            message = f"the model changes a variable when it runs, in {node.name!r}"
            raise refusal(
                "unsupported",
                message,
                "make the state an argument and a result, or convert it to a .tflite file",
            )


def _output_names(results: object, path: tuple[object, ...] = ()) -> list[str]:
    """In the order in which TensorFlow flattens them."""
    if isinstance(results, Mapping):
        return [
            name for key in sorted(results) for name in _output_names(results[key], (*path, key))
        ]
    if isinstance(results, tuple | list):
        return [
            name for at, each in enumerate(results) for name in _output_names(each, (*path, at))
        ]
    return (
        []
        if results is None
        else [re.sub(r"[^\w./-]|^[^A-Za-z0-9]", "x", output_name(path), flags=re.ASCII)]
    )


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


def _with_outputs(definition: Any, function: Any, inputs: list[str]) -> tuple[Any, list[str]]:
    """A graph with only the inputs and what the results need, and a last node for each result."""
    nodes = {node.name: node for node in definition.node}
    needed, waiting = set(inputs), [tensor.op.name for tensor in function.outputs]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            nodes[name].input[:] = [edge for edge in nodes[name].input if not edge.startswith("^")]
            waiting += [edge.partition(":")[0] for edge in nodes[name].input]
    pruned = type(definition)(versions=definition.versions, library=definition.library)
    pruned.node.extend(node for node in definition.node if node.name in needed)
    names = distinct(_output_names(function.structured_outputs), needed)
    for name, tensor in zip(names, function.outputs, strict=False):
        node = pruned.node.add(name=name, op="Identity", input=[tensor.name])
        node.attr["T"].type = tensor.dtype.as_datatype_enum
    return pruned, names
