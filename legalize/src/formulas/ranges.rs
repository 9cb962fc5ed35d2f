//! Reshapes that infer a size, padding with the tensor's own elements, and blocks of an image.

use tosalize_dialects::{DType, Dim, Listed, Result, ensure, problem};

use crate::Val;

/// What lies beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

impl Border {
    /// The position inside an axis whose element stands at any i32 position.
    pub fn inside(self, position: Val, size: Dim) -> Val {
        let number = |size: Dim| position.like_dim(size);
        let mirrored = |period: Dim, top: Dim| {
            let phase = position.modulo(number(period.max(1)));
            phase.min(number(top) - phase)
        };
        match self {
            Border::Edge => position.max(0).min(number(size - 1)),
            Border::Reflect => mirrored(size * 2 - 2, size * 2 - 2),
            Border::Symmetric => mirrored(size * 2, size * 2 - 1),
            Border::Wrap => position.modulo(number(size.max(1))),
        }
    }
}

impl<'b> Val<'b> {
    /// As [`Val::reshape`], where one size may be −1 for whatever is left.
    pub fn reshape_inferring(self, shape: &[Dim]) -> Result<Val<'b>> {
        let Some(open) = shape.iter().position(|&size| size == -1) else {
            return Ok(self.reshape(shape));
        };
        let others = || shape[..open].iter().chain(&shape[open + 1..]).copied();
        let rest: Dim = others().product();
        ensure!(
            rest != 0 && !others().any(|size| size.below(0)),
            "the -1 in the shape {} could stand for any size",
            Listed(shape)
        );
        let divides = self.builder.assuming(|guards| guards.equal(self.len() % rest, 0));
        ensure!(
            divides,
            "{} has {} elements, which do not divide into the shape {}",
            self.ty(),
            self.len(),
            Listed(shape)
        );
        Ok(self.reshape(&[&shape[..open], &[self.len() / rest], &shape[open + 1..]].concat()))
    }

    /// Drops axes that must have size one, or else all that have.
    pub fn squeeze_checked(self, axes: Option<Vec<usize>>) -> Result<Val<'b>> {
        let may_be_one = |size: &Dim| size.is_bounded() && !size.differs(1);
        if axes.is_none() && self.shape().iter().any(may_be_one) {
            let problem = problem!(NotStatic, "the rank of its result depends on the data");
            return Err(problem.remedy("name the axes that it drops, as in squeeze(1)"));
        }
        let is_one =
            |&axis: &usize| !self.builder.presumes(2, self.dim(axis)) && self.dim(axis) != 0;
        let axes = axes.unwrap_or_else(|| (0..self.rank()).filter(is_one).collect());
        let all_ones = axes
            .iter()
            .all(|&axis| self.builder.assuming(|guards| guards.equal(self.dim(axis), 1)));
        ensure!(all_ones, "the axes {axes:?} of {} do not all have size 1", self.ty());
        Ok(self.squeeze(&axes))
    }

    /// Pads with the tensor's own elements. Negative pads cut elements off first.
    pub fn extend(self, pads: &[[Dim; 2]], border: Border) -> Val<'b> {
        let cuts: Vec<_> = pads.iter().map(|pair| pair.map(|pad| pad.min(0))).collect();
        let grow = |x: Val<'b>, (axis, pair): (usize, &[Dim; 2])| {
            x.extend_axis(axis, pair[0].max(0), pair[1].max(0), border)
        };
        pads.iter().enumerate().fold(self.pad(&cuts, 0), grow)
    }

    fn extend_axis(self, axis: usize, before: Dim, after: Dim, border: Border) -> Val<'b> {
        let (b, size, skip) = (self.builder, self.dim(axis), i32::from(border == Border::Reflect));
        let [head, tail] = match border {
            _ if before + after == 0 => return self,
            _ if size == 0 => {
                return b
                    .fail(problem!(Invalid, "the empty axis {axis} has no elements to pad with"));
            }
            Border::Edge if !size.is_bounded() => [(Dim::ZERO, before), (size - 1, after)]
                .map(|(at, pad)| self.section(axis, at, 1).stretch(axis, pad)),
            _ if size.is_bounded() || !before.max(after).at_most(size - skip) => {
                let positions = b.iota(before + size + after);
                return self
                    .take(axis, border.inside(positions - positions.like_dim(before), size));
            }
            Border::Wrap => {
                [self.section(axis, size - before, before), self.section(axis, 0, after)]
            }
            _ => [self.section(axis, skip, before), self.section(axis, size - after - skip, after)]
                .map(|x| x.reverse(axis)),
        };
        b.concat(&[head, self, tail], axis)
    }

    /// Pads with a value that may be known only at run time.
    pub fn pad_with(self, pads: &[[Dim; 2]], value: Val<'b>) -> Val<'b> {
        let value = value.reshape(&[]);
        match value.uniform() {
            Some(value) => self.pad(pads, value),
            None => self
                .builder
                .full(DType::Bool, &self.shape(), true)
                .pad(pads, false)
                .select(self.pad(pads, 0), value),
        }
    }

    /// Pads with zeros or cuts at the end, to a length.
    pub fn with_length(self, axis: usize, length: impl Into<Dim>) -> Val<'b> {
        self.pad_axis(axis, 0, length.into() - self.dim(axis), 0)
    }

    /// Parts of the given sizes, which must add up to the axis.
    pub fn split(self, axis: usize, sizes: &[Dim]) -> Vec<Val<'b>> {
        let total: Dim = sizes.iter().copied().sum();
        if !self.builder.assuming(|guards| guards.equal(total, self.dim(axis))) {
            self.builder.fail(problem!(
                Invalid,
                "parts of {total} in all do not fill axis {axis} of {}",
                self.ty()
            ));
        }
        let starts =
            sizes.iter().scan(Dim::ZERO, |next, &size| Some(std::mem::replace(next, *next + size)));
        starts.zip(sizes).map(|(start, &size)| self.section(axis, start, size)).collect()
    }

    /// On NCHW, moves channels into square blocks. They are `[row, column, channel]` to begin
    /// with, or `[channel, row, column]` if `channel_first`.
    pub fn depth_to_space(self, block: usize, channel_first: bool) -> Val<'b> {
        let (block, channels) = (Dim::from(block), self.dim(1) / block / block);
        let moved = match channel_first {
            true => self.regroup(1..2, &[channels, block, block]).transpose(&[0, 1, 4, 2, 5, 3]),
            false => self.regroup(1..2, &[block, block, channels]).transpose(&[0, 3, 4, 1, 5, 2]),
        };
        moved.merge(4..6).merge(2..4)
    }

    /// The inverse of [`Val::depth_to_space`], with channels as `[row, column, channel]`.
    pub fn space_to_depth(self, block: usize) -> Val<'b> {
        let blocks = [self.dim(2) / block, block.into(), self.dim(3) / block, block.into()];
        self.regroup(2..4, &blocks).transpose(&[0, 3, 5, 1, 2, 4]).merge(1..4)
    }
}
