//! The forms that the cache of a GroupQueryAttention has: growing, of a fixed size, or a window,
//! and of floats or quantized.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Packed;

use crate::import::node::Node;
use crate::import::onnx::rules::elementwise::cast_saturating;

/// Where a step's tokens are in their sequences. The tensors are i32 `[batch, 1, 1, 1]`.
#[derive(Clone, Copy)]
pub struct Step<'b> {
    /// The position of the first new key.
    pub start: Val<'b>,
    /// The tokens after the step.
    pub end: Val<'b>,
    /// A bound on those, for the whole batch.
    pub total: Dim,
}

impl Step<'_> {
    /// Whether the new keys are known to come right after the last entry of `past`.
    pub fn starts_after(self, past: Val) -> bool {
        self.start.known_dims().is_some_and(|all| all.iter().all(|&start| start == past.dim(2)))
    }
}

/// The keys or the values after a step.
pub struct Cache<'b> {
    /// What the next step is given.
    pub present: Val<'b>,
    /// What this step attends to, and the position of each of those, along the last of four axes.
    pub entries: Val<'b>,
    pub positions: Val<'b>,
}

impl<'b> Cache<'b> {
    /// Entry `i` is that of position `i`.
    pub fn in_order(past: Option<Val<'b>>, new: Val<'b>, step: Step<'b>) -> Cache<'b> {
        let b = new.builder;
        let past = past.unwrap_or_else(|| new.section(2, 0, 0));
        let present = match past.with_length(2, past.dim(2).max(step.total)) {
            all if new.is_empty() => all,
            _ if step.starts_after(past) && past.dim(2) + new.dim(2) == step.total => {
                b.concat(&[past, new], 2)
            }
            all => all.overwritten(2, step.start.merge(1..4), new),
        };
        Cache { present, entries: present, positions: b.iota(present.dim(2)).placed(3, 4) }
    }

    /// The past holds the latest entries from its start on, and at least `window` of them.
    pub fn windowed(
        past: Val<'b>,
        new: Val<'b>,
        step: Step<'b>,
        window: usize,
    ) -> Result<Cache<'b>> {
        let (b, capacity) = (new.builder, past.dim(2));
        let fits = b.assuming(|guards| guards.at_most(window, capacity));
        ensure!(fits, "its cache of {capacity} entries is shorter than its window of {window}");
        let size = |dim: Dim| step.end.like_dim(dim);
        // Old entries are dropped this many at a time.
        let gap = size(capacity - window + 1);
        let oldest = |tokens: Val<'b>| ((tokens - size(capacity)).max(0) + gap - 1) / gap * gap;
        let rows = b.iota(capacity).placed(3, 4);
        let earlier = oldest(step.start) + rows;
        let positions = [
            earlier.less(step.start).select(earlier, step.end),
            step.start + b.iota(new.dim(2)).placed(3, 4),
        ];
        let (entries, kept) = (b.concat(&[past, new], 2), oldest(step.end) + rows);
        let sources = kept
            .less(step.start)
            .select(kept - oldest(step.start), kept - step.start + size(capacity));
        let sources = sources.min(size(entries.dim(2) - 1)).merge(1..4).stretch(0, past.dim(0));
        Ok(Cache {
            present: entries.take_batched(2, 1, sources),
            entries,
            positions: b.concat(&positions, 3),
        })
    }
}

/// How a quantized cache holds its numbers.
#[derive(Clone, Copy)]
pub struct CacheEncoding<'b> {
    /// One, or `[1, heads, 1, size]`.
    scale: Val<'b>,
    dtype: DType,
    has_nibbles: bool,
}

impl<'b> CacheEncoding<'b> {
    /// That of the keys, whose `prefix` is `k`, or of the values. `new` is what a step adds.
    pub fn of(
        n: &Node<'_, 'b>,
        prefix: &str,
        scale: Option<Val<'b>>,
        new: Val<'b>,
        past: Option<Val<'b>>,
    ) -> Result<Option<Self>> {
        let modes = [("NONE", false), ("PER_TENSOR", true), ("PER_CHANNEL", true)];
        let has_nibbles = n.int("kv_cache_bit_width", 0) == 4;
        if !n.choice(&format!("{prefix}_quant_type"), &modes)? {
            return Ok(None);
        }
        let Some(scale) = scale else { bail!(Invalid, "its cache is quantized, and has no scale") };
        let by_channel = [Dim::ONE, new.dim(1), Dim::ONE, new.dim(3)];
        let scale = scale.widened().reshape(if scale.len() == 1 { &[] } else { &by_channel });
        let dtype = past.map_or(if has_nibbles { DType::U8 } else { DType::I8 }, Val::dtype);
        Ok(Some(CacheEncoding { scale, dtype, has_nibbles }))
    }

    pub fn encode(self, x: Val<'b>) -> Val<'b> {
        let x = x.widened();
        if self.dtype.is_float() {
            return cast_saturating(x / self.scale, self.dtype, true);
        }
        let integers = x.quantize(self.scale, x.builder.scalar(DType::I8, 0));
        if !self.has_nibbles {
            return integers.cast(self.dtype);
        }
        let pairs = x.dim(3).div_ceil(2);
        let codes = (integers.cast(DType::I32).clamp(-8, 7) + 8).with_length(3, pairs * 2);
        (codes.strided(3, 0, pairs, 2) | (codes.strided(3, 1, pairs, 2) << 4)).cast(self.dtype)
    }

    /// In f32, with `size` numbers in each entry.
    pub fn decode(self, stored: Val<'b>, size: Dim) -> Val<'b> {
        let (codes, zero) = match self.has_nibbles {
            _ if self.dtype.is_float() => (stored, 0),
            true => (Packed { length: size, ..Packed::whole(stored, 4) }.codes(), 8),
            false => (stored.cast(DType::I8), 0),
        };
        codes.scaled_in_blocks(self.scale, self.scale.like(zero))
    }
}
