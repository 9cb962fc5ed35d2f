"""Graphs without the attributes that are at their defaults, as a SavedModel has them."""

from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from ..case import Case
from ..data import f32, floats, i32, positive
from .recorder import op


def stripped(recorded: Case) -> Case:
    graph = tf.compat.v1.GraphDef.FromString(recorded.model)
    for node in graph.node:
        for each in op_def_registry.get(node.op).attr:
            if each.HasField("default_value") and node.attr.get(each.name) == each.default_value:
                del node.attr[each.name]
    recorded.model = graph.SerializeToString(deterministic=True)
    return recorded


def cases() -> Iterator[Case]:
    return map(stripped, with_defaults())


def with_defaults() -> Iterator[Case]:
    yield op("ArgMax", floats(2, 3), 1)
    yield op("Conv2D", floats(1, 2, 3, 2), floats(2, 2, 2, 1), strides=[1] * 4, padding="VALID")
    yield op("Cumsum", floats(4), 0)
    yield op("FakeQuantWithMinMaxArgs", floats(8, low=-8, high=8))
    # The variance is small enough for epsilon to count.
    statistics = [floats(2), floats(2), floats(2), positive(2)]
    yield op("FusedBatchNormV3", floats(2, 2, 1, 2) / 64, *statistics, results=3)
    yield op("LeakyRelu", floats(4))
    yield op("LRN", floats(1, 1, 1, 13))
    yield op("MatMul", floats(2, 2), floats(2, 2))
    yield op("OneHot", i32([2, 0]), 3, f32(7), f32(-2))
    yield op("Pack", (floats(2), floats(2)))
    yield op("ResizeBilinear", floats(1, 2, 2, 1), [3, 3])
    yield op("ReverseSequence", floats(2, 3), i32([3, 2]), seq_dim=1)
    yield op("Shape", floats(2, 3))
    yield op("Sum", floats(2, 3), 1)
    yield op("TopKV2", floats(4), 2)
    yield op("Unpack", floats(2, 2), num=2)
