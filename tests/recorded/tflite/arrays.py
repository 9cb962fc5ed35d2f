"""Operators that make, move, pick or reduce elements."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..case import Case
from ..data import bools, f32, floats, i32, ints
from .recorder import Model, Operand, constant, interpreter, op, result, run

F32, I32 = result("f4"), result("i4")


def cases() -> Iterator[Case]:
    yield from shapes()
    yield from indices()
    yield from reductions()


def shapes() -> Iterator[Case]:
    yield op("BATCH_TO_SPACE_ND", floats(4, 2, 1, 1), [2, 2], [[1, 0], [0, 0]])
    yield op("BROADCAST_ARGS", [2, 1], [3])
    yield broadcast()
    yield op("CONCATENATION", floats(2, 1), floats(2, 3), axis=-1)
    yield op("DEPTH_TO_SPACE", floats(1, 1, 2, 8), block_size=2)
    yield op("SPACE_TO_DEPTH", floats(1, 2, 4, 2), block_size=2)
    yield op("EXPAND_DIMS", floats(2, 3), -2)
    yield op("FILL", [2, 3], floats(), to=F32)
    yield op("MATRIX_DIAG", floats(2, 3))
    yield op("MATRIX_SET_DIAG", floats(2, 3, 2), floats(2, 2))
    for mode in [0, 1]:
        yield op("MIRROR_PAD", floats(2, 3), [[1, 0], [2, 1]], mode=mode)
    yield op("PACK", floats(2), floats(2), values_count=2, axis=-1)
    yield op("UNPACK", floats(3, 2), to=[F32, F32], num=2, axis=1)
    yield op("PAD", floats(2, 1), [[1, 0], [0, 2]])
    yield op("PADV2", floats(2, 1), [[1, 0], [0, 2]], floats(1))
    yield op("RANGE", 7, -2, -3)
    yield op("RANK", floats(2, 1), to=I32)
    yield op("SHAPE", floats(2, 1), to=result("i8"), out_type=4)
    yield op("RESHAPE", floats(2, 3), [-1, 2])
    yield op("RESHAPE", floats(2, 3), new_shape=[3, -1])
    yield op("RESHAPE", floats(1, 1), new_shape=[0])
    yield op("REVERSE_SEQUENCE", floats(3, 2), i32([2, 3]), seq_dim=0, batch_dim=1)
    yield op("REVERSE_V2", floats(2, 3), [-1])
    yield op("SLICE", floats(3, 4), [1, 1], [-1, 2])
    yield op("SPLIT", -1, floats(2, 4), to=[F32, F32], num_splits=2)
    yield op("SPLIT_V", floats(4, 2), [-1, 1], 0, to=[F32, F32], num_splits=2)
    yield op("SQUEEZE", floats(1, 2, 1), squeeze_dims=[-1])
    yield op("SQUEEZE", floats(1, 2, 1))
    masks: dict[str, Any] = {"end_mask": 1, "shrink_axis_mask": 2}
    yield op("STRIDED_SLICE", floats(5, 3, 2), [-2, 1], [0, 2], [-2, 1], **masks)
    yield op("STRIDED_SLICE", floats(6), [2], [3], [1], offset=True)
    yield op("STRIDED_SLICE", floats(4, 2), [2], [3], [1], begin_mask=1, shrink_axis_mask=1)
    yield op("TILE", floats(2, 2), [2, 3])
    yield op("TRANSPOSE", floats(2, 3, 2), [1, -1, 0])
    yield op("ZEROS_LIKE", floats(2))


def broadcast() -> Case:
    """The reference kernels have this operator only in the version that converters write."""
    model = Model()
    y = model.main.op("BROADCAST_TO", floats(2, 1), [2, 2, 3])
    model.file.operatorCodes[0].version = 2
    return model.case("BROADCAST_TO", y)


def indices() -> Iterator[Case]:
    yield op("DYNAMIC_UPDATE_SLICE", floats(3, 4), floats(2, 2), i32([-1, 3]))
    yield op("EMBEDDING_LOOKUP", i32([2, 0, 2]), constant(floats(3, 2)), to=F32)
    sparse: list[Operand] = [
        i32([1, 3, 0]),
        i32([[0, 0], [2, 0], [2, 1]]),
        [3, 2],
        f32([1, 2, 4]),
        floats(4, 2),
    ]
    for combiner in range(3):
        yield op("EMBEDDING_LOOKUP_SPARSE", *sparse, to=F32, combiner=combiner)
    yield op("GATHER", floats(2, 4, 2), ints(2, 3, low=0, high=3), axis=1, batch_dims=1)
    yield op("GATHER_ND", floats(3, 2, 2), i32([[2, 1], [0, 0]]))
    table: list[Operand] = [i32([7, -3, 4]), [-3, 1, 7], floats(3, 2)]
    yield op("HASHTABLE_LOOKUP", *table, to=[F32, result("u1")])
    yield op("ONE_HOT", i32([0, 2, -1]), 3, 2.5, -1.0, to=F32, axis=0)
    model = Model()
    y = model.main.op("ONE_HOT", i32([0, 2]), 3, 2.5, -1.0, to=F32, axis=-1)
    # Without its options, the axis is 0.
    model.main.table.operators[0].builtinOptionsType = 0
    model.main.table.operators[0].builtinOptions = None
    yield model.case("ONE_HOT", y)
    yield op("SCATTER_ND", i32([[2], [0], [2]]), floats(3, 2), [4, 2], to=F32)
    yield op("SPARSE_TO_DENSE", i32([[0, 1], [2, 0]]), [3, 2], floats(2), 0.5, to=F32)
    yield op("SPARSE_TO_DENSE", i32([1, 3]), [4], floats(), 0.5, to=F32)
    yield op("WHERE", [[True, False], [True, True]], to=result("i8"))


def reductions() -> Iterator[Case]:
    for name in ["MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM"]:
        yield op(name, floats(2, 3, 2), [0, -1, 2], keep_dims=name == "SUM")
    yield op("MEAN", ints(4, 3), 1)
    for name in ["REDUCE_ALL", "REDUCE_ANY"]:
        yield op(name, bools(6, 2), 1)
    ties = f32([[1, 3, -4, 3, -4], [-2, -2, 0, -1, 0]])
    for name in ["ARG_MAX", "ARG_MIN"]:
        yield op(name, ties, -1, to=result("i8"), output_type=4)
    yield op("TOPK_V2", ties, 3, to=[F32, I32])
    yield op("BUCKETIZE", f32([-3, -1, 0, 0.5, 2, 7]), to=I32, boundaries=[-1, 0.5, 3])
    yield op("CUMSUM", floats(2, 4), 1, exclusive=True, reverse=True)
    yield op("L2_NORMALIZATION", f32([[3, -4], [0, 0], [1e-7, 0]]))
    yield response_norm()
    yield op("SEGMENT_SUM", floats(4, 2), [0, 0, 1, 1])
    for kind in ["MAX", "MIN", "PROD", "SUM"]:
        yield op(f"UNSORTED_SEGMENT_{kind}", floats(4, 2), i32([2, -1, 0, 2]), 3)


def response_norm() -> Case:
    """The reference kernel leaves the last channel out of each window. TensorFlow, in which the
    model was trained, does not, and neither does LiteRT's default kernel."""
    options: dict[str, Any] = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    case = op("LOCAL_RESPONSE_NORMALIZATION", floats(1, 1, 2, 6), **options)
    assert isinstance(case.model, bytes)
    outputs = run(interpreter(case.model, uses_default_kernels=True), case.inputs)
    assert not np.allclose(outputs["t1"], case.outputs["t1"])
    return replace(case, outputs=outputs)
