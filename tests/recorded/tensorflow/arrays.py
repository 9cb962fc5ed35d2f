"""Operators that make tensors, or move elements by a rule that is known when compiling."""

from collections.abc import Iterator

import tensorflow as tf

from ..case import Case
from ..data import f32, floats, i32, ints
from .recorder import function, op


def cases() -> Iterator[Case]:
    yield from making()
    yield from passing_on()
    yield from moving()
    yield from cutting_and_joining()


def making() -> Iterator[Case]:
    values = floats(2, 3)
    yield function("Const", lambda: (tf.constant(values), tf.constant(-7, shape=[3])))
    yield op("BroadcastArgs", [2, 1, 3], [4, 1])
    yield op("Fill", [2, 3], f32(-1.5))
    yield op("OnesLike", ints(2, 3))
    yield op("Range", 7, -3, -3)
    yield op("Range", -1.0, 1.1, 0.5)
    yield op("Rank", floats(4, 1))
    yield op("Shape", floats(2, 3), out_type=tf.int64)
    yield op("ShapeN", (floats(2, 3), floats(4)))
    yield op("Size", floats(2, 3))
    yield op("ZerosLike", floats(2, 3))


def passing_on() -> Iterator[Case]:
    for name in ["Identity", "PreventGradient", "Snapshot", "StopGradient"]:
        yield op(name, floats(3))
    yield op("CheckNumerics", floats(3), message="none")
    yield op("EnsureShape", floats(2, 3), shape=[None, 3])
    yield op("IdentityN", (floats(3), ints(2)))
    yield op("PlaceholderWithDefault", floats(3), shape=[None])


def moving() -> Iterator[Case]:
    yield op("DepthToSpace", floats(1, 1, 2, 8), block_size=2)
    yield op("SpaceToDepth", floats(1, 2, 4, 2), block_size=2)
    yield op("BatchToSpace", floats(4, 2, 2, 1), [[1, 0], [0, 2]], block_size=2)
    yield op("BatchToSpaceND", floats(6, 2, 1, 1), [2, 3], [[1, 0], [0, 1]])
    yield op("SpaceToBatch", floats(1, 3, 2, 1), [[1, 0], [0, 2]], block_size=2)
    yield op("SpaceToBatchND", floats(2, 3, 2, 1), [2, 3], [[1, 0], [0, 1]])
    yield op("ExpandDims", floats(2, 3), -2)
    yield op("Reshape", floats(2, 3, 2), [3, -1])
    yield op("ReverseV2", floats(2, 2, 3), [0, -1])
    yield op("Roll", floats(3, 4), [1, -5], [0, -1])
    yield op("Roll", floats(2, 4), i32(-1), 1)
    yield op("Squeeze", floats(1, 2, 1, 3), squeeze_dims=[-2])
    yield op("Squeeze", floats(1, 2, 1, 3))
    yield op("Transpose", floats(2, 3, 2), [1, 2, 0])


def cutting_and_joining() -> Iterator[Case]:
    yield op("BroadcastTo", floats(3, 1), [2, 3, 2])
    yield op("Concat", 1, (floats(2, 1), floats(2, 3)))
    yield op("ConcatV2", (floats(2, 1), floats(2, 3)), -1)
    for mode in ["REFLECT", "SYMMETRIC"]:
        yield op("MirrorPad", floats(2, 3), [[0, 1], [2, 1]], mode=mode)
    yield op("Pack", (floats(2, 3), floats(2, 3)), axis=1)
    yield op("Pad", floats(2, 2), [[0, 1], [2, 1]])
    yield op("PadV2", floats(2, 2), [[0, 1], [2, 1]], f32(-1.5))
    yield op("Split", -1, floats(2, 4), num_split=2)
    yield op("SplitV", floats(2, 6), [1, -1, 2], 1, num_split=3)
    yield op("Tile", floats(2, 2), [2, 3])
    yield op("Unpack", floats(2, 3), num=3, axis=-1)
