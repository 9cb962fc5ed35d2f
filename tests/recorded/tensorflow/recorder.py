"""Makes GraphDefs, and runs them in TensorFlow with no operator replaced by its optimizer."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework import op_def_library, op_def_registry

from ..case import Case
from ..data import Array

Function = Callable[..., Any]


def op(operator: str, *operands: Any, results: int | None = None, **attributes: Any) -> Case:
    """One operator, with its first `results`, or all.

    An array is an input of the graph, a number or a list a constant, and a tuple several operands
    for one argument. A function makes its operand inside the graph.
    """
    return function(operator, applied(operator, operands, results, attributes), *arrays(operands))


def function(
    name: str,
    body: Function,
    *inputs: Array,
    twin: Function | None = None,
    renamed: dict[str, str] | None = None,
) -> Case:
    """What `body` makes of the inputs.

    Where TensorFlow has no kernel, `twin` gives the values by its other operators. Where it does
    not even have the operator, one with the same operands is `renamed` to it.
    """
    graph, results = traced(body, inputs)
    values = evaluated(*traced(twin or body, inputs), inputs)
    outputs = {plain(y): np.asarray(value) for y, value in zip(results, values, strict=True)}
    model = serialized(graph, renamed or {})
    return Case(name, model, named(inputs), outputs, f"TensorFlow {tf.__version__}")


def refused(operator: str, words: str, *operands: Any, **attributes: Any) -> Case:
    graph, results = traced(applied(operator, operands, 1, attributes), arrays(operands))
    refusal = {"output": plain(results[0]), "operator": operator, "words": words}
    return Case(operator, serialized(graph, {}), refusal=refusal)


def raw(operator: str, *operands: Any, **attributes: Any) -> Any:
    """As `tf.raw_ops`, with the operands by position and with the internal operators too."""
    definition = op_def_registry.get(operator)
    arguments = dict(zip([each.name for each in definition.input_arg], operands, strict=True))
    inferred = {
        name
        for each in definition.input_arg
        for name in [each.type_attr, each.type_list_attr, each.number_attr]
    }
    defaults = {
        each.name: None
        for each in definition.attr
        if each.HasField("default_value") and each.name not in inferred
    }
    return op_def_library.apply_op(
        operator, operator.lstrip("_"), **arguments, **(defaults | attributes)
    )


def arrays(operands: tuple[Any, ...]) -> tuple[Array, ...]:
    flat = [x for each in operands for x in (each if isinstance(each, tuple) else [each])]
    return tuple(x for x in flat if isinstance(x, np.ndarray))


def applied(
    operator: str, operands: tuple[Any, ...], results: int | None, attributes: dict[str, Any]
) -> Function:
    def body(*placeholders: Any) -> Any:
        remaining = iter(placeholders)

        def placed(x: Any) -> Any:
            if isinstance(x, tuple):
                return [placed(each) for each in x]
            if callable(x):
                return x()
            return next(remaining) if isinstance(x, np.ndarray) else x

        return tf.nest.flatten(raw(operator, *map(placed, operands), **attributes))[:results]

    return body


def named(inputs: tuple[Array, ...]) -> dict[str, Array]:
    return {f"x{index}": x for index, x in enumerate(inputs)}


def plain(tensor: Any) -> str:
    return str(tensor.name).removesuffix(":0")


def traced(body: Function, inputs: tuple[Array, ...]) -> tuple[Any, list[Any]]:
    with tf.Graph().as_default() as graph:
        ports = [tf.compat.v1.placeholder(x.dtype, x.shape, n) for n, x in named(inputs).items()]
        return graph, tf.nest.flatten(body(*ports))


def evaluated(graph: Any, results: list[Any], inputs: tuple[Array, ...]) -> Any:
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        session.run(graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS))
        return session.run(results, {f"{name}:0": x for name, x in named(inputs).items()})


def serialized(graph: Any, renamed: dict[str, str]) -> bytes:
    definition = graph.as_graph_def()
    for node in definition.node:
        node.op = renamed.get(node.op, node.op)
    # The names of functions end in a count of all that the process has traced before.
    text, functions = text_format.MessageToString(definition), definition.library.function
    names = sorted((each.signature.name for each in functions), key=serial_number)
    for index, name in enumerate(names):
        text = re.sub(rf"{re.escape(name)}(?!\d)", f"f{index}", text)
    definition = text_format.Parse(text, tf.compat.v1.GraphDef())
    definition.library.function.sort(key=lambda each: each.signature.name)
    return bytes(definition.SerializeToString(deterministic=True))


def serial_number(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])
