"""Operators on each element."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from ..case import Case
from ..data import (
    bools,
    compared,
    dividends,
    f32,
    floats,
    halves,
    i32,
    ints,
    positive,
    truth_table,
    unusual,
)
from .recorder import graph, like, node


def cases() -> Iterator[Case]:
    yield from of_one_tensor()
    yield from activations()
    yield from of_several_tensors()
    yield from before_opset_7()
    yield from casts()


def of_one_tensor() -> Iterator[Case]:
    for name in [
        "Abs",
        "Asinh",
        "Atan",
        "Cos",
        "Cosh",
        "Erf",
        "Exp",
        "Neg",
        "Reciprocal",
        "Sin",
        "Sinh",
    ]:
        yield node(name, floats(2, 3))
    for name in ["Acos", "Asin", "Atanh", "Tan"]:
        yield node(name, floats(2, 3, low=-0.95, high=0.95))
    for name in ["Log", "Sqrt"]:
        yield node(name, positive(2, 3))
    for name in ["Ceil", "Floor", "Round", "Sign"]:
        yield node(name, halves())
    yield node("Acosh", floats(2, 3, low=1, high=5))
    yield node("BitwiseNot", ints(4))
    yield node("Not", bools(4))
    yield node("IsNaN", unusual())
    yield node("IsInf", unusual())
    yield node("IsInf", unusual(), detect_negative=0)
    yield node("IsInf", unusual(), detect_positive=0)


def activations() -> Iterator[Case]:
    fixed = ["HardSwish", "Mish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"]
    tuned = ["Celu", "Elu", "Gelu", "HardSigmoid", "LeakyRelu", "Selu", "Shrink", "ThresholdedRelu"]
    for name in fixed + tuned:
        yield node(name, floats(3, 4, low=-4, high=4))
    for name in ["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"]:
        yield node(name, floats(2, 4), alpha=1.7)
    yield node("Gelu", floats(2, 4), approximate="tanh")
    yield node("HardSigmoid", floats(2, 4), alpha=0.3, beta=0.4)
    yield node("Selu", floats(2, 3), alpha=1.5, gamma=0.7)
    yield node("Shrink", floats(2, 4), bias=0.25, lambd=1.0)
    yield node("Shrink", ints(8), bias=2.0, lambd=3.0)
    yield node("Swish", floats(2, 3), opset=24, alpha=1.7)
    yield node("PRelu", floats(2, 3, 3), floats(3))
    yield node("Clip", floats(2, 4), f32(-1.5), f32(0.5))
    yield node("Clip", floats(2, 4), None, 0.5)
    yield node("Clip", ints(8), i32(-2))
    yield node("Clip", floats(2, 4), opset=10, min=-1.5, max=0.5)


def of_several_tensors() -> Iterator[Case]:
    for name in ["Add", "Div", "Mul", "Sub"]:
        yield node(name, floats(2, 1, 3), floats(2, 1))
    for name in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]:
        yield node(name, *compared())
    for name in ["And", "Or", "Xor"]:
        yield node(name, *truth_table())
    for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield node(name, ints(2, 3, low=-99, high=99), ints(3, low=-99, high=99))
    for name in ["Max", "Mean", "Min", "Sum"]:
        yield node(name, floats(2, 3), floats(2, 3), floats(2, 3))
    yield node("Sum", floats(2, 3), floats(3))
    yield node("Div", *dividends())
    yield node("Mod", *dividends())
    yield node("Mod", *dividends(), fmod=1)
    yield node("Mod", floats(2, 4), f32([[0.75], [-1.25]]), fmod=1)
    yield node("Pow", positive(2, 3), floats(3))
    yield node("Pow", floats(2, 3), i32([2, 3, -1]))
    yield node("Pow", i32([4, 27, -2, 10]), f32([0.5, 2, 3, 1.5]))
    for direction in ["LEFT", "RIGHT"]:
        x, amounts = np.array([200, 7, 129], np.uint8), np.array([[1], [3]], np.uint8)
        yield node("BitShift", x, amounts, direction=direction)
    yield node("Where", bools(2, 3), floats(2, 1), floats(3))


def before_opset_7() -> Iterator[Case]:
    """onnxruntime lacks these forms, so the values are those of a later opset."""
    x, y = floats(2, 3, 3), floats(3)
    for name in ["Add", "Div", "Greater", "Less", "Mul", "Sub"]:
        yield node(name, x, y, opset=6, broadcast=1, axis=1, by=like(node(name, x, y[:, None])))
    yield node("PRelu", x, y, opset=6, by=like(node("PRelu", x, y[:, None])))


def casts() -> Iterator[Case]:
    for to in [TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16]:
        yield node("Cast", halves() * 1.1, to=to)
    yield node("Cast", i32([-129, -1, 200, 300]), to=TensorProto.UINT8)
    yield node("CastLike", halves(), ints(1))
    yield node("BitCast", floats(2, 3), opset=26, to=TensorProto.INT32)
    narrowed = f"small = Cast<to = {TensorProto.FLOAT8E4M3FN}>(x) y = Cast<to = 1>(small)"
    yield graph("Cast to f8", "y", narrowed, x=f32([-1000, -0.3, 1.2, 460]))
