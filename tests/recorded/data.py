"""Inputs that are the same on every machine, and on which a wrong sign, axis or order shows."""

import math
import random
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

# Python promises the same sequence from `random()` in every release, and NumPy does not.
_generator = random.Random()


def restart(seed: int = 0) -> None:
    _generator.seed(seed)


def _spread(shape: tuple[int, ...]) -> Array:
    """A value from each equal part of [0, 1), shuffled: even a few cover the range, with no tie."""
    count = math.prod(shape)
    values = [(part + 0.1 + 0.8 * _generator.random()) / count for part in range(count)]
    return np.reshape(sorted(values, key=lambda _: _generator.random()), shape)


def floats(*shape: int, low: float = -3, high: float = 3, dtype: DTypeLike = np.float32) -> Array:
    return np.asarray(low + (high - low) * _spread(shape), dtype)


def positive(*shape: int) -> Array:
    return floats(*shape, low=0.2, high=3)


def ints(*shape: int, low: int = -9, high: int = 9, dtype: DTypeLike = np.int32) -> Array:
    """From `low` to `high`, both included."""
    return np.asarray(np.floor(low + (high + 1 - low) * _spread(shape)), dtype)


def bools(*shape: int) -> Array:
    return np.asarray(_spread(shape) < 0.5)


def f32(values: object) -> Array:
    return np.array(values, np.float32)


def i32(values: object) -> Array:
    return np.array(values, np.int32)


def i64(values: object) -> Array:
    return np.array(values, np.int64)


def halves() -> Array:
    """For rounding: ties of both parities and signs, and values beside them."""
    return f32([-2.5, -1.5, -1.25, -0.75, -0.5, 0, 0.5, 0.75, 1.25, 1.5, 2.5, 3])


def unusual() -> Array:
    return f32([-np.inf, -1.5, 0, np.nan, 2, np.inf])


def compared() -> tuple[Array, Array]:
    """Operands that broadcast, and that are less, equal and greater."""
    return f32([[-1.5, 0, 2], [3, -2, 0.5]]), f32([-1.5, -1, 2.5])


def truth_table() -> tuple[Array, Array]:
    return np.array([[False], [True]]), np.array([True, False])


def dividends() -> tuple[Array, Array]:
    """With their divisors: each pair of signs, with a remainder and without."""
    return i32([7, -7, 7, -7, 6, -6, 1]), i32([2, 2, -3, -3, 3, 2, 5])
