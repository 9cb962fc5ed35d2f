"""Operators that pick or place elements by index."""

from collections.abc import Iterator

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from ..case import Case
from ..data import f32, floats, i32
from .recorder import function, op


def cases() -> Iterator[Case]:
    yield from picking()
    yield from slicing()
    yield from diagonals()
    yield from placing()
    yield from bad_indices()


def picking() -> Iterator[Case]:
    yield op("Gather", floats(3, 2), i32([2, 0, 2]))
    yield op("GatherNd", floats(2, 3, 2), i32([[1, 2], [0, 1]]))
    yield op("GatherV2", floats(2, 3), i32([[2, 0], [1, 2]]), -1)
    yield op("GatherV2", floats(2, 2, 3), i32([[2, 0], [1, 2]]), 2, batch_dims=1)
    yield op("ReverseSequence", floats(4, 2), i32([3, 2]), seq_dim=0, batch_dim=1)
    yield op("Where", [[False, True, False], [True, False, True]])


def slicing() -> Iterator[Case]:
    yield op("Slice", floats(3, 4), [1, 1], [-1, 2])
    yield op("Slice", floats(3, 4), i32([1, 2]), [2, 1])
    yield function("StridedSlice", lambda x: (x[1:, -1:0:-2], x[:-1, ::-1]), floats(3, 4))
    yield function("StridedSlice", lambda x: x[None, ..., -2, 1:], floats(2, 3, 3))
    yield function("StridedSlice", lambda x, at: x[:, at], floats(2, 3), i32(-1))


def diagonals() -> Iterator[Case]:
    yield op("MatrixBandPart", floats(3, 4), 0, 1)
    yield op("MatrixBandPart", floats(4, 3), i32(1), i32(-1))
    yield op("MatrixDiagPartV3", floats(2, 2, 3), 0, 0.0)
    yield op("MatrixDiagV3", floats(2, 2), 0, 2, 3, -1.5)
    yield op("MatrixSetDiagV3", floats(2, 3, 2), floats(2, 2), 0)


def placing() -> Iterator[Case]:
    bins = i32([[2, 0, 2, 5], [1, 1, 1, 3]])
    yield op("DenseBincount", bins, 4, floats(2, 4))
    for binary in [False, True]:
        yield op("DenseBincount", bins, 4, lambda: tf.zeros([0]), binary_output=binary)
    yield op("OneHot", i32([[0, -1], [5, 1]]), 3, f32(7), f32(-2), axis=1)
    repeated = i32([[2], [0], [2]])
    yield op("ScatterNd", repeated, floats(3, 2), [4, 2])
    for kind in ["Add", "Max", "Min", "Sub"]:
        yield op(f"TensorScatter{kind}", floats(3, 3), repeated, floats(3, 3))
    yield op("TensorScatterUpdate", floats(2, 3, 2), i32([[1, 2], [0, 1]]), floats(2, 2))
    yield op("UnsortedSegmentSum", floats(4, 2), i32([2, -1, 0, 2]), 3)
    # The kernel exists only in XLA. The start lies too far right.
    yield function(
        "XlaDynamicUpdateSlice",
        xla.dynamic_update_slice,
        floats(4, 4),
        floats(2, 2),
        i32([1, 3]),
        twin=tf.function(xla.dynamic_update_slice, jit_compile=True, autograph=False),
    )


def bad_indices() -> Iterator[Case]:
    at, ignore = i32([[1, 2], [0, 3], [-1, 0], [2, 0], [0, 1], [1, 2]]), "IGNORE"
    yield op("GatherNd", floats(2, 3, 2), at, bad_indices_policy=ignore)
    yield op("ScatterNd", at, floats(6, 2), [2, 3, 2], bad_indices_policy=ignore)
    for kind in ["Update", "Add", "Sub", "Max", "Min"]:
        yield op(f"TensorScatter{kind}", floats(2, 3), at, floats(6), bad_indices_policy=ignore)
