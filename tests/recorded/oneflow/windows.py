"""Convolutions, pools and upsampling."""

from collections.abc import Iterator
from typing import Any

import oneflow as flow
from oneflow import nn

from ..case import Case
from ..data import floats, i32
from .recorder import case


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from pools()
    yield from upsampling()


def convolutions() -> Iterator[Case]:
    yield case("conv1d", nn.Conv1d(2, 2, 2, stride=2, padding=1, dilation=3), floats(1, 2, 6))
    plane = nn.Conv2d(4, 2, (2, 3), stride=(1, 2), padding=(0, 1), dilation=(2, 1), groups=2)
    yield case("conv2d", plane, floats(1, 4, 4, 4))
    yield case("conv3d", nn.Conv3d(1, 2, (2, 1, 2), (2, 1, 1), (1, 0, 0)), floats(1, 1, 3, 2, 3))
    yield channels_last()
    line = nn.ConvTranspose1d(2, 2, 2, stride=3, padding=1, output_padding=2, dilation=2)
    yield case("deconv1d", line, floats(1, 2, 3))
    plane = nn.ConvTranspose2d(4, 2, (2, 3), (1, 2), (0, 1), output_padding=(0, 1), groups=2)
    yield case("deconv2d", plane, floats(1, 4, 2, 2))
    volume = nn.ConvTranspose3d(2, 1, (2, 1, 2), stride=(2, 1, 1), padding=(0, 0, 1))
    yield case("deconv3d", volume, floats(1, 2, 2, 1, 3))


def channels_last() -> Case:
    """OneFlow's CPU kernel for this layout disagrees with the usual one, even on a 1x1 filter."""

    def convolved(x: Any, weights: Any, layout: str = "channels_last") -> Any:
        return flow._C.conv2d(x, weights, None, [1, 2], [1, 0], [1, 1], 1, layout)

    def by_channels_first(*operands: Any) -> Any:
        x, weights = (operand.permute(0, 3, 1, 2) for operand in operands)
        return convolved(x, weights, "channels_first").permute(0, 2, 3, 1)

    x, weights = floats(1, 2, 4, 2), floats(3, 2, 2, 2)
    return case("conv2d with the channels last", convolved, x, weights, twin=by_channels_first)


def pools() -> Iterator[Case]:
    yield case("max_pool_1d", nn.MaxPool1d(2, 2, padding=1, dilation=3), floats(1, 2, 7))
    yield case("max_pool_2d", nn.MaxPool2d((2, 3), 2, (0, 1), ceil_mode=True), floats(1, 1, 5, 4))
    yield case(
        "max_pool_2d with the channels last",
        lambda x: flow._C.max_pool2d(x, [2, 1], [1, 2], 0, 1, True, False, "channels_last")[0],
        floats(1, 3, 3, 2),
    )
    yield case("max_pool_3d", nn.MaxPool3d((2, 1, 2), (1, 2, 2)), floats(1, 1, 3, 3, 4))
    yield case("avg_pool_1d", nn.AvgPool1d(3, 2, 1, count_include_pad=False), floats(1, 2, 5))
    yield case("avg_pool_2d", nn.AvgPool2d((2, 3), 2, (0, 1), ceil_mode=True), floats(1, 1, 5, 4))
    volume = nn.AvgPool3d((2, 1, 2), (1, 2, 2), (1, 0, 0), divisor_override=3)
    yield case("avg_pool_3d", volume, floats(1, 1, 2, 3, 4))
    yield case("adaptive_avg_pool1d", nn.AdaptiveAvgPool1d(3), floats(1, 2, 5))
    yield case("adaptive_avg_pool2d", nn.AdaptiveAvgPool2d((2, 3)), floats(1, 1, 4, 4))
    yield case("adaptive_avg_pool2d", nn.AdaptiveAvgPool2d(1), floats(1, 2, 2, 3))
    # The means of these columns, truncated, have another mean than the whole.
    columns = i32([[[[1, 0, -5], [3, -1, 2]]]])
    yield case("adaptive_avg_pool2d of integers", nn.AdaptiveAvgPool2d((1, 2)), columns)
    yield case("adaptive_avg_pool3d", nn.AdaptiveAvgPool3d((1, 2, None)), floats(1, 1, 2, 3, 2))


def upsampling() -> Iterator[Case]:
    yield case("upsample_nearest_2d", nn.Upsample(scale_factor=(2.0, 1.7)), floats(1, 1, 2, 4))
    yield case("upsample_nearest_2d", nn.Upsample(size=(2, 5)), floats(1, 1, 3, 3))
    for corners in [False, True]:
        bilinear = {"mode": "bilinear", "align_corners": corners}
        by_scale = nn.Upsample(scale_factor=(2.0, 1.7), **bilinear)
        yield case("upsample_bilinear_2d", by_scale, floats(1, 1, 2, 4))
        yield case("upsample_bilinear_2d", nn.Upsample((2, 5), **bilinear), floats(1, 1, 3, 3))
