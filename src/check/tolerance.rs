//! How far two right answers may differ.
//!
//! Rounding errors follow the sizes of the terms that a value was summed from, and not the value's
//! own. So a float gets a share of a typical magnitude in its tensor, besides a share of its own.

use std::collections::HashMap;

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{Constant, DType, Graph, Listed, Node, Op, Result, Scalar, Tensor, bail};

use super::CheckOptions;

/// The relative error allowed in a graph that computes in each type, from the coarsest.
const PRECISIONS: [(DType, f64); 4] =
    [(DType::F8E5M2, 0.25), (DType::F8E4M3, 0.125), (DType::BF16, 0.08), (DType::F16, 0.02)];
const F32_PRECISION: f64 = 5e-4;
/// Engines bound the absolute error of a sigmoid's tail, so no smaller magnitude is typical in a
/// tensor that reaches this one. It also stands for the terms that cancelled in a tensor of zeros.
const LEAST_MAGNITUDE: f64 = 1e-3;
/// Attention masks add −10,000 or less, which says nothing about the values that they let through.
const MASKED: f64 = -9e3;
/// One tie that rounds the other way moves a quantized value a whole step, and later layers
/// spread that. This share of the largest value is about six steps of 256.
const QUANTIZED_SHARE: f64 = 0.05;

pub struct Tolerance {
    outputs: HashMap<String, Arithmetic>,
    rtol: Option<f64>,
    atol: Option<f64>,
}

/// The coarsest arithmetic that leads to a value.
#[derive(Clone, Copy)]
struct Arithmetic {
    precision: f64,
    is_quantized: bool,
    /// The distance between neighbouring values, where the value is a quantized one.
    step: f64,
}

impl Arithmetic {
    const FINEST: Arithmetic =
        Arithmetic { precision: F32_PRECISION, is_quantized: false, step: 0.0 };

    /// Of the node itself and its regions.
    fn of(node: &Node) -> Arithmetic {
        let has = |dtype| node.results.iter().any(|ty| ty.dtype == dtype);
        let coarsest = PRECISIONS.into_iter().find(|&(dtype, _)| has(dtype));
        let of_node = Arithmetic {
            precision: coarsest.map_or(F32_PRECISION, |(_, precision)| precision),
            is_quantized: matches!(node.op, Op::Nn(Nn::Map(Func::Quantize { .. }))),
            step: 0.0,
        };
        let inner = node.regions.iter().flat_map(Graph::nodes);
        inner.map(|(_, node)| Arithmetic::of(node)).fold(of_node, Arithmetic::and)
    }

    fn and(self, other: Arithmetic) -> Arithmetic {
        Arithmetic {
            precision: self.precision.max(other.precision),
            is_quantized: self.is_quantized || other.is_quantized,
            step: self.step.max(other.step),
        }
    }

    /// The default rtol and atol.
    fn tolerances(self, dtype: DType, expected: &Tensor) -> (f64, f64) {
        let mut values = expected.floats();
        values.retain(|value| value.is_finite());
        if values.iter().any(|&value| value > MASKED) {
            values.retain(|&value| value > MASKED);
        }
        let steps = self.step.max(QUANTIZED_SHARE * reach(&values));
        match (dtype.is_float(), self.is_quantized) {
            (true, false) => (self.precision, self.precision * typical_magnitude(&values)),
            (true, true) => (self.precision, steps),
            (false, true) if dtype.bits() == 8 || dtype.bits() == 16 && self.step > 0.0 => {
                (0.0, steps.ceil())
            }
            (false, true) => (0.0, self.step),
            (false, false) => (0.0, 0.0),
        }
    }
}

/// The lower quartile, which a few vast values cannot raise.
fn typical_magnitude(values: &[f64]) -> f64 {
    let mut sizes: Vec<_> = values.iter().map(|x| x.abs()).filter(|&size| size > 0.0).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let typical = |largest: &f64| sizes[sizes.len() / 4].max(largest.min(LEAST_MAGNITUDE));
    sizes.last().map_or(LEAST_MAGNITUDE, typical)
}

/// The largest magnitude, or the spread if that is less, as around a zero point.
fn reach(values: &[f64]) -> f64 {
    let least = values.iter().copied().reduce(f64::min).unwrap_or_default();
    let most = values.iter().copied().reduce(f64::max).unwrap_or_default();
    let largest = most.max(-least);
    if least < most { largest.min(most - least) } else { largest }
}

