//! The operators that sum products of quantized integers, exactly.

use tosalize_dialects::nn::{Accumulation, Accumulator, Func, Layout, Nn, Sampling, Span};
use tosalize_dialects::{DType, Dim};

use super::fixed::{Channel, MOST_STEPS, reals};
use super::{Fixed, Forms, Operand, Quantization};
use crate::Val;
use crate::formulas::integer::{self, Quantized, Reader};

/// A convolution or a matrix product. The second operand may have a scale for each output channel.
pub fn product<'b>(forms: &Forms<'b>, op: &Nn, operands: &[Operand<'b>]) -> Option<Fixed<'b>> {
    operands[..2].iter().all(|operand| operand.form.is_some()).then_some(())?;
    let x = operands[0].fixed().filter(|x| x.plain().is_some())?;
    // TOSA has only plain convolutions of three axes. Any other is a sum, and i48 has no ADD.
    let is_sum_of_parts = match op {
        Nn::Conv { window, groups, .. } => window.len() > 3 || window.len() == 3 && *groups > 1,
        Nn::ConvTranspose { window, .. } => window.len() > 2,
        _ => false,
    };
    (x.q.dtype() == DType::I8 || !is_sum_of_parts).then_some(())?;
    let weights =
        operands[1].fixed().filter(|weights| weights.is_exact() && weights.is_narrow())?;
    let bias = operands.get(2).map_or(Some(vec![0.0]), |bias| Some(reals(bias.value)?.floats()))?;
    let is_4_bit =
        operands[1].value.dequantized_constant().is_some_and(|[q, ..]| q.dtype().bits() == 4);
    let in_4_bits = (is_4_bit && forms.means.has_4_bits).then(|| within_4_bits(&weights)).flatten();
    let product = Product { op, bias: &bias, has_i4_weights: in_4_bits.is_some() };
    product.of(&x, in_4_bits.as_ref().unwrap_or(&weights))
}

/// Without their zero points, if that leaves them in the range of TOSA's i4, which lacks −8.
fn within_4_bits<'b>(weights: &Fixed<'b>) -> Option<Fixed<'b>> {
    let centred = weights.minus_zeros();
    let channel = |old: &Channel| Channel { scale: old.scale, zero: 0, most: 7.0 * old.scale };
    let channels = weights.channels.iter().map(channel).collect();
    let fits = centred.is_known(|weight| weight.int().abs() <= 7);
    fits.then(|| Fixed::new(centred.cast(DType::I8), channels, weights.axis, 0.0))
}

#[derive(Clone, Copy)]
struct Product<'p> {
    op: &'p Nn,
    bias: &'p [f64],
    has_i4_weights: bool,
}

/// The accumulator, and the type of its sums.
fn accumulator(x: Val, weights: Val) -> (Accumulator, DType) {
    match (x.dtype(), weights.dtype()) {
        (DType::I8, DType::I8) => (Accumulator::Usual, DType::I32),
        _ => (Accumulator::I48, DType::I48),
    }
}

/// Two tensors of i16 without a zero point, whose difference is `x`. TOSA's products take no other.
fn as_difference<'b>(x: &Fixed<'b>) -> Option<[Fixed<'b>; 2]> {
    let Channel { scale, zero, .. } = x.plain().filter(|_| x.q.dtype() == DType::I16)?;
    (zero != 0).then(|| {
        let whole = x.centred(Reader::FirstOperand);
        let first = whole.clamp(-32768, 32767);
        let quantization = Quantization { scale, zero_point: 0 };
        [first, first - whole].map(|part| Fixed::of_integers(part.cast(DType::I16), quantization))
    })
}

