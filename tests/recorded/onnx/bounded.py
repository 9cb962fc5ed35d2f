"""Sizes that depend on the data. Each model runs with none, one, some and all elements selected."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..case import Case, in_turn, padded
from ..data import Array, f32, floats, i64
from .recorder import Const, Operand, graph, node

MASKS = [
    np.array([int(bit) for bit in bits], bool) for bits in ["010110", "000000", "000100", "111111"]
]
CONSTANTS = """
    zero = Constant<value_ints = [0]>()
    one = Constant<value_ints = [1]>()
    three = Constant<value_ints = [3]>()
    last = Constant<value_ints = [-1]>()
"""


def cases() -> Iterator[Case]:
    yield from selections()
    yield from on_selected_rows()
    yield from two_masks()
    yield from slices()
    yield from loops()
    yield from suppression()


def masked(name: str, nodes: str, results: str = "y", **inputs: Array) -> Case:
    """`rows` are those of a matrix that a mask selects, and `count` is how many."""
    start = "rows = Compress<axis = 0>(x, mask) count = Shape<end = 1>(rows)"
    given: dict[str, Any] = {"x": floats(6, 3)} | inputs
    return in_turn(
        *(graph(name, results, CONSTANTS + start + nodes, mask=mask, **given) for mask in MASKS)
    )


def selections() -> Iterator[Case]:
    grids = [(mask * f32(-2)).reshape(2, 1, 3) for mask in MASKS]
    yield padded(in_turn(*(node("NonZero", grid) for grid in grids)), {1: 6})
    yield padded(in_turn(node("NonZero", f32(np.nan)), node("NonZero", f32(-0.0))), {1: 1})
    yield padded(node("NonZero", floats(9, 15) > 0), {1: 135})
    yield padded(in_turn(*(node("Compress", floats(2, 4), mask) for mask in MASKS)), {0: 6})
    yield padded(node("Compress", floats(2, 4), MASKS[0], axis=-1), {1: 4})
    updated = """
        found = NonZero(mask) places = Transpose(found)
        old = GatherND(x, places) new = Exp(old) y = ScatterND(x, places, new)"""
    yield masked("masked update", updated)
    assigned = """
        found = NonZero(mask) places = Transpose(found)
        used = Slice(v, zero, count) y = ScatterND<reduction = "add">(x, places, used)"""
    yield masked("masked assignment", assigned, v=floats(8, 3))
    counted = """
        found = NonZero(mask) places = Transpose(found) ones = Cast<to = 7>(mask)
        sum = ReduceSum(ones) shape = Concat<axis = 0>(sum, three)
        new = Expand(rows, shape) y = ScatterND(x, places, new)"""
    yield masked("counted assignment", counted)
    hashed = """
        prime = Constant<value_int = 1000000007>() size = Constant<value_int = 1000>()
        product = Mul(count, prime) y = Mod(product, size)"""
    yield masked("hash of a count", hashed)
    repeated = """
        ids = Compress<axis = 0>(all_ids, mask) y = ScatterND(x, ids, rows)"""
    yield masked("masked repeats", repeated, all_ids=i64([[1], [2], [0], [2], [2], [5]]))


def on_selected_rows() -> Iterator[Case]:
    for operator in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL2"]:
        yield masked(operator, f" y = {operator}(rows, zero)")
    yield masked("ReduceMin", " y = ReduceMin(rows)")
    yield masked("mean of all", " y = ReduceMean(rows)")
    yield masked(
        "pad",
        " lack = Sub(three, count) pads = Concat<axis = 0>(zero, zero, lack, zero)"
        " y = Pad(rows, pads)",
    )
    yield masked("product", " t = Transpose(rows) y = MatMul(t, rows)")
    each = {
        "Softmax": (" y = Softmax<axis = 0>(rows)", {0: 6}),
        "CumSum": (" y = CumSum<reverse = 1>(rows, zero)", {0: 6}),
        "Concat": (" y = Concat<axis = 0>(rows, x, rows)", {0: 18}),
        "flattened": (" t = Transpose(rows) y = Reshape(t, last)", {0: 18}),
        "first three": (" y = Slice(rows, zero, three)", {0: 3}),
        "all but the last": (" y = Slice(rows, zero, last)", {0: 5}),
        "backwards": (
            " end = Constant<value_ints = [-9]>() y = Slice(rows, last, end, zero, last)",
            {0: 6},
        ),
        "from a count": (" at = Sub(count, three) y = Slice(x, at, last)", {0: 5}),
        "TopK": (" k = Min(count, three) y, i = TopK<axis = 0>(rows, k)", {0: 3}),
        "pairs": (" t = Transpose(rows) y = MatMul(rows, t)", {0: 6, 1: 6}),
        "Cast": (" ratio = Div(rows, rows) y = Cast<to = 7>(ratio)", {0: 6}),
    }
    for name, (nodes, bound) in each.items():
        yield padded(masked(name, nodes), bound)
    images = " pooled = Conv<pads = [1, 1]>(rows, w) y = MaxPool<kernel_shape = [2]>(pooled)"
    yield padded(masked("Conv", images, x=floats(6, 2, 4), w=floats(1, 2, 3)), {0: 6})
    branches = """
        any = Greater(count, one)
        y = If<then_branch = a () => (t) { t = Neg(rows) },
            else_branch = b () => (e) { e = Slice(x, zero, zero) }>(any)"""
    yield padded(masked("If", branches), {0: 6})
    turns = """
        go = Constant<value = bool {1}>()
        y = Loop<body = b (int64 i, bool on, float[3] old) => (bool next, new) {
            next = Identity(on) row = Gather(rows, i) twice = Add(old, old) new = Add(twice, row)
        }>(count, go, start)"""
    yield masked("Loop over rows", turns, start=floats(3))


def two_masks() -> Iterator[Case]:
    """A single row is stretched to the others."""
    nodes = "a = Compress<axis = 0>(x, first) b = Compress<axis = 0>(x, second) y = Sub(a, b)"
    pairs = [
        (MASKS[0], ~MASKS[0]),
        (MASKS[2], MASKS[0]),
        (MASKS[3], MASKS[2]),
        (MASKS[1], MASKS[2]),
    ]
    yield padded(
        in_turn(*(graph("Sub", "y", nodes, x=floats(6, 2), first=a, second=b) for a, b in pairs)),
        {0: 6},
    )
    nodes = "a = Compress<axis = 0>(x, mask) y = Mul(a, z)"
    yield in_turn(
        *(graph("Mul", "y", nodes, x=floats(6, 2), z=floats(3, 2), mask=MASKS[i]) for i in [0, 2])
    )


def slices() -> Iterator[Case]:
    x, ends = floats(5, 2), [(1, 4), (-2, 9), (3, 1), (-9, -1), (4, -9), (7, 0)]
    for step, bound in [(1, 5), (2, 3), (-1, 5), (-3, 2)]:
        runs = [node("Slice", x, i64([a]), i64([b]), [0], [step]) for a, b in ends]
        yield padded(in_turn(*runs), {0: bound})

    def at_each(name: str, nodes: str, starts: list[int]) -> Case:
        return in_turn(*(graph(name, "y", CONSTANTS + nodes, x=x, at=i64([at])) for at in starts))

    window = "end = Add(at, three) part = Slice(x, at, end)"
    yield at_each("whole window", window + " y = Neg(part)", [1, 0, 2, -4])
    yield at_each("clipped window", window + " y = ReduceSum(part, zero)", [1, 4, 9, -2, -7])
    rolled = """end = Constant<value_ints = [99]>() a = Slice(x, at, end) b = Slice(x, zero, at)
        y = Concat<axis = 0>(a, b)"""
    yield at_each("roll", rolled, [2, 0, 5, -1, 8])
    yield padded(
        in_turn(*(node("TopK", x, i64([k]), axis=0, results=2) for k in [2, 0, 5])), {0: 5}, {0: 5}
    )


def loops() -> Iterator[Case]:
    for most in [4, 40]:
        halving = f"""
            most = Constant<value_int = {most}>()
            end, y = Loop<body = b (int64 i, bool on, float old)
                => (bool next, float new, float seen) {{
                half = Constant<value_float = 0.5>()
                new = Mul(old, half) next = Greater(new, half) seen = Identity(new)
            }}>(most, go, x)"""
        runs = [graph("Loop", "y, end", halving, x=f32(x), go=np.array(True)) for x in [3, 0, 500]]
        yield padded(in_turn(*runs), {0: most})
    for operator, bags in [("ReduceSum", 3), ("ReduceMean", 20)]:
        nodes = f"""{CONSTANTS}
            bags = Constant<value_int = {bags}>()
            go = Constant<value = bool {{1}}>()
            y = Loop<body = b (int64 i, bool on) => (bool next, float[2] bag) {{
                next = Identity(on) here = Unsqueeze(i, zero) after = Add(here, one)
                start = Gather(offsets, here) stop = Gather(offsets, after)
                some = Slice(ids, start, stop) rows = Gather(table, some)
                bag = {operator}<keepdims = 0>(rows, zero)
            }}>(bags, go)"""
        offsets = i64([0, 2, 2, *range(5, bags + 3)])
        yield graph(
            "EmbeddingBag",
            "y",
            nodes,
            table=floats(4, 2),
            ids=i64(np.arange(23) % 4),
            offsets=offsets,
        )


def suppression() -> Iterator[Case]:
    def run(boxes: Operand, scores: Operand, *limits: Any, **attributes: Any) -> Case:
        return node("NonMaxSuppression", boxes, scores, *limits, **attributes)

    # On a grid, overlaps tie with the limit and scores with one another.
    boxes, scores = np.round(floats(2, 24, 4) * 2), np.round(floats(2, 3, 24), 1)
    scores[0, 1] = -5
    for most, overlap in [(3, 0.5), (20, 0.25), (2**62, 1 / 3), (20, 0.0)]:
        runs = [run(boxes, given, [most], [overlap], [-0.5]) for given in [scores, scores - 9]]
        yield padded(in_turn(*runs), {0: 6 * min(most, 24)})
    yield padded(run(np.abs(boxes), scores, [4], [0.2], center_point_box=1), {0: 24})
    runs = [run(boxes, scores, i64([most]), f32([0.2]), f32([0.1])) for most in [2, 0, 99]]
    yield padded(in_turn(*runs), {0: 144})
    yield padded(run(boxes, scores, [4], [0.1], center_point_box=1), {0: 24})
    yield run(Const(boxes), Const(scores), [2], [0.5])
    detector = f"""{CONSTANTS}
        least = Constant<value_float = 0.0>() overlap = Constant<value_floats = [0.3]>()
        most = Constant<value_ints = [9223372036854775807]>()
        is_sure = Greater(scores, least)
        sure = Compress<axis = 1>(boxes, is_sure) values = Compress(scores, is_sure)
        axes = Constant<value_ints = [0, 1]>() rows = Unsqueeze(values, axes)
        chosen = NonMaxSuppression(sure, rows, most, overlap)
        two = Constant<value_int = 2>() kept = Gather<axis = 1>(chosen, two)
        best = Slice(kept, zero, three) y = Gather<axis = 1>(sure, best)"""
    runs = [graph("detector", "y", detector, boxes=boxes[:1], scores=row) for row in scores[0]]
    yield padded(in_turn(*runs), {1: 3})
