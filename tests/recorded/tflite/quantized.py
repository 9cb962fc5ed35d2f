"""Each kernel for quantized integers. With more `rows`, a rare rounding shows too."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..case import Case
from ..data import floats, halves, ints
from .operands import (
    I8,
    I16,
    TYPES,
    U8,
    activations,
    bias,
    fraction,
    out,
    positive,
    signed_fraction,
    weights,
)
from .recorder import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Operand,
    codes,
    constant,
    like,
    op,
    quantized,
    result,
)

STEPS = {"stride_w": 1, "stride_h": 1}


def cases(rows: int = 2) -> Iterator[Case]:
    for family in [functions, arithmetic, products, windows, reductions, movements]:
        yield from family(rows)


def functions(rows: int) -> Iterator[Case]:
    for dtype in TYPES:
        for name in ["GELU", "RELU", "RELU6"]:
            yield op(name, activations(dtype, rows, 16, reach=7), to=out(dtype, 6))
        yield op("GELU", activations(dtype, rows, 16), to=out(dtype), approximate=True)
        for alpha in [0.2, -1.5]:
            yield op("LEAKY_RELU", activations(dtype, rows, 16), to=out(dtype), alpha=alpha)
        slopes = constant(activations(I8 if dtype == I16 else dtype, 16, reach=1))
        yield op("PRELU", activations(dtype, rows, 16), slopes, to=out(dtype))
        yield op("LOGISTIC", activations(dtype, rows, 16, reach=11), to=fraction(dtype))
        yield op("TANH", activations(dtype, rows, 16, reach=6), to=signed_fraction(dtype))
        for reach in [1, 30]:
            x = activations(dtype, rows, 16, reach=reach)
            yield op("SOFTMAX", x, to=fraction(dtype), beta=0.8)
    for scale in [2**-12, 2**-11, 2**-10]:
        yield op("LOGISTIC", quantized(codes(I16, rows, 16), scale), to=fraction(I16))
        yield op("TANH", quantized(codes(I16, rows, 16), scale), to=fraction(I16))
    yield op("SOFTMAX", activations(I8, rows, 16), to=result(I16, 2**-16, -32768), beta=1)
    for dtype in [I8, U8]:
        for reach in [2, 12]:
            yield op("HARD_SWISH", activations(dtype, rows, 16, reach=reach), to=out(dtype, reach))
            logarithms = result(dtype, 1 / 16, np.iinfo(dtype).max)
            yield op("LOG_SOFTMAX", activations(dtype, rows, 16, reach=3 * reach), to=logarithms)
        for name in ["RELU_0_TO_1", "RELU_N1_TO_1"]:
            yield op(name, activations(dtype, rows, 16, reach=2), to=out(dtype, 1.5))
    for dtype in [I8, I16]:
        for name in ["ABS", "NEG", "EXP"]:
            yield op(name, activations(dtype, rows, 16), to=out(dtype, 5))
        yield op("LOG", activations(dtype, rows, 16), to=out(dtype))
        for name in ["RSQRT", "SQRT"]:
            yield op(name, positive(dtype, rows, 16), to=out(dtype))
    yield op("ELU", activations(I8, rows, 16), to=out(I8))


def arithmetic(rows: int) -> Iterator[Case]:
    for dtype in TYPES:
        for name in ["ADD", "SUB", "MUL"]:
            a, b = activations(dtype, rows, 1, 2), activations(dtype, 16, 2, reach=2)
            yield op(name, a, b, to=out(dtype, 4), activation=RELU6 if name == "SUB" else 0)
        a = activations(dtype, rows, 16)
        yield op("ADD", a, replace(a, data=codes(dtype, rows, 16)), to=out(dtype, 5))
        yield op(
            "DIV", positive(dtype, rows, 1, least=20), positive(dtype, 16, least=1), to=out(dtype)
        )
        for name in ["EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"]:
            a, b = activations(dtype, rows, 1, reach=0.3), activations(dtype, 16, reach=0.3)
            yield op(name, a, b, to=result(bool))
        for other in [I8, I16] if dtype == I16 else TYPES if dtype == I8 else [I8, U8]:
            yield op("QUANTIZE", activations(dtype, rows, 16), to=out(other))
        yield op("QUANTIZE", floats(rows, 16, low=-4, high=4), to=out(dtype))
        yield op("DEQUANTIZE", activations(dtype, rows, 16), to=result(np.float32))
    yield op("QUANTIZE", halves(), to=result(I8, 1, 3))
    yield op("QUANTIZE", activations(I16, rows, 16), to=result(np.int32, 1e-6))
    yield op("QUANTIZE", quantized(ints(rows, 16, low=-(10**6), high=10**6), 3e-6), to=out(I8))
    for name in ["ADD", "SUB"]:
        a, b = quantized(codes(I16, rows, 16), 2**-12), quantized(codes(I16, rows, 16), 2**-15)
        yield op(name, a, b, pot_scale_int16=True)
        yield op(name, b, a, to=like(a), pot_scale_int16=False)
    a, b = activations(I8, rows, 1), activations(I8, 16, reach=2)
    yield op("SQUARED_DIFFERENCE", a, b, to=out(I8, 20))


def products(rows: int) -> Iterator[Case]:
    for dtype in TYPES:
        x, filters = activations(dtype, rows, 5, 4, 4), weights(dtype, 3, 2, 3, 4)
        options = {"stride_w": 2, "stride_h": 1, "dilation_h_factor": 2, "padding": SAME}
        yield op("CONV_2D", x, filters, bias(x, filters, 3), to=out(dtype, 5), **options)
        x, filters = activations(dtype, rows, 5, 4, 2), weights(dtype, 1, 2, 3, 4, axis=3)
        options = {**STEPS, "depth_multiplier": 2, "padding": VALID, "activation": RELU_N1_TO_1}
        yield op("DEPTHWISE_CONV_2D", x, filters, bias(x, filters, 4), to=out(dtype), **options)
        x, filters = activations(dtype, rows, 3, 2, 4), weights(dtype, 2, 3, 2, 4)
        options = {"stride_w": 2, "stride_h": 2, "padding": SAME, "activation": RELU}
        operands: list[Operand] = [[rows, 5, 4, 2], filters, x, bias(x, filters, 2)]
        yield op("TRANSPOSE_CONV", *operands, to=out(dtype), **options)
        for axis in [0, None]:
            x, filters = activations(dtype, rows, 3, 9), weights(dtype, 5, 9, axis=axis)
            operands = [x, filters, bias(x, filters, 5)]
            yield op("FULLY_CONNECTED", *operands, to=out(dtype), keep_num_dims=axis is None)
    x, filters = activations(U8, rows, 9), weights(U8, 5, 9)
    yield op("FULLY_CONNECTED", x, filters, bias(x, filters, 5), to=result(I16, 2**-11))
    # Every other sum is a tie.
    x, filters = quantized(ints(rows, 2, dtype=I8), 0.5), quantized(ints(8, 2, dtype=I8), 1)
    yield op("FULLY_CONNECTED", x, constant(filters), None, to=result(I8, 1))
    x, filters = activations(I16, rows, 3, 3, 4), weights(I16, 4, 2, 2, 2)
    yield op("CONV_2D", x, filters, bias(x, filters, 4, "i4"), to=out(I16), **STEPS)
    for dtype in [I8, I16]:
        a, b = activations(dtype, rows, 1, 5, 3), activations(dtype, 2, 5, 4)
        yield op("BATCH_MATMUL", a, b, to=out(dtype, 15), adj_x=True)
        a, b = activations(dtype, rows, 3, 5), constant(activations(dtype, 4, 5))
        yield op("BATCH_MATMUL", a, b, to=out(dtype, 15), adj_y=True)
    yield op("BATCH_MATMUL", activations(I8, rows, 5), activations(I8, 5, 3), to=result("i4"))


def windows(rows: int) -> Iterator[Case]:
    window: dict[str, Any] = {"filter_width": 2, "filter_height": 3, "stride_w": 1, "stride_h": 2}
    for dtype in TYPES:
        for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]:
            yield op(name, activations(dtype, 1, 5, 4, rows), **window, activation=RELU)
        x = activations(dtype, 1, 3, 2, rows)
        yield op("RESIZE_BILINEAR", x, [6, 4], half_pixel_centers=True)
        yield op("RESIZE_BILINEAR", x, [5, 5], align_corners=True)
        yield op("RESIZE_NEAREST_NEIGHBOR", x, [6, 4], half_pixel_centers=True)
        yield op("RESIZE_NEAREST_NEIGHBOR", x, [2, 5], align_corners=True)
    for dtype in [I8, I16]:
        x = activations(dtype, 1, 3, 5, rows)
        yield op("RESIZE_BILINEAR", x, [7, 3], half_pixel_centers=True)
        yield op("RESIZE_BILINEAR", activations(dtype, 1, 35, 1, rows), [2, 3])
    # What the U55 has only in other forms.
    for dtype in TYPES:
        x = activations(dtype, 1, 1, 2, rows)
        yield op("RESIZE_BILINEAR", x, [2, 3], align_corners=True)
        yield op("REVERSE_V2", activations(dtype, 1, 2, rows, 3), [3])
        x = activations(dtype, 1, 11, 3, rows)
        for size, stride in [(9, 1), (4, 4)]:
            window = {"filter_width": 2, "filter_height": size, "stride_w": 1, "stride_h": stride}
            yield op("AVERAGE_POOL_2D", x, **window)


def reductions(rows: int) -> Iterator[Case]:
    for dtype in TYPES:
        for name in ["MEAN", "SUM"]:
            x = activations(dtype, rows, 3, 2, 5)
            yield op(name, x, [1, -1], to=out(dtype, 2 if name == "MEAN" else 20))
            yield op(name, activations(dtype, 1, 2, 3, 4 * rows), [1, 2], keep_dims=True)
        yield op("REDUCE_MAX", activations(dtype, rows, 5), 1)
    for dtype in [I8, I16]:
        yield op("REDUCE_PROD", activations(dtype, 2, rows, 2, reach=2), [0, 2], to=out(dtype, 4))
    for dtype in [I8, U8]:
        yield op("L2_NORMALIZATION", activations(dtype, rows, 7), to=signed_fraction(dtype))
        yield op("ARG_MIN", activations(dtype, rows, 7), 1, to=result("i4"), output_type=2)


def movements(rows: int) -> Iterator[Case]:
    for dtype in TYPES:
        x = activations(dtype, rows, 2, 3, 1)
        yield op("PAD", x, [[0, 0], [1, 0], [0, 2], [0, 0]])
        yield op("SPACE_TO_BATCH_ND", x, [2, 2], [[0, 0], [1, 0]])
    parts = [activations(U8, rows, 8), activations(U8, rows, 16, reach=5)]
    yield op("CONCATENATION", *parts, axis=-1)
