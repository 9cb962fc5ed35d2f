//! Real numbers as integers times a scale, with bounds on their size and on their error.
//!
//! The bounds hold for every input, so no i32 ever overflows and no RESCALE is undefined.

use tosalize_dialects::nn::{Func, RescaleRounding};
use tosalize_dialects::{DType, Tensor};

use super::{Quantization, Storage};
use crate::Val;
use crate::formulas::integer::{
    Approximation, Factor, MultiplierWidth, Quantized, Reader, Rescaling,
};

pub const MOST_STEPS: f64 = i32::MAX as f64;
/// How many steps the range of a sum has. RESCALE can reach 2^29.
pub const SUM_STEPS: f64 = (1 << 28) as f64;
/// How many steps a total may have: half of i32, which leaves room for the rounding of its terms.
pub const TOTAL_STEPS: f64 = (1 << 30) as f64;
const UNLIMITED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

#[derive(Clone)]
pub struct Fixed<'b> {
    /// In i8, i16 or i32, or in i48 straight from a product.
    pub q: Val<'b>,
    /// One for the whole tensor, or one for each index of `axis`.
    pub channels: Vec<Channel>,
    pub axis: usize,
    /// A clamp that has not been applied yet. At a Quantize it usually costs nothing.
    pub limits: [f64; 2],
    /// A value differs from what the float operators mean by at most `error`, plus
    /// `relative_error` of its own size.
    pub error: f64,
    pub relative_error: f64,
}

/// The values `(q − zero) · scale`, of which none is larger in size than `most`.
#[derive(Clone, Copy, PartialEq)]
pub struct Channel {
    pub scale: f64,
    pub zero: i32,
    pub most: f64,
}

impl Channel {
    fn of_type(dtype: DType, scale: f64, zero: i32) -> Channel {
        let ((least, greatest), centre) = (dtype.range(), i128::from(zero));
        Channel { scale, zero, most: (greatest - centre).max(centre - least) as f64 * scale }
    }

    pub fn steps(&self) -> f64 {
        self.most / self.scale
    }

    /// How many more steps a sum of this type has. Devices hold an i48 bias in 40 bits.
    pub fn room(&self, dtype: DType) -> f64 {
        let most = if dtype == DType::I48 { (1u64 << 39) as f64 } else { MOST_STEPS };
        (most - 1.0 - self.steps()).floor().max(0.0)
    }
}

