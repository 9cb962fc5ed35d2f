"""Calls, conditionals, loops and tensor lists."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import f32, floats, i32
from .recorder import Function, function, op, raw

VECTOR, SCALAR = tf.TensorSpec([3]), tf.TensorSpec([])


def cases() -> Iterator[Case]:
    yield from calls()
    yield from lists()
    yield from scattered_lists()
    yield from switches()
    yield from nested_loops()


def callee(body: Function, *arguments: Any) -> Any:
    return tf.function(body, autograph=False).get_concrete_function(*arguments)


def calls() -> Iterator[Case]:
    branches = [callee(body, VECTOR) for body in [lambda x: -x, lambda x: x * x, lambda x: x + 2]]
    result = [tf.float32]
    for name in ["PartitionedCall", "StatefulPartitionedCall"]:
        difference = callee(lambda a, b: a - b, VECTOR, VECTOR)
        yield op(name, (floats(3), floats(3)), Tout=result, f=difference)
    for name, condition in [("If", np.array(True)), ("If", i32(0)), ("StatelessIf", f32(-0.5))]:
        yield op(
            name,
            condition,
            (floats(3),),
            Tout=result,
            then_branch=branches[0],
            else_branch=branches[1],
        )
    for name, index in [("Case", 0), ("Case", -1), ("StatelessCase", 1)]:
        yield op(name, i32(index), (floats(3),), Tout=result, branches=branches)
    more = callee(lambda count, x: count < 20, SCALAR, VECTOR)
    turn = callee(lambda count, x: (count * 2, count - x), SCALAR, VECTOR)
    # A loop from a constant is written out.
    for name, start in [("While", f32(1.5)), ("StatelessWhile", f32(3)), ("StatelessWhile", 3.0)]:
        yield op(name, (start, floats(3)), cond=more, body=turn)


def lists() -> Iterator[Case]:
    def read(x: Any, at: Any, several: Any) -> Any:
        items = tf.TensorArray(tf.float32, 3).unstack(x)
        length = tf.raw_ops.TensorListLength(input_handle=items.flow)
        return items.read(at), items.gather(several), length

    def written(a: Any, b: Any, at: Any) -> Any:
        return tf.TensorArray(tf.float32, 4, element_shape=[2]).write(at, a).write(0, b).stack()

    def running(x: Any) -> Any:
        return tf.scan(lambda old, item: item - old, x)

    yield function("reading a list", read, floats(3, 2), i32(1), i32([2, 0]))
    yield function("writing a list", written, floats(2), floats(2), i32(2))
    yield function("lists in a loop", running, floats(20))


def scattered_lists() -> Iterator[Case]:
    def stacked(items: Any) -> Any:
        return raw("TensorListStack", items, [2], element_dtype=tf.float32)

    def new(x: Any, at: Any) -> Any:
        shortest = raw("TensorListScatter", x, [2, 0, 2], [2])
        return stacked(shortest), stacked(raw("TensorListScatterV2", x, at, [-1], 4))

    def existing(x: Any, at: Any) -> Any:
        items = raw("TensorListReserve", [2], 4, element_dtype=tf.float32)
        items = raw("TensorListScatterIntoExistingList", items, x, at)
        return stacked(raw("TensorListScatterIntoExistingList", items, -x[:2], [4, 0]))

    def joined(x: Any) -> Any:
        items, none = raw("TensorListFromTensor", x, [2, 2]), tf.zeros([0], tf.int64)
        return (
            raw("TensorListConcat", items, element_dtype=tf.float32, element_shape=[2, 2]),
            raw("TensorListConcatV2", items, [-1, 2], none, element_dtype=tf.float32),
        )

    yield function("scattering to a new list", new, floats(3, 2), i32([3, 1, 3]))
    yield function("scattering into a list", existing, floats(3, 2), i32([3, 0, 1]))
    yield function("joining a list", joined, floats(3, 2, 2))


def switches() -> Iterator[Case]:
    def dropout(training: bool, x: Any) -> Any:
        """As in old frozen graphs, what is random lies on the branch but reads nothing from it."""
        inference, learning = raw("Switch", x, training)
        other = learning * 3 if training else learning * tf.random.uniform([3])
        return raw("Merge", [-inference, other])

    def constants(x: Any) -> Any:
        """Only control edges tie these to their branches."""
        results = []
        for value, side in enumerate(raw("Switch", True, True)):
            with tf.control_dependencies([tf.identity(side)]):
                results.append(tf.constant(value + 2.0))
        return x * raw("Merge", results)[0]

    yield function("inference", lambda x: dropout(False, x), floats(3))
    yield function("training", lambda x: dropout(True, x), floats(3))
    yield function("constants on branches", constants, floats(3))


def nested_loops() -> Iterator[Case]:
    def nest(depth: int, turns: Any, a: Any, b: Any) -> Any:
        if depth == 0:
            return b, a * 0.5 - b

        def body(turn: Any, a: Any, b: Any) -> Any:
            return turn + 1, *nest(depth - 1, turns, a, b)

        return tf.while_loop(lambda turn, *_: turn < turns, body, (0, a, b))[1:]

    yield function("four loops deep", lambda n, x: nest(4, n, x, x), i32(2), floats(3))
