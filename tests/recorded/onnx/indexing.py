"""Operators that pick or place elements by index."""

from collections.abc import Iterator

from ..case import Case
from ..data import f32, floats, i32, i64
from .recorder import node


def cases() -> Iterator[Case]:
    yield from picking()
    yield from placing()
    yield from counting_n_grams()


def picking() -> Iterator[Case]:
    yield node("Compress", floats(2, 3), [True, False, True], axis=1)
    yield node("Compress", floats(2, 3), [False, True, False, True])
    yield node("Gather", floats(2, 3), i64([[2, -3], [1, 2]]), axis=1)
    yield node("Gather", floats(3, 2), -1)
    yield node("GatherElements", floats(2, 3), i64([[2, -3], [1, 1]]), axis=1)
    yield node("GatherND", floats(2, 3, 2), i64([[1, -1], [0, 1]]))
    yield node("GatherND", floats(2, 3, 2), i64([[2], [0]]), batch_dims=1)
    yield node("ReverseSequence", floats(4, 2), i64([3, 2]))
    yield node("ReverseSequence", floats(2, 4), i64([3, 2]), batch_axis=0, time_axis=1)
    yield node("Trilu", floats(3, 4), i64(1))
    yield node("Trilu", floats(2, 3, 2), -1, upper=0)


def placing() -> Iterator[Case]:
    yield node("OneHot", i64([[0, -1], [5, 1]]), 3, f32([-2, 7]), axis=1)
    yield node("Scatter", floats(2, 3), i64([[2, 0], [1, 2]]), floats(2, 2), opset=9, axis=1)
    yield node("ScatterElements", floats(3, 2), i64([[-1, 0]]), floats(1, 2))
    for kind in ["add", "max", "min", "mul"]:
        repeated = i64([[2, 2, 0], [1, -2, 0]])
        yield node("ScatterElements", floats(2, 3), repeated, floats(2, 3), axis=1, reduction=kind)
    yield node("ScatterND", floats(2, 3, 2), i64([[1, -1], [0, 1]]), floats(2, 2))
    yield node("ScatterND", floats(3, 2), i64([[2], [0], [2]]), floats(3, 2), reduction="add")
    yield node("TensorScatter", floats(2, 4, 2), floats(2, 2, 2), i64([2, 1]), opset=24)
    yield node(
        "TensorScatter",
        floats(2, 3, 1, 2),
        floats(2, 2, 1, 2),
        i64([2, 1]),
        opset=24,
        axis=1,
        mode="circular",
    )


def counting_n_grams() -> Iterator[Case]:
    in_order, permuted = [0, 1, 2, 3], [1, 0, 3, 2]
    for mode, places in [
        ("TF", permuted),
        ("IDF", in_order),
        ("TFIDF", in_order),
        ("TFIDF", permuted),
    ]:
        yield node(
            "TfIdfVectorizer",
            i32([[1, 2, 3, 1, 2, 2], [3, 9, 1, 3, 3, 2]]),
            mode=mode,
            min_gram_length=1,
            max_gram_length=2,
            max_skip_count=1,
            pool_int64s=[2, 3, 1, 2, 3, 1],
            ngram_counts=[0, 2],
            ngram_indexes=places,
            weights=[0.5, 2.0, 3.0, 0.25],
        )
