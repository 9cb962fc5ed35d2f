"""Quantized operands with scales that are drawn anew, and that suit one another."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..data import floats, ints
from .recorder import Tensor, codes, constant, quantized, result

I8, U8, I16 = np.int8, np.uint8, np.int16
TYPES = [I8, U8, I16]


def encoding(dtype: DTypeLike, reach: float) -> tuple[float, int]:
    """A scale and a zero point for numbers of about this size."""
    limits = np.iinfo(np.dtype(dtype).name)
    scale = reach * float(floats(low=0.7, high=1.4)) * 2 / (limits.max - limits.min)
    middle = (limits.min + limits.max + 1) // 2
    return scale, 0 if limits.bits > 8 else middle + int(ints(low=-40, high=40))


def activations(dtype: DTypeLike, *shape: int, reach: float = 3) -> Tensor:
    return quantized(codes(dtype, *shape), *encoding(dtype, reach))


def positive(dtype: DTypeLike, *shape: int, least: int = 0) -> Tensor:
    """From `least` steps above zero."""
    limits = np.iinfo(np.dtype(dtype).name)
    zero_point = 0 if limits.bits > 8 else limits.min
    data = ints(*shape, low=zero_point + least, high=limits.max, dtype=dtype)
    return quantized(data, encoding(dtype, 3)[0], zero_point)


def out(dtype: DTypeLike, reach: float = 3) -> Tensor:
    return result(dtype, *encoding(dtype, reach))


def fraction(dtype: DTypeLike) -> Tensor:
    """For numbers from 0 to 1."""
    zero_point = np.iinfo(np.dtype(dtype).name).min
    return result(dtype, 2**-15) if dtype == I16 else result(dtype, 2**-8, zero_point)


def signed_fraction(dtype: DTypeLike) -> Tensor:
    """For numbers from -1 to 1."""
    return result(dtype, 2**-15 if dtype == I16 else 2**-7, 128 if dtype == U8 else 0)


def weights(dtype: DTypeLike, *shape: int, axis: int | None = 0, reach: float = 0.5) -> Tensor:
    """For activations of `dtype`. Without an axis, or for u8, they have one scale."""
    if dtype == U8:
        return constant(activations(U8, *shape, reach=reach))
    scales = floats(1 if axis is None else shape[axis], low=0.5, high=1.5) * reach / 127
    return constant(quantized(ints(*shape, low=-127, high=127, dtype=I8), scales, axis=axis or 0))


def bias(x: Tensor, filters: Tensor, count: int, dtype: Any = None) -> Tensor:
    scales = np.float32(np.asarray(x.scale)) * np.float32(np.asarray(filters.scale))
    most = int(0.5 / np.max(scales))
    data = ints(count, low=-most, high=most, dtype=dtype or (np.int64 if x.dtype == I16 else "i4"))
    return constant(quantized(data, scales))
