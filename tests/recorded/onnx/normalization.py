"""Normalizations. Epsilon is large where it is given, so that leaving it out shows."""

from collections.abc import Iterator

from ..case import Case
from ..data import Array, floats, positive
from .recorder import node


def statistics(*shape: int) -> list[Array]:
    return [floats(*shape), floats(*shape), floats(*shape), positive(*shape)]


def cases() -> Iterator[Case]:
    yield node("BatchNormalization", floats(2, 2, 3), *statistics(2), epsilon=0.1)
    yield node("BatchNormalization", floats(2, 2, 3), *statistics(2, 3), opset=7, spatial=0)
    yield node(
        "BatchNormalization",
        floats(2, 2, 3),
        *statistics(2),
        training_mode=1,
        momentum=0.7,
        results=3,
    )
    yield node(
        "GroupNormalization", floats(1, 4, 3), floats(4), floats(4), num_groups=2, epsilon=0.1
    )
    yield node("GroupNormalization", floats(1, 4, 3), floats(2), floats(2), opset=18, num_groups=2)
    yield node("ImageScaler", floats(1, 2, 2, 2), opset=8, scale=-1.5, bias=[0.5, -2.0])
    yield node("InstanceNormalization", floats(2, 2, 3), floats(2), floats(2), epsilon=0.1)
    yield node(
        "LayerNormalization",
        floats(2, 2, 3),
        floats(2, 3),
        floats(2, 3),
        axis=1,
        epsilon=0.1,
        results=3,
    )
    yield node("LayerNormalization", floats(2, 3), floats(3), floats(3), opset=13)
    yield node("LpNormalization", floats(2, 3))
    yield node("LpNormalization", floats(2, 3), axis=0, p=1)
    yield node("LRN", floats(1, 5, 1, 2), size=3, alpha=0.5, beta=0.6, bias=1.5)
    yield node("MeanVarianceNormalization", floats(2, 2, 1, 3))
    yield node("MeanVarianceNormalization", floats(2, 2, 1, 3), axes=[1, 3])
    yield node("RMSNormalization", floats(2, 2, 3), floats(2, 3), opset=23, axis=1, epsilon=0.1)
    yield node("SimplifiedLayerNormalization", floats(2, 3), floats(3), epsilon=0.1)
