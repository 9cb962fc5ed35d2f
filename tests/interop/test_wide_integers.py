"""64-bit integers that leave 32 bits on the way. Arm's model runs the written file, which has no
checks, and must give what onnxruntime does."""

import numpy as np
import onnx
import pytest
from onnx_cases import LEAST, MOST, NO, YES, branches, case, const, loop, of

EDGES = [0, 1, -1, 7, -65_536, 441_000, 1_999_999_999, MOST, LEAST]
A, B = (np.array(side, "i8") for side in np.meshgrid(EDGES, EDGES))
# Each half of a value, as outputs that fit.
HALVES = (
    'y = Cast<to=6>(w) u = Cast<to=13>(w) h = BitShift<direction="RIGHT">(u, thirty_two)'
    "y2 = Cast<to=6>(h)"
)
LATER = "t = Add(s, a) t2 = Identity(s) t3 = Div(u, d)"

MAY_NOT_FIT = "does not fit 32 bits, unless the extension int64 is allowed"


def wide(nodes, **tensors):
    """A case in which `p` is a product of up to 62 bits, and all the bits of `w` are compared."""
    shift = const(32, "u8")
    return case(f"p = Mul(a, b) {nodes} {HALVES}", a=A, b=B, thirty_two=shift, **tensors)


def divided_by(divisor):
    return wide(
        "q = Div(p, d) r = Mod(p, d) m = Mul(q, k) w = Add(m, r)", d=divisor, k=const(3**20)
    )


EXACT = {
    "product_that_wraps": wide("w = Mul(p, p)"),
    "sums": wide("s = Sub(p, a) n = Neg(s) t = Abs(n) w = Add(t, k)", k=const(2**63 - 5)),
    "bits": wide(
        "n = BitwiseNot(p) o = BitwiseOr(n, a) x = BitwiseXor(o, k) w = BitwiseAnd(x, p)",
        k=const(0x1234_5678_9ABC_DEF0),
    ),
    "shifts_by_any_amount": wide(
        'v = Cast<to=13>(p) l = BitShift<direction="LEFT">(v, n)'
        'r = BitShift<direction="RIGHT">(v, n) x = BitwiseXor(l, r) w = Cast<to=7>(x)',
        n=of("u8", 0, 1, 5, 16, 31, 32, 33, 47, 63),
    ),
    "divided_by_a_small_number": divided_by(const(61)),
    "divided_by_a_negative_number": divided_by(const(-44_100)),
    "divided_by_31_bits": divided_by(const(1_000_000_007)),
    "divided_by_a_power_of_two": divided_by(const(2**33)),
    "divided_by_41_bits": divided_by(const(2**40 + 15)),
    "divided_at_run_time": divided_by(of("i8", 1, -1, 2, 3, -7, 65_537, 10**9, MOST, LEAST)),
    "divided_by_a_product": wide("s = Mul(a, a) d = Add(s, k) w = Div(p, d)", k=const(3)),
    "unsigned_remainder": wide(
        "v = Cast<to=13>(p) r = Mod(v, d) w = Cast<to=7>(r)", d=const(2**61 - 1, "u8")
    ),
    "order": wide(
        "t = Transpose(p) s = Add(t, a) g = Greater(p, s) e = Equal(p, s) y3 = Or(g, e)"
        "y4 = LessOrEqual(s, p) n = Neg(p) v = Where(g, s, n) w = Clip(v, low, high)",
        low=const(-(2**40)),
        high=const(2**50),
    ),
    "extremes": wide(
        "m = ReduceMax(p, k) n = ReduceMin(p, k) w = Sub(m, n) y3 = ArgMin<axis=1>(p)"
        "v, y4 = TopK(p, three)",
        k=const([1]),
        three=const([3]),
    ),
    "movement": wide(
        "q = Pad(p, pads, k) c = Concat<axis=1>(q, a) g = Gather(c, i) w = ScatterND(c, j, g)",
        pads=const([0, 1, 0, 0]),
        k=const(2**45),
        i=of("i8", 8, 6, 7),
        j=const([[0], [2], [1]]),
    ),
    "running_sum": wide("w = CumSum(p, k)", k=const(1)),
    "from_floats": wide(
        "w = Cast<to=7>(f)", f=of("f4", 0.9, -2.5, 3e9, -5e9, 2**32, 1e18, -9e18, 2**31)
    ),
    "to_other_types": case("p = Mul(a, b) y = Cast<to=1>(p) y2 = Cast<to=9>(p)", a=A * 0 + B, b=B),
    "mean_of_two": case("s = Add(a, b) y = Div(s, k)", a=A, b=B, k=const(2)),
    "mean_by_a_sum": case("s = ReduceSum(a, x) y = Div(s, k)", a=B, x=const([1]), k=const(9)),
    "resampled_length": case(
        "p = Mul(a, new) y = Div(p, old)", a=A, new=const(16_000), old=const(44_100)
    ),
    "hash_into_a_table": case(
        "p = Mul(a, k) i = Mod(p, n) y = Gather(t, i)",
        a=A,
        k=const(2_654_435_761),
        n=const(61),
        t=const(np.arange(61), "f4"),
    ),
    "hash_in_a_loop": case(
        f"y = {loop('m = Mul(s, k) n = Add(m, a) t = Mod(n, d)', 'int64[9,9] s')}(turns, go, b)",
        a=A,
        b=B,
        k=const(48_271),
        d=const(MOST),
        turns=np.array(5),
        go=const(True),
    ),
    "product_divided_in_a_branch": case(
        f"p = Mul(a, new) y = {branches('r = Div(p, old)', 'r = Neg(b)')}",
        a=A,
        b=B // 2,
        c=YES,
        new=const(16_000),
        old=const(44_100),
    ),
    "product_out_of_a_branch": wide(f"w = {branches('r = Neg(a)', 'r = Add(p, b)')}", c=NO),
    "sum_out_of_a_branch": case(
        f"s = {branches('r = Add(a, b)', 'r = Identity(a)')} y = Div(s, k)",
        a=A,
        b=B,
        c=YES,
        k=const(2),
    ),
    "state_that_grows": case(
        f"h = {loop('t = Mul(s, k)', 'int64[9,9] s')}(turns, go, b) y = Mod(h, d)",
        b=B,
        k=const(31),
        d=const(1000),
        turns=np.array(9),
        go=const(True),
    ),
    "state_that_adds_up": case(
        f"h = {loop('t = Add(s, a)', 'int64[9,9] s')}(turns, go, b) y = Div(h, d)",
        a=A,
        b=B,
        d=const(10),
        turns=np.array(9),
        go=const(True),
    ),
    "state_read_only_a_turn_later": case(
        f"h, g, y = {loop(LATER, 'int64[9,9] s, int64[9,9] u, int64[9,9] v', 't, t2, t3')}"
        "(turns, go, b, b, b)",
        a=A,
        b=B,
        d=const(100),
        turns=np.array(6),
        go=const(True),
    ),
    "wide_outputs_of_each_turn": wide(
        f"z, w = {loop('t = Add(s, p) n = Neg(t)', 'int64[9,9] s', 't, n')}(turns, go, b)",
        turns=const(40),
        go=const(True),
    ),
    "hash_that_wraps_in_32_bits": case(
        "p = Mul(a, k) h = Cast<to=6>(p) i = BitwiseAnd(h, n) y = Gather(t, i)",
        a=A,
        k=const(30_011),
        n=const(63, "i4"),
        t=const(np.arange(64), "f4"),
    ),
}

