//! How far two right answers may differ.
//!
//! Rounding errors follow the sizes of the terms that a value was summed from, and not the value's
//! own. So a float gets a share of a typical magnitude in its tensor, besides a share of its own.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{DType, Graph, Listed, Node, Op, Result, Scalar, Tensor, bail};

use super::CheckOptions;

/// The relative error allowed in a graph that computes in each type, from the coarsest.
const PRECISIONS: [(DType, f64); 4] =
    [(DType::F8E5M2, 0.25), (DType::F8E4M3, 0.125), (DType::BF16, 0.08), (DType::F16, 0.02)];
const F32_PRECISION: f64 = 5e-4;
/// The typical magnitude of a tensor of zeros, which may be what is left after cancellation.
const LEAST_MAGNITUDE: f64 = 1e-3;
/// One tie that rounds the other way moves a quantized value a whole step, and later layers
/// spread that. This share of the largest value is about six steps of 256.
const QUANTIZED_SHARE: f64 = 0.05;

pub struct Tolerance {
    precision: f64,
    is_quantized: bool,
    rtol: Option<f64>,
    atol: Option<f64>,
}

impl Tolerance {
    pub fn new(source: &Graph, options: &CheckOptions) -> Tolerance {
        let uses = |dtype| source.any_node(&|node| node.results.iter().any(|ty| ty.dtype == dtype));
        let coarsest = PRECISIONS.into_iter().find(|&(dtype, _)| uses(dtype));
        let quantizes = |node: &Node| matches!(node.op, Op::Nn(Nn::Map(Func::Quantize { .. })));
        Tolerance {
            precision: coarsest.map_or(F32_PRECISION, |(_, precision)| precision),
            is_quantized: source.any_node(&quantizes),
            rtol: options.rtol,
            atol: options.atol,
        }
    }

    /// The largest difference, if every element is close enough.
    pub fn compare(&self, found: &Tensor, expected: &Tensor) -> Result<f64> {
        if found.shape() != expected.shape() {
            let [found, expected] = [found, expected].map(|tensor| Listed(tensor.shape()));
            bail!(Mismatch, "it has the shape {found}, where {expected} is expected");
        }
        let (rtol, atol) = self.defaults(found.dtype(), expected);
        let (rtol, atol) = (self.rtol.unwrap_or(rtol), self.atol.unwrap_or(atol));
        let (mut largest, mut count, mut first) = (0f64, 0, None);
        for (index, (have, want)) in found.scalars().zip(expected.scalars()).enumerate() {
            let (error, allowed) = (distance(have, want), atol + rtol * want.float().abs());
            largest = largest.max(error);
            if error.is_infinite() || error > allowed {
                count += 1;
                first.get_or_insert(index);
            }
        }
        let Some(index) = first else { return Ok(largest) };
        let [have, want] = [found, expected].map(|each| each.get(index).show(each.dtype()));
        bail!(
            Mismatch,
            "it differs in {count} of {} elements (rtol {rtol:.1e}, atol {atol:.1e}): \
             {} is {have}, where {want} is expected",
            found.len(),
            Listed(&position(index, found.shape()))
        )
    }

    fn defaults(&self, dtype: DType, expected: &Tensor) -> (f64, f64) {
        let mut sizes: Vec<_> = expected.scalars().map(|value| value.float().abs()).collect();
        sizes.retain(|size| size.is_finite() && *size > 0.0);
        sizes.sort_unstable_by(f64::total_cmp);
        // The lower quartile, since an attention mask can make half of the values vast.
        let typical = sizes.get(sizes.len() / 4).map_or(0.0, |&size| size).max(LEAST_MAGNITUDE);
        let steps = sizes.last().map_or(0.0, |largest| largest * QUANTIZED_SHARE);
        match (dtype.is_float(), self.is_quantized) {
            (true, false) => (self.precision, self.precision * typical),
            (true, true) => (self.precision, steps),
            (false, true) if dtype.bits() == 8 => (0.0, steps.ceil()),
            (false, _) => (0.0, 0.0),
        }
    }
}

/// Infinite where only one side is NaN.
fn distance(a: Scalar, b: Scalar) -> f64 {
    match (a, b, a.float(), b.float()) {
        (Scalar::Int(a), Scalar::Int(b), ..) => a.abs_diff(b) as f64,
        (.., a, b) if a == b || a.is_nan() && b.is_nan() => 0.0,
        (.., a, b) if a.is_nan() || b.is_nan() => f64::INFINITY,
        (.., a, b) => (a - b).abs(),
    }
}

fn position(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut position = shape.to_vec();
    for size in position.iter_mut().rev() {
        (index, *size) = (index / *size, index % *size);
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agree(dtype: DType, found: &[f64], expected: &[f64]) -> bool {
        let tensor = |values: &[f64]| Tensor::collect(dtype, &[values.len()], values.to_vec());
        let mut source = Graph::default();
        source.add_input("x", tensor(found).ty());
        let tolerance = Tolerance::new(&source, &CheckOptions::default());
        tolerance.compare(&tensor(found), &tensor(expected)).is_ok()
    }

    #[test]
    fn the_tolerance_follows_the_type() {
        assert!(agree(DType::F32, &[1.00001, 1e-5], &[1.0, 0.0]));
        assert!(!agree(DType::F32, &[1.01, 2.0], &[1.0, 2.0]));
        assert!(agree(DType::F16, &[1.01, 2.0], &[1.0, 2.0]));
        assert!(!agree(DType::I32, &[1e9 + 1.0], &[1e9]));
    }

    #[test]
    fn special_values_must_match_and_hide_nothing() {
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        assert!(agree(DType::F32, &[nan, inf, -inf], &[nan, inf, -inf]));
        for (found, expected) in [(nan, 1.0), (1.0, nan), (1.0, inf), (-inf, inf)] {
            assert!(!agree(DType::F32, &[found], &[expected]), "{found} for {expected}");
        }
        assert!(!agree(DType::F32, &[-3e38, -3e38, 2.0], &[-3e38, -3e38, 1.0]));
    }
}