impl Product<'_> {
    fn of<'b>(self, x: &Fixed<'b>, weights: &Fixed<'b>) -> Option<Fixed<'b>> {
        let last = weights.q.rank() - 1;
        let is_dense = matches!(self.op, Nn::MatMul { .. })
            && weights.q.is_constant()
            && weights.q.dtype() == DType::I8
            && weights.q.count(0..last - 1) == 1
            && (weights.channels.len() == 1 || weights.axis == last);
        if is_dense {
            return self.as_convolution(x, weights);
        }
        // A convolution takes the zero point of its input into its bias.
        let takes_zero_point = matches!(self.op, Nn::Conv { .. }) && weights.q.is_constant();
        let unbiased = Product { bias: &[0.0], ..self };
        if let Some([a, b]) = (!takes_zero_point).then(|| as_difference(x)).flatten() {
            return self.of(&a, weights)?.plus(Func::Sub, &unbiased.of(&b, weights)?);
        }
        match as_difference(weights) {
            Some([a, b]) => self.sums(x, &a)?.plus(Func::Sub, &unbiased.sums(x, &b)?),
            None => self.sums(x, weights),
        }
    }

    /// NPUs compress and stream the weights of a convolution, but not the operand of a MATMUL.
    fn as_convolution<'b>(self, x: &Fixed<'b>, weights: &Fixed<'b>) -> Option<Fixed<'b>> {
        let last = weights.q.rank() - 1;
        let (depth, columns) = (weights.q.dim(last - 1), weights.q.dim(last));
        let filters = weights.q.transposed().reshape(&[columns, Dim::ONE, Dim::ONE, depth]);
        let op = Nn::Conv {
            layout: Layout::Nhwc,
            window: vec![Span::default(); 2],
            groups: 1,
            accumulation: Accumulation::default(),
        };
        let filters = Fixed { axis: 0, ..weights.with(filters) };
        let sums = Product { op: &op, ..self }.of(&x.with(x.q.as_image()), &filters)?;
        Some(Fixed { q: sums.q.regroup(0..3, &x.q.shape()[..last]), axis: last, ..sums })
    }

    fn sums<'b>(self, x: &Fixed<'b>, weights: &Fixed<'b>) -> Option<Fixed<'b>> {
        let (op, input, b, last) = (self.op, x.plain()?, x.q.builder, x.q.rank() - 1);
        let is_matmul = matches!(op, Nn::MatMul { .. });
        let (outputs, summed) = if is_matmul { (last, last - 1..last) } else { (0, 1..last + 1) };
        let has_type = weights.q.dtype() == DType::I8
            || is_matmul && weights.channels.iter().all(|channel| channel.zero == 0);
        (has_type && (weights.channels.len() == 1 || weights.axis == outputs)).then_some(())?;
        let (accumulator, dtype) = accumulator(x.q, weights.q);
        let terms = weights.q.count(summed).int()? as f64;
        let channels = bounds(input, weights, outputs, terms, self.bias, dtype)?;
        let (channels, steps, error) = biased(&channels, self.bias, dtype)?;
        let multiply = |weights: Val<'b>, zero: i32| {
            let has_i4_weights = self.has_i4_weights && !is_matmul && dtype == DType::I32;
            let accumulation =
                Accumulation { zero_points: [input.zero, zero], accumulator, has_i4_weights };
            let no_bias = (!is_matmul).then(|| b.full(dtype, &[weights.dim(0)], 0));
            let operands: Vec<_> = [x.q, weights].into_iter().chain(no_bias).collect();
            b.apply(op.with_accumulation(accumulation), &operands)
        };
        let zeros: Vec<_> = weights.channels.iter().map(|channel| channel.zero).collect();
        let sums = match zeros.iter().all(|&zero| zero == zeros[0]) {
            true => multiply(weights.q, zeros[0]),
            false if dtype == DType::I48 => {
                // Nothing can be added to an i48 sum, so the weights are split instead.
                let whole = weights.minus_zeros();
                let first = whole.clamp(-128, 127);
                let unbiased = Product { bias: &[0.0], ..self };
                let channels: Vec<_> =
                    weights.channels.iter().map(|old| Channel { zero: 0, ..*old }).collect();
                let part =
                    |q: Val<'b>| Fixed::new(q.cast(DType::I8), channels.clone(), weights.axis, 0.0);
                return self
                    .sums(x, &part(first))?
                    .plus(Func::Sub, &unbiased.sums(x, &part(first - whole))?);
            }
            // TOSA has one zero point, so different ones multiply the sum of each window.
            false => {
                let ones = weights.q.like(1).broadcast_to(&weights.q.shape());
                let is_grouped = matches!(
                    op,
                    Nn::Conv { groups: 2.., .. } | Nn::ConvTranspose { groups: 2.., .. }
                );
                let windows =
                    multiply(if is_grouped { ones } else { ones.section(outputs, 0, 1) }, 0);
                multiply(weights.q, 0) - windows * b.vector(DType::I32, zeros)
            }
        };
        Some(Fixed::new(with_bias(sums, b.vector(dtype, steps), last)?, channels, last, error))
    }
}

