"""Convolutions, pools, upsampling and sampling."""

from collections.abc import Iterator
from typing import Any

import oneflow as flow
from oneflow import nn
from oneflow.nn import functional

from ..case import Case
from ..data import f32, floats, i32, i64, ints
from .recorder import Function, case


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from pools()
    yield from maxima()
    yield from blocks()
    yield from upsampling()
    yield from grids()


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


def maxima() -> Iterator[Case]:
    """The few values make ties."""
    shapes = [(2, 2, 5), (1, 2, 3, 5), (1, 1, 3, 2, 5)]
    for rank, shape in enumerate(shapes, start=1):
        x = f32(ints(*shape, low=-3, high=0))
        pool = getattr(nn, f"MaxPool{rank}d")(2, 2, 1, return_indices=True, ceil_mode=True)
        yield case(f"max_pool_{rank}d with indices", lambda x, pool=pool: tuple(pool(x)), x)
        adaptive = getattr(functional, f"adaptive_max_pool{rank}d")
        bins = (2, 1, 3)[-rank:]
        yield case(f"adaptive_max_pool{rank}d", lambda x, f=adaptive, b=bins: (*f(x, b, True),), x)
        unpool = getattr(nn, f"MaxUnpool{rank}d")(3, 2, 1)
        small = (1, 2, *[1] * (rank - 1), 2)
        indices = i64([1, 1, 2, 0]).reshape(small)
        yield case(f"max_unpool_{rank}d", unpool, floats(*small), indices)
    yield case("adaptive_max_pool2d", nn.AdaptiveMaxPool2d((2, 3)), floats(1, 1, 4, 2))
    yield case(
        "max_pool_2d with indices and the channels last",
        lambda x: (*flow._C.max_pool2d(x, [2, 2], [1, 2], 0, 1, True, False, "channels_last"),),
        floats(2, 3, 4, 2),
    )
    yield case(
        "max_unpool_2d to a size",
        lambda x, i: functional.max_unpool2d(x, i, 2, output_size=[1, 1, 3, 5]),
        floats(1, 1, 1, 2),
        i64([[[[6, 3]]]]),
    )


def blocks() -> Iterator[Case]:
    window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (0, 1), "stride": (1, 2)}
    yield case("unfold", nn.Unfold(**window), floats(1, 2, 4, 4))
    yield case("fold", nn.Fold((4, 4), **window), floats(1, 12, 4))
    yield case("unfold_tensor", lambda x: (x.unfold(0, 2, 1), x.unfold(1, 2, 3)), floats(3, 6))


def upsampling() -> Iterator[Case]:
    yield case("upsample_nearest_2d", nn.Upsample(scale_factor=(2.0, 1.7)), floats(1, 1, 2, 4))
    yield case("upsample_nearest_2d", nn.Upsample(size=(2, 5)), floats(1, 1, 3, 3))
    for corners in [False, True]:
        bilinear = {"mode": "bilinear", "align_corners": corners}
        by_scale = nn.Upsample(scale_factor=(2.0, 1.7), **bilinear)
        yield case("upsample_bilinear_2d", by_scale, floats(1, 1, 2, 4))
        yield case("upsample_bilinear_2d", nn.Upsample((2, 5), **bilinear), floats(1, 1, 3, 3))
    # The two kernels round this step differently, which moves the middle element.
    yield case("upsample_nearest_1d", nn.Upsample(size=82), floats(1, 1, 2))
    yield case("upsample_nearest_3d", nn.Upsample(size=(1, 1, 82)), floats(1, 1, 1, 1, 2))
    for mode, name, rank in [
        ("nearest", "nearest_1d", 1),
        ("nearest", "nearest_3d", 3),
        ("linear", "linear_1d", 1),
        ("bicubic", "bicubic_2d", 2),
        ("trilinear", "trilinear_3d", 3),
    ]:
        # The last scale changes no size.
        sizes = [
            {"scale_factor": (0.5, 2.0, 1.7)[-rank:] if rank > 1 else 1.7},
            {"size": (3, 1, 5)[-rank:]},
            {"scale_factor": 1.2},
        ]
        for aligned in [None] if mode == "nearest" else [False, True]:

            def resized(x: Any, how: Any = (mode, aligned), sizes: Any = sizes) -> Any:
                return tuple(
                    functional.interpolate(x, mode=how[0], align_corners=how[1], **size)
                    for size in sizes
                )

            yield case(f"upsample_{name}", resized, floats(1, 1, *(2, 2, 4)[-rank:]))


def grids() -> Iterator[Case]:
    def sampler(mode: str) -> Function:
        return lambda x, grid: tuple(
            functional.grid_sample(x, grid, mode, padding, corners)
            for padding in ["zeros", "border", "reflection"]
            for corners in [False, True]
        )

    for mode in ["bilinear", "nearest", "bicubic"]:
        # OneFlow's cubic cancels terms that are several times its result.
        plane = case("grid_sample", sampler(mode), floats(2, 2, 3, 4), floats(2, 2, 2, 2) / 2)
        yield plane.within(1e-5) if mode == "bicubic" else plane
    for mode in ["bilinear", "nearest"]:
        volume, grid = floats(1, 1, 2, 3, 2), floats(1, 2, 1, 3, 3) / 2
        yield case("grid_sample of a volume", sampler(mode), volume, grid)
    ties = f32([[[[x / 2, 0] for x in range(-6, 7)]]])
    yield case("grid_sample at ties", sampler("nearest"), floats(1, 1, 1, 4), ties)
    for size in [[2, 1, 2, 3], [2, 1, 2, 1, 3]]:
        yield case(
            "affine_grid",
            lambda x, size=size: tuple(functional.affine_grid(x, size, c) for c in [False, True]),
            floats(2, len(size) - 2, len(size) - 1),
        )
