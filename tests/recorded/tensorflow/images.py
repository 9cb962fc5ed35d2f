"""Resizing, cropping and colors, and the rarer sliding windows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..case import Case
from ..data import f32, floats, i32, ints
from .recorder import function, op, raw

KERNELS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]


def cases() -> Iterator[Case]:
    yield from scaling()
    yield from areas()
    yield from crops()
    yield from colors()
    yield from windows()


def scaling() -> Iterator[Case]:
    name = "ScaleAndTranslate"
    for kernel in KERNELS:
        # The rows shrink, the columns grow, and the first column lies outside.
        yield op(name, floats(1, 8, 3, 1), [3, 5], [0.375, 1.5], [0.0, 1.0], kernel_type=kernel)
    for kernel in ["box", "gaussian"]:
        # Pixels lie at the very edge of the kernel.
        plain: dict[str, Any] = {"kernel_type": kernel, "antialias": False}
        yield op(name, floats(1, 4, 6, 1), [2, 3], [0.5, 0.5], [0.0, 0.0], **plain)
    yield op(name, ints(2, 2, 1, 2, low=0, dtype=np.uint8), [3, 2], [1.5, 2.0], [-0.25, 0.0])
    for antialias in [False, True]:
        at_run_time = f32([0.4, 1.3]), f32([0.3, -0.6])
        yield op(name, floats(2, 5, 3, 2), [2, 4], *at_run_time, antialias=antialias)


def areas() -> Iterator[Case]:
    yield op("ResizeArea", floats(1, 7, 2, 2), [3, 5])
    yield op("ResizeArea", ints(2, 4, 6, 1, low=0, dtype=np.uint8), [2, 2])
    yield op("ResizeArea", floats(1, 6, 3, 1), [3, 4], align_corners=True)
    yield op("ResizeArea", floats(1, 4, 5, 1), [1, 2], align_corners=True)


def crops() -> Iterator[Case]:
    # The whole image, a box that is flipped, and one that sticks out.
    boxes, sources = (
        f32([[0, 0, 1, 1], [0.9, 0.7, 0.2, 0.1], [-0.2, 0.5, 0.6, 1.3]]),
        i32([1, 0, 1]),
    )
    for method in ["bilinear", "nearest"]:
        options: dict[str, Any] = {"method": method, "extrapolation_value": 7.5}
        yield op("CropAndResize", floats(2, 4, 2, 2), boxes, sources, [3, 3], **options)
    yield op("CropAndResize", ints(2, 3, 3, 1, low=0, dtype=np.uint8), boxes, sources, [1, 2])
    yield op("CropAndResize", floats(1, 3, 4, 1), [[0.1, 0.0, 0.8, 1.0]], [0], [2, 1])


def colors() -> Iterator[Case]:
    yield op("AdjustContrastv2", floats(2, 2, 3, 2), f32(1.7))
    yield op("AdjustContrastv2", floats(2, 2, 1), -0.5)
    yield op("RGBToHSV", floats(2, 4, 3, low=0, high=1))
    yield op("RGBToHSV", f32([[0, 0, 0], [2, 2, 2], [1, 1, 0], [0, 1, 1], [1, 0, 1], [-1, -2, -3]]))
    yield op("HSVToRGB", floats(2, 4, 3, low=0, high=1))
    yield op("HSVToRGB", f32([1.2, 1.5, -2]))


def windows() -> Iterator[Case]:
    spread: dict[str, Any] = {"strides": [1, 2, 1, 1], "rates": [1, 1, 2, 1]}
    yield op("Dilation2D", floats(1, 4, 3, 2), floats(3, 2, 2), padding="SAME", **spread)
    yield op("Dilation2D", ints(2, 4, 4, 1), ints(2, 2, 1), padding="VALID", **spread)
    # A window has only padding, and a NaN is passed over.
    yield op("Dilation2D", floats(1, 2, 1, 1), floats(1, 2, 1), padding="SAME", **spread)
    with_nan = f32([np.nan, 1, 2]).reshape(1, 1, 3, 1)
    yield op("Dilation2D", with_nan, floats(1, 2, 1), padding="VALID", **spread)

    window: dict[str, Any] = {"ksize": [1, 2, 3, 1], "strides": [1, 2, 1, 1]}
    yield op("MaxPoolWithArgmax", floats(2, 3, 3, 2), padding="SAME", **window)
    ties = ints(2, 4, 4, 2, low=-1, high=0, dtype=np.float32)
    yield op("MaxPoolWithArgmax", ties, padding="SAME", include_batch_in_index=True, **window)
    yield op("MaxPoolWithArgmax", ints(1, 2, 4, 1), padding="VALID", Targmax=tf.int32, **window)
    in_a_function = tf.function(lambda x: tf.nn.max_pool_with_argmax(x, 2, 1, "VALID")[1])
    yield function("positions in a function", in_a_function, floats(1, 2, 3, 1))

    yield op("Conv", floats(1, 3, 4, 2), floats(2, 2, 2, 2), strides=[1, 2, 1, 1], padding="SAME")
    volume: dict[str, Any] = {"strides": [1] * 5, "padding": "VALID", "batch_dims": 2}
    yield op("Conv", floats(2, 2, 2, 2, 2, 1), floats(2, 1, 2, 1, 2), **volume)
    padded: dict[str, Any] = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 2, 0, 0]}
    dilated: dict[str, Any] = {"strides": [1] * 4, "dilations": [1, 2, 1, 1], "batch_dims": 0}
    yield op("Conv", floats(3, 2, 2), floats(2, 2, 2, 1), **padded, **dilated)
    # On a CPU, TensorFlow has no kernel with the channels first.
    yield function(
        "Conv with the channels first",
        lambda x, w: raw(
            "Conv", x, w, strides=[1, 1, 1, 2], padding="SAME", data_format="CHANNELS_FIRST"
        ),
        floats(1, 2, 2, 4),
        floats(2, 3, 2, 2),
        twin=lambda x, w: tf.transpose(
            tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), w, [1, 2], "SAME"), [0, 3, 1, 2]
        ),
    )
