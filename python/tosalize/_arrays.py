"""Converts NumPy arrays to and from the element types and bytes of the native module."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import ArgumentError

Arrays = Mapping[str, ArrayLike]
Named = dict[str, NDArray[Any]]
# What the native module takes and gives: each array's name, element type, shape and bytes.
Packed = dict[str, tuple[str, tuple[int, ...], NDArray[np.uint8]]]
Results = list[tuple[str, str, list[int], bytearray]]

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


def as_array(value: Any) -> NDArray[Any]:
    """Of anything that NumPy takes, or any PyTorch tensor."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_tensor(value):
        return np.asarray(value)
    tensor = value.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16)).view(_RAW["bf16"])
    return np.asarray(tensor)


def packed(arrays: Arrays) -> Packed:
    """An array in row-major order is not copied."""
    if not hasattr(arrays, "items"):
        raise TypeError(f"a {type(arrays).__name__} is not a dict of arrays by name")
    return {name: _pack(name, as_array(value)) for name, value in arrays.items()}


def _pack(name: str, array: NDArray[Any]) -> tuple[str, tuple[int, ...], NDArray[np.uint8]]:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    is_plain = array.dtype.type.__module__ == "numpy" and array.dtype.names is None
    dtype = _BY_CODE.get(array.dtype.str) if is_plain else _BY_NAME.get(array.dtype.name)
    if dtype is None:
        raise ArgumentError(
            f"the array for {name!r} has the type {array.dtype}, which no tensor has"
        )
    return dtype, array.shape, array.ravel().view(np.uint8)


def unpacked(results: Results) -> Named:
    return {name: np.ndarray(shape, _CODES[dtype], data) for name, dtype, shape, data in results}


def unstacked(stacks: Arrays) -> Iterator[Arrays]:
    """The samples of arrays whose first axis counts them."""
    converted = {name: as_array(stack) for name, stack in stacks.items()}
    counts = {name: len(stack) for name, stack in converted.items()}
    if len(set(counts.values())) > 1:
        raise ArgumentError(f"the arrays have different numbers of samples: {counts}")
    for arrays in zip(*converted.values(), strict=True):
        yield dict(zip(stacks, arrays, strict=True))
