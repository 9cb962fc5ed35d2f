"""Operators on each element."""

import operator
from collections.abc import Iterator

import numpy as np
import oneflow as flow
from oneflow.nn import functional

from ..case import Case
from ..data import (
    bools,
    compared,
    dividends,
    f32,
    floats,
    halves,
    i32,
    i64,
    ints,
    positive,
    truth_table,
    unusual,
)
from .recorder import case

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def cases() -> Iterator[Case]:
    yield from of_one_tensor()
    yield from of_two_tensors()
    yield from logarithms()
    yield from thresholds()
    yield from divisions()
    yield from with_scalars()
    yield from selections()
    yield from of_other_types()


def of_one_tensor() -> Iterator[Case]:
    for name in [
        "abs",
        "asinh",
        "atan",
        "cos",
        "cosh",
        "erf",
        "erfc",
        "exp",
        "expm1",
        "neg",
        "sigmoid",
        "sin",
        "sinh",
        "square",
        "tanh",
    ]:
        yield case(name, getattr(flow, name), floats(2, 3))
    for name in ["acos", "asin", "atanh", "log1p", "tan"]:
        yield case(name, getattr(flow, name), floats(2, 3, low=-0.95, high=0.95))
    for name in ["log", "rsqrt", "sqrt"]:
        yield case(name, getattr(flow, name), positive(2, 3))
    for name in ["ceil", "floor", "round", "sign", "trunc"]:
        yield case(name, getattr(flow, name), halves())
    for name in [
        "gelu",
        "hardsigmoid",
        "hardswish",
        "logsigmoid",
        "mish",
        "relu",
        "selu",
        "silu",
        "softsign",
    ]:
        yield case(name, getattr(functional, name), floats(2, 4, low=-5, high=5))
    yield case("acosh", flow.acosh, f32([0.5, 1, 1.25, 30]))
    yield case("rint", flow._C.rint, halves())
    yield case("quick_gelu", flow._C.quick_gelu, floats(2, 4))
    yield case("not_equal_zero", lambda x: flow.linalg.norm(x, 0), unusual())
    for x in [unusual(), i32([0, 2**31 - 1])]:
        yield case("isnan and its like", lambda x: (x.isnan(), x.isinf(), flow.isfinite(x)), x)
    yield case("reciprocal", flow.reciprocal, floats(2, 3))
    yield case("fast_gelu", flow.nn.GELU(approximate="tanh"), floats(2, 4))
    yield case("elu", flow.nn.ELU(0.7), floats(2, 3))
    yield case("hardtanh", flow.nn.Hardtanh(-0.5, 1.25), floats(2, 4))
    yield case("leaky_relu", flow.nn.LeakyReLU(0.3), floats(2, 3))
    yield case("softplus", flow.nn.Softplus(beta=2, threshold=3), floats(2, 4))
    yield case("prelu", flow.nn.PReLU(3), floats(2, 3, 3))
    yield case("prelu with one slope", flow.nn.PReLU(), floats(4))
    yield case("logical_not", flow.logical_not, f32([0, -0.5, 2]))


def of_two_tensors() -> Iterator[Case]:
    for function in [operator.add, operator.sub, operator.mul, operator.truediv]:
        yield case(function.__name__, function, floats(2, 1, 3), floats(2, 1))
    for function in COMPARISONS:
        yield case(function.__name__, function, *compared())
    for name in ["logical_and", "logical_or", "logical_xor"]:
        yield case(name, getattr(flow, name), f32([[0], [-0.5]]), f32([2, 0]))
    # The same shapes get another operator than those that broadcast.
    for shape in [(2, 3), (3,)]:
        yield case("maximum", flow.maximum, floats(2, 3), floats(*shape))
        yield case("minimum", flow.minimum, floats(2, 3), floats(*shape))
        yield case("pow", flow.pow, positive(2, 3), floats(*shape))
    yield case("atan2", flow.atan2, f32([0, 0, -0.0, 1, -2, 2]), f32([0, -1, -1, 0, -3, 0.5]))
    yield case("add_n", operator.add, floats(2, 3), floats(2, 3))
    yield case("where", flow.where, bools(2, 3), floats(2, 3), floats(3))
    yield case("bias_add", lambda x, b: flow._C.bias_add(x, b, axis=1), floats(2, 3, 3), floats(3))


def logarithms() -> Iterator[Case]:
    for function, base in [(flow.log2, 2), (flow.log10, 10)]:
        yield case(f"log{base}", function, np.append(unusual(), f32([0.3, 1, 7, 3e38])))
    yield case("log2 of powers", lambda x: flow.log2(x).floor(), f32(2.0 ** np.arange(-16, 32)))
    yield case("log10 of powers", lambda x: flow.log10(x).floor(), f32(10.0 ** np.arange(11)))


