"""Reductions, orders and running totals."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import f32, floats, ints
from .recorder import op


def cases() -> Iterator[Case]:
    for name in ["All", "Any"]:
        yield op(name, np.array([[True, False], [True, True], [False, False]]), 1)
    for name in ["Max", "Mean", "Min", "Prod", "Sum"]:
        yield op(name, floats(2, 3, 2), [0, -1])
    yield op("Sum", floats(2, 3), 1, keep_dims=True)
    yield op("Mean", ints(4, 3), 1)
    ties = f32([[1, 3, -4, 3, -4], [-2, -2, 0, -1, 0]])
    for name in ["ArgMax", "ArgMin"]:
        yield op(name, floats(3, 4), 0)
        yield op(name, ties, -1, output_type=tf.int32)
    yield op("TopKV2", ties, 3)
    yield op("Bucketize", f32([-3, -1, 0, 0.5, 2, 7]), boundaries=[-1, 0.5, 3])
    yield op("CumulativeLogsumexp", f32([-np.inf, -np.inf, -200, 500, 500, np.inf, np.inf]), 0)
    for name in ["Cumprod", "Cumsum", "CumulativeLogsumexp"]:
        yield op(name, floats(2, 4), 1, exclusive=True)
        yield op(name, floats(3, 2), -2, reverse=True)
    for name in ["L2Loss", "LogSoftmax", "Softmax"]:
        yield op(name, floats(2, 3))
