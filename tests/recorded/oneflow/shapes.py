"""Operators that make tensors or move their elements."""

from collections.abc import Iterator

import oneflow as flow
from oneflow.nn import functional

from ..case import Case
from ..data import f32, floats, i64, ints
from .recorder import Function, case


def cases() -> Iterator[Case]:
    yield from made()
    yield from rolls()
    yield from broadcasts()
    yield case("concat", lambda *parts: flow.cat(parts, -1), floats(2, 3), floats(2, 1))
    yield case("constant", lambda x: x * flow.full((2, 1), -2.5), floats(3))
    yield case("constant", lambda x: x * flow.full((2, 1), -4, dtype=flow.int32), ints(3))
    yield case("expand", lambda x: x.expand(2, -1, 2), floats(3, 1))
    yield case("expand_dims", lambda x: (x.unsqueeze(1), x.unsqueeze(-1)), floats(2, 3))
    yield case("flip", lambda x: x.flip([0, -1]), floats(2, 2, 3))
    yield case(
        "gather", lambda x, i: flow._C.gather(x, i, axis=1), floats(2, 3), i64([[2, 0], [1, 2]])
    )
    yield case("identity", flow._C.identity, floats(3))
    yield case("narrow", lambda x: x.narrow(-1, 1, 2), floats(2, 5))
    yield case("ones_like", bare("ones_like", "like"), ints(2, 3))
    yield case("pad", lambda x: functional.pad(x, (1, 2, 0, 1), value=-1.5), floats(2, 2))
    yield case("pad of integers", lambda x: functional.pad(x, (2, -1), value=20), ints(2, 3))
    yield case("reflection_pad1d", flow.nn.ReflectionPad1d((2, 1)), floats(1, 2, 3))
    yield case("reflection_pad2d", flow.nn.ReflectionPad2d((2, 1, 0, 1)), floats(1, 1, 2, 3))
    yield case("replication_pad1d", flow.nn.ReplicationPad1d((2, 1)), floats(1, 2, 3))
    yield case("replication_pad2d", flow.nn.ReplicationPad2d((2, 1, 0, 1)), floats(1, 1, 2, 3))
    yield case("reshape", lambda x: x.reshape(3, -1), floats(2, 3, 2))
    yield case("slice", lambda x: x[-2:, 1:6:2], floats(3, 7))
    yield case("squeeze", lambda x: (x.squeeze(2), x.squeeze()), floats(1, 2, 1, 3))
    yield case("stack", lambda *parts: flow.stack(parts, 1), floats(2, 3), floats(2, 3))
    yield case("to_contiguous", bare("to_contiguous", "in"), floats(2, 3))
    yield case("transpose", lambda x: x.permute(1, 2, 0), floats(2, 3, 2))
    yield case("zero_like", bare("zero_like", "like"), floats(2, 3))


def made() -> Iterator[Case]:
    for bounds in [(4,), (7, -2, -4), (0, 1, 0.3), (1, 1.3, 0.1), (2.5, -1, -1.25)]:
        yield case("arange", lambda x, bounds=bounds: flow.arange(*bounds) * x, i64([2]))
    yield case("eye", lambda x: (flow.eye(2, 3) * x, flow.eye(3, 1, dtype=flow.int32)), f32([2]))
    yield case("empty", lambda x: flow.empty(2, 1).fill_(1.5) * x, floats(3))
    # What OneFlow leaves there is not defined.
    yield case("empty", lambda x: flow.empty(2, 1) + x, floats(3), twin=lambda x: x.repeat(2, 1))
    yield case("fill_", lambda x: x.abs().fill_(-2.5), ints(3))
    yield case("fill_tensor_", lambda x, value: x.abs().fill_(value), floats(3), f32(-2.5))


def rolls() -> Iterator[Case]:
    yield case("roll", lambda x: flow.roll(x, (1, -5, 4), (2, 0, 1)), floats(3, 2, 4))
    yield case("roll of all", lambda x: (flow.roll(x, 2), flow.roll(x, -1, -1)), ints(2, 3))
    yield case("roll of an axis twice", lambda x: flow.roll(x, (1, 1), (1, 1)), floats(2, 3))
    yield case(
        "roll of negative axes",
        lambda x: (flow.roll(x, (1, 2), (0, -1)), flow.roll(x, (1, 2), (-1, 0))),
        floats(3, 3),
    )


def broadcasts() -> Iterator[Case]:
    yield case("broadcast_like", flow.broadcast_like, floats(2, 1), floats(2, 2, 3))
    yield case(
        "broadcast_like",
        lambda x, like: (flow.broadcast_like(x, like, [0]), flow.broadcast_like(x, like, [-1])),
        floats(2),
        ints(2, 2),
    )


def bare(operator: str, argument: str) -> Function:
    """The op itself, where Python's function of that name writes another op or none."""
    op = flow.stateful_op(operator).Input(argument).Output("out").Build()
    return lambda x: flow._C.dispatch_feed_input(op, x)
