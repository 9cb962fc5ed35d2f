//! Makes a case's tensors, and compares them.

use fastrand::Rng;
use tosalize_dialects::{DType, Scalar, Tensor, Type};

pub fn listed(text: &str) -> Vec<Scalar> {
    text.split(", ").map(|number| number.parse().unwrap()).collect()
}

/// As `directive` says. Without one, an integer of up to 16 bits is drawn from its whole range.
pub fn make(ty: &Type, directive: Option<&str>, random: &mut Rng) -> Tensor {
    let (dtype, shape) = (ty.dtype, ty.sizes().unwrap());
    let count = shape.iter().product();
    let [low, high] = match directive.map(|text| (text, text.split_once(".."))) {
        Some((_, Some((low, high)))) => [low, high].map(|bound| bound.parse().unwrap()),
        Some((text, None)) => {
            return Tensor::collect(dtype, &shape, listed(text).into_iter().cycle().take(count));
        }
        None if dtype.is_float() => [-2, 2],
        None if dtype.bits() <= 16 => dtype.range().into(),
        None => [dtype.range().0.max(-100), 100],
    };
    let mut draw = || match dtype.is_float() {
        true => Scalar::Float(low as f64 + random.f64() * (high - low) as f64),
        false => Scalar::Int(random.i128(low..=high)),
    };
    Tensor::collect(dtype, &shape, (0..count).map(|_| draw()))
}

/// `found` may be held in a narrower type than `wanted`, or in the signed one.
pub fn assert_close(found: &Tensor, wanted: &Tensor, tolerance: f64, what: &str) {
    assert_eq!(found.shape(), wanted.shape(), "{what}");
    let (found, wanted) = match wanted.dtype() {
        DType::F64 => (found.cast(DType::F32), wanted.cast(DType::F32)),
        dtype if dtype.is_unsigned() && found.dtype().is_signed() => {
            (found.cast(dtype.held_in()), wanted.clone())
        }
        _ => (found.clone(), wanted.clone()),
    };
    for (index, pair) in found.scalars().zip(wanted.scalars()).enumerate() {
        let is_close = match pair {
            (Scalar::Int(a), Scalar::Int(b)) => a.abs_diff(b) <= tolerance as u128,
            (Scalar::Float(a), Scalar::Float(b)) if !b.is_finite() => {
                a == b || a.is_nan() && b.is_nan()
            }
            (Scalar::Float(a), Scalar::Float(b)) => (a - b).abs() <= tolerance * b.abs().max(1.0),
            _ => false,
        };
        assert!(is_close, "{what}: element {index} is {}, not {}", pair.0, pair.1);
    }
}