impl Tolerance {
    pub fn new(source: &Graph, options: &CheckOptions) -> Tolerance {
        let mut by_node = vec![Arithmetic::FINEST; source.node_count()];
        for (id, node) in source.nodes() {
            let operands = node.operands.iter().map(|operand| by_node[operand.node.index()]);
            let joint = operands.fold(Arithmetic::of(node), Arithmetic::and);
            let step = match &node.op {
                Op::Nn(Nn::Map(Func::Quantize { .. })) => 1.0,
                Op::Nn(Nn::Map(Func::Dequantize)) => source
                    .constant(node.operands[1])
                    .and_then(Constant::uniform)
                    .map_or(0.0, Scalar::float),
                Op::Nn(op) if op.moves_data() => joint.step,
                _ => 0.0,
            };
            by_node[id.index()] = Arithmetic { step, ..joint };
        }
        let ports = source.outputs.iter();
        let outputs = ports.map(|port| (port.name.clone(), by_node[port.value.node.index()]));
        Tolerance { outputs: outputs.collect(), rtol: options.rtol, atol: options.atol }
    }

    /// The largest difference, if every element is close enough.
    pub fn compare(&self, output: &str, found: &Tensor, expected: &Tensor) -> Result<f64> {
        if found.shape() != expected.shape() {
            let [found, expected] = [found, expected].map(|tensor| Listed(tensor.shape()));
            bail!(Mismatch, "it has the shape {found}, where {expected} is expected");
        }
        // NumPy holds an 8-bit float as a byte, and a TOSA file an unsigned tensor as a signed one.
        let [stored, computed] = [expected.dtype(), found.dtype()];
        let has_own_bits = stored.is_unsigned()
            && [stored.signed(), DType::F8E4M3, DType::F8E5M2].contains(&computed)
            && computed.size() == stored.size();
        let expected = &expected.reinterpreted(if has_own_bits { computed } else { stored });
        let (rtol, atol) = self.outputs[output].tolerances(found.dtype(), expected);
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
        let x = source.add_input("x", tensor(found).ty());
        source.add_output("y", x);
        let tolerance = Tolerance::new(&source, &CheckOptions::default());
        tolerance.compare("y", &tensor(found), &tensor(expected)).is_ok()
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

    #[test]
    fn masks_and_small_scales_hide_nothing() {
        let masked = |last: f64| [-3e38, -3e38, -3e38, -3e38, -1e4, last];
        assert!(!agree(DType::F32, &masked(1.1), &masked(1.0)));
        assert!(!agree(DType::F32, &[1e-7, -2e-7], &[-1e-7, 2e-7]));
        assert!(!agree(DType::F16, &[2e-5, 3e-5], &[3e-5, 2e-5]));
        assert!(agree(DType::F32, &[1e-7, 1e-7, 0.5], &[2e-7, 0.0, 0.5]));
    }

    #[test]
    fn quantization_loosens_only_the_outputs_after_it() {
        let text = "graph(%0 x: f32[3], %1 s: f32[1], %2 z: u8[1]) {
            %3 = nn.quantize(%0, %1, %2) to=\"u8\" : u8[3]
            return %3 q, %0 y
        }";
        let source = tosalize_dialects::text::parse(text).unwrap();
        let tolerance = Tolerance::new(&source, &CheckOptions::default());
        let agree = |output, dtype, found: [i32; 3]| {
            let [found, expected] =
                [found, [124, 128, 132]].map(|x| Tensor::collect(dtype, &[3], x));
            tolerance.compare(output, &found, &expected).is_ok()
        };
        assert!(agree("q", DType::U8, [125, 128, 132]));
        assert!(!agree("q", DType::U8, [128, 128, 128]));
        assert!(!agree("y", DType::F32, [125, 128, 132]));
        assert!(agree("q", DType::I16, [125, 128, 132]));
        assert!(!agree("q", DType::I16, [126, 128, 132]));
        let [signed, unsigned] = [DType::I8, DType::U8].map(|dtype| Tensor::scalar(dtype, 255));
        assert_eq!(tolerance.compare("y", &signed, &unsigned), Ok(0.0));
    }
}
