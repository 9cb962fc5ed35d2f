"""Converts NumPy arrays to and from the element types and bytes of the native module."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import ArgumentError

Arrays = Mapping[str, ArrayLike]

_NATIVE = {"bool": "|b1"} | {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}").str
    for kind, sizes in [("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)), ("f", (2, 4, 8))]
    for size in sizes
}
# Types that NumPy lacks are held as Arm's tools store them.
_RAW = {"bf16": "|V2", "f8e4m3": "|V1"}
_WIDENED = {"f8e5m2": "|u1", "i4": "|i1", "u4": "|u1", "i48": "<i8", "shape": "<i8"}
_CODES = _NATIVE | _RAW | _WIDENED
_BY_CODE = {code: name for name, code in (_NATIVE | _RAW).items()}
# These are the ml_dtypes package's, which onnx uses.
_BY_NAME = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}


def packed(arrays: Arrays) -> dict[str, tuple[str, tuple[int, ...], bytes]]:
    return {name: _pack(name, np.asarray(value)) for name, value in arrays.items()}


def _pack(name: str, array: NDArray[Any]) -> tuple[str, tuple[int, ...], bytes]:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    is_plain = array.dtype.type.__module__ == "numpy" and array.dtype.names is None
    dtype = _BY_CODE.get(array.dtype.str) if is_plain else _BY_NAME.get(array.dtype.name)
    if dtype is None:
        raise ArgumentError(
            f"the array for {name!r} has the type {array.dtype}, which no tensor has"
        )
    return dtype, array.shape, array.tobytes()


def unpacked(dtype: str, shape: list[int], data: bytearray) -> NDArray[Any]:
    return np.frombuffer(data, _CODES[dtype]).reshape(shape)


def unstacked(stacks: Arrays) -> Iterator[Arrays]:
    """The samples of arrays whose first axis counts them."""
    for arrays in zip(*map(np.asarray, stacks.values()), strict=True):
        yield dict(zip(stacks, arrays, strict=True))
