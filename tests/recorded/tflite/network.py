"""Products and windows in float, with weights in each form that a file can have."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..case import Case
from ..data import Array, floats, i32, ints
from .operands import I8, U8, activations, bias, out, weights
from .recorder import (
    RELU,
    RELU6,
    SAME,
    VALID,
    Model,
    Operand,
    Tensor,
    constant,
    op,
    quantized,
    result,
)

F32 = result("f4")
STRIDES: dict[str, Any] = {"stride_w": 2, "stride_h": 1}


def cases() -> Iterator[Case]:
    yield from products()
    yield from windows()
    yield from mediapipe()
    yield from stored_weights()


def real(*shape: int) -> Tensor:
    return constant(floats(*shape, low=-0.5, high=0.5))


def products() -> Iterator[Case]:
    yield op("FULLY_CONNECTED", floats(2, 2, 3), real(4, 6), real(4), activation=RELU)
    yield op("FULLY_CONNECTED", floats(2, 2, 3), real(4, 3), None, keep_num_dims=True)
    yield op("BATCH_MATMUL", floats(2, 1, 3, 2), floats(2, 4, 3), adj_x=True, adj_y=True)


def windows() -> Iterator[Case]:
    options: dict[str, Any] = {**STRIDES, "dilation_h_factor": 2, "activation": RELU6}
    yield op("CONV_2D", floats(1, 4, 5, 4), real(4, 2, 2, 2), real(4), **options)
    yield op("DEPTHWISE_CONV_2D", floats(1, 4, 5, 2), real(1, 2, 3, 4), real(4), **options)
    for padding, sizes in [(SAME, [1, 3, 5, 2]), (VALID, [1, 5, 7, 2])]:
        operands: list[Operand] = [sizes, real(2, 3, 2, 3), floats(1, 3, 3, 3), real(2)]
        yield op("TRANSPOSE_CONV", *operands, to=F32, **STRIDES, padding=padding)
    options = {**STRIDES, "stride_d": 2}
    yield op("CONV_3D", floats(1, 3, 2, 4, 2), real(2, 1, 3, 2, 3), real(3), **options)
    operands = [[1, 4, 2, 3, 3], real(2, 1, 3, 3, 2), floats(1, 2, 2, 2, 2), real(3)]
    yield op("CONV_3D_TRANSPOSE", *operands, to=F32, **options)
    for name in ["AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"]:
        yield op(name, floats(1, 3, 5, 2), **STRIDES, filter_width=3, filter_height=2)
    for name in ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]:
        for flag in ["align_corners", "half_pixel_centers"]:
            options = {flag: True}
            yield op(name, floats(1, 2, 3, 1), [5, 2], **options)


def mediapipe() -> Iterator[Case]:
    same, valid = 1, 2
    for padding, size in [(same, 2), (valid, 3)]:
        operands: list[Operand] = [floats(1, 2, 4, 2), real(3, size, size, 2), real(3)]
        to = replace(F32, shape=[1, 2 + size, 6 + size, 3])
        custom = struct.pack("3i", padding, 2, 2)
        yield op("Convolution2DTransposeBias", *operands, to=to, custom=custom)
    model, pool = Model(), struct.pack("10i", valid, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    small, large = replace(F32, shape=[1, 2, 3, 2]), replace(F32, shape=[1, 4, 6, 2])
    x = floats(1, 4, 6, 2)
    maxima, places = model.main.many("MaxPoolingWithArgmax2D", [x], [small, small], custom=pool)
    y = model.main.op("MaxUnpooling2D", maxima, places, to=large, custom=pool)
    yield model.case("MaxPoolingWithArgmax2D MaxUnpooling2D", maxima, y, uses_default_kernels=True)


def in_4_bits(x: Tensor) -> Tensor:
    assert x.data is not None
    nibbles = np.pad(x.data.ravel() & 15, (0, x.data.size % 2)).astype(np.uint8)
    packed = nibbles[::2] | nibbles[1::2] << 4
    return replace(x, data=packed, is_constant=True, fields={"type": schema.TensorType.INT4})


def sparse(dense: Array) -> Tensor:
    """A matrix, by its rows."""
    rows, columns = schema.DimensionMetadataT(), schema.DimensionMetadataT()
    rows.denseSize, columns.format = len(dense), schema.DimensionType.SPARSE_CSR
    columns.arraySegments, columns.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
    columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    columns.arraySegments.values = [0, *np.cumsum(np.count_nonzero(dense, axis=1))]
    columns.arrayIndices.values = np.nonzero(dense)[1].tolist()
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.dimMetadata = [0, 1], [rows, columns]
    return replace(constant(dense), data=dense[dense != 0], fields={"sparsity": sparsity})


def stored_weights() -> Iterator[Case]:
    # LiteRT quantizes the input of a hybrid operator, which loses nothing of these.
    whole = np.array([[127, -3, 50, 8], [-127, 90, 1, 0]], np.float32) / 64
    yield op("FULLY_CONNECTED", whole, weights(I8, 3, 4), real(3))
    yield op("BATCH_MATMUL", whole, weights(I8, 4, 3, axis=None))
    yield op("EMBEDDING_LOOKUP", i32([2, 0]), weights(I8, 3, 4), to=F32)
    yield op("DEQUANTIZE", weights(I8, 2, 3, axis=1), to=F32)
    x = activations(I8, 2, 5)
    filters = in_4_bits(quantized(ints(3, 5, low=-8, high=7, dtype=I8), 0.05))
    yield op("FULLY_CONNECTED", x, filters, bias(x, filters, 3), to=out(I8))
    model = Model()
    dense = model.main.op("DENSIFY", sparse(floats(3, 4) * (ints(3, 4) > 0)), to=F32)
    yield model.case("DENSIFY", model.main.op("ADD", dense, floats(4)))
    yield shuffled()


def shuffled() -> Case:
    model, x = Model(), replace(activations(U8, 1, 32), zero_point=128)
    filters = replace(weights(U8, 8, 32), zero_point=128)
    results = [result(np.int16, 2**-11), Tensor(U8, [1, 32])]
    operands = [x, filters, bias(x, filters, 8)]
    y, _ = model.main.many("FULLY_CONNECTED", operands, results, weights_format=1)
    return model.case("FULLY_CONNECTED", y)
