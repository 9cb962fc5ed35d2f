"""Convolutions, pools and resizing."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..case import Case
from ..data import floats, positive
from .recorder import function, op, raw

STRIDES = [1, 1, 2, 1]


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from fused_convolutions()
    yield from pools()
    yield from resizing()


def convolutions() -> Iterator[Case]:
    yield op(
        "Conv2D", floats(1, 3, 4, 2), floats(2, 3, 2, 2).tolist(), strides=STRIDES, padding="SAME"
    )
    yield op(
        "Conv2D",
        floats(1, 4, 3, 2),
        floats(2, 2, 2, 1),
        strides=STRIDES,
        dilations=[1, 2, 1, 1],
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0],
    )
    yield op("Conv2D", floats(1, 2, 3, 4), floats(1, 2, 2, 2), strides=[1] * 4, padding="VALID")
    # On a CPU, TensorFlow has no kernel with the channels first.
    yield function(
        "Conv2D with the channels first",
        lambda x, w: tf.nn.conv2d(x, w, [1, 2], "SAME", "NCHW"),
        floats(1, 2, 2, 4),
        floats(2, 3, 2, 2),
        twin=lambda x, w: tf.transpose(
            tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), w, [1, 2], "SAME"), [0, 3, 1, 2]
        ),
    )
    yield function(
        "Conv2D between SpaceToBatchND and BatchToSpaceND",
        lambda x, w: tf.compat.v1.nn.convolution(x, w, "SAME", dilation_rate=[2, 3]),
        floats(1, 3, 5, 1),
        floats(2, 2, 1, 1),
    )
    volume: dict[str, Any] = {"strides": [1, 2, 1, 1, 1], "padding": "SAME"}
    yield op("Conv3D", floats(1, 3, 2, 2, 1), floats(2, 1, 2, 1, 2), **volume)
    yield op(
        "Conv3DBackpropInputV2",
        [1, 3, 2, 2, 1],
        floats(2, 1, 2, 1, 2),
        floats(1, 2, 2, 2, 2),
        **volume,
    )
    for padding, result in [("SAME", (1, 2, 3, 2)), ("VALID", (1, 1, 2, 2))]:
        operands = [[1, 2, 6, 2], floats(2, 3, 2, 2), floats(*result)]
        yield op("Conv2DBackpropInput", *operands, strides=STRIDES, padding=padding)
    yield op(
        "DepthwiseConv2dNative",
        floats(1, 3, 4, 2),
        floats(2, 3, 2, 2),
        strides=[1, 2, 2, 1],
        padding="SAME",
    )
    yield op(
        "ExtractImagePatches",
        floats(1, 3, 3, 2),
        ksizes=[1, 2, 2, 1],
        strides=STRIDES,
        rates=[1, 2, 1, 1],
        padding="SAME",
    )


def fused_convolutions() -> Iterator[Case]:
    window: dict[str, Any] = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    statistics = (floats(2), floats(2), floats(2), positive(2))
    for names, arguments in [
        (["BiasAdd", "Relu"], statistics[:1]),
        (["FusedBatchNorm"], statistics),
    ]:
        yield op(
            "_FusedConv2D",
            floats(1, 3, 4, 2),
            floats(2, 2, 2, 2),
            arguments,
            (),
            num_args=len(arguments),
            fused_ops=names,
            epsilon=0.1,
            **window,
        )
    # Only oneDNN has a kernel for TensorFlow's operator, and the other is that of TF.js.
    own = "_FusedDepthwiseConv2dNative"
    for name in [own, own.removeprefix("_")]:
        yield function(
            name,
            lambda x, w, bias: raw(own, x, w, [bias], fused_ops=["BiasAdd", "Relu6"], **window),
            floats(1, 3, 4, 2),
            floats(2, 2, 2, 2),
            floats(4),
            twin=lambda x, w, bias: tf.nn.relu6(
                raw("DepthwiseConv2dNative", x, w, **window) + bias
            ),
            renamed={own: name},
        )


def pools() -> Iterator[Case]:
    for kind in ["Avg", "Max"]:
        yield op(
            f"{kind}Pool", floats(1, 3, 4, 2), ksize=[1, 2, 3, 1], strides=STRIDES, padding="SAME"
        )
        yield op(
            f"{kind}Pool3D",
            floats(1, 3, 2, 4, 1),
            ksize=[1, 2, 1, 3, 1],
            strides=[1, 1, 2, 2, 1],
            padding="SAME",
        )
    yield op("MaxPoolV2", floats(1, 3, 5, 1), [1, 2, 3, 1], STRIDES, padding="VALID")


def resizing() -> Iterator[Case]:
    for name in ["ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"]:
        for corners, centres in [(False, False), (True, False), (False, True)]:
            yield op(
                name, floats(1, 5, 3, 1), [3, 5], align_corners=corners, half_pixel_centers=centres
            )
