"""Operators that have no TOSA form."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import floats
from .recorder import raw, refused

CYCLE, RANDOM, SHAPE, VARIABLE = "lower_control_flow", "is random", "on the data", "is a variable"


def cases() -> Iterator[Case]:
    yield refused("Enter", CYCLE, floats(2), frame_name="loop")
    yield refused("Exit", CYCLE, floats(2))
    yield refused("LoopCond", CYCLE, np.array(True))
    yield refused("Merge", "no Switch decides", (floats(2), floats(2)))
    yield refused("NextIteration", CYCLE, floats(2))
    yield refused("Switch", "run-time data", floats(2), np.array(True))
    yield refused("RandomStandardNormal", RANDOM, [2], dtype=tf.float32)
    yield refused("RandomUniform", RANDOM, [2], dtype=tf.float32)
    yield refused("NonMaxSuppressionV3", SHAPE, floats(2, 4), floats(2), 1, 0.5, 0.0)
    yield refused("Unique", SHAPE, floats(3))
    variable = {"dtype": tf.float32, "shape": [2]}
    yield refused("VarHandleOp", VARIABLE, **variable)
    yield refused("VariableV2", VARIABLE, **variable)
    yield refused(
        "ReadVariableOp", VARIABLE, lambda: raw("VarHandleOp", **variable), dtype=tf.float32
    )
    yield refused("HashTableV2", "not in the graph", key_dtype=tf.int32, value_dtype=tf.int32)
