"""Operators that make tensors, or move elements by a rule that is known when compiling."""

from collections.abc import Iterator

from onnx import TensorProto
from onnx.numpy_helper import from_array

from ..case import Case
from ..data import f32, floats, i32
from .recorder import node


def cases() -> Iterator[Case]:
    yield from constants()
    yield from reshaping()
    yield from cutting()
    yield from growing()


def constants() -> Iterator[Case]:
    yield node("Constant", value=from_array(floats(2, 3)))
    yield node("Constant", value_float=-1.5)
    yield node("Constant", value_ints=[3, -4])
    yield node("ConstantOfShape", [2, 3], value=from_array(i32([-7])))
    yield node("ConstantOfShape", [2])
    yield node("EyeLike", floats(3, 4), k=1, dtype=TensorProto.INT32)
    yield node("NonZero", [[0.0, -1.5, 0.0], [2.0, 0.0, 3.0]])
    yield node("Range", 7, -3, -3)
    yield node("Range", -1.0, 1.1, 0.5)
    yield node("Shape", floats(1, 2, 3, 4), start=1, end=-1)
    yield node("Size", floats(2, 3))


def reshaping() -> Iterator[Case]:
    yield node("DepthToSpace", floats(1, 8, 1, 2), blocksize=2)
    yield node("DepthToSpace", floats(1, 8, 1, 2), blocksize=2, mode="CRD")
    yield node("SpaceToDepth", floats(1, 2, 2, 4), blocksize=2)
    yield node("Dropout", floats(2, 3), 0.5, results=2)
    yield node("Dropout", floats(2, 3), opset=7, ratio=0.3)
    yield node("Flatten", floats(2, 3, 2), axis=-1)
    yield node("Flatten", floats(2, 3, 2))
    yield node("Identity", floats(3))
    yield node("Reshape", floats(2, 3, 2), [-1, 0, 1])
    yield node("Squeeze", floats(1, 2, 1, 3), [-2])
    yield node("Squeeze", floats(1, 2, 1, 3))
    yield node("Squeeze", floats(1, 2, 1, 3), opset=11, axes=[2])
    yield node("Transpose", floats(2, 3, 2), perm=[1, 2, 0])
    yield node("Transpose", floats(2, 3, 2))
    yield node("Unsqueeze", floats(2, 3), [-1, 1])
    yield node("Unsqueeze", floats(2, 3), opset=11, axes=[3, 0])


def cutting() -> Iterator[Case]:
    yield node("CenterCropPad", floats(5, 2), [5, 2], axes=[1, 0])
    yield node("Slice", floats(3, 6), [-1, 1], [0, 99], [1, 0], [-2, 1])
    yield node("Slice", floats(3, 4), opset=9, starts=[1], ends=[-1], axes=[1])
    yield node("Split", floats(2, 4), [1, 3], axis=1, results=2)
    yield node("Split", floats(5, 2), num_outputs=3, results=3)
    yield node("Split", floats(2, 4), opset=11, axis=-1, split=[3, 1], results=2)


def growing() -> Iterator[Case]:
    yield node("Concat", floats(2, 1), floats(2, 3), axis=-1)
    yield node("Expand", floats(3, 1), [2, 1, 2])
    yield node("Pad", floats(2, 3), [2, -1], f32(-1.5), [-1])
    for mode in ["edge", "reflect", "wrap"]:
        yield node("Pad", floats(2, 3), [0, 2, 1, 1], mode=mode)
    yield node("Pad", floats(2, 2), opset=10, pads=[1, 0, 0, 2], value=-1.5)
    yield node("Tile", floats(2, 2), [2, 3])
