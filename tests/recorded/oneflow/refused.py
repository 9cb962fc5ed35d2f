"""Operators that have no TOSA form."""

from collections.abc import Iterator

import oneflow as flow

from ..case import Case
from ..data import floats
from .recorder import refusal


def cases() -> Iterator[Case]:
    # The seeds are part of the job.
    flow.manual_seed(0)
    x = floats(3)
    yield refusal("argwhere", "depends on the data", lambda x: flow._C.argwhere(x)[0], x)
    yield refusal("dropout", "eval()", flow.nn.Dropout(0.5), x)
    yield refusal("normal", "random", lambda x: x + flow.randn(3), x)
    yield refusal("uniform", "random", lambda x: x + flow.rand(3), x)
    yield refusal("uniform_int", "random", lambda x: x + flow.randint(0, 5, (3,)), x)
