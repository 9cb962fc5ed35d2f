"""Gathers, scatters, diagonals, triangles and sorting."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import oneflow as flow
from oneflow.nn import functional

from ..case import Case
from ..data import bools, f32, floats, i32, i64, ints
from .recorder import Function, case


def cases() -> Iterator[Case]:
    yield from gathers()
    yield from scatters()
    yield from assignments()
    yield from matrices()
    yield from orders()


def gathers() -> Iterator[Case]:
    yield case("batch_gather", flow.batch_gather, floats(2, 3, 2), i64([[2, 0], [1, 1]]))
    yield case("dim_gather", lambda x, i: x.gather(-1, i), floats(3, 3), i64([[2, 0, 0, 1]] * 2))
    yield case("dim_gather", lambda x, i: x.gather(0, i), ints(3, 2, 2), i64([[[2], [0]]]))
    yield case("dim_gather of a scalar", lambda x, i: x.gather(0, i), floats(3), i64(2))
    yield case("embedding", flow.nn.Embedding(3, 2, padding_idx=1), i64([[1, 2], [0, 1]]))
    yield case("gather_nd", lambda x, i: x[i], floats(3, 2), i64([[-1, 0], [1, 2]]))
    yield case("gather_nd", lambda x, i, j: x[:, i, j], floats(2, 3, 2), i64([2, 0]), i64([0, 1]))
    yield case(
        "one_hot",
        lambda x: (functional.one_hot(x, 3, 5, -2), functional.one_hot(x, 4, 1.5, 0.5)),
        i64([[2], [0]]),
    )
    yield case("repeat_interleave", lambda x: x.repeat_interleave(3, 1), floats(2, 2))


def scatters() -> Iterator[Case]:
    # A position is named twice, a row is left out, and the source is too large.
    indices = i64([[2, 0, 2], [1, 3, 0]])
    for how in [{}, {"reduce": "add"}, {"reduce": "multiply"}]:

        def scatter(x: Any, indices: Any, source: Any = -2.5, how: Any = how) -> Any:
            return flow.scatter(x, 1, indices, source, **how)

        def by_tensor(x: Any, indices: Any) -> Any:
            return scatter(x, indices, flow.full((2, 3), -2.5))

        yield case("dim_scatter", scatter, floats(3, 4), indices, floats(3, 4))
        # OneFlow has no kernel that multiplies by a scalar.
        twin = by_tensor if "multiply" in how.values() else None
        yield case("dim_scatter of a scalar", scatter, floats(3, 4), indices, twin=twin)
    yield case(
        "dim_scatter of integers", lambda x, i: flow.scatter(x, 1, i, 2.5), ints(2, 4), indices
    )
    rows = i64([[1], [2], [1]])
    yield case("scatter_nd", lambda i, x: flow.scatter_nd(i, x, [4, 2]), rows, floats(3, 2))
    update = flow.tensor_scatter_nd_update
    yield case("tensor_scatter_nd_update", update, floats(4, 2), rows, floats(3, 2))
    for values in [floats, ints]:
        yield case(
            "index_add",
            lambda x, i, source: flow.index_add(x, 1, i, source, alpha=2.5),
            values(2, 4),
            i64([2, 0, 2]),
            values(2, 3),
        )


def assignments() -> Iterator[Case]:
    def assign(where: Any) -> Function:
        def assigned(x: Any, value: Any) -> Any:
            y = x.abs()
            y[where] = value
            return y

        return assigned

    yield case("slice_update", assign(np.s_[-2:, 1:6:2]), floats(3, 6), floats(2, 3))
    yield case("slice_update", assign(np.s_[1::3, 1]), ints(6, 2), ints(1))
    yield case("slice_update of all", assign(np.s_[:, :]), floats(2, 2), floats(2))


def matrices() -> Iterator[Case]:
    for x in [floats(2, 2, 3), bools(3, 2)]:
        yield case("tril", lambda x: (x.tril(), x.tril(1), x.tril(-1)), x)
    yield case("triu", lambda x: (x.triu(), x.triu(2), x.triu(-1)), ints(2, 3, 3))
    for x in [floats(2), floats(3, 4)]:
        yield case("diag", lambda x: (x.diag(0), x.diag(2), x.diag(-1)), x)
    yield case("diagonal", lambda x: (x.diagonal(1), x.diagonal(-1, 2, 0)), floats(2, 3, 3))


def orders() -> Iterator[Case]:
    ties = f32([[1, 5, 1, 0], [-2, -2, 3, -np.inf]])
    yield case("arg_sort", lambda x: (*x.sort(1), *x.sort(0, descending=True)), ties)
    yield case("arg_sort", lambda x: (x.argsort(), x.argsort(descending=True)), ints(21))
    yield case("arg_sort of bools", lambda x: x.argsort(), bools(4))
    yield case("top_k", lambda x: (*x.topk(3, 1), *x.topk(1, dim=0, largest=False)), ties)
    yield case("top_k of too few", lambda x: tuple(x.topk(4, 0)), i32([1, 5, -2]))
