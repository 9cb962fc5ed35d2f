"""Matrix products, normalizations, fused operators and simulated quantization."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import Array, f32, floats, ints, positive
from .recorder import op


def cases() -> Iterator[Case]:
    yield from products()
    yield from normalizations()
    yield from simulated_quantization()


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
