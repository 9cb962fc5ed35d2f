"""Convolutions and pools."""

from collections.abc import Iterator

from ..case import Case
from ..data import floats, i64
from .recorder import Const, node


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from pools()


def convolutions() -> Iterator[Case]:
    yield node(
        "Conv",
        floats(1, 4, 4, 4),
        Const(floats(2, 2, 2, 3)),
        Const(floats(2)),
        group=2,
        strides=[1, 2],
        dilations=[2, 1],
        pads=[0, 1, 1, 0],
    )
    for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]:
        yield node("Conv", floats(1, 2, 5), floats(2, 2, 2), auto_pad=mode, strides=[2])
    yield node("Conv", floats(1, 1, 3, 2, 3), floats(2, 1, 2, 1, 2), strides=[1, 1, 2])
    yield node(
        "ConvTranspose",
        floats(1, 4, 2, 2),
        Const(floats(4, 1, 2, 3)),
        Const(floats(2)),
        group=2,
        strides=[1, 2],
        dilations=[2, 1],
        pads=[0, 1, 1, 0],
        output_padding=[0, 1],
    )
    for mode in ["SAME_UPPER", "SAME_LOWER"]:
        yield node("ConvTranspose", floats(1, 2, 3), floats(2, 2, 3), auto_pad=mode, strides=[2])
    yield node("ConvTranspose", floats(1, 1, 3), floats(1, 1, 3), output_shape=[6], strides=[2])
    yield node(
        "Col2Im",
        floats(1, 4, 6),
        [3, 4],
        [2, 2],
        strides=[1, 2],
        dilations=[2, 1],
        pads=[1, 0, 1, 0],
    )


def pools() -> Iterator[Case]:
    for counts in [0, 1]:
        yield node(
            "AveragePool",
            floats(1, 1, 5, 4),
            kernel_shape=[2, 3],
            strides=[2, 2],
            pads=[0, 1, 0, 0],
            ceil_mode=1,
            count_include_pad=counts,
        )
    yield node("AveragePool", floats(1, 2, 5), kernel_shape=[2], dilations=[2])
    yield node("GlobalAveragePool", floats(1, 2, 2, 3))
    yield node("GlobalLpPool", floats(1, 2, 2, 3), p=3)
    yield node("GlobalMaxPool", floats(1, 2, 2, 3))
    yield node("LpPool", floats(1, 1, 3, 4), kernel_shape=[2, 3], pads=[0, 1, 0, 0], p=3)
    yield node("LpPool", floats(1, 2, 5), kernel_shape=[2], strides=[2])
    yield node(
        "MaxPool", floats(1, 2, 6), kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1
    )
    yield node("MaxPool", floats(1, 1, 3, 3), kernel_shape=[2, 2], auto_pad="SAME_LOWER")
    for order in [0, 1]:
        image = floats(1, 2, 3, 4)
        yield node("MaxPool", image, kernel_shape=[2, 3], storage_order=order, results=2)
    places = i64([[[[5, 2], [8, 15]]]])
    yield node("MaxUnpool", floats(1, 1, 2, 2), places, kernel_shape=[2, 2], strides=[2, 2])
