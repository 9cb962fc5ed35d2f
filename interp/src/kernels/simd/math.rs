//! Transcendental functions and conversions of whole vectors.
//!
//! Each polynomial is a minimax fit, highest power first, whose own error is below a tenth of a
//! unit in the last place. NaN, infinities and signed zeros come out as IEEE 754 has them.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::arithmetic::Arithmetic;

/// ln 2 in two parts, the first short enough that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Adding and subtracting this rounds to a whole number.
const ROUNDER: f32 = 12_582_912.0;

/// `(e^r - 1 - r) / r²` for `|r| ≤ ln 2 / 2`.
const EXP: [f32; 5] = [0.0013814433, 0.008368797, 0.041668396, 0.1666652, 0.49999994];
/// `(ln(1 + m) - m) / m²` for `1 + m` from `√½` to `√2`.
const LOG: [f32; 9] = [
    -0.07623956,
    0.12906967,
    -0.13243385,
    0.14181472,
    -0.16608995,
    0.20001988,
    -0.25001585,
    0.33333325,
    -0.49999988,
];
/// `(tanh(x) / x - 1) / x²` in `x²`, for `|x| ≤ 0.625`.
const TANH: [f32; 5] = [-0.0057170447, 0.020650586, -0.053743497, 0.13331491, -0.33333284];
/// `erf(x) / x - 1` in `x²`, for `|x| ≤ 1`.
const ERF_NEAR: [f32; 7] =
    [7.889123e-5, -0.0008020842, 0.0051895357, -0.026854444, 0.112836, -0.37612626, 0.12837917];
/// `log₂(1 - erf(1 + t))` for `t` from 0 to 3.
const ERF_FAR: [f32; 7] =
    [0.0002677268, -0.002634597, 0.014269541, -0.059872836, -1.2163626, -3.8072243, -2.6684167];
/// `(2^r - 1) / r` for `|r| ≤ ½`, to the precision that `1 - erf` needs.
#[expect(clippy::approx_constant, reason = "the fit is near ln 2, and not at it")]
const EXP2: [f32; 5] = [0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147];

#[inline(always)]
fn polynomial<V: Arithmetic, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut total = V::float(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        total = total.mul_add(x, V::float(coefficient));
    }
    total
}

#[inline(always)]
pub fn abs<V: Arithmetic>(x: V) -> V {
    x.and(V::int(i32::MAX))
}

#[inline(always)]
fn with_sign_of<V: Arithmetic>(magnitude: V, x: V) -> V {
    magnitude.or(x.and(V::int(i32::MIN)))
}

/// `e^x` for NaN, and from -104 to 89.
#[inline(always)]
fn exp_in_range<V: Arithmetic>(x: V) -> V {
    let n = x.mul_add(V::float(LOG2_E), V::float(ROUNDER)).sub(V::float(ROUNDER));
    let r = n.mul_add(V::float(-LN_2[1]), n.mul_add(V::float(-LN_2[0]), x));
    polynomial(r, EXP).mul_add(r, V::float(1.0)).mul_add(r, V::float(1.0)).scale(n)
}

#[inline(always)]
fn exp_below_89<V: Arithmetic>(x: V) -> V {
    // Underflow takes a slow path in the processor, and masked attention scores all underflow.
    let (vanishes, zero) = (x.less(V::float(-104.0)), V::int(0));
    V::select(vanishes, zero, exp_in_range(V::select(vanishes, zero, x)))
}

#[inline(always)]
pub fn exp<V: Arithmetic>(x: V) -> V {
    exp_below_89(V::float(89.0).if_less(x))
}

#[inline(always)]
pub fn sigmoid<V: Arithmetic>(x: V) -> V {
    let (small, one) = (exp_below_89(x.or(V::int(i32::MIN))), V::float(1.0));
    V::select(x.less(V::int(0)), small, one).div(one.add(small))
}

#[inline(always)]
pub fn tanh<V: Arithmetic>(x: V) -> V {
    let (size, one) = (V::float(10.0).if_less(abs(x)), V::float(1.0));
    let square = size.mul(size);
    let near = polynomial(square, TANH).mul(square).mul_add(size, size);
    let far = one.sub(V::float(2.0).div(exp_in_range(size.add(size)).add(one)));
    with_sign_of(V::select(size.less(V::float(0.625)), near, far), x)
}

