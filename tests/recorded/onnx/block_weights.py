"""Weights of 2, 4 and 8 bits with a scale for each block."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ml_dtypes import float8_e4m3fn, int2, int4, uint2, uint4

from ..case import Case
from ..data import floats, i32, i64, ints
from .fused import fused
from .quantization import unsigned
from .recorder import Const, Operand, evaluator, like, node, refused


def cases() -> Iterator[Case]:
    yield from products()
    yield from embeddings()
    yield from standard()


def scales(*shape: int, dtype: type = np.float32) -> Const:
    return Const(floats(*shape, low=-0.02, high=0.03, dtype=dtype))


def nbits(bits: int, depth: int, *extras: Operand, rows: int = 1, dtype: type = np.float32) -> Case:
    """Three columns, in blocks of 16."""
    blocks = -(-depth // 16)
    x, codes = floats(rows, depth, dtype=dtype), Const(unsigned(3, blocks, 2 * bits))
    sizes: dict[str, Any] = {"K": depth, "N": 3, "bits": bits, "block_size": 16}
    return fused("MatMulNBits", x, codes, scales(3, blocks, dtype=dtype), *extras, **sizes)


def products() -> Iterator[Case]:
    for bits in (2, 4, 8):
        yield nbits(bits, 32)
        yield nbits(bits, 40, Const(unsigned(3, -(-3 * bits // 8))), None, floats(3), rows=3)
    yield nbits(4, 40, Const(floats(9, low=1, high=14)))
    yield nbits(4, 32, dtype=np.float16)
    yield nbits(4, 32, None, Const(ints(32, low=0, high=1)))
    sizes: dict[str, Any] = {"K": 16, "N": 3, "block_size": 16}
    left_out = [Const(unsigned(0, 1, 8)), scales(0), None, None, floats(3)]
    yield fused("MatMulNBits", floats(2, 16), *left_out, **sizes)
    operands: list[Operand] = [floats(1, 16), Const(unsigned(3, 1, 6)), scales(3)]
    yield refused("com.microsoft.MatMulNBits", "have 3 bits", *operands, bits=3, **sizes)

    # A block may run on into the next column, and the last may be short.
    for kind, depth in [(0, 32), (1, 32), (1, 11)]:
        sizes = {"K": depth, "N": 3, "block_size": 16, "quant_type": kind}
        stored = [Const(unsigned(-(-3 * depth // 2))), scales(-(-3 * depth // 16))]
        yield fused("MatMulBnb4", floats(2, depth), *stored, **sizes)
    # The kernel for the CPU always transposes.
    matrix = fused("MatMulBnb4", np.eye(11, dtype=np.float32), *stored, **sizes).outputs["y0"]
    x = floats(2, 3)
    yield fused("MatMulBnb4", x, *stored, transB=0, by=like(node("MatMul", x, matrix.T)), **sizes)


def embeddings() -> Iterator[Case]:
    gather, indices = "GatherBlockQuantized", i64([[2, -1], [0, 7]])
    for bits in (2, 4, 8):
        table, zeros = Const(unsigned(3, 6 * bits)), Const(unsigned(3, -(-3 * bits // 8)))
        yield fused(gather, table, indices, scales(3, 3), bits=bits, block_size=16)
        yield fused(gather, table, indices, scales(3, 3), zeros, bits=bits, block_size=16)
    for dtype, low in [(int4, -8), (uint4, 0)]:
        table = Const(ints(19, 3, low=low, high=low + 15).astype(dtype))
        zeros = Const(ints(2, 3, low=low, high=low + 15).astype(dtype))
        for axis, picked in enumerate([i32([18, 3, -2]), i32(1)]):
            axes: dict[str, Any] = {"gather_axis": axis, "quantize_axis": 0, "block_size": 16}
            yield fused(gather, table, picked, scales(2, 3), zeros, **axes)
    table = Const(ints(3, 19, low=-8, high=7).astype(int4))
    yield fused(gather, table, indices, scales(3, 2, dtype=np.float16), block_size=16)
    yield fused(
        gather, Const(floats(3, 5).astype(float8_e4m3fn)), indices, scales(1, 1), block_size=0
    )


def standard() -> Iterator[Case]:
    ranges = [(int4, -8, 7), (uint4, 0, 15), (np.int8, -128, 127), (np.uint8, 0, 255)]
    for dtype, low, high in [*ranges, (int2, -2, 1), (uint2, 0, 3)]:
        for axis, blocks in enumerate([(3, 5), (7, 2)]):
            integers, zeros = (ints(*shape, low=low, high=high) for shape in [(7, 5), blocks])
            operands = [Const(integers.astype(dtype)), scales(*blocks), Const(zeros.astype(dtype))]
            yield node(
                "DequantizeLinear", *operands, axis=axis, block_size=3, opset=25, by=evaluator
            )
