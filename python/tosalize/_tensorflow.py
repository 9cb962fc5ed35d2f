"""Exports Keras models, TensorFlow functions and SavedModels as GraphDefs."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from ._arrays import Named, as_array
from ._engines import Engine, Request
from ._errors import refusal
from ._exported import Exported, refusing, required
from ._freezing import freeze
from ._parameters import Input, Parameters

# A concrete function, the specs of its parameters by name, and whether an example gave those.
Traced = tuple[Any, dict[str, Any], bool]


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
    remedy = "check that it runs on the example within tf.function"
    with refusing("unsupported", "TensorFlow cannot trace the model", remedy):
        if _is_keras(model):
            function, declared, is_from_example = _traced_keras(model, example)
        elif _is_function(model):
            function, declared, is_from_example = _traced_function(model, example)
        else:
            function, is_from_example = _signature(model, signature), False
            declared = _parameters_of(function)
    data, inputs, outputs = freeze(function)

    def run(request: Request, _owner_of_variables: object = model) -> Named:
        arrays = [
            tf.constant(request.inputs[name], port.dtype)
            for name, port in zip(inputs, function.inputs, strict=False)
        ]
        results = tf.nest.flatten(function._call_flat(arrays, function.captured_inputs))
        return dict(zip(outputs, map(as_array, filter(tf.is_tensor, results)), strict=True))

    names = iter(inputs)

    def as_input(leaf: Any) -> Any:
        is_tensor = isinstance(leaf, tf.TensorSpec)
        return Input(next(names), leaf.dtype.as_numpy_dtype) if is_tensor else leaf

    # A signature takes its inputs by name, and has them sorted.
    has_an_order = _is_keras(model) or _is_function(model) or len(inputs) == 1
    by_name = {name: tf.nest.map_structure(as_input, each) for name, each in declared.items()}
    parameters = Parameters(by_name, inputs, has_an_order)
    examples = {} if example is None else parameters.arrays_in(example)
    live = Engine(
        "Keras" if _is_keras(model) else "TensorFlow", "TensorFlow", "tensorflow", run, is_live=True
    )
    return Exported(data, live, parameters, examples, is_from_example)


def _specs_by_parameter(function: Any, example: object) -> dict[str, Any]:
    """The example as arguments of the function, with a named TensorSpec for each array."""
    tf, signature = sys.modules["tensorflow"], inspect.signature(function)
    if example is None:
        message = "the model does not declare its inputs"
        raise refusal("argument", message, "give the arguments of one call with example_inputs=")
    # Keras gives these two itself.
    own = [each for name, each in signature.parameters.items() if name not in ("training", "mask")]
    has_several = len(own) > 1 or any(each.kind is each.VAR_POSITIONAL for each in own)
    if isinstance(example, Mapping) and example.keys() <= signature.parameters.keys():
        bound = signature.bind(**example)
    elif isinstance(example, tuple | list) and (has_several or len(example) == 1):
        bound = signature.bind(*example)
    else:
        bound = signature.bind(example)

    def spec(path: tuple[object, ...], x: Any) -> Any:
        return (
            tf.TensorSpec(x.shape, x.dtype, "_".join(map(str, path))) if hasattr(x, "shape") else x
        )

    nest = import_module("tensorflow.python.util.nest")
    return dict(nest.map_structure_with_tuple_paths(spec, dict(bound.arguments)))


def _traced_with(function: Any, signature_of: Any, specs: dict[str, Any]) -> Any:
    """Its inputs are in the order of `specs`."""

    def call(*values: Any) -> Any:
        bound = inspect.signature(signature_of).bind_partial()
        bound.arguments.update(zip(specs, values, strict=True))
        return function(*bound.args, **bound.kwargs)

    return sys.modules["tensorflow"].function(call).get_concrete_function(*specs.values())


def _traced_keras(model: Any, example: object) -> Traced:
    tf, backend = sys.modules["tensorflow"], sys.modules["keras"].backend.backend()
    if backend != "tensorflow":
        remedy = "save it as .keras, and give that file to a process with KERAS_BACKEND=tensorflow"
        raise refusal("unsupported", f"Keras is running on {backend}", remedy)
    # Only a functional model knows its inputs, and a built sequential one holds such a model.
    declared = getattr(getattr(model, "_functional", model), "_inputs_struct", None)
    if declared is None:
        specs = _specs_by_parameter(model.call, example)
    else:
        specs = {
            "inputs": tf.nest.map_structure(
                lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), declared
            )
        }
    with _without_recurrent_dropout(model):
        return (
            _traced_with(partial(model, training=False), model.call, specs),
            specs,
            declared is None,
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


def _traced_function(function: Any, example: object) -> Traced:
    if hasattr(function, "get_concrete_function"):
        if function.input_signature is None:
            specs = _specs_by_parameter(function.python_function, example)
            return _traced_with(function, function.python_function, specs), specs, True
        function = function.get_concrete_function()
    return function, _parameters_of(function), False


def _parameters_of(function: Any) -> dict[str, Any]:
    """Of a concrete function, in the order of its inputs, in which the keywords are sorted."""
    positional, keywords = function.structured_input_signature
    named = dict(zip(function.function_type.parameters, positional, strict=False))
    return named | {name: keywords[name] for name in sorted(keywords)}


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
