"""Fourier transforms, and the windows and filter banks that go with them."""

from collections.abc import Iterator

from ..case import Case
from ..data import floats
from .recorder import node


def cases() -> Iterator[Case]:
    for name in ["BlackmanWindow", "HammingWindow", "HannWindow"]:
        yield node(name, 7)
        yield node(name, 6, periodic=0)
    yield node("DFT", floats(1, 5, 2))
    yield node("DFT", floats(1, 3, 2, 2), 4, 1, inverse=1)
    yield node("DFT", floats(1, 2, 6, 1), opset=17, axis=2, onesided=1)
    yield node("MelWeightMatrix", 3, 32, 8000, 100.0, 3900.0)
    yield node("STFT", floats(1, 9, 1), 2, floats(4))
    yield node("STFT", floats(1, 7, 2), 3, None, 4, onesided=0)
