//! Convolutions and matrix products.

use tosalize_dialects::nn::{Accumulation, Accumulator, Layout, Nn, RescaleRounding, Span};
use tosalize_dialects::tosa::Feature;
use tosalize_dialects::{DType, Dim};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::integer::{Factor, MultiplierWidth, Quantized};

use super::multiplier::rescaled;
use super::{Encoded, Encoding, Multiplier, Precision, note_one_step, requantized};

/// Weights of 8 bits, with the output channels first.
#[derive(Clone)]
pub struct Filters<'b> {
    pub q: Val<'b>,
    pub zero_point: i32,
    /// One, or one for each output channel.
    pub scales: Vec<f32>,
    /// Whether the file has fewer bits for them.
    pub is_packed: bool,
}

impl<'b> Filters<'b> {
    /// The exact sums of a convolution: in i32 for i8, and in i48 for i16.
    pub fn convolve(&self, op: &Nn, x: Quantized<'b>, bias: Option<Val<'b>>) -> Val<'b> {
        let b = x.q.builder;
        let (accumulator, dtype) = match x.q.dtype() {
            DType::I8 => (Accumulator::Usual, DType::I32),
            _ => (Accumulator::I48, DType::I48),
        };
        // TOSA's i4 lacks −8. Only an NPU gains from it.
        let has_i4_weights = self.is_packed
            && dtype == DType::I32
            && self.zero_point == 0
            && b.target().has(Feature::Int4)
            && !b.target().has(Feature::ProFp)
            && self.q.is_known(|weight| weight.int().abs() <= 7);
        let zero_points = [x.zero_point, self.zero_point];
        let op = op.with_accumulation(Accumulation { zero_points, accumulator, has_i4_weights });
        let bias = bias
            .map_or_else(|| b.full(dtype, &[self.q.dim(0)], 0), |bias| bias.flatten().cast(dtype));
        b.apply(op, &[x.q, self.q, bias])
    }

    /// `finish` of the sums of a matrix of weights with each row of `x`. It is a convolution, whose
    /// weights an NPU compresses and streams.
    pub fn dense(
        &self,
        x: Quantized<'b>,
        bias: Option<Val<'b>>,
        finish: impl FnOnce(Val<'b>) -> Val<'b>,
    ) -> Val<'b> {
        let (window, accumulation) = (vec![Span::default(); 2], Accumulation::default());
        let op = Nn::Conv { layout: Layout::Nhwc, window, groups: 1, accumulation };
        let filters = Filters { q: self.q.regroup(1..1, &[Dim::ONE; 2]), ..self.clone() };
        let sums = filters.convolve(&op, Quantized { q: x.q.as_image(), ..x }, bias);
        finish(sums).regroup(0..3, &x.q.shape()[..x.q.rank().saturating_sub(1)])
    }

    /// The real number that each sum is multiplied by.
    fn ratios(&self, x: Encoded, to: Encoding, precision: Precision) -> Vec<f64> {
        let product = |scale: f32| precision.rounded(f64::from(x.scale()) * f64::from(scale));
        self.scales.iter().map(|&scale| product(scale) / f64::from(to.scale)).collect()
    }
}

/// With `has_short_sums`, LiteRT sums in 32 bits even for i16.
pub fn convolution<'b>(
    op: &Nn,
    (x, filters, bias): (Encoded<'b>, &Filters<'b>, Option<Val<'b>>),
    to: Encoding,
    has_short_sums: bool,
) -> Val<'b> {
    let mut sums = filters.convolve(op, x.into(), bias);
    if has_short_sums && sums.dtype() == DType::I48 {
        sums = sums.saturated(DType::I32, 0);
    }
    let precision = if to.is_unsigned { Precision::Single } else { Precision::Double };
    let multipliers: Vec<_> =
        filters.ratios(x, to, precision).into_iter().map(Multiplier::of).collect();
    requantized(sums.into(), &multipliers, to.dtype, to.zero_point)
}

/// Both have the same rank.
pub fn matrix_product<'b>(a: Encoded<'b>, b: Encoded<'b>, to: Encoding) -> Val<'b> {
    let multiplier = a.product_ratio(b.scale(), to);
    let (finish, rank) = (|sums: Val<'b>| to.requantize(sums, multiplier), b.q.rank());
    if b.q.is_constant() && b.q.dtype() == DType::I8 && b.q.count(0..rank - 2) == 1 {
        let q = b.q.transposed().merge(0..rank - 1);
        let filters =
            Filters { q, zero_point: b.encoding.zero_point, scales: vec![], is_packed: false };
        return filters.dense(a.into(), None, finish);
    }
    let accumulator = if a.q.dtype() == DType::I8 { Accumulator::Usual } else { Accumulator::I48 };
    let zero_points = [a, b].map(|x| x.encoding.zero_point);
    let accumulation = Accumulation { zero_points, accumulator, ..Accumulation::default() };
    finish(a.q.builder.apply(Nn::MatMul { accumulation }, &[a.q, b.q]))
}

/// As [`fully_connected`], for the kernel that takes shuffled weights and has a multiplier.
pub fn fully_connected_shuffled<'b>(
    (x, filters, bias): (Encoded<'b>, &Filters<'b>, Option<Val<'b>>),
    to: Encoding,
) -> Val<'b> {
    filters
        .dense(x.into(), bias, |sums| to.requantize(sums, x.product_ratio(filters.scales[0], to)))
}