ORDINARY = {
    "positions": case(
        "s = Add(a, k) m = Mul(s, n) y = Sub(m, b)", a=A, b=B, k=const(1), n=const(512)
    ),
    "counter": case(
        f"y = {loop('t = Add(s, k)', 'int64[9,9] s')}(turns, go, b)",
        b=B,
        k=const(1),
        turns=np.array(5),
        go=const(True),
    ),
    "count": case("y = ReduceSum(a)", a=np.ones(5000, "i8")),
    "row_and_column": case(
        "r = Mul(a, b) i = Add(r, a) y = Gather(t, i)", a=A, b=B, t=np.ones(3, "f4")
    ),
}


def legalized(tosalize, model, *flags):
    onnx.save(model, tosalize.folder / "model.onnx")
    return tosalize("legalize", "model.onnx", *flags, check=False)


@pytest.mark.parametrize("name", EXACT)
def test_the_written_file_is_exact(check_onnx, tosalize, name):
    check_onnx(*EXACT[name], rtol=2e-7)
    assert "goes wrong" not in legalized(tosalize, EXACT[name][0]).stderr


@pytest.mark.parametrize("name", ORDINARY)
def test_index_arithmetic_gets_no_note(tosalize, name):
    done = legalized(tosalize, ORDINARY[name][0])
    assert done.returncode == 0
    assert "goes wrong" not in done.stderr


def test_a_result_that_may_not_fit_is_named_and_stops_a_run(check_onnx, tosalize):
    nodes = "p = Mul(a, a) q = Mul(b, b) y = Sub(p, q)"
    model, inputs = case(nodes, a=of("i8", 100_001), b=of("i8", 100_000))
    check_onnx(model, inputs)
    assert f'{MAY_NOT_FIT}: "y" (Sub)' in legalized(tosalize, model).stderr
    np.savez(tosalize.folder / "far.npz", a=of("i8", 100_000), b=of("i8", 0))
    done = tosalize("run", "model.onnx", "--inputs", "far.npz", check=False)
    assert done.returncode == 1
    assert '"y" (Sub): its i64 result overflows' in done.stderr


def test_a_sentinel_that_is_discarded_does_no_harm(check_onnx):
    nodes = "w = Where(m, a, k) y = ReduceMin(w)"
    check_onnx(*case(nodes, a=A, m=B > 0, k=const(2**63 - 1)))


def test_a_sentinel_that_is_returned_is_refused(tosalize):
    model, _ = case("y = Where(m, a, k)", a=A, m=B > 0, k=const(2**63 - 1))
    assert "9223372036854775807 does not fit" in legalized(tosalize, model).stderr


def test_a_target_without_bitwise_operators_gets_a_note(tosalize):
    done = legalized(tosalize, EXACT["resampled_length"][0], "--profile", "pro-fp")
    assert done.returncode == 0
    assert f'{MAY_NOT_FIT}: "p" (Mul)' in done.stderr
