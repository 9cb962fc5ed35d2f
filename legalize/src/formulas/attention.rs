//! Attention, and what a decoder does around it. Tensors are `[batch, heads, sequence, size]`.

use tosalize_dialects::nn::{Func, Nn};
use tosalize_dialects::{Dim, problem};

use crate::Val;

pub struct Attention<'b> {
    pub query: Val<'b>,
    /// These two may have fewer heads, each of which serves neighbouring heads of the query.
    pub keys: Val<'b>,
    pub values: Val<'b>,
    /// The default is one over the root of the heads' size.
    pub scale: Option<f64>,
    /// If it is positive, a tanh keeps the scores below it.
    pub softcap: f64,
    /// One more score for each head, which has no value.
    pub sinks: Option<Val<'b>>,
}

/// The scores with a bias and a mask.
pub struct Masked<'b> {
    pub scores: Val<'b>,
    /// The rows that give zeros, since all of their keys are hidden.
    pub blind_rows: Option<Val<'b>>,
}

/// Each stage, in f32 if the query is a narrower float.
pub struct Attended<'b> {
    pub scaled: Val<'b>,
    pub capped: Val<'b>,
    pub masked: Val<'b>,
    pub weights: Val<'b>,
    pub result: Val<'b>,
}

impl<'b> From<Val<'b>> for Masked<'b> {
    fn from(scores: Val<'b>) -> Masked<'b> {
        Masked { scores, blind_rows: None }
    }
}

impl<'b> Attention<'b> {
    pub fn new(query: Val<'b>, keys: Val<'b>, values: Val<'b>) -> Attention<'b> {
        Attention { query, keys, values, scale: None, softcap: 0.0, sinks: None }
    }

    /// `mask` gets the capped scores, which are `[batch, heads, queries, keys]`.
    pub fn apply(self, mask: impl FnOnce(Val<'b>) -> Masked<'b>) -> Attended<'b> {
        let (query, cap) = (self.query.widened(), self.softcap);
        let scale = match self.scale {
            Some(scale) => query.like(scale),
            None => query.like_dim(query.dim(3)).rsqrt(),
        };
        let scaled = grouped_product(query * scale, self.keys.transposed());
        let capped = if cap > 0.0 { (scaled / cap).tanh() * cap } else { scaled };
        let Masked { scores: masked, blind_rows } = mask(capped);
        let weights = match self.sinks {
            Some(sinks) => softmax_with_sinks(masked, sinks),
            None => masked.softmax(3),
        };
        let weights = blind_rows.map_or(weights, |rows| weights.except(rows, 0.0));
        Attended { scaled, capped, masked, weights, result: grouped_product(weights, self.values) }
    }
}

/// The heads of `a` that share a head of `b` count as more rows of one product.
fn grouped_product<'b>(a: Val<'b>, b: Val<'b>) -> Val<'b> {
    let rows = a.regroup(1..3, &[b.dim(1), a.dim(1) / b.dim(1) * a.dim(2)]);
    rows.matmul(b.cast(a.dtype())).regroup(1..3, &[a.dim(1), a.dim(2)])
}

fn softmax_with_sinks<'b>(scores: Val<'b>, sinks: Val<'b>) -> Val<'b> {
    let column = [scores.dim(0), scores.dim(1), scores.dim(2), Dim::ONE];
    let sinks = sinks.cast(scores.dtype()).placed(1, 4).broadcast_to(&column);
    scores.builder.concat(&[sinks, scores], 3).softmax(3).section(3, 1, scores.dim(3))
}

/// The heads that `x` repeats, if it is `[batch, heads · times, ..]` made of `[batch, heads, ..]`.
fn unrepeated(x: Val) -> Option<Val> {
    let (_, tiled) = x.produced_by(|op| matches!(op, Nn::Reshape { .. }))?;
    let (_, single) = tiled[0].produced_by(|op| matches!(op, Nn::Tile { .. }))?;
    let (heads, times) = (single[0].dim(1), tiled[0].dim(2));
    let [before, after] =
        [Dim::ONE, times].map(|times| [x.dim(0), heads, times, x.dim(2), x.dim(3)]);
    (x.rank() == 4 && single[0].has_shape(&before) && tiled[0].has_shape(&after))
        .then(|| single[0].squeeze(&[2]))
}

impl<'b> Val<'b> {
    /// As [`Val::matmul`] on floats. Where an exporter has scaled the keys, or has repeated their
    /// heads or the values', this reads them as they were, which spares a copy of a cache.
    pub fn matmul_in_place(self, right: Val<'b>) -> Val<'b> {
        let (mut left, mut right) = (self, right);
        if let Some((_, factors)) = right.produced_by(|op| *op == Nn::Map(Func::Mul))
            && factors[1].len() == 1
            && factors[1].is_known(|factor| factor.float().abs() <= 1.0)
        {
            (left, right) = (left * factors[1], factors[0]);
        }
        let transposed = right.produced_by(|op| *op == Nn::Transpose { perm: vec![0, 1, 3, 2] });
        let heads = match transposed {
            Some((_, keys)) => unrepeated(keys[0]).map(Val::transposed),
            None => unrepeated(right),
        };
        match heads.filter(|_| left.dim(1) == right.dim(1)) {
            Some(heads) => grouped_product(left, heads),
            None => left.matmul(right),
        }
    }

    /// From `[batch, sequence, heads · size]`.
    pub fn split_heads(self, heads: usize) -> Val<'b> {
        if self.rank() != 3 {
            return self.builder.fail(problem!(Invalid, "{} must have 3 axes", self.ty()));
        }
        self.regroup(2..3, &[heads.into(), self.dim(2) / heads]).move_axis(2, 1)
    }

    /// Undoes [`Val::split_heads`].
    pub fn join_heads(self) -> Val<'b> {
        self.move_axis(1, 2).merge(2..4)
    }

    /// Rotary position embedding. It turns as many pairs as the tables, `[batch or 1, sequence,
    /// pairs]`, have angles for. A pair is two neighbours, or else one element of each half.
    pub fn rotated(self, [cos, sin]: [Val<'b>; 2], is_interleaved: bool) -> Val<'b> {
        let (b, count) = (self.builder, cos.dim(2));
        let [cos, sin] = [cos, sin].map(|table| table.widened().unsqueeze(1));
        let (pairs, side) =
            if is_interleaved { ([count, 2.into()], 4) } else { ([2.into(), count], 3) };
        self.in_f32(|all| {
            let front = all.section(3, 0, count * 2).regroup(3..4, &pairs);
            let [x, y] = [0, 1].map(|index| front.pick(side, index));
            let turned = b.stack(&[x * cos - y * sin, x * sin + y * cos], side).merge(3..5);
            b.concat(&[turned, all.section(3, count * 2, all.dim(3) - count * 2)], 3)
        })
    }
}
