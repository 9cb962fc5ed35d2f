//! The operators that move elements, on padded tensors.

use tosalize_dialects::nn::Nn;
use tosalize_dialects::{DType, Dim, Scalar};

use super::Padded;
use super::sizes::Sizes;
use crate::Val;

fn is_open(size: Dim) -> bool {
    size.int().is_none()
}

/// The entries at these positions of an axis. One that is outside it is for the padding.
fn nearest<'b>(x: Val<'b>, axis: usize, positions: Val<'b>) -> Val<'b> {
    let x = x.with_length(axis, x.dim(axis).max(1));
    x.take(axis, positions.max(0).min(positions.like_dim(x.dim(axis) - 1)))
}

/// With an axis padded to `length`. The front of a tensor that is so long grows back into that.
fn grown(x: Val, axis: usize, length: Dim) -> Val {
    let mut shape = x.shape();
    shape[axis] = length;
    let is_front = |op: &Nn| {
        matches!(op, Nn::Slice { start, step, .. }
            if start.iter().all(|&first| first == 0) && step.iter().all(|&step| step == 1))
    };
    match x.produced_by(is_front) {
        Some((_, whole)) if whole[0].has_shape(&shape) => whole[0],
        _ => x.with_length(axis, length),
    }
}

impl<'b> Sizes<'_, 'b> {
    fn positions(&self, length: Dim) -> Val<'b> {
        self.builder().iota(self.bound(length))
    }

    pub fn reshape(&self, x: &Padded<'b>, shape: &[Dim]) -> Val<'b> {
        let bounds: Vec<_> = shape.iter().map(|&size| self.bound(size)).collect();
        let count = |sizes: &[Dim]| sizes.iter().copied().product::<Dim>();
        // The padding stays in place if each open axis has as many elements in front of it as before.
        let fronts = |shape: &[Dim]| -> Vec<Dim> {
            (0..shape.len())
                .filter(|&axis| is_open(shape[axis]))
                .map(|axis| count(&shape[..axis]))
                .collect()
        };
        if fronts(&x.shape) == fronts(shape) && count(&bounds) == x.value.len() {
            return x.value.reshape(&bounds);
        }
        let zero = self.builder().scalar(DType::I32, 0);
        let rank_in_order = (0..shape.len()).fold(zero, |rank, axis| {
            rank * self.value(shape[axis]) + self.positions(shape[axis]).placed(axis, shape.len())
        });
        let source = (0..x.shape.len()).fold(zero, |source, axis| {
            let [step, size] =
                [count(&x.shape[axis + 1..]), x.shape[axis]].map(|size| self.value(size.max(1)));
            source * source.like_dim(x.value.dim(axis)) + rank_in_order / step % size
        });
        nearest(x.value.flatten(), 0, source.broadcast_to(&bounds))
    }

    pub fn slice(&self, x: &Padded<'b>, start: &[Dim], size: &[Dim], step: &[usize]) -> Val<'b> {
        (0..size.len()).fold(x.value, |x, axis| {
            let length = self.bound(size[axis]);
            let end = start[axis] + (length - 1) * step[axis] + 1;
            match end.at_most(x.dim(axis)) && !is_open(start[axis]) {
                true => x.strided(axis, start[axis], length, step[axis]),
                false => {
                    nearest(x, axis, self.positions(length) * step[axis] + self.value(start[axis]))
                }
            }
        })
    }

    pub fn pad(&self, x: &Padded<'b>, pads: &[[Dim; 2]], value: Scalar) -> Val<'b> {
        let mut padded = x.clone();
        for (axis, &[before, after]) in
            pads.iter().enumerate().filter(|(_, pair)| **pair != [Dim::ZERO; 2])
        {
            let length = self.bound(before + x.shape[axis] + after);
            padded.value = if is_open(before) {
                let sources = self.positions(length) - self.value(before);
                let is_inside = sources.at_least(0) & sources.less(self.value(x.shape[axis]));
                is_inside
                    .placed(axis, pads.len())
                    .select(nearest(padded.value, axis, sources), value)
            } else {
                let rest = length - before - x.value.dim(axis);
                self.filled(&padded, [axis], value).pad_axis(axis, before, rest, value)
            };
        }
        padded.value
    }

    pub fn tile(&self, x: &Padded<'b>, multiples: &[Dim]) -> Val<'b> {
        let (mut all, mut times) = (x.value, vec![Dim::ONE; multiples.len()]);
        for (axis, (&size, &multiple)) in x.shape.iter().zip(multiples).enumerate() {
            if !is_open(size) {
                times[axis] = self.bound(multiple);
            } else if multiple != 1 {
                all = nearest(all, axis, self.positions(size * multiple) % self.value(size.max(1)));
            }
        }
        all.tile(&times)
    }

    pub fn concat(&self, parts: &[Padded<'b>], axis: usize, length: Dim) -> Val<'b> {
        // As far as the first open length, each part has a fixed place.
        let placed = parts
            .iter()
            .position(|part| is_open(part.shape[axis]))
            .map_or(parts.len(), |open| open + 1);
        let (front, rest) = parts.split_at(placed);
        let values: Vec<_> = front.iter().map(|part| part.value).collect();
        let mut all = grown(self.builder().concat(&values, axis), axis, self.bound(length));
        let mut end: Dim = front.iter().map(|part| part.shape[axis]).sum();
        for part in rest {
            let first = self.value(end);
            all = match is_open(part.shape[axis]) {
                false => all.overwritten(axis, first, part.value),
                true => {
                    let moved = nearest(part.value, axis, self.positions(length) - first);
                    all.positions(axis).less(first).select(all, moved)
                }
            };
            end = end + part.shape[axis];
        }
        all
    }

    pub fn gather(
        &self,
        data: &Padded<'b>,
        axis: usize,
        batch: usize,
        indices: &Padded<'b>,
    ) -> Val<'b> {
        let value = self.within(indices.value, data.shape[axis]);
        let indices = Padded { value, ..indices.clone() };
        data.value.take_batched(axis, batch, self.filled(&indices, 0..value.rank(), Scalar::Int(0)))
    }

    /// An index into the padding is out of range, as it is in the source.
    fn within(&self, indices: Val<'b>, length: Dim) -> Val<'b> {
        if length.is_bounded() {
            indices.less(self.value(length)).select(indices, -1)
        } else {
            indices
        }
    }

    /// Each update in the padding is written to a spare row of its own.
    pub fn scatter(&self, data: &Padded<'b>, indices: &Padded<'b>, updates: Val<'b>) -> Val<'b> {
        if !indices.is_padded() {
            return data.value.scatter_distinct(self.within(indices.value, data.shape[1]), updates);
        }
        let rows = data.value.dim(1);
        let given = indices.value.less(self.value(data.shape[1])).select(indices.value, -1);
        let is_real =
            (0..2).map(|axis| given.positions(axis).less(self.value(indices.shape[axis])));
        let spare = given.positions(1) + given.like_dim(rows);
        let targets = is_real.fold(given, |targets, is_real| is_real.select(targets, spare));
        self.builder()
            .concat(&[data.value, updates], 1)
            .scatter_distinct(targets, updates)
            .section(1, 0, rows)
    }

    pub fn reverse(&self, x: &Padded<'b>, axis: usize) -> Val<'b> {
        match x.shape[axis] {
            length if is_open(length) => {
                nearest(x.value, axis, self.value(length - 1) - self.positions(length))
            }
            _ => x.value.reverse(axis),
        }
    }
}
