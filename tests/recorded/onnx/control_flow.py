"""Conditionals, loops, sequences and optional values."""

from collections.abc import Iterator

import numpy as np

from ..case import Case
from ..data import f32, floats, i64
from .recorder import graph


def cases() -> Iterator[Case]:
    yield from conditionals()
    yield from loops()
    yield from scans()
    yield from sequences()
    yield from optional_values()


def conditionals() -> Iterator[Case]:
    nodes = """
        y = If<then_branch = a () => (float[3] t) { t = Neg(x) },
               else_branch = b () => (float[3] e) { e = Mul(x, x) }>(condition)"""
    for condition in [True, False]:
        yield graph("If", "y", nodes, condition=np.array(condition), x=floats(3))


def loops() -> Iterator[Case]:
    counted = """
        count = Constant<value_int = 3>()
        go = Constant<value = bool {1}>()
        last, each = Loop<body = b (int64 i, bool on, float[2] old)
                                => (bool next, float[2] new, float[2] seen) {
            next = Identity(on)
            turn = Cast<to = 1>(i)
            new = Sub(turn, old)
            seen = Mul(old, x)
        }>(count, go, x)"""
    yield graph("Loop", "last, each", counted, x=floats(2))
    until = """
        go = Constant<value = bool {1}>()
        last = Loop<body = b (int64 i, bool on, float old) => (bool next, float new) {
            new = Add(old, old)
            next = Less(new, limit)
        }>(most, go, x)"""
    for most in [3, 9]:
        yield graph("Loop", "last", until, most=i64(most), x=f32(0.75), limit=f32(20))


def scans() -> Iterator[Case]:
    body = """
        num_scan_inputs = 1,
        body = b (float[2] old, float[2] row) => (float[2] new, float[2] seen) {
            new = Sub(row, old)
            seen = Mul(old, row)
        }"""
    yield graph(
        "Scan",
        "last, each",
        f"last, each = Scan<{body}>(start, x)",
        start=floats(2),
        x=floats(3, 2),
    )
    for direction in ["input", "output"]:
        turned = f"scan_input_axes = [1], scan_output_axes = [1], scan_{direction}_directions = [1]"
        nodes = f"last, each = Scan<{turned}, {body}>(start, x)"
        yield graph("Scan", "last, each", nodes, start=floats(2), x=floats(2, 3))
    nodes = f'last, each = Scan<directions = [1], {body}>("", start, x)'
    yield graph("Scan", "last, each", nodes, opset=8, start=floats(2, 2), x=floats(2, 3, 2))


def sequences() -> Iterator[Case]:
    def joined(name: str, nodes: str) -> Case:
        """`nodes` make `list` from the sequence `abc`."""
        nodes = f"abc = SequenceConstruct(a, b, c) {nodes} y = ConcatFromSequence<axis = 1>(list)"
        return graph(name, "y", nodes, a=floats(2, 1), b=floats(2, 2), c=floats(2, 1))

    at = "at = Constant<value_int = -2>()"
    yield joined("SequenceErase", f"{at} list = SequenceErase(abc, at)")
    yield joined("SequenceErase", "list = SequenceErase(abc)")
    yield joined("SequenceInsert", f"{at} list = SequenceInsert(abc, c, at)")
    yield joined(
        "SequenceEmpty",
        "none = SequenceEmpty() one = SequenceInsert(none, b) list = SequenceInsert(one, a)",
    )
    mapped = (
        "body = f (float[2, n] item, float[2, 1] other) => (float[2, n] r) { r = Sub(item, other) }"
    )
    yield joined("SequenceMap", f"list = SequenceMap<{mapped}>(abc, c)")
    columns = """
        list = SplitToSequence<axis = 1, keepdims = 0>(x)
        picked = SequenceAt(list, at)
        length = SequenceLength(list)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(list)"""
    yield graph("SplitToSequence", "picked, length, stacked", columns, x=floats(2, 3), at=i64(-1))
    for sizes in ["value_int = 2", "value_ints = [1, 4]"]:
        parts = f"""
            sizes = Constant<{sizes}>()
            at = Constant<value_int = -1>()
            list = SplitToSequence(x, sizes)
            y = SequenceAt(list, at)"""
        yield graph("SplitToSequence", "y", parts, x=floats(5, 2))


def optional_values() -> Iterator[Case]:
    full = "full = Optional(x) has = OptionalHasElement(full) y = OptionalGetElement(full)"
    yield graph("Optional", "has, y", full, x=floats(3))
    yield graph(
        "Optional", "has", "none = Optional<type = float[3]>() has = OptionalHasElement(none)"
    )