/// The scale and the size of each output channel's sum of `terms` products, if that fits `dtype`.
fn bounds(
    input: Channel,
    weights: &Fixed,
    outputs: usize,
    terms: f64,
    bias: &[f64],
    dtype: DType,
) -> Option<Vec<Channel>> {
    let channel = |filter: &Channel, steps: f64| Channel {
        scale: input.scale * filter.scale,
        zero: 0,
        most: input.most * filter.scale * steps,
    };
    let loose: Vec<_> =
        weights.channels.iter().map(|filter| channel(filter, filter.steps() * terms)).collect();
    // An i48 sum may have to go into 32 bits, of which a loose bound would waste some.
    let can_read = weights.q.is_constant() && weights.q.dtype() == DType::I8;
    let has_room =
        |(filter, real): (&Channel, &f64)| real.abs() / filter.scale < filter.room(dtype);
    let mut pairs = loose.iter().cycle().zip(bias.iter().cycle()).take(loose.len().max(bias.len()));
    match dtype {
        DType::I48 if !can_read => return (terms < 131_072.0).then_some(loose),
        DType::I32 if pairs.all(has_room) => return Some(loose),
        _ => {}
    }
    // Reading the weights for a closer bound takes time, so it is done only where it is needed.
    let sizes = filter_sizes(weights, outputs)?;
    let mut close: Vec<_> = sizes
        .iter()
        .zip(weights.channels.iter().cycle())
        .map(|(&size, filter)| channel(filter, size))
        .collect();
    if weights.channels.len() == 1 && dtype == DType::I48 {
        close = close.into_iter().max_by(|a, b| a.most.total_cmp(&b.most)).into_iter().collect();
    }
    // With different zero points, the products and their correction are summed apart.
    let is_split = weights.channels.iter().any(|each| each.zero != weights.channels[0].zero);
    let parts_fit = dtype == DType::I48 || input.steps() * 128.0 * terms < MOST_STEPS;
    (close.iter().all(|each| each.room(dtype) > 0.0) && (!is_split || parts_fit)).then_some(close)
}

/// For each output channel, the sum of the sizes of its weights, in steps.
fn filter_sizes(weights: &Fixed, outputs: usize) -> Option<Vec<f64>> {
    let rows = weights.q.move_axis(outputs, 0).constant()?.tensor();
    let size = |(row, channel): (&[i8], &Channel)| {
        row.iter().map(|&q| f64::from(i32::from(q).abs_diff(channel.zero))).sum()
    };
    Some(
        rows.elements::<i8>()
            .chunks(rows.len() / rows.shape()[0])
            .zip(weights.channels.iter().cycle())
            .map(size)
            .collect(),
    )
}

/// The channels once a vector is added, that vector in their steps, and the error of rounding it.
/// Quantizers give a dead channel a bias at the very end of i32, which is cut back to leave room.
pub fn biased(
    channels: &[Channel],
    bias: &[f64],
    dtype: DType,
) -> Option<(Vec<Channel>, Vec<f64>, f64)> {
    let pairs =
        || channels.iter().cycle().zip(bias.iter().cycle()).take(channels.len().max(bias.len()));
    let steps: Vec<_> = pairs()
        .map(|(channel, real)| {
            (real / channel.scale).round().clamp(-channel.room(dtype), channel.room(dtype))
        })
        .collect();
    let error = pairs()
        .zip(&steps)
        .map(|((channel, real), steps)| (real - steps * channel.scale).abs())
        .fold(0.0, f64::max);
    let grown = pairs().zip(&steps).map(|((channel, _), steps)| Channel {
        most: channel.most + steps.abs() * channel.scale,
        ..*channel
    });
    let grown = if channels.len() == 1 {
        grown.max_by(|a, b| a.most.total_cmp(&b.most)).into_iter().collect()
    } else {
        grown.collect()
    };
    bias.iter().all(|real| real.is_finite()).then_some((grown, steps, error))
}

/// Changes the operands of the convolution that gives `sums`, if one does and `axis` has its channels.
fn in_convolution<'b>(
    sums: Val<'b>,
    axis: usize,
    change: impl FnOnce(&Nn, [Val<'b>; 3]) -> Option<[Val<'b>; 3]>,
) -> Option<Val<'b>> {
    let reshaped = sums.produced_by(|op| matches!(op, Nn::Reshape { .. }));
    let inner = reshaped.map_or(sums, |(_, inner)| inner[0]);
    let (op, operands) =
        inner.produced_by(|op| matches!(op, Nn::Conv { .. } | Nn::ConvTranspose { .. }))?;
    (axis + 1 == sums.rank() && inner.dim(inner.rank() - 1) == sums.dim(axis)).then_some(())?;
    let operands = change(&op, [operands[0], operands[1], operands[2]])?;
    Some(sums.builder.apply(op, &operands).reshape(&sums.shape()))
}

/// Adds a vector along an axis. Only a convolution can do that for an i48 sum.
pub fn with_bias<'b>(sums: Val<'b>, steps: Val<'b>, axis: usize) -> Option<Val<'b>> {
    if steps.is_known(|steps| steps.int() == 0) {
        return Some(sums);
    }
    in_convolution(sums, axis, |_, [x, weights, bias]| Some([x, weights, bias + steps]))
        .or_else(|| (sums.dtype() == DType::I32).then(|| sums + steps.placed(axis, sums.rank())))
}

