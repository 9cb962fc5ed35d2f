"""Operators on each element."""

from collections.abc import Iterator

import tensorflow as tf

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
from .recorder import function, op


def cases() -> Iterator[Case]:
    yield from of_one_tensor()
    yield from of_several_tensors()
    yield from divisions()
    yield from near_equality()
    yield from unequal_shapes()


def of_one_tensor() -> Iterator[Case]:
    for name in [
        "Abs",
        "Asinh",
        "Atan",
        "Cos",
        "Cosh",
        "Erf",
        "Erfc",
        "Exp",
        "Expm1",
        "Inv",
        "Neg",
        "Reciprocal",
        "Sin",
        "Sinh",
        "Square",
    ]:
        yield op(name, floats(2, 3))
    for name in [
        "Elu",
        "LeakyRelu",
        "Relu",
        "Relu6",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Tanh",
    ]:
        yield op(name, floats(2, 4, low=-5, high=8))
    for name in ["Acos", "Asin", "Atanh", "Log1p", "Tan"]:
        yield op(name, floats(2, 3, low=-0.95, high=0.95))
    for name in ["Log", "Rsqrt", "Sqrt"]:
        yield op(name, positive(2, 3))
    for name in ["Ceil", "Floor", "Rint", "Round", "Sign"]:
        yield op(name, halves())
    for name in ["IsFinite", "IsInf", "IsNan"]:
        yield op(name, unusual())
    yield op("Acosh", floats(2, 3, low=1, high=5))
    yield op("Invert", ints(4))
    yield op("LogicalNot", bools(4))
    yield op("LeakyRelu", floats(2, 3), alpha=1.7)
    yield op("Bitcast", floats(2, 3), type=tf.int32)
    for to in [tf.int32, tf.bool, tf.float16]:
        yield op("Cast", halves() * 1.1, DstT=to)


def of_several_tensors() -> Iterator[Case]:
    for name in ["Add", "AddV2", "Atan2", "Maximum", "Minimum", "Mul", "SquaredDifference", "Sub"]:
        yield op(name, floats(2, 1, 3), floats(2, 1))
    for name in ["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"]:
        yield op(name, *compared())
    for name in ["LogicalAnd", "LogicalOr"]:
        yield op(name, *truth_table())
    for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield op(name, ints(2, 3, low=-99, high=99), ints(3, low=-99, high=99))
    for name in ["LeftShift", "RightShift"]:
        yield op(name, i32([[-77], [100]]), i32([-1, 0, 3, 40]))
    yield op("Pow", positive(2, 3), floats(3))
    yield op("AddN", (floats(2, 3), floats(2, 3), floats(2, 3)))
    yield op("ClipByValue", floats(2, 4), f32(-1.5), f32(0.5))
    yield op("Select", bools(2), floats(2, 2), floats(2, 2))
    yield op("SelectV2", bools(2), floats(2, 2), floats(2, 1))
    yield function(
        "Prelu of TF.js",
        tf.maximum,
        floats(2, 3),
        floats(3),
        twin=lambda x, slope: tf.where(x < 0, x * slope, x),
        renamed={"Maximum": "Prelu"},
    )


def near_equality() -> Iterator[Case]:
    yield op("ApproximateEqual", f32([1, 1, 1, 1]), f32([1.25, 0.5, 1.75, 0.25]), tolerance=0.5)
    yield op("ApproximateEqual", unusual(), unusual() + f32(5e-6))


def unequal_shapes() -> Iterator[Case]:
    for name in ["Equal", "NotEqual"]:
        yield op(name, floats(2, 3), floats(2), incompatible_shape_error=False)


def divisions() -> Iterator[Case]:
    for name in ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"]:
        yield op(name, *dividends())
        yield op(name, floats(2, 4), f32([[0.75], [-1.25]]))
    yield op("RealDiv", floats(2, 3), floats(3))
    # Which operand's zero wins, over what would be NaN or infinite.
    yield op("DivNoNan", f32([[0], [-3]]), f32([0, 2]))
    yield op("MulNoNan", unusual()[:, None], f32([0, -2]))
    for name in ["Xdivy", "Xlog1py", "Xlogy"]:
        yield op(name, f32([[0], [-3]]), f32([-1, 0, 2.5]))
