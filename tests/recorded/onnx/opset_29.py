"""What opsets 25 to 29 add. onnxruntime lacks most of it, so onnx's evaluator gives the values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

from ..case import Case
from ..data import f32, floats, i64, ints, positive
from .recorder import Const, Operand, evaluator, graph, node, refused


def new(operator: str, *operands: Operand, **attributes: Any) -> Case:
    return node(operator, *operands, opset=29, by=evaluator, **attributes)


def cases() -> Iterator[Case]:
    yield from changed()
    yield from added()
    yield from sequence_layers()
    yield from packing()
    yield from gguf()


def changed() -> Iterator[Case]:
    heads = [floats(1, 2, length, 2) for length in [3, 3, 3]]
    yield new(
        "Attention",
        *heads,
        None,
        floats(1, 2, 2, 2),
        floats(1, 2, 2, 2),
        left_window_size=1,
        right_window_size=1,
        results=3,
    )
    yield new("Attention", floats(1, 2, 6, 2), *heads[1:], left_window_size=1, is_causal=1)
    yield new(
        "BitShift",
        np.array([-7, 7, -7, 1], np.int8),
        np.array([1, -1, 9, 0], np.int8),
        direction="RIGHT",
    )
    yield new("Gemm", floats(2, 3, 2), floats(4, 3), floats(4), transA=1, transB=1, alpha=0.5)
    yield new("Gemm", floats(3), floats(3, 2), transA=1)
    yield new("HammingWindow", 5)
    yield new("HammingWindow", 5, alpha=0.6, beta=0.3, periodic=0)
    yield new("MeanVarianceNormalization", floats(2, 3), axes=[1], epsilon=0.5)
    yield new("Mod", f32([5, -5, 5, -5, 3, -3]), f32([3, 3, -3, -3, np.inf, np.inf]))
    yield new(
        "ScatterElements",
        floats(2, 3),
        i64([[0, 0], [2, 1]]),
        floats(2, 2),
        axis=1,
        reduction="mean",
    )
    yield new(
        "ScatterND",
        np.array([100, -3], np.int8),
        i64([[0], [1], [0]]),
        np.array([120, -4, 90], np.int8),
        reduction="mean",
    )
    yield new("SpaceToDepth", floats(1, 2, 2, 4), blocksize=2, mode="CRD")


def added() -> Iterator[Case]:
    yield new("Expm1", f32([-2, 1e-9, 3]))
    yield new("Log1p", f32([-0.5, 1e-9, 3]))
    softplus = "wide = Cast<to = 11>(x) e = Exp(wide) l = Log1p(e) y = Cast<to = 1>(l)"
    yield graph("Log1p in f64", "y", softplus, 29, evaluator, x=f32([-30, 0, 3]))
    yield new("GeGLU", floats(4), floats(4), approximate="tanh")
    yield new("SwiGLU", floats(4), floats(4), alpha=1.5)
    yield new(
        "GroupedMatMul", floats(3, 2), floats(2, 2, 4), i64([[0, 1], [1, 1], [1, 0]]), floats(2, 4)
    )
    yield new("GroupedMatMul", floats(1, 2), floats(4, 3, 2), i64([[3, 1]]), transB=1)
    yield new("LogCumSumExp", floats(2, 70) * 40, axis=1)
    yield new("LogCumSumExp", f32([-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, 0]))


def sequence_layers() -> Iterator[Case]:
    x, weights = floats(1, 2, 3), floats(2, 1, 3)
    yield new("CausalConvWithState", x, weights, results=2)
    yield new(
        "CausalConvWithState",
        x,
        weights,
        floats(2),
        floats(1, 2, 4),
        dilation=2,
        activation="silu",
        results=2,
    )
    for tokens in [2, 18]:
        query, key, value = (floats(1, tokens, width) / 3 for width in [8, 4, 6])
        decay, rate = -positive(1, tokens, 4), positive(1, tokens, 1) / 4
        yield new(
            "LinearAttention",
            query,
            key,
            value,
            floats(1, 2, 2, 3),
            decay,
            rate,
            q_num_heads=4,
            kv_num_heads=2,
            results=3,
        )
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 4}
    yield new(
        "LinearAttention",
        floats(2, 2, 4),
        floats(2, 2, 4),
        floats(2, 2, 4),
        update_rule="linear",
        scale=0.3,
        results=2,
        **heads,
    )


def packing() -> Iterator[Case]:
    codings = [
        ({"bits": 3}, 8),
        ({"bits": 4}, 16),
        ({"radix": 3, "group_size": 5}, 3),
        ({"radix": 200, "group_size": 8}, 200),
    ]
    for coding, radix in codings:
        for word in [2, 12]:
            codes = ints(11, 2, low=0, high=radix - 1, dtype=np.uint8)
            packed = new("Pack", codes, axis=0, output_type=word, **coding)
            yield packed
            yield new("Unpack", packed.outputs["y0"], 11, axis=0, **coding)


def gguf() -> Iterator[Case]:
    for name, kind in GGUF_FORMATS.items():
        elements, size = GGUF_BLOCK_SIZES[kind]
        data = ints(size, low=0, high=255, dtype=np.uint8)
        given = {"format": name, "shape": [1, elements]}
        if name == "gguf:iq2_s":
            yield refused("DequantizePacked", "is not supported", data, opset=29, **given)
        elif not name.startswith(("gguf:iq1", "gguf:iq2", "gguf:iq3")):
            # So that no scale is infinite or NaN.
            data[1::2] &= 0xBF
            yield new("DequantizePacked", data, **given)
            if name in ("gguf:q4_k", "gguf:q8_0"):
                yield new("DequantizePacked", Const(data), **given)
