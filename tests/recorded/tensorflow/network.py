"""Matrix products, normalizations, fused operators and simulated quantization."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import Array, f32, floats, halves, i32, i64, ints, positive
from .recorder import op


def cases() -> Iterator[Case]:
    yield from products()
    yield from normalizations()
    yield from simulated_quantization()
    yield from symmetric_quantization()
    yield from losses()


def products() -> Iterator[Case]:
    yield op("MatMul", floats(3, 3), floats(3, 2), transpose_a=True)
    yield op("MatMul", floats(2, 3), floats(3, 3), transpose_b=True)
    yield op("BatchMatMul", floats(2, 2, 2), floats(2, 2, 3), adj_x=True)
    yield op("BatchMatMulV2", floats(2, 1, 3, 2), floats(2, 2, 2), adj_y=True)
    large = [ints(1, 2, 2, low=-128, high=127, dtype=np.int8) for _ in range(2)]
    yield op("BatchMatMulV3", *large, Tout=tf.int32, adj_x=True)
    yield op("Einsum", (floats(2, 3, 2), floats(2, 3)), equation="...ij,ki->k...j")
    yield op("MatrixDeterminant", floats(2, 3, 3))
    yield op("BiasAdd", floats(1, 2, 2, 2), floats(2))
    yield op("BiasAdd", floats(1, 2, 2, 2), floats(2), data_format="NCHW")
    yield op("Cross", floats(2, 3), floats(2, 3))
    yield op("Cross", ints(3), ints(3))
    yield op("BiasAddV1", floats(3, 3), floats(3))
    for last in ["Relu6", "Elu", "LeakyRelu"]:
        yield op(
            "_FusedMatMul",
            floats(2, 3),
            floats(3, 3),
            (floats(3),),
            transpose_b=True,
            fused_ops=["BiasAdd", last],
            leakyrelu_alpha=0.3,
        )


def normalizations() -> Iterator[Case]:
    def operands() -> list[Array]:
        return [floats(2, 2, 1, 2), floats(2), floats(2), floats(2), positive(2)]

    for name in ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]:
        yield op(name, *operands(), epsilon=0.1, is_training=False, results=1)
    yield op("FusedBatchNormV3", *operands(), is_training=False, data_format="NCHW", results=1)
    yield op("FusedBatchNormV3", *operands(), epsilon=0.1, exponential_avg_factor=0.3, results=3)
    yield op("LRN", floats(1, 1, 2, 5), depth_radius=1, bias=1.5, alpha=0.5, beta=0.6)


def simulated_quantization() -> Iterator[Case]:
    yield op("FakeQuantWithMinMaxArgs", floats(2, 4), min=-1.3, max=2.1, num_bits=4)
    yield op("FakeQuantWithMinMaxVars", floats(2, 4), f32(-1.3), f32(2.1), narrow_range=True)
    yield op("FakeQuantWithMinMaxVarsPerChannel", floats(4, 2), [-1.3, 0.4], [2.1, 1.9], num_bits=3)


def symmetric_quantization() -> Iterator[Case]:
    v2, v3, v4 = (f"QuantizeAndDequantizeV{version}" for version in [2, 3, 4])
    for mode in ["HALF_TO_EVEN", "HALF_UP"]:
        given: dict[str, Any] = {"range_given": True, "num_bits": 3, "round_mode": mode}
        yield op(v2, halves(), -4.0, 1.0, **given)
        yield op(v4, halves(), f32(-1), f32(3), **given)
    yield op(v2, floats(2, 4), 0.0, 0.0)
    yield op(v2, floats(8), -1.0, 2.0, range_given=True, signed_input=False)
    yield op(v2, floats(8), -2.0, 1.0, range_given=True, narrow_range=True, num_bits=12)
    yield op(v2, floats(4), 0.0, 0.0, range_given=True)
    yield op(v3, floats(2, 4), [-1.0, -2.0], [2.5, 0.5], 4, axis=0)
    yield op(v3, floats(6), 0.0, 0.0, 20, range_given=False, signed_input=False)
    yield op(v4, f32([[0, 1.3, -2], [0, 0.4, -0.7]]), [0.0] * 3, [0.0] * 3, axis=1, num_bits=4)
    yield op(v4, floats(6), 0.0, 0.0, num_bits=1)


def losses() -> Iterator[Case]:
    dense, sparse = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
    yield op(dense, floats(2, 3), positive(2, 3))
    yield op(dense, floats(2, 1), positive(1, 3))
    yield op(dense, f32([[1000, 0, -1000]]), f32([[0, 1, 0]]))
    yield op(sparse, floats(3, 4), i64([3, 0, 1]))
    yield op(sparse, f32([[-np.inf, 0, 500]]), i32([1]))