/// LiteRT multiplies these sums in f64, and rounds once, away from zero.
pub fn fully_connected<'b>(
    (x, filters, bias): (Encoded<'b>, &Filters<'b>, Option<Val<'b>>),
    to: Encoding,
) -> Val<'b> {
    let ratios = filters.ratios(x, to, Precision::Double);
    filters.dense(x.into(), bias, |sums| {
        let (sums, factors, is_exact) = if sums.dtype() == DType::I48 {
            let (sums, dropped) = within_32_bits(sums, filters, bias);
            (sums, with_one_shift(&ratios, dropped), false)
        } else {
            let (factors, is_exact): (Vec<_>, Vec<_>) =
                ratios.iter().map(|&ratio| rounding_as_f64(ratio, to)).unzip();
            (sums, factors, !is_exact.contains(&false))
        };
        if !is_exact {
            note_one_step(sums, "TOSA's multipliers have fewer bits than its f64");
        }
        rescaled(sums.into(), &factors, RescaleRounding::Single, to.dtype, to.zero_point)
    })
}

/// The factors for ratios times `2^power`. An NPU applies them together only if they share a shift.
fn with_one_shift(ratios: &[f64], power: i32) -> Vec<Factor> {
    let ratios = ratios.iter().map(|ratio| ratio * 2f64.powi(power));
    let shift = Multiplier::of(ratios.clone().fold(0.0, f64::max)).factor().shift;
    ratios.map(|ratio| Factor::with_shift(ratio, shift, MultiplierWidth::Bits32)).collect()
}

/// An i48 sum in i32, for which multipliers are twice as long, and how many bits that has dropped.
fn within_32_bits<'b>(
    sums: Val<'b>,
    filters: &Filters<'b>,
    bias: Option<Val<'b>>,
) -> (Val<'b>, i32) {
    let largest = |x: Val| {
        let values = x.cast(DType::F64).abs().constant().map(|values| values.tensor().floats());
        values.map(|values| values.into_iter().fold(0.0, f64::max))
    };
    let sizes = (filters.q.cast(DType::I32) - filters.zero_point).abs().sum([1]);
    let terms = largest(sizes).or(filters.q.dim(1).int().map(|count| 255.0 * count as f64));
    let most =
        terms.zip(bias.map_or(Some(0.0), largest)).map(|(terms, bias)| 65536.0 * terms + bias);
    let dropped = most.map_or(17, |most| (libm::frexp(most).1 - 31).clamp(0, 17));
    let multiplier = Multiplier::ONE.times_power_of_two(-dropped);
    (requantized(sums.into(), &[multiplier], DType::I32, 0), dropped)
}

/// A factor with which RESCALE, rounding once, gives each result that `round(sum · ratio)` does,
/// and whether there is one. If not, it is the nearest.
fn rounding_as_f64(ratio: f64, to: Encoding) -> (Factor, bool) {
    let Some(nearest) =
        Factor::nearest(ratio, MultiplierWidth::Bits32).filter(|_| to.dtype == DType::I8)
    else {
        return (Multiplier::of(ratio).factor(), false);
    };
    // The two can differ only at the sums on either side of a step.
    let [least, greatest] = to.range().map(|end| end - to.zero_point);
    let steps = (least..greatest).map(|result| (f64::from(result) + 0.5) / ratio);
    let is_near = |step: &f64| (step - step.round()).abs() <= step.abs() * 1e-8 && step.abs() < 2e9;
    let sums: Vec<_> = steps.filter(is_near).map(f64::round).collect();
    let is_exact = |&Factor { multiplier, shift }: &Factor| {
        let fixed = |sum: f64| (sum as i64 * i64::from(multiplier) + (1 << (shift - 1))) >> shift;
        sums.iter().all(|&sum| fixed(sum) == (sum * ratio).round() as i64)
    };
    let nudged =
        |by| Factor { multiplier: nearest.multiplier.saturating_add(by).max(0), ..nearest };
    [0, 1, -1]
        .map(nudged)
        .into_iter()
        .find(is_exact)
        .map_or((nearest, false), |exact| (exact, true))
}
