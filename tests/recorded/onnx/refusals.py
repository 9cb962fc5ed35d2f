"""Operators that have no TOSA form."""

from collections.abc import Iterator

import numpy as np

from ..case import Case
from ..data import floats, positive
from .recorder import refused


def cases() -> Iterator[Case]:
    for name in ["Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"]:
        yield refused(name, "is random", positive(1, 3) / 3)
    for name in ["RandomNormal", "RandomUniform"]:
        yield refused(name, "is random", shape=[2])
    yield refused("ImageDecoder", "depends on the data", np.zeros(8, np.uint8))
    yield refused("NonMaxSuppression", "depends on the data", floats(1, 2, 4), floats(1, 1, 2), [2])
    yield refused("Unique", "depends on the data", floats(3))
    # A string as an input would be refused by itself.
    for name in ["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"]:
        yield refused(name, "no string type", floats(2))