impl<'b> Fixed<'b> {
    pub fn new(q: Val<'b>, channels: Vec<Channel>, axis: usize, error: f64) -> Fixed<'b> {
        Fixed { q, channels, axis, limits: UNLIMITED, error, relative_error: 0.0 }
    }

    pub fn of_integers(q: Val<'b>, Quantization { scale, zero_point }: Quantization) -> Fixed<'b> {
        Fixed::new(q, vec![Channel::of_type(q.dtype(), scale, zero_point)], 0, 0.0)
    }

    pub fn wide(q: Val<'b>, scale: f64, most: f64, error: f64) -> Fixed<'b> {
        Fixed::new(q, vec![Channel { scale, zero: 0, most }], 0, error)
    }

    /// Of a formula whose true results are at most `most` in size.
    pub fn approximately(result: Approximation<'b>, most: f64) -> Fixed<'b> {
        let Approximation { q, scale, error, relative_error } = result;
        Fixed {
            relative_error,
            ..Fixed::wide(q, scale, most * (1.0 + relative_error) + error, error)
        }
    }

    /// Of a dequantization of i8 or i16, whose scales and zero points are known and vary along one
    /// axis at most.
    pub fn dequantized(q: Val<'b>, scale: Val<'b>, zero_point: Val<'b>) -> Option<Fixed<'b>> {
        let compact = |x: Val<'b>| x.uniform().map_or(x, |value| x.like(value));
        let both = compact(scale).broadcast_to(&compact(zero_point).shape());
        let axis = (0..both.rank()).find(|&axis| both.dim(axis) != 1).unwrap_or(0);
        let is_regular =
            both.len() == 1 || both.len() == both.dim(axis) && both.len() == q.dim(axis);
        is_regular.then_some(())?;
        let [scales, zeros] = [both, compact(zero_point).broadcast_to(&both.shape())]
            .map(|x| x.constant().map(|x| x.tensor().floats()));
        let channel = |(scale, zero): (f64, f64)| {
            (scale > 0.0 && scale.is_finite())
                .then(|| Channel::of_type(q.dtype(), scale, zero as i32))
        };
        let channels = scales?.into_iter().zip(zeros?).map(channel).collect::<Option<_>>()?;
        Some(Fixed::new(q, channels, axis, 0.0))
    }

    pub fn of_constant(value: Val<'b>) -> Option<Fixed<'b>> {
        let reals = reals(value)?;
        let most = reals.floats().iter().try_fold(f64::MIN_POSITIVE, |most, value| {
            value.is_finite().then(|| most.max(value.abs()))
        })?;
        let steps = Tensor::collect(
            DType::I32,
            reals.shape(),
            reals.scalars().map(|value| (value.float() / most * SUM_STEPS).round()),
        );
        let q = value.builder.constant(steps).broadcast_to(&value.shape());
        Some(Fixed::wide(q, most / SUM_STEPS, most, most / SUM_STEPS))
    }

    pub fn with(&self, q: Val<'b>) -> Fixed<'b> {
        Fixed { q, ..self.clone() }
    }

    /// The one channel, if the integers are the very values.
    pub fn exact(&self) -> Option<Channel> {
        (self.is_exact() && self.channels.len() == 1).then(|| self.channels[0])
    }

    /// The one channel, if this is a quantized tensor that a convolution can take as it is.
    pub fn plain(&self) -> Option<Channel> {
        self.exact().filter(|_| self.is_narrow())
    }

    pub fn is_exact(&self) -> bool {
        self.error == 0.0 && self.relative_error == 0.0 && !self.is_clamped()
    }

    pub fn is_narrow(&self) -> bool {
        self.q.dtype().bits() <= 16
    }

    pub fn is_clamped(&self) -> bool {
        self.limits != UNLIMITED
    }

    /// The bound on the values before the clamp.
    pub fn most(&self) -> f64 {
        self.channels.iter().fold(f64::MIN_POSITIVE, |most, channel| most.max(channel.most))
    }

    pub fn most_after_clamp(&self) -> f64 {
        let [low, high] = self.limits;
        (-self.most()).clamp(low, high).abs().max(self.most().clamp(low, high).abs())
    }

    /// The bound on the error of any value.
    pub fn whole_error(&self) -> f64 {
        self.error + self.relative_error * self.most()
    }

    pub fn clamped(mut self, low: f64, high: f64) -> Option<Fixed<'b>> {
        (low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY).then_some(())?;
        if let Some(Channel { scale, zero, .. }) = self.plain() {
            // Limits that are whole steps keep the tensor a quantized one.
            let (least, greatest) = self.q.dtype().range();
            let [low, high] = [low, high].map(|limit| limit / scale + f64::from(zero));
            let [low, high] = [low.max(least as f64), high.min(greatest as f64)];
            if low <= high && low.fract() == 0.0 && high.fract() == 0.0 {
                return Some(self.with(self.q.clamp(low, high)));
            }
        }
        self.limits = self.limits.map(|limit| limit.max(low).min(high));
        Some(self)
    }

    /// Times a positive number.
    pub fn scaled(mut self, factor: f64) -> Fixed<'b> {
        self.channels.iter_mut().for_each(|channel| {
            (channel.scale, channel.most) = (channel.scale * factor, channel.most * factor)
        });
        Fixed {
            limits: self.limits.map(|limit| limit * factor),
            error: self.error * factor,
            ..self
        }
    }

    fn common_zero(&self) -> Option<i32> {
        let first = self.channels[0].zero;
        self.channels.iter().all(|channel| channel.zero == first).then_some(first)
    }

    /// `q − zero`, in i32. It must not be i48.
    pub fn centred(&self, reader: Reader) -> Val<'b> {
        if let Some(zero_point) = self.common_zero() {
            return Quantized { q: self.q, zero_point }.widened(reader);
        }
        self.minus_zeros()
    }

    /// As [`Fixed::centred`], in a form that folds on a constant.
    pub fn minus_zeros(&self) -> Val<'b> {
        let zeros = self.channels.iter().map(|channel| channel.zero);
        self.q.cast(DType::I32)
            - self.q.builder.vector(DType::I32, zeros).placed(self.axis, self.q.rank())
    }

    fn rescaled(
        &self,
        x: Quantized<'b>,
        factors: &[Factor],
        to: DType,
        zero_point: i32,
    ) -> Val<'b> {
        let (width, rounding) = (MultiplierWidth::for_input(x.q.dtype()), RescaleRounding::Single);
        Rescaling { factors, axis: self.axis, width, rounding, to, zero_point }.apply(x)
    }

    /// With an i48 sum in i32, which any operator can read. Powers of two add no error but that of
    /// rounding.
    pub fn in_32_bits(&self) -> Fixed<'b> {
        if self.q.dtype() != DType::I48 {
            return self.clone();
        }
        let dropped_bits = |channel: &Channel| {
            let size = channel.steps() + f64::from(channel.zero).abs();
            libm::log2(size / SUM_STEPS).ceil().max(0.0) as i32
        };
        let factor = |channel| Factor { multiplier: 1 << 14, shift: 14 + dropped_bits(channel) };
        let coarser = |channel: &Channel| {
            let unit = 2f64.powi(dropped_bits(channel));
            let zero = (f64::from(channel.zero) / unit).round() as i32;
            Channel { scale: channel.scale * unit, zero, most: channel.most + channel.scale * unit }
        };
        let rounded = self.channels.iter().filter(|channel| dropped_bits(channel) > 0);
        let rounding = rounded.map(|channel| coarser(channel).scale).fold(0.0, f64::max);
        let factors: Vec<_> = self.channels.iter().map(factor).collect();
        Fixed {
            q: self.rescaled(self.q.into(), &factors, DType::I32, 0),
            channels: self.channels.iter().map(coarser).collect(),
            error: self.error + rounding,
            ..self.clone()
        }
    }

    /// In steps of `target`, saturated to `to`, and without the clamp. With it comes the relative
    /// error of the multipliers.
    fn rescale(&self, target: Quantization, to: DType) -> Option<(Val<'b>, f64)> {
        let (dtype, first) = (self.q.dtype(), self.channels[0]);
        let ratio = |channel: &Channel| channel.scale / target.scale;
        let is_single = self.channels.len() == 1;
        if is_single && (dtype, first.scale, first.zero) == (to, target.scale, target.zero_point) {
            return Some((self.q, 0.0));
        }
        // Only i8 has a zero point in a RESCALE. Any other may cancel against that of the result.
        let offset = f64::from(target.zero_point) - f64::from(first.zero) * ratio(&first);
        let cancels = is_single && !self.is_narrow() && offset.abs() < 1e-9;
        let (x, zero_point) = match self.common_zero() {
            Some(zero_point) if self.is_narrow() || zero_point == 0 => {
                (Quantized { q: self.q, zero_point }, target.zero_point)
            }
            _ if cancels => (self.q.into(), 0),
            _ if dtype == DType::I48 => return self.in_32_bits().rescale(target, to),
            _ => (self.centred(Reader::FirstOperand).into(), target.zero_point),
        };
        let width = MultiplierWidth::for_input(dtype);
        let steps = |channel: &Channel| {
            channel.steps() + if cancels { f64::from(channel.zero).abs() } else { 0.0 }
        };
        let factor = |channel: &Channel| {
            Factor::nearest(ratio(channel), width)
                .filter(|factor| factor.takes(steps(channel), width))
        };
        let Some(mut factors) = self.channels.iter().map(factor).collect::<Option<Vec<_>>>() else {
            return self.cut_back(target, to)?.rescale(target, to);
        };
        let is_product =
            x.q.produced_by(|op| op.accumulation().is_some() || op.moves_data()).is_some();
        let shift = factors.iter().map(|factor| factor.shift).min()?;
        let loses_nothing = |channel: &Channel| steps(channel) < 2f64.powi(shift - 10);
        if dtype == DType::I32 && !is_product && self.channels.iter().all(loses_nothing) {
            // Apart from a convolution, a device may need an operation for each distinct shift.
            let factor = |channel| Factor::with_shift(ratio(channel), shift, width);
            factors = self.channels.iter().map(factor).collect();
        }
        let is_exact = factors.iter().zip(&self.channels).all(|(f, c)| f.ratio() == ratio(c));
        let relative_error = if is_exact { 0.0 } else { width.relative_error() };
        Some((self.rescaled(x, &factors, to, zero_point), relative_error))
    }

    /// Without the values that lie so far past the range of 8 or 16 bits that no RESCALE takes them.
    /// `None` if there are none.
    fn cut_back(&self, target: Quantization, to: DType) -> Option<Fixed<'b>> {
        let (x, reach) = (self.in_32_bits(), target.scale * f64::from(1 << 17));
        let most = |channel: &Channel| (reach / channel.scale).ceil().min(MOST_STEPS);
        let is_larger = |channel: &Channel| channel.steps() > most(channel) + 1.0;
        (to.bits() <= 16 && x.channels.iter().any(is_larger)).then_some(())?;
        let limits =
            x.q.builder.vector(DType::I32, x.channels.iter().map(most)).placed(x.axis, x.q.rank());
        let channel = |old: &Channel| Channel {
            scale: old.scale,
            zero: 0,
            most: old.most.min(most(old) * old.scale),
        };
        let q = x.centred(Reader::FirstOperand).min(limits).max(-limits).reshape(&x.q.shape());
        Some(Fixed { q, channels: x.channels.iter().map(channel).collect(), ..x })
    }

