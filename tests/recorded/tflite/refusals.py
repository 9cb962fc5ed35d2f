"""Operators that have no TOSA form, and models that LiteRT would not run."""

from collections.abc import Iterator

from ..case import Case
from ..data import bools, floats, i64, ints
from .control_flow import handle
from .operands import I8, I16, activations, weights
from .recorder import TANH, Model, like, refused, result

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
    a, b = activations(I8, 2), activations(I8, 2, reach=9)
    yield refused("CONCATENATION", "differ in scale", a, b)
    yield refused("REDUCE_MAX", "differ in scale", a, 0, to=like(b))
    yield refused("QUANTIZE", "is quantized to i64", a, to=result("i8", 0.5))
    operands = [activations(I8, 1, 2), weights(I8, 3, 2)]
    yield refused("FULLY_CONNECTED", "8 or 16 bits", *operands, to=result("i4", 0.5))
    yield refused("RESIZE_BILINEAR", "up to 16 bits", ints(1, 2, 2, 1, low=0, dtype="u4"), [3, 3])
    yield refused("STABLEHLO_GATHER", "not an axis", floats(2), ints(1), index_vector_dim=5)
    yield unknown_assignment()


def unknown_assignment() -> Case:
    """It has no result, and yet the one after it depends on it."""
    model = Model()
    variable = handle(model.main, "total")
    model.main.many("FlexAssignAddVariableOp", [variable, floats(1)], [], custom=b"")
    model.main.returns(model.main.op("READ_VARIABLE", variable, to=result("f4")))
    refusal = {"output": "t2", "operator": "CUSTOM.FlexAssignAddVariableOp", "words": "Flex"}
    return Case("FlexAssignAddVariableOp", model.serialized(), refusal=refusal)
