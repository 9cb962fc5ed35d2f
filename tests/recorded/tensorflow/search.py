"""Sorted rows, permutations, segments and lookup tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import f32, floats, i32, i64, ints, unusual
from .recorder import function, op, raw


def cases() -> Iterator[Case]:
    yield from bounds()
    yield from ranks()
    yield from segments()
    yield from tables()


def bounds() -> Iterator[Case]:
    for name in ["LowerBound", "UpperBound"]:
        yield op(name, np.sort(ints(2, 8, low=-2, high=2)), ints(2, 7, low=-3, high=3))
        yield op(name, f32([[-np.inf, 0, 0, 2, np.nan]]), unusual()[None], out_type=tf.int64)
        yield op(name, [[1.0]], f32([[0, 1, 2]]))


def ranks() -> Iterator[Case]:
    scores = f32([[1, 2, 2, 3], [1, 2, 2, 3], [1, 2, 3, np.inf], [np.nan, 2, 3, 4], *[[0] * 4] * 2])
    yield op("InTopKV2", scores, i32([2, 0, 2, 3, 4, -1]), i32(2))
    yield op("InTopK", floats(4, 3), i64([0, 1, 2, 0]), k=2)
    yield op("InvertPermutation", i32([3, 0, 1, 4, 2]))
    yield op("InvertPermutation", i64([1, 2, 0]))
    yield function(
        "an inverse as a permutation",
        lambda x: tf.transpose(x, raw("InvertPermutation", [1, 2, 0])),
        floats(2, 3, 2),
    )


def segments() -> Iterator[Case]:
    for kind in ["Max", "Min", "Prod"]:
        # The segment 1 is empty, and a negative one is dropped.
        for data in [floats(4, 2), floats(4, dtype=np.float16), ints(4)]:
            yield op(f"UnsortedSegment{kind}", data, i32([2, 0, -1, 2]), 3)


def tables() -> Iterator[Case]:
    def looked_up(keys: Any, values: Any, default: float, wanted: Any) -> Any:
        contents = tf.lookup.KeyValueTensorInitializer(keys, values)
        table = tf.lookup.StaticHashTable(contents, default)
        # The name that it is given differs from run to run.
        table.resource_handle.op._set_attr("shared_name", tf.compat.v1.AttrValue(s=b"table"))
        return table.lookup(wanted), table.size()

    def of_old(wanted: Any) -> Any:
        table = raw("HashTableV2", key_dtype=tf.int32, value_dtype=tf.int32)
        with tf.control_dependencies([raw("InitializeTableV2", table, [4, 2], [1, 3])]):
            return raw("LookupTableFindV2", table, wanted, -1)

    keys, wanted = i64([7, -3, 2**40, 0, 7]), i64([[0, 7, 8], [-3, -4, 1]])
    yield function("a table", lambda x: looked_up(keys, i64([1, 2, 3, 4, 1]), -1, x), wanted)
    yield function("of floats", lambda x: looked_up(i32([5]), f32([1.5]), 0.5, x), i32([4, 5, 6]))
    yield function("an old table", of_old, i32([2, 3, 4]))
