"""Sizes that depend on the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..case import Case, in_turn, padded
from ..data import f32, floats, i32
from .recorder import function, op


def cases() -> Iterator[Case]:
    yield from masks()
    yield from slices()
    yield from suppression()


def masks() -> Iterator[Case]:
    x = floats(4, 3)
    grids = [x > 0, x > 9, x > -9]
    yield padded(in_turn(*(op("Where", grid) for grid in grids)), {0: 12})
    yield padded(
        in_turn(*(function("boolean_mask", tf.boolean_mask, x, grid[:, 0]) for grid in grids)),
        {0: 4},
    )

    rolled = [function("roll", lambda x, mask: tf.roll(x[mask], 2, 0), x, grid) for grid in grids]
    yield padded(in_turn(*rolled), {0: 12})

    def ranks(x: Any, mask: Any) -> Any:
        return tf.searchsorted(tf.range(12.0)[tf.reshape(mask, [-1])], x[0])

    yield in_turn(*(function("searchsorted", ranks, x, grid) for grid in grids))

    def doubled(x: Any, mask: Any) -> Any:
        return tf.tensor_scatter_nd_update(x, tf.where(mask), 2 * x[mask])

    yield in_turn(*(function("masked update", doubled, x, grid) for grid in grids))
    yield in_turn(
        *(
            function("masked mean", lambda x, mask: tf.reduce_mean(x[mask]), x, grid)
            for grid in grids
        )
    )


def slices() -> Iterator[Case]:
    x = floats(6, 2)
    yield in_turn(
        *(function("window", lambda x, at: x[at - 2 : at, :1], x, i32(at)) for at in [2, 6, -1])
    )
    ends = [(4, 1), (-9, -12), (9, -9), (-1, 5)]
    runs = [function("backwards", lambda x, a, b: x[a:b:-2], x, i32(a), i32(b)) for a, b in ends]
    yield padded(in_turn(*runs), {0: 3})
    yield padded(in_turn(*(op("Slice", x, i32([at, 0]), [-1, 1]) for at in [2, 6])), {0: 6})
    yield padded(
        in_turn(*(op("Slice", x, [1, 0], i32([size, 2])) for size in [2, -1, 0])), {0: 6, 1: 2}
    )


def suppression() -> Iterator[Case]:
    boxes, scores = np.round(floats(24, 4) * 2), floats(24)
    yield padded(op("NonMaxSuppressionV2", boxes, scores, 5, 0.25), {0: 5})
    yield padded(
        in_turn(
            *(op("NonMaxSuppressionV3", boxes, scores, 20, 0.25, f32(least)) for least in [-1, 9])
        ),
        {0: 20},
    )
    yield padded(op("NonMaxSuppressionV4", boxes, scores, i32(3), 0.0, 0.0), {0: 24})
    yield op("NonMaxSuppressionV4", boxes, scores, 30, 0.5, 0.0, pad_to_max_output_size=True)
    for sigma in [0.0, 0.4]:
        yield op(
            "NonMaxSuppressionV5", boxes, scores, 20, 0.2, 0.1, sigma, pad_to_max_output_size=True
        )
    yield op("NonMaxSuppressionV5", boxes, scores, 24, 0.2, -9.0, 0.3, pad_to_max_output_size=True)
    yield op("CombinedNonMaxSuppression", floats(2, 9, 1, 4), floats(2, 9, 3), 2, 8, 0.2, 0.0)
    own = floats(2, 20, 3, 4)
    yield op(
        "CombinedNonMaxSuppression",
        own,
        floats(2, 20, 3),
        18,
        60,
        0.1,
        0.3,
        pad_per_class=True,
        clip_boxes=False,
    )