/// Times −1, 0 or 1 along an axis.
pub fn with_signs<'b>(sums: &Fixed<'b>, signs: &[i32], axis: usize) -> Fixed<'b> {
    let signs = sums.q.builder.vector(DType::I32, signs.iter().copied());
    let in_weights = in_convolution(sums.q, axis, |op, [x, weights, bias]| {
        let can_negate =
            op.accumulation()?.zero_points[1] == 0 && weights.is_known(|w| w.int() > -128);
        let of_filters = signs.cast(DType::I8).placed(0, weights.rank());
        can_negate.then(|| [x, weights * of_filters, bias * signs.cast(bias.dtype())])
    });
    in_weights.map(|q| sums.with(q)).unwrap_or_else(|| {
        let sums = sums.in_32_bits();
        sums.with(sums.q * signs.placed(axis, sums.q.rank()))
    })
}

/// A depthwise convolution whose weights are all the same number.
fn window_sums<'b>(x: &Fixed<'b>, window: &[Span], weight: i32) -> Option<Fixed<'b>> {
    let (input, b, last) = (x.plain()?, x.q.builder, x.q.rank() - 1);
    let (channels, kernel) = (x.q.dim(last), window.iter().map(|span| Dim::from(span.size)));
    let shape: Vec<_> = [channels].into_iter().chain(kernel).chain([Dim::ONE]).collect();
    let weights = b.full(DType::I8, &shape, weight);
    let (accumulator, dtype) = accumulator(x.q, weights);
    let accumulation =
        Accumulation { zero_points: [input.zero, 0], accumulator, ..Accumulation::default() };
    let op = Nn::Conv {
        layout: Layout::Nhwc,
        window: window.to_vec(),
        groups: channels.size()?,
        accumulation,
    };
    let most = input.most * weights.count(1..last).int()? as f64;
    let channel = Channel { scale: input.scale / f64::from(weight), zero: 0, most };
    let q = b.apply(op, &[x.q, weights, b.full(dtype, &[channels], 0)]);
    (channel.room(dtype) > 0.0).then(|| Fixed::new(q, vec![channel], 0, 0.0))
}

/// A quantized tensor as the sums of a 1×1 convolution, through which a device scales and shifts
/// each channel in one operation. The weight makes the steps of the bias finer.
pub fn as_sums<'b>(x: &Fixed<'b>, axis: usize) -> Option<Fixed<'b>> {
    // With more channels, reading their factors takes longer than the work.
    const MOST_CHANNELS: usize = 128;
    let is_faster = x.q.builder.target().device.fuses_rescales
        && !x.q.is_constant()
        && x.q.dim(axis).at_most(MOST_CHANNELS);
    (is_faster && axis + 1 == x.q.rank()).then_some(())?;
    let sums = window_sums(&x.with(x.q.as_image()), &[Span::default(); 2], 127)?;
    Some(sums.with(sums.q.reshape(&x.q.shape())))
}

/// A depthwise convolution with ones gives the exact sum, where AVG_POOL2D would round it at the
/// input's scale. Windows that reach into the padding are then weighted up.
pub fn average<'b>(x: &Fixed<'b>, window: &[Span]) -> Option<Fixed<'b>> {
    (window.len() <= 2 || x.q.dtype() == DType::I8).then_some(())?;
    let (sums, b) = (window_sums(x, window, 1)?, x.q.builder);
    // The number of real cells in each window is a product over the axes.
    let along = |(span, axis): (&Span, usize)| match span.before == 0 && span.after == 0 {
        true => b.scalar(DType::F64, span.size),
        false => b
            .full(DType::F64, &[x.q.dim(axis)], 1)
            .frames(0, span, 0)
            .sum([1])
            .flatten()
            .placed(axis, x.q.rank()),
    };
    let cells = window.iter().zip(1..).map(along).reduce(|a, b| a * b)?;
    match cells.uniform() {
        Some(cells) => (cells.float() > 0.0).then(|| sums.scaled(1.0 / cells.float())),
        None => sums.times(&Fixed::of_constant(cells.reciprocal())?),
    }
}

/// On integers, a bilinear RESIZE gives the weighted sum times both numerators.
pub fn interpolation<'b>(x: &Fixed<'b>, axes: [Sampling; 2]) -> Option<Fixed<'b>> {
    let Channel { scale, zero, most } = x.plain()?;
    if !x.q.builder.target().device.has_any_resize {
        let (q, unit) =
            integer::bilinear_by_convolutions(Quantized { q: x.q, zero_point: zero }, axes)?;
        return Some(Fixed::wide(q, scale / unit as f64, most, 0.0));
    }
    let unit = axes[0].numerator * axes[1].numerator;
    let zero = (i64::from(zero) * unit).try_into().ok()?;
    let q = x.q.then(Nn::Resize { layout: Layout::Nhwc, bilinear: true, axes });
    Some(Fixed::new(q, vec![Channel { scale: scale / unit as f64, zero, most }], 0, 0.0))
}