    /// The integers, and the bound on their error before they were rounded.
    pub fn stored(&self, target: Storage) -> Option<(Val<'b>, f64)> {
        let (q, relative_error) = self.rescale(target.quantization(), target.dtype)?;
        let size = target.reach().min(self.most());
        let [low, high] = self.limits.map(|limit| target.stored(limit));
        Some((q.clamp(low, high), self.error + (self.relative_error + relative_error) * size))
    }

    /// The integers, if the error bound allows.
    pub fn quantized(&self, target: Storage) -> Option<Val<'b>> {
        self.stored(target).filter(|&(_, error)| error <= target.tolerance()).map(|(q, _)| q)
    }

    /// In i32 at one scale, with the clamp applied.
    fn at_scale(&self, scale: f64, reader: Reader) -> Option<Fixed<'b>> {
        if self.q.dtype() == DType::I48 {
            return self.in_32_bits().at_scale(scale, reader);
        }
        let is_single = self.channels.len() == 1;
        let is_there = is_single && self.channels[0].scale == scale;
        let q = if is_there {
            self.centred(reader)
        } else if is_single && self.q.is_constant() {
            let ratio = self.q.builder.scalar(DType::F64, self.channels[0].scale / scale);
            (self.minus_zeros().cast(DType::F64) * ratio).round().cast(DType::I32)
        } else {
            self.rescale(Quantization { scale, zero_point: 0 }, DType::I32)?.0
        };
        let [low, high] = self
            .limits
            .map(|limit| (limit / scale).round().clamp(i32::MIN.into(), i32::MAX.into()));
        let most = [-self.most(), self.most()]
            .map(|end| end.max(self.limits[0]).min(self.limits[1]).abs())
            .into_iter()
            .fold(0.0, f64::max);
        let rounding =
            if is_there && !self.is_clamped() { 0.0 } else { scale / 2.0 + most * 2f64.powi(-31) };
        let result = Fixed::wide(q.clamp(low, high), scale, most + rounding, self.error + rounding);
        (most / scale <= TOTAL_STEPS)
            .then_some(Fixed { relative_error: self.relative_error, ..result })
    }

    /// In i32 at one scale, with at most this many steps in its range.
    pub fn within(&self, steps: f64, reader: Reader) -> Option<Fixed<'b>> {
        if self.is_clamped() {
            let scale = match self.channels[..] {
                [only] if only.steps() > SUM_STEPS / 2.0 && only.steps() <= TOTAL_STEPS => {
                    only.scale
                }
                _ => self.most() / SUM_STEPS,
            };
            return self.at_scale(scale, reader)?.within(steps, reader);
        }
        match self.in_32_bits() {
            x if x.channels.len() == 1 && x.channels[0].steps() <= steps => {
                x.at_scale(x.channels[0].scale, reader)
            }
            // RESCALE multiplies by less than 2^29.
            x => x.at_scale(x.most() / (steps.min(SUM_STEPS) - 1.0).max(1.0), reader),
        }
    }

    pub fn times(&self, other: &Fixed<'b>) -> Option<Fixed<'b>> {
        let a = self.within(TOTAL_STEPS, Reader::FirstOperand)?;
        let b = other.within(TOTAL_STEPS, Reader::SecondOperand)?;
        let (steps, most) = (a.channels[0].steps() * b.channels[0].steps(), a.most() * b.most());
        let shift = libm::log2(steps / TOTAL_STEPS).ceil().max(0.0) as i32;
        let scale = a.channels[0].scale * b.channels[0].scale * 2f64.powi(shift);
        let rounding = if shift > 0 { scale / 2.0 } else { 0.0 };
        let error = a.error * (b.most() + b.whole_error()) + b.error * (a.most() + a.whole_error());
        let relative_error = (1.0 + a.relative_error) * (1.0 + b.relative_error) - 1.0;
        let product =
            Fixed::wide(a.q.mul_shift(b.q, shift), scale, most + rounding, error + rounding);
        Some(Fixed { relative_error, ..product })
    }

    /// The sum or the difference.
    pub fn plus(&self, func: Func, other: &Fixed<'b>) -> Option<Fixed<'b>> {
        Fixed::joined(
            &[self.clone(), other.clone()],
            |a, b| a + b,
            |parts| parts[0].zip(func, parts[1]),
        )
    }

    /// For a `choose` that takes each of its elements from one of the parts.
    pub fn one_of(
        parts: &[Fixed<'b>],
        choose: impl FnOnce(&[Val<'b>]) -> Val<'b>,
    ) -> Option<Fixed<'b>> {
        let kind = |part: &Fixed| Some((part.plain()?, part.q.dtype()));
        if kind(&parts[0]).is_some() && parts.iter().all(|part| kind(part) == kind(&parts[0])) {
            return Some(
                parts[0].with(choose(&parts.iter().map(|part| part.q).collect::<Vec<_>>())),
            );
        }
        Fixed::joined(parts, f64::max, choose)
    }

    /// Brings the parts to one scale and joins them. `bound` joins their sizes, and their errors.
    fn joined(
        parts: &[Fixed<'b>],
        bound: fn(f64, f64) -> f64,
        join: impl FnOnce(&[Val<'b>]) -> Val<'b>,
    ) -> Option<Fixed<'b>> {
        let finest = parts.iter().map(Fixed::most).reduce(bound)? / SUM_STEPS;
        // A part that has the scale already needs no operator, and is not rounded.
        let scale_of = |part: &Fixed| match part.channels[..] {
            [only] if part.q.dtype() != DType::I48 => Some(only.scale),
            _ => None,
        };
        let shared = scale_of(&parts[0]).filter(|&scale| {
            let is_shared = |part: &Fixed| scale_of(part) == Some(scale) && !part.is_clamped();
            scale >= finest && parts.iter().all(is_shared)
        });
        let fine_enough = || {
            parts
                .iter()
                .filter_map(scale_of)
                .find(|scale| (finest / 3.0..finest * 4.0).contains(scale))
        };
        let at = |scale: f64| {
            let readers = [Reader::FirstOperand, Reader::SecondOperand].into_iter().cycle();
            let parts =
                parts.iter().zip(readers).map(|(part, reader)| part.at_scale(scale, reader));
            Some((scale, parts.collect::<Option<Vec<_>>>()?))
        };
        // One part's scale may be just too fine for a RESCALE of another.
        let (scale, parts) = shared.or_else(fine_enough).and_then(at).or_else(|| at(finest))?;
        let (most, error) = (
            parts.iter().map(Fixed::most).reduce(bound)?,
            parts.iter().map(Fixed::whole_error).reduce(bound)?,
        );
        let q = join(&parts.iter().map(|part| part.q).collect::<Vec<_>>());
        Some(Fixed::wide(q, scale, most, error))
    }
}

/// The values of a float constant or of a dequantized one, with broadcast axes cut back.
pub fn reals(value: Val) -> Option<Tensor> {
    let folded = match value.dequantized_constant() {
        Some([q, scale, zero]) => {
            (q.cast(DType::F64) - zero.cast(DType::F64)) * scale.cast(DType::F64)
        }
        None => value,
    };
    Some(folded.constant()?.unbroadcast().tensor())
}
