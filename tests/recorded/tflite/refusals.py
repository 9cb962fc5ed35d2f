"""Operators that have no TOSA form, and models that LiteRT would not run."""

from collections.abc import Iterator

from ..case import Case
from ..data import bools, floats, i64, ints
from .operands import I8, I16, activations, weights
from .recorder import TANH, refused, result

RANDOM, STRINGS = "is random", "works on strings"


def cases() -> Iterator[Case]:
    yield refused("HASHTABLE_FIND", STRINGS, i64([1]))
    yield refused("SKIP_GRAM", STRINGS, ints(2))
    yield refused("MULTINOMIAL", RANDOM, floats(1, 2), 3)
    yield refused("RANDOM_STANDARD_NORMAL", RANDOM, [2])
    yield refused("RANDOM_UNIFORM", RANDOM, [2])
    yield refused("UNIQUE", "on the data", floats(3))
    yield refused("WHERE", "on the data", bools(3), to=result("i8"))
    yield refused("ethos-u", "already been compiled by Vela", floats(2), custom=b"")
    yield refused("FlexErf", "Flex operator", floats(2), custom=b"")
    yield refused("Unheard", "is not supported", floats(2), custom=b"")
    yield refused("ADD", "does not apply", floats(2), floats(2), activation=TANH)
    yield refused("SIN", "no such operator on i8", activations(I8, 2))
    yield refused("SQUARE", "no such operator on i8", activations(I8, 2))
    yield refused("HARD_SWISH", "no such operator on i16", activations(I16, 2))
    yield refused("RELU", "several scales", weights(I8, 2, 2))
    yield refused("RELU", "far finer", activations(I8, 2), to=result(I8, 1e-15))
    yield refused("TRANSPOSE", "has another type", floats(2), [0], to=result("i4"))
    yield refused(
        "FULLY_CONNECTED", "each output channel", activations(I8, 1, 2), weights(I8, 3, 2, axis=1)
    )
