"""Operators on each element that is not quantized."""

from collections.abc import Iterator

import numpy as np

from ..case import Case
from ..data import (
    bools,
    compared,
    dividends,
    f32,
    floats,
    halves,
    ints,
    positive,
    truth_table,
)
from .recorder import RELU6, RELU_N1_TO_1, Model, op, result


def cases() -> Iterator[Case]:
    functions = "ABS COS ELU EXP GELU HARD_SWISH LOGISTIC NEG RELU RELU_0_TO_1 RELU_N1_TO_1 SIGN"
    for name in [*functions.split(), "SIN", "SQUARE", "TANH", "LOG_SOFTMAX"]:
        yield op(name, floats(2, 4))
    yield op("RELU6", floats(6, high=9))
    yield op("GELU", floats(6), approximate=True)
    yield op("LEAKY_RELU", floats(6), alpha=0.3)
    yield op("SOFTMAX", floats(2, 3), beta=0.5)
    yield op("LOGISTIC", floats(6, dtype=np.float16))
    for name in ["LOG", "RSQRT", "SQRT"]:
        yield op(name, positive(6))
    for name in ["CEIL", "FLOOR", "ROUND"]:
        yield op(name, halves())
    binary = "ADD ATAN2 DIV MAXIMUM MINIMUM MUL PRELU SQUARED_DIFFERENCE SUB"
    for name in binary.split():
        yield op(name, floats(2, 3), floats(2, 3) if name == "ATAN2" else floats(3))
    yield op("ADD", floats(6), floats(6), activation=RELU_N1_TO_1)
    yield op("MUL", ints(6), ints(6), activation=RELU6)
    yield op("ADD_N", floats(3), floats(3), floats(3))
    yield op("POW", positive(4), floats(4))
    for name in ["DIV", "FLOOR_DIV", "FLOOR_MOD"]:
        yield op(name, *dividends())
    for name in ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]:
        yield op(name, *compared(), to=result(bool))
    for name in ["LOGICAL_AND", "LOGICAL_OR"]:
        yield op(name, *truth_table())
    yield op("LOGICAL_NOT", bools(4))
    yield op("BITWISE_XOR", ints(5), ints(5))
    yield op("RIGHT_SHIFT", ints(5, low=-999, high=999), ints(5, low=-2, high=40))
    yield op("SELECT", bools(2), floats(2, 3), floats(2, 3), to=result("f4"))
    yield op("SELECT_V2", bools(3), floats(2, 1), floats(2, 3), to=result("f4"))
    yield op("CAST", halves(), to=result("i4"))
    yield op("BITCAST", f32([1.5, -3]), to=result("u1"))
    yield op("DEQUANTIZE", floats(4, dtype=np.float16), to=result("f4"))
    yield op("FAKE_QUANT", floats(8), min=-1.1, max=2, num_bits=4)
    yield fourier()
    yield softplus()


def softplus() -> Case:
    """Its power overflows."""
    model = Model()
    total = model.main.op("ADD", model.main.op("EXP", f32([-3, 1, 100])), 1.0)
    return model.case("ADD", model.main.op("LOG", total))


def fourier() -> Case:
    model = Model()
    bins = model.main.op("RFFT2D", floats(1, 3, 9), [4, 8], to=result(np.complex64))
    bins = model.main.op("RESHAPE", bins, [4, 5])
    parts = [model.main.op(name, bins, to=result("f4")) for name in ["REAL", "IMAG", "COMPLEX_ABS"]]
    return model.case("RFFT2D REAL IMAG COMPLEX_ABS", *parts)
