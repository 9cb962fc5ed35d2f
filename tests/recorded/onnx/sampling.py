"""Resizing, and operators that read an image at points which are computed at run time."""

from collections.abc import Iterator

from ..case import Case
from ..data import f32, floats, i64
from .recorder import like, node


def cases() -> Iterator[Case]:
    yield from resizing()
    yield from before_opset_11()
    yield from grids()
    yield from regions()


def resizing() -> Iterator[Case]:
    for transformation in [
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "asymmetric",
    ]:
        yield node(
            "Resize",
            floats(1, 1, 3, 4),
            None,
            [1.0, 1.0, 0.5, 1.7],
            mode="linear",
            coordinate_transformation_mode=transformation,
        )
    for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]:
        yield node(
            "Resize",
            floats(1, 1, 1, 3),
            None,
            None,
            [1, 1, 1, 9],
            nearest_mode=rounding,
            coordinate_transformation_mode="align_corners",
        )
    sized = [None, None, [1, 1, 2, 7]]
    yield node("Resize", floats(1, 1, 3, 4), *sized, mode="cubic")
    yield node(
        "Resize", floats(1, 1, 3, 4), *sized, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1
    )
    yield node("Resize", floats(1, 1, 5, 4), *sized, mode="linear", antialias=1)
    for policy in ["not_larger", "not_smaller"]:
        image = floats(1, 1, 2, 4)
        yield node(
            "Resize", image, None, None, [6, 1], axes=[3, 2], keep_aspect_ratio_policy=policy
        )
    yield node(
        "Resize",
        floats(1, 1, 3, 4),
        f32([0, 0, 0.1, 0.3, 1, 1, 0.8, 1.2]),
        None,
        [1, 1, 2, 5],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )


def before_opset_11() -> Iterator[Case]:
    for mode in ["nearest", "linear"]:
        yield node("Resize", floats(1, 1, 2, 5), [1.0, 1.0, 1.5, 0.7], opset=10, mode=mode)
        yield node("Upsample", floats(1, 1, 2, 2), [1.0, 1.0, 1.5, 3.0], opset=9, mode=mode)
    image = floats(1, 1, 2, 2)
    later = node("Upsample", image, opset=7, scales=[1.0, 1.0, 1.5, 3.0], mode="linear")
    yield later
    # onnxruntime lacks the first Upsample.
    yield node(
        "Upsample",
        image,
        opset=6,
        height_scale=1.5,
        width_scale=3.0,
        mode="bilinear",
        by=like(later),
    )


def grids() -> Iterator[Case]:
    yield node("AffineGrid", floats(1, 2, 3), [1, 1, 2, 3])
    yield node("AffineGrid", floats(1, 3, 4), [1, 1, 2, 2, 3], align_corners=1)
    choices = [("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0)]
    for mode, border, corners in [*choices, ("linear", "reflection", 1)]:
        image, grid = floats(1, 2, 3, 4), floats(1, 2, 3, 2, low=-1.4, high=1.4)
        yield node("GridSample", image, grid, mode=mode, padding_mode=border, align_corners=corners)
    yield node(
        "DeformConv",
        floats(1, 2, 3, 4),
        floats(2, 1, 2, 2),
        floats(1, 16, 2, 2, low=-1, high=1),
        floats(2),
        floats(1, 8, 2, 2, low=0, high=1),
        group=2,
        offset_group=2,
        strides=[1, 2],
        pads=[1, 0, 0, 0],
        dilations=[2, 1],
    )


def regions() -> Iterator[Case]:
    boxes = f32([[0.6, 1.2, 7.4, 4.6], [3.0, 0.2, 8.6, 6.8]])
    for mode, ratio, opset in [("avg", 0, 16), ("max", 2, 16), ("avg", 2, 10)]:
        yield node(
            "RoiAlign",
            floats(2, 1, 4, 5),
            boxes,
            i64([1, 0]),
            opset=opset,
            mode=mode,
            sampling_ratio=ratio,
            spatial_scale=0.5,
            output_height=2,
            output_width=3,
        )
    boxes = f32([[1, 0.6, 1.2, 7.4, 4.6], [0, 3.2, 0.2, 8.6, 6.8]])
    yield node("MaxRoiPool", floats(2, 1, 4, 5), boxes, pooled_shape=[2, 3], spatial_scale=0.5)
