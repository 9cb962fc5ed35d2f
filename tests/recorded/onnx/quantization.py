"""Quantization, with the operators that onnxruntime's quantizer writes.

Weights are small, since onnxruntime's sums of products saturate at 16 bits on some processors.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..case import Case
from ..data import Array, bools, floats, halves, ints
from .recorder import Const, Operand, node


def cases() -> Iterator[Case]:
    yield from conversions()
    yield from products()
    yield from of_onnxruntime()


def u8(value: object) -> Const:
    return Const(np.array(value, np.uint8))


def i8(value: object) -> Const:
    return Const(np.array(value, np.int8))


def unsigned(*shape: int) -> Array:
    return ints(*shape, low=0, high=255, dtype=np.uint8)


def weights(*shape: int) -> Const:
    return Const(ints(*shape, low=-60, high=60, dtype=np.int8))


def bias(count: int) -> Const:
    return Const(ints(count, low=-3000, high=3000))


def first(*shape: int) -> list[Operand]:
    """An input with its scale and its zero point."""
    return [unsigned(*shape), 0.0213, u8(120)]


def second(*shape: int) -> list[Operand]:
    return [unsigned(*shape), 0.0147, u8(141)]


RESULT: list[Operand] = [0.0317, u8(110)]


def conversions() -> Iterator[Case]:
    for domain in ["", "com.microsoft."]:
        yield node(f"{domain}QuantizeLinear", halves(), 1.0, i8(-3))
        yield node(f"{domain}QuantizeLinear", floats(2, 3), [0.01, 0.07], u8([100, 20]), axis=0)
        yield node(
            f"{domain}DequantizeLinear", unsigned(2, 3), [0.1, 0.2, 0.3], u8([9, 128, 200]), axis=1
        )
    yield node("QuantizeLinear", floats(2, 3), 0.01)
    scales = [[0.1, 0.2], [0.3, 0.4]]
    yield node("QuantizeLinear", floats(2, 3), scales, i8([[1, -2], [3, 4]]), axis=1, block_size=2)
    yield node("DequantizeLinear", unsigned(2, 3), scales, axis=1, block_size=2)
    yield node("DynamicQuantizeLinear", floats(2, 4, low=-1), results=3)


def products() -> Iterator[Case]:
    window: dict[str, Any] = {"strides": [1, 2], "pads": [1, 0, 0, 1]}
    yield node(
        "ConvInteger", unsigned(1, 2, 2, 3), unsigned(2, 2, 2, 2) // 4, u8(120), u8(25), **window
    )
    yield node("MatMulInteger", unsigned(2, 3), weights(3, 2), u8(120), i8([-4, 3]))
    filters: list[Operand] = [weights(2, 2, 2, 2), [0.0071, 0.0113], i8([0, 0])]
    yield node("QLinearConv", *first(1, 2, 2, 3), *filters, *RESULT, bias(2), **window)
    yield node("QLinearMatMul", *first(2, 3), weights(3, 2), 0.0113, i8(3), *RESULT)


def of_onnxruntime() -> Iterator[Case]:
    def own(name: str) -> str:
        return f"com.microsoft.{name}"

    matrix: list[Operand] = [weights(3, 3), [0.0071, 0.0113, 0.0093], i8([0, 0, 0]), bias(3)]
    yield node(own("QGemm"), *first(2, 3), *matrix, *RESULT, transB=1, alpha=0.5)
    yield node(own("QGemm"), *first(3, 2), *matrix, transA=1)
    yield node(own("QLinearAdd"), *first(2, 3), *second(3), *RESULT)
    yield node(own("QLinearMul"), *first(2, 3), *second(3), *RESULT)
    yield node(own("QLinearAveragePool"), *first(1, 1, 3, 4), *RESULT, kernel_shape=[2, 3])
    yield node(own("QLinearGlobalAveragePool"), *first(1, 2, 2, 3), *RESULT, channels_last=1)
    yield node(own("QLinearConcat"), *RESULT, *first(2, 1), *second(2, 2), axis=1)
    yield node(own("QLinearLeakyRelu"), *first(2, 4), *RESULT, alpha=0.3)
    yield node(own("QLinearSigmoid"), *first(2, 4), 1 / 256, u8(0))
    yield node(own("QLinearWhere"), bools(2, 3), *first(2, 3), *second(2, 3), *RESULT)
    for opset in [11, 13]:
        operands = [*first(2, 2, 2), 1 / 256, u8(0)]
        yield node(own("QLinearSoftmax"), *operands, axis=1, opset_=opset)