#[inline(always)]
pub fn erf<V: Arithmetic>(x: V) -> V {
    let (size, one) = (V::float(4.0).if_less(abs(x)), V::float(1.0));
    let near = polynomial(size.mul(size), ERF_NEAR).mul_add(size, size);
    let exponent = polynomial(size.sub(one), ERF_FAR);
    let n = exponent.add(V::float(ROUNDER)).sub(V::float(ROUNDER));
    let r = exponent.sub(n);
    let far = one.sub(polynomial(r, EXP2).mul_add(r, one).scale(n));
    with_sign_of(V::select(size.less(one), near, far), x)
}

#[inline(always)]
pub fn log<V: Arithmetic>(x: V) -> V {
    let (is_subnormal, zero) = (x.less(V::float(f32::MIN_POSITIVE)), V::int(0));
    let normal = V::select(is_subnormal, x.mul(V::float(8_388_608.0)), x);
    let exponent = normal.int_sub(V::float(FRAC_1_SQRT_2)).shift_right(V::int(23));
    let m = normal.int_sub(exponent.shift_left(V::int(23))).sub(V::float(1.0));
    let n = exponent.int_sub(V::select(is_subnormal, V::int(23), zero)).int_to_float();
    let small = polynomial(m, LOG).mul_add(m.mul(m), n.mul(V::float(LN_2[1]))).add(m);
    let finite = n.mul_add(V::float(LN_2[0]), small);
    let positive = V::select(x.less(V::float(f32::INFINITY)), finite, x);
    let other = V::select(x.equal(zero), V::float(f32::NEG_INFINITY), V::float(f32::NAN));
    V::select(zero.less(x), positive, other)
}

/// Rounds half to even and saturates. NaN gives zero.
#[inline(always)]
pub fn to_int<V: Arithmetic>(x: V) -> V {
    let limit = V::float(2_147_483_648.0);
    let rounded = x.if_greater(V::float(-2_147_483_648.0)).round_to_int();
    V::select(x.less(limit), rounded, V::select(x.equal(x), V::int(i32::MAX), V::int(0)))
}

#[inline(always)]
pub fn from_f16<V: Arithmetic>(bits: V) -> V {
    let size = bits.and(V::int(0x7fff));
    let shifted = size.shift_left(V::int(13));
    let subnormal = size.int_to_float().mul(V::float(1.0 / 16_777_216.0));
    let rebias = V::select(size.int_less(V::int(0x7c00)), V::int(112 << 23), V::int(224 << 23));
    let magnitude = V::select(size.int_less(V::int(0x400)), subnormal, shifted.int_add(rebias));
    with_sign_of(magnitude, bits.shift_left(V::int(16)))
}

/// Drops the low `count` bits, rounding half to even.
#[inline(always)]
fn rounded_bits<V: Arithmetic>(bits: V, count: i32) -> V {
    let odd = bits.shift_right(V::int(count)).and(V::int(1));
    bits.int_add(V::int((1 << (count - 1)) - 1)).int_add(odd).shift_right(V::int(count))
}

#[inline(always)]
pub fn to_f16<V: Arithmetic>(x: V) -> V {
    let size = V::float(65536.0).if_less(abs(x));
    let normal = rounded_bits(size.int_sub(V::int(112 << 23)), 13);
    // The last place of a sum near ½ is that of a subnormal f16.
    let subnormal = size.add(V::float(0.5)).int_sub(V::float(0.5));
    let bits = V::select(size.int_less(V::int(113 << 23)), subnormal, normal);
    let sign = x.shift_right(V::int(16)).and(V::int(0x8000));
    V::select(x.equal(x), bits.or(sign), V::int(0x7e00))
}

#[inline(always)]
pub fn to_bf16<V: Arithmetic>(x: V) -> V {
    V::select(x.equal(x), rounded_bits(x, 16), V::int(0x7fc0))
}