def thresholds() -> Iterator[Case]:
    x = f32([np.nan, -np.inf, -1, -0.75, 0.25, 0.75, 2])
    yield case("hardshrink", flow.nn.Hardshrink(0.75), x)
    yield case("softshrink", flow.nn.Softshrink(0.75), x)
    yield case("threshold", flow.nn.Threshold(0.75, -7), x)
    for alpha in [2.0, -2.0]:
        yield case("celu", flow.nn.CELU(alpha), x)


def divisions() -> Iterator[Case]:
    functions = {
        "floordiv": operator.floordiv,
        "truncdiv": flow._C.trunc_divide,
        "fmod": operator.mod,
    }
    a, b = dividends()
    for name, function in functions.items():
        yield case(name, function, f32([*a, 1, 21, 1]), f32([*b, 0.1, 7, 0]))
        yield case(f"{name} of integers", function, a, b)
        for x in [f32(a), i64(a)]:
            yield case(f"scalar_{name}", lambda x, f=function: (f(x, -3), f(x, 1.5)), x)
    yield case("fmod that broadcasts", operator.mod, floats(2, 1), positive(3))


def selections() -> Iterator[Case]:
    for x, value in [(floats(2, 1), 2.5), (ints(2, 1, dtype=np.int64), -20), (bools(2, 1), True)]:
        yield case(
            "where with a scalar",
            lambda mask, x, value=value: (flow.where(mask, value, x), flow.where(mask, x, value)),
            bools(2),
            x,
        )
    pairs = [(3, -2), (0.5, -1.5), (False, True)]
    yield case("where_scalar_xy", lambda x: tuple(flow.where(x, *two) for two in pairs), bools(2))


def with_scalars() -> Iterator[Case]:
    yield case("scalar_add", lambda x: (x + 1.5, x - 2), floats(2, 3))
    yield case("scalar_mul", lambda x: (x * -1.5, x * 2), floats(2, 3))
    yield case("scalar_div", lambda x: (x / -1.5, x / 3), floats(2, 3))
    yield case("scalar_pow", lambda x: (x.abs() ** -1.5, x**3), floats(2, 3))
    yield case("scalar_reverse_pow", lambda x: (2**x, 0.3**x), floats(2, 3))
    yield case("scalar_reverse_pow", lambda x: (2**x, (-3) ** x, (-1.5) ** x), i32([3, -1, 0, 2]))
    for name in ["logical_and", "logical_or", "logical_xor"]:
        logical = getattr(flow, name)
        yield case(f"scalar_{name}", lambda x, f=logical: (f(x, 0), f(x, 0.5)), i32([0, -2]))
    yield case("comparisons", lambda x: tuple(f(x, 0.5) for f in COMPARISONS), f32([-1, 0.5, 2]))
    yield case(
        "clamp", lambda x: (x.clamp(-1.5, 0.5), x.clamp(min=-0.5), x.clamp(max=1.5)), floats(2, 4)
    )
    yield case("masked_fill", lambda x, mask: x.masked_fill(mask, -np.inf), floats(2, 3), bools(3))
    yield case(
        "masked_fill", lambda x, mask: x.masked_fill(mask, 2.5), floats(4), i32([0, 2, -1, 0])
    )
    yield case("masked_fill", lambda x, mask: x.masked_fill(mask, -20), ints(2, 3), bools(2, 3))
    yield case(
        "masked_fill",
        lambda x, mask: (x.masked_fill(mask, True), x.masked_fill(mask, False)),
        *np.broadcast_arrays(*truth_table()),
    )


def of_other_types() -> Iterator[Case]:
    for function in [operator.add, operator.mul, operator.pow, flow.maximum, flow.minimum]:
        yield case(f"{function.__name__} of bools", function, *truth_table())
    yield case("add_n of bools", operator.add, *np.broadcast_arrays(*truth_table()))
    yield case("relu of bools", flow.relu, bools(4))
    yield case("bools and scalars", lambda x: (x + 2, x * 1.5, 1 - x, x == 1), bools(4))
    yield case("bools and numbers", lambda x, y: (x * y, y - x), bools(4), floats(4))
    yield case("integers and scalars", lambda x: (x * -3, x + 0.5, x / 2, x < 1.5, x**2), ints(8))
    yield case("integers and floats", lambda x, y: (x + y, x > y), ints(4), floats(4))
    yield case("quotient of integers", operator.truediv, ints(4), i32([2, -3, 4, 5]))
    yield case("clamp of integers", lambda x: (x.clamp(-2, 4), x.clamp(min=3)), ints(8))
    yield case("cast", lambda x: (x.int(), x.bool(), x.half(), x.to(flow.int8)), halves() * 1.1)
