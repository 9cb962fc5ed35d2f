//! Real numbers as integers times a scale, with bounds on their size and on their error.
//!
//! The bounds hold for every input, so no i32 ever overflows and no RESCALE is undefined.

use tosalize_dialects::nn::RescaleRounding;
use tosalize_dialects::{DType, Tensor};

use super::Quantization;
use crate::Val;
use crate::formulas::integer::{Factor, MultiplierWidth, Quantized, Rescaling};

pub const MOST_STEPS: f64 = i32::MAX as f64;
/// How many steps the range of a sum has. RESCALE can reach 2^29.
pub const SUM_STEPS: f64 = (1 << 28) as f64;
/// How many steps a total may have: half of i32, which leaves room for the rounding of its terms.
pub const TOTAL_STEPS: f64 = (1 << 30) as f64;
/// How many steps the range of a factor has, so that two of them multiply within i32.
const FACTOR_STEPS: f64 = (1 << 15) as f64;
const UNLIMITED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

#[derive(Clone)]
pub struct Fixed<'b> {
    /// In i8 or i32.
    pub q: Val<'b>,
    /// One for the whole tensor, or one for each index of `axis`.
    pub channels: Vec<Channel>,
    pub axis: usize,
    /// A clamp that has not been applied yet. At a Quantize it usually costs nothing.
    pub limits: [f64; 2],
    /// The most by which a value differs from what the float operators mean.
    pub error: f64,
}

/// The values `(q − zero) · scale`, of which none is larger in size than `most`.
#[derive(Clone, Copy, PartialEq)]
pub struct Channel {
    pub scale: f64,
    /// Zero in i32.
    pub zero: i8,
    pub most: f64,
}

impl Channel {
    fn of_i8(scale: f64, zero: i8) -> Channel {
        Channel {
            scale,
            zero,
            most: f64::from((127 - i32::from(zero)).max(128 + i32::from(zero))) * scale,
        }
    }

    pub fn steps(&self) -> f64 {
        self.most / self.scale
    }

    /// How many more steps i32 has.
    pub fn room(&self) -> f64 {
        (MOST_STEPS - 1.0 - self.steps()).floor().max(0.0)
    }
}

