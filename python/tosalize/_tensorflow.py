"""Exports Keras models, TensorFlow functions and SavedModels as GraphDefs."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from ._arrays import Named, as_array
from ._engines import Engine, Request
from ._errors import refusal
from ._exported import Exported, refusing, required
from ._freezing import freeze
from ._keras_state import refuse_state, restoring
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
    bound = _bound(signature, example)

    def spec(path: tuple[object, ...], x: Any) -> Any:
        return (
            tf.TensorSpec(x.shape, x.dtype, "_".join(map(str, path))) if hasattr(x, "shape") else x
        )

    nest = import_module("tensorflow.python.util.nest")
    return dict(nest.map_structure_with_tuple_paths(spec, dict(bound.arguments)))


def _bound(signature: inspect.Signature, example: object) -> inspect.BoundArguments:
    """A dict or a sequence has the arguments if it can, and is otherwise the first one."""
    with suppress(TypeError):
        if isinstance(example, Mapping):
            return signature.bind(**example)
        if isinstance(example, tuple | list):
            bound = signature.bind(*example)
            # Keras takes several inputs as one list, and that is followed by these two.
            is_input = hasattr(bound.arguments.get("training"), "shape") or (
                isinstance(example, list) and list(bound.arguments)[1:2] == ["mask"]
            )
            if not is_input:
                return bound
    return signature.bind(example)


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
        name = next(iter(inspect.signature(model.call).parameters))
        specs = {name: tf.nest.map_structure(partial(_spec_of, model, example), declared)}
    trace = partial(_traced_with, partial(model, training=False), model.call, specs)
    with _without_idle_dropout(), restoring(model):
        function = trace()
        refuse_state(function, trace)
    return function, specs, declared is None


def _spec_of(model: Any, example: Any, declared: Any) -> Any:
    """Without an Input, a sequential model declares floats with the sizes of its first call."""
    tf = sys.modules["tensorflow"]
    shape, dtype = tf.TensorShape(declared.shape), declared.dtype
    x = example[0] if isinstance(example, tuple) and len(example) == 1 else example
    if isinstance(model, sys.modules["keras"].Sequential) and hasattr(x, "shape"):
        x = as_array(x)
        shape = shape if shape.is_compatible_with(x.shape) else x.shape
        is_index = tf.as_dtype(x.dtype).is_integer and tf.as_dtype(dtype).is_floating
        dtype = x.dtype if is_index else dtype
    return tf.TensorSpec(shape, dtype, declared.name)


def _without_idle_dropout() -> AbstractContextManager[object]:
    """Keras draws a cell's masks before its loop, even where the cell does not apply them."""
    return mock.patch.object(sys.modules["keras"].layers.RNN, "_maybe_config_dropout_masks")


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
