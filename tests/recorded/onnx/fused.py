"""The activations, norms and products that onnxruntime's optimizers and quantizers write."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..case import Case
from ..data import floats, i32, ints, positive
from .quantization import i8, u8, unsigned, weights
from .recorder import Const, Operand, node


def cases() -> Iterator[Case]:
    yield from gelus()
    yield from norms()
    yield from float_products()
    yield from integer_products()


def fused(operator: str, *operands: Operand, **settings: Any) -> Case:
    return node(f"com.microsoft.{operator}", *operands, **settings)


def gelus() -> Iterator[Case]:
    yield fused("Gelu", floats(2, 5))
    yield fused("BiasGelu", floats(2, 5), Const(floats(5)))
    yield fused("FastGelu", floats(2, 5))
    yield fused("FastGelu", floats(2, 5), floats(5))
    yield fused("QuickGelu", floats(2, 5))
    yield fused("QuickGelu", floats(2, 5), alpha=1.0)


def norms() -> Iterator[Case]:
    yield node("SimplifiedLayerNormalization", floats(2, 3, 4), floats(4), results=2)
    for skip in [(2, 3, 4), (1, 3, 4), (3, 4)]:
        x = [floats(2, 3, 4), floats(*skip), floats(4)]
        yield fused("SkipLayerNormalization", *x, floats(4), floats(4), results=4)
        yield fused("SkipSimplifiedLayerNormalization", *x, floats(4), results=4, epsilon=0.5)
    yield fused("SkipLayerNormalization", floats(3, 4), floats(3, 4), floats(4), epsilon=0.5)
    # The squares are too large for f16.
    large = [floats(1, 2, 8, low=-300, high=300, dtype=np.float16) for _ in range(2)]
    yield fused("SkipSimplifiedLayerNormalization", *large, floats(8, dtype=np.float16))

    tokens, segments = ints(2, 3, low=0, high=6), ints(2, 3, low=0, high=1)
    mask, shapes = i32([[1, 1, 1], [1, 1, 0]]), [(7, 4), (5, 4), (2, 4), (4,), (4,)]
    words, places, parts, gamma, beta = (Const(floats(*shape)) for shape in shapes)
    embed = "EmbedLayerNormalization"
    yield fused(embed, tokens, segments, words, places, parts, gamma, beta, mask, results=3)
    yield fused(embed, tokens, None, words, places, None, gamma, beta, results=2, epsilon=0.5)
    for positions in [i32([[4, 0, 2]]), i32([[4, 0, 2], [1, 1, 3]])]:
        yield fused(
            embed, tokens, None, words, places, None, gamma, beta, None, positions, results=2
        )
    tables = [Const(unsigned(*shape)) for shape in shapes]
    scales, zeros = [0.01, 0.02, 0.03, 0.015, 0.005], [u8(zero) for zero in (9, 99, 200, 7, 128)]
    yield fused(f"Q{embed}", tokens, segments, *tables, mask, *scales, *zeros, results=2)


def float_products() -> Iterator[Case]:
    convolved: list[Operand] = [floats(1, 2, 4, 4), Const(floats(3, 2, 3, 3) / 4), Const(floats(3))]
    for name in ["Relu", "Tanh", "Sigmoid"]:
        yield fused("FusedConv", *convolved, activation=name)
    for name, values in [("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])]:
        yield fused("FusedConv", *convolved, activation=name, activation_params=values)
    yield fused("FusedConv", *convolved, floats(1, 3, 2, 2), activation="Relu")

    activations: dict[str, dict[str, Any]] = {
        "Relu": {},
        "Softsign": {},
        "Softplus": {},
        "LeakyRelu": {"activation_alpha": 0.3},
        "Elu": {"activation_alpha": 0.7},
        "ThresholdedRelu": {"activation_alpha": 0.5},
        "HardSigmoid": {"activation_alpha": 0.1, "activation_beta": 0.4},
        "Selu": {"activation_alpha": 1.5, "activation_gamma": 1.2},
        "ScaledTanh": {"activation_alpha": 1.5, "activation_beta": 0.3},
        "ParametricSoftplus": {"activation_alpha": 1.5, "activation_beta": 0.3},
    }
    for name, parameters in activations.items():
        x = [floats(2, 3), floats(4, 3), floats(4)]
        yield fused("FusedGemm", *x, transB=1, alpha=0.5, beta=2.0, activation=name, **parameters)

    selu = {"activation_alpha": 1.5, "activation_beta": 2.0, "activation_gamma": 3.0}
    yield fused("FusedGemm", floats(2, 3), floats(3, 2), activation="Selu", **selu)

    yield fused("FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.25)
    yield fused("FusedMatMul", floats(3), floats(2, 4, 3), transA=1, transB=1)
    yield fused("FusedMatMul", floats(3, 2, 1, 4), floats(2, 1, 4, 5), transBatchA=1)
    batches = {"transBatchA": 1, "transBatchB": 1}
    yield fused("FusedMatMul", floats(4, 2, 3), floats(5, 2, 4), transA=1, transB=1, **batches)
    yield fused("TransposeMatMul", floats(3, 2), floats(3, 4), transA=1)


def integer_products() -> Iterator[Case]:
    by_column = [Const(positive(4) / 50), i8([3, -2, 0, 5])]
    yield fused("DynamicQuantizeMatMul", floats(2, 3, 5), weights(5, 4), *by_column, floats(4))
    yield fused("DynamicQuantizeMatMul", positive(3, 5), Const(unsigned(5, 4)), 0.02, u8(120))
    yield fused("DynamicQuantizeMatMul", floats(3, 5), weights(5, 4), 0.02)
    yield fused("DynamicQuantizeMatMul", floats(2), weights(2, 1), 0.02)
    to_float, (scales, zeros) = "MatMulIntegerToFloat", by_column
    yield fused(to_float, unsigned(2, 3, 5), weights(5, 4), 0.03, scales, u8(131), zeros, floats(4))
    yield fused(to_float, weights(3, 5).values, weights(5, 4).values, 0.03, 0.02)

    for directions, direction, columns in [(1, "forward", ()), (2, "bidirectional", (8,))]:
        states = [floats(directions, 2, 2) / 3 for _ in range(2)]
        parameters = [
            Const(positive(directions, *columns) / 100),
            i8(np.zeros((directions, *columns))),
        ]
        yield fused(
            "DynamicQuantizeLSTM",
            *(floats(3, 2, 3), weights(directions, 3, 8), weights(directions, 2, 8)),
            *(Const(floats(directions, 16) / 3), None, *states, Const(floats(directions, 6) / 3)),
            *parameters * 2,
            results=3,
            direction=direction,
            hidden_size=2,
        )
    padded = np.concatenate([floats(2, 1, 3), np.full((2, 1, 3), 1000, np.float32)])
    scales_and_zeros = [Const(positive(1) / 100), i8([0])] * 2
    given = [padded, weights(1, 3, 8), weights(1, 2, 8), None, i32([2]), None, None, None]
    yield fused("DynamicQuantizeLSTM", *given, *scales_and_zeros, results=2, hidden_size=2)