impl<'b> Fixed<'b> {
    pub fn new(q: Val<'b>, channels: Vec<Channel>, axis: usize, error: f64) -> Fixed<'b> {
        Fixed { q, channels, axis, limits: UNLIMITED, error }
    }

    pub fn of_integers(q: Val<'b>, quantization: Quantization) -> Fixed<'b> {
        Fixed::new(
            q,
            vec![Channel::of_i8(quantization.scale, quantization.zero_point as i8)],
            0,
            0.0,
        )
    }

    pub fn wide(q: Val<'b>, scale: f64, most: f64, error: f64) -> Fixed<'b> {
        Fixed::new(q, vec![Channel { scale, zero: 0, most }], 0, error)
    }

    /// Of a dequantization whose scales and zero points are known, and vary along one axis at most.
    pub fn dequantized(q: Val<'b>, scale: Val<'b>, zero_point: Val<'b>) -> Option<Fixed<'b>> {
        let compact = |x: Val<'b>| x.uniform().map_or(x, |value| x.like(value));
        let both = compact(scale).broadcast_to(&compact(zero_point).shape());
        let axis = (0..both.rank()).find(|&axis| both.dim(axis) != 1).unwrap_or(0);
        let (q, zero_point) = match q.dtype().bits() {
            4 => (q.cast(DType::I8), zero_point.cast(DType::I8)),
            8 => (q.centred(), zero_point.centred()),
            _ => return Fixed::dequantized_wide(q, scale, zero_point),
        };
        let [scales, zeros] = [both, compact(zero_point).broadcast_to(&both.shape())]
            .map(|x| x.constant().map(|x| x.tensor().floats()));
        let channels: Vec<_> = scales?
            .into_iter()
            .zip(zeros?)
            .map(|(scale, zero)| Channel::of_i8(scale, zero as i8))
            .collect();
        let is_regular =
            both.len() == 1 || both.len() == both.dim(axis) && both.len() == q.dim(axis);
        (is_regular
            && channels.iter().all(|channel| channel.scale > 0.0 && channel.scale.is_finite()))
        .then(|| Fixed::new(q, channels, axis, 0.0))
    }

    fn dequantized_wide(q: Val<'b>, scale: Val<'b>, zero_point: Val<'b>) -> Option<Fixed<'b>> {
        let Quantization { scale, zero_point } = Quantization::of(scale, zero_point)?;
        let steps = match q.dtype() {
            DType::I16 | DType::U16 => 65536.0,
            // The values of a constant give a closer bound.
            DType::I32 if zero_point == 0 && q.constant().is_none() => MOST_STEPS + 1.0,
            _ => return None,
        };
        Some(Fixed::wide(q.cast(DType::I32) - zero_point, scale, steps * scale, 0.0))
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

    /// The one channel, if this is an exact i8 tensor that a convolution can take as it is.
    pub fn plain(&self) -> Option<Channel> {
        (self.is_exact_i8() && self.channels.len() == 1).then(|| self.channels[0])
    }

    pub fn is_exact_i8(&self) -> bool {
        self.q.dtype() == DType::I8 && self.error == 0.0 && self.limits == UNLIMITED
    }

    pub fn is_clamped(&self) -> bool {
        self.limits != UNLIMITED
    }

    /// The bound on the values before the clamp.
    pub fn most(&self) -> f64 {
        self.channels.iter().fold(f64::MIN_POSITIVE, |most, channel| most.max(channel.most))
    }

    pub fn clamped(mut self, low: f64, high: f64) -> Option<Fixed<'b>> {
        self.limits = self.limits.map(|limit| limit.max(low).min(high));
        (low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY).then_some(self)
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

    /// In steps of `target`, saturated to `to`, and without the clamp.
    fn rescale(&self, target: Quantization, to: DType) -> Option<Val<'b>> {
        let first = self.channels[0];
        let x = match self.channels.iter().all(|channel| channel.zero == first.zero) {
            true => Quantized { q: self.q, zero_point: first.zero.into() },
            false => Quantized { q: self.centred(), zero_point: 0 },
        };
        let width = MultiplierWidth::Bits32;
        let factor = |channel: &Channel| {
            Factor::nearest(channel.scale / target.scale, width)
                .filter(|f| f.takes(channel.steps()))
        };
        let rescaling = Rescaling {
            factors: &self.channels.iter().map(factor).collect::<Option<Vec<_>>>()?,
            axis: self.axis,
            width,
            rounding: RescaleRounding::Single,
            to,
            zero_point: target.zero_point,
        };
        Some(rescaling.apply(x))
    }

    /// `q − zero`, in i32.
    fn centred(&self) -> Val<'b> {
        let zeros = self
            .q
            .builder
            .vector(DType::I32, self.channels.iter().map(|channel| i32::from(channel.zero)));
        self.q.cast(DType::I32) - zeros.placed(self.axis, self.q.rank())
    }

    pub fn quantized(&self, target: Quantization) -> Option<Val<'b>> {
        let [low, high] = self.limits.map(|limit| {
            (f64::from(limit as f32 / target.scale as f32).round_ties_even()
                + f64::from(target.zero_point))
            .clamp(-128.0, 127.0)
        });
        (self.error <= target.scale / 2.0)
            .then(|| Some(self.rescale(target, DType::I8)?.clamp(low, high)))?
    }

    /// In i32 at one scale, with the clamp applied.
    fn at_scale(&self, scale: f64) -> Option<Fixed<'b>> {
        let is_there = self.channels.len() == 1 && self.channels[0].scale == scale;
        let (b, constant) =
            (self.q.builder, self.q.constant().filter(|_| self.channels.len() == 1));
        let q = match (is_there, constant) {
            (true, _) => self.centred(),
            (_, Some(_)) => (self.centred().cast(DType::F64)
                * b.scalar(DType::F64, self.channels[0].scale / scale))
            .round()
            .cast(DType::I32),
            _ => self.rescale(Quantization { scale, zero_point: 0 }, DType::I32)?,
        };
        let [low, high] = self
            .limits
            .map(|limit| (limit / scale).round().clamp(i32::MIN.into(), i32::MAX.into()));
        let most = [-self.most(), self.most()]
            .map(|end| end.max(self.limits[0]).min(self.limits[1]).abs())
            .into_iter()
            .fold(0.0, f64::max);
        let rounding = if is_there && !self.is_clamped() { 0.0 } else { scale };
        (most / scale < 2.0 * SUM_STEPS)
            .then(|| Fixed::wide(q.clamp(low, high), scale, most + rounding, self.error + rounding))
    }

    /// In i32 at one scale, with at most this many steps in its range.
    pub fn within(&self, steps: f64) -> Option<Fixed<'b>> {
        if self.is_clamped() {
            return self.at_scale(self.most() / SUM_STEPS)?.within(steps);
        }
        match self.channels[..] {
            [only] if only.steps() <= steps => self.at_scale(only.scale),
            _ => self.at_scale(self.most() / (steps - 1.0).max(1.0)),
        }
    }

    pub fn times(&self, other: &Fixed<'b>) -> Option<Fixed<'b>> {
        // The steps of the two multiply to at most 2^30. A small factor leaves more to the other.
        let share = |own: &Fixed, other: &Fixed| match own.channels[..] {
            [only] if only.steps() <= FACTOR_STEPS => only.steps() + 1.0,
            _ if other.channels.len() == 1 => {
                (SUM_STEPS / (other.channels[0].steps() + 1.0)).max(FACTOR_STEPS)
            }
            _ => FACTOR_STEPS,
        };
        let (a, b) = (self.within(share(self, other))?, other.within(share(other, self))?);
        let error = a.error * b.most() + b.error * a.most() + a.error * b.error;
        Some(Fixed::wide(
            a.q * b.q,
            a.channels[0].scale * b.channels[0].scale,
            a.most() * b.most(),
            error,
        ))
    }

    /// Brings the parts to one scale and joins them. `bound` joins their sizes, and their errors.
    pub fn joined(
        parts: &[Fixed<'b>],
        bound: fn(f64, f64) -> f64,
        join: impl FnOnce(&[Val<'b>]) -> Val<'b>,
    ) -> Option<Fixed<'b>> {
        let scale = parts.iter().map(Fixed::most).reduce(bound)? / SUM_STEPS;
        let parts = parts.iter().map(|part| part.at_scale(scale)).collect::<Option<Vec<_>>>()?;
        let (most, error) = (
            parts.iter().map(Fixed::most).reduce(bound)?,
            parts.iter().map(|part| part.error).reduce(bound)?,
        );
        Some(Fixed::wide(
            join(&parts.iter().map(|part| part.q).collect::<Vec<_>>()),
            scale,
            most,
            error,
        ))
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
