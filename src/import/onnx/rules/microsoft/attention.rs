//! Attention with a padding mask, with or without its projection, and rotary embeddings.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Attended, Attention};

use super::{attention_scale, plus_optional};
use crate::import::node::Node;
use crate::import::onnx::rules::quantization::Quantized;
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] = &[
    many("com.microsoft.Attention", 1, |n| {
        let projected = plus_optional(n, n.x().matmul(n.input(1)), 2);
        let extras = Extras {
            mask: n.optional(3),
            bias: n.optional(5),
            past_length: n.optional(6),
            ..Extras::default()
        };
        self_attention(n, projected, n.optional(4), extras)
    }),
    many("com.microsoft.MultiHeadAttention", 1, multi_head_attention),
    many("com.microsoft.QAttention", 1, |n| {
        let product = Quantized::of(n, [0, 3, 6], 0).matmul(Quantized::of(n, [1, 4, 7], 0));
        let projected = plus_optional(n, product, 2).cast(n.input(3).dtype());
        self_attention(
            n,
            projected,
            n.optional(8),
            Extras { mask: n.optional(5), ..Extras::default() },
        )
    }),
    one("com.microsoft.RotaryEmbedding", 1, rotary_embedding),
];

/// The optional inputs that these operators have in common.
#[derive(Default)]
struct Extras<'b> {
    mask: Option<Val<'b>>,
    bias: Option<Val<'b>>,
    /// The earlier keys and values.
    past: Option<[Val<'b>; 2]>,
    /// How much of the past is filled, if it is a buffer that keeps its size.
    past_length: Option<Val<'b>>,
    /// `[batch, beams, keys]`: the beam whose buffer has each earlier key.
    beams: Option<Val<'b>>,
}

impl<'b> Extras<'b> {
    /// The position of the first new token.
    fn start(&self, n: &Node<'_, 'b>) -> Val<'b> {
        match (self.past, self.past_length) {
            (Some(_), Some(length)) => length.cast(DType::I32).reshape(&[]),
            (past, _) => {
                n.builder.dims(DType::I32, &[], &[past.map_or(Dim::ZERO, |past| past[0].dim(2))])
            }
        }
    }
}

/// `projected` has the query, the key and the value side by side. `past` stacks the latter two.
fn self_attention<'b>(
    n: &Node<'_, 'b>,
    projected: Val<'b>,
    past: Option<Val<'b>>,
    mut extras: Extras<'b>,
) -> Result<Vec<Val<'b>>> {
    let heads = n.size("num_heads", None)?;
    let widths = match n.get::<Vec<usize>>("qkv_hidden_sizes").unwrap_or_default()[..] {
        [] => [projected.dim(2) / 3; 3],
        [query, key, value] => [query, key, value].map(Dim::from),
        _ => bail!(Invalid, "the attribute \"qkv_hidden_sizes\" must have 3 values"),
    };
    let parts = projected.split(2, &widths);
    let [mut query, mut key, value] = [0, 1, 2].map(|index| parts[index].split_heads(heads));
    extras.past = past.map(|both| [0, 1].map(|index| both.pick(0, index)));
    let shares_buffer = n.flag("past_present_share_buffer", false);
    ensure!(
        !shares_buffer || past.is_none() || extras.past_length.is_some(),
        "its past keeps its size, and it is not told how much of that is filled"
    );
    extras.past_length = extras.past_length.filter(|_| shares_buffer);
    let width = n.get::<usize>("rotary_embedding_dim").filter(|&width| width > 0);
    if n.flag("do_rotary", false) {
        let angles =
            usual_angles(extras.start(n), query.dim(2), width.map_or(query.fixed_dim(3), Ok)?);
        [query, key] = [query, key].map(|x| x.rotated(angles, false));
    }
    let (attended, present) = attend(n, [query, key, value], &extras)?;
    let mut results = vec![attended.result.join_heads().cast(projected.dtype())];
    results.extend(n.has_output(1).then(|| n.builder.stack(&present, 0)));
    Ok(results)
}

/// The cosines and sines for `count` positions from `start` on, with the base 10,000.
fn usual_angles(start: Val, count: Dim, width: usize) -> [Val; 2] {
    let b = start.builder;
    let exponents = b.iota(width / 2).cast(DType::F32) * (-2.0 / width as f64);
    let positions = (start + b.iota(count)).cast(DType::F32).placed(1, 3);
    let angles = positions * (exponents * 10_000f64.ln()).exp();
    [angles.cos(), angles.sin()]
}

fn multi_head_attention<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let heads = n.size("num_heads", None)?;
    // A packed input is `[batch, sequence, heads, parts, size]`.
    let part = |packed: Val<'b>, index: usize| packed.pick(3, index).move_axis(2, 1);
    let by_head = |x: Val<'b>| if x.rank() == 4 { x } else { x.split_heads(heads) };
    let mut operands = match (n.optional(1), n.optional(2)) {
        (None, _) => [0, 1, 2].map(|index| part(n.x(), index)),
        (Some(packed), None) => [by_head(n.x()), part(packed, 0), part(packed, 1)],
        (Some(key), Some(value)) => [n.x(), key, value].map(by_head),
    };
    if let Some(bias) = n.optional(3) {
        // Keys and values that come split into heads are from a cache, and have their bias.
        let biased = if n.optional(1).is_some_and(|key| key.rank() == 4) { 1 } else { 3 };
        let biases = bias.split(0, &operands.map(|x| x.dim(3) * heads));
        for (x, bias) in operands.iter_mut().zip(biases).take(biased) {
            *x = *x + bias.reshape(&[heads.into(), Dim::ONE, x.dim(3)]);
        }
    }
    let extras = Extras {
        mask: n.optional(4),
        bias: n.optional(5),
        past: n.optional(6).map(|keys| [keys, n.input(7)]),
        past_length: n.optional(8),
        beams: n.optional(9),
    };
    let (Attended { masked, result, .. }, [keys, values]) = attend(n, operands, &extras)?;
    ensure!(
        !n.has_output(3) || extras.past.and(extras.past_length).is_none(),
        "the length of its scores depends on the value of input 9"
    );
    let dtype = n.x().dtype();
    Ok(vec![result.join_heads().cast(dtype), keys, values, masked.cast(dtype)])
}

/// With the keys and the values that the next step needs.
fn attend<'b>(
    n: &Node<'_, 'b>,
    [query, key, value]: [Val<'b>; 3],
    extras: &Extras<'b>,
) -> Result<(Attended<'b>, [Val<'b>; 2])> {
    let (start, is_buffer) = (extras.start(n), extras.past.and(extras.past_length).is_some());
    let present = [(0, key), (1, value)].map(|(index, new)| match extras.past {
        Some(past) if is_buffer => past[index].overwritten(2, start, new),
        Some(past) => n.builder.concat(&[past[index], new], 2),
        None => new,
    });
    let [keys, values] = present.map(|all| match extras.beams.filter(|_| is_buffer) {
        Some(beams) => from_beams(all, beams, start),
        None => all,
    });
    let key_count = keys.dim(2);
    let fitted = |x: Val<'b>| if is_buffer { x.with_rank(4).with_length(3, key_count) } else { x };
    let is_kept = extras.mask.map(|mask| kept_keys(mask, query, key_count, start)).transpose()?;
    let (filter, is_causal) =
        (n.float("mask_filter_value", -10_000.0), n.flag("unidirectional", false));
    let attention = Attention { scale: attention_scale(n), ..Attention::new(query, keys, values) };
    let attended = attention.apply(|mut scores| {
        if let Some(bias) = extras.bias {
            scores = scores + fitted(bias).widened();
        }
        if let Some(is_kept) = is_kept {
            scores = scores + fitted(is_kept).select(scores.like(0), filter);
        }
        if is_causal {
            // The last query sees every key, even where those are more than the past and the queries.
            let is_last = scores.positions(2).equal(start.like_dim(query.dim(2) - 1));
            let is_visible = scores.diagonal_offsets().at_most(start) | is_last;
            scores = is_visible.select(scores, f64::from(f32::MIN));
        }
        if is_buffer {
            let is_filled = scores.positions(3).less(start + start.like_dim(key.dim(2)));
            scores = is_filled.select(scores, f64::NEG_INFINITY);
        }
        scores.into()
    });
    Ok((attended, present))
}

/// Each entry before `start` from the beam that `beams` names, and the others from their own.
fn from_beams<'b>(cache: Val<'b>, beams: Val<'b>, start: Val<'b>) -> Val<'b> {
    let (batch, width, length) = (beams.dim(0), beams.dim(1), cache.dim(2));
    let beams = beams.cast(DType::I32).with_length(2, length);
    let sources = beams.positions(2).less(start).select(beams, beams.positions(1));
    let by_position = cache.regroup(0..1, &[batch, width]).move_axis(3, 1);
    by_position.take_batched(2, 2, sources.transposed()).move_axis(1, 3).merge(0..2)
}

/// The keys that a mask keeps, ready to broadcast against the scores.
fn kept_keys<'b>(mask: Val<'b>, query: Val<'b>, keys: Dim, start: Val<'b>) -> Result<Val<'b>> {
    let (b, batch, mask) = (mask.builder, query.dim(0), mask.cast(DType::I32));
    let bounds = |first: Dim| mask.section(0, first, batch).placed(0, 4);
    let positions = b.iota(keys).placed(3, 4);
    Ok(match mask.rank() {
        // The ends, and then the starts.
        1 if mask.len() == batch * 2 => {
            positions.less(bounds(Dim::ZERO)) & positions.at_least(bounds(batch))
        }
        // The lengths, which offsets for a GPU may follow.
        1 if mask.len() == batch * 3 + 2
            || b.assuming(|guards| guards.equal(mask.len(), batch)) =>
        {
            positions.less(bounds(Dim::ZERO))
        }
        // One flag for all the keys has no effect.
        2 if mask.dim(1) == 1 && keys != 1 => positions.at_least(0),
        2 => mask.regroup(1..1, &[Dim::ONE; 2]).greater(0),
        3 => mask.unsqueeze(1).greater(0),
        // A square that is as large as the longest sequence.
        4 => mask.take(2, start + b.iota(query.dim(2))).section(3, 0, keys).greater(0),
        _ => bail!(Invalid, "its mask {} does not suit a batch of {batch}", mask.ty()),
    })
}

fn rotary_embedding<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    // No kernel applies the scale, and packed batches only lift a check on the tables' length.
    let [input, positions, cos, sin] = n.ignore(&["scale", "is_packed_batching"]).inputs();
    let [heads, width] = ["num_heads", "rotary_embedding_dim"]
        .map(|name| n.get::<usize>(name).filter(|&value| value > 0));
    let pairs = width.map_or(cos.dim(1), |width| Dim::from(width / 2));
    let x = match (input.rank(), heads) {
        (4, _) => input,
        (_, Some(heads)) => input.split_heads(heads),
        _ if width.is_some() => bail!(Invalid, "it has a rotary_embedding_dim, and no num_heads"),
        _ => input.split_heads((input.dim(2) / (pairs * 2)).size().unwrap_or(1).max(1)),
    };
    let positions = match positions.cast(DType::I32) {
        first if first.rank() < 2 => (first.reshape(&[]) + n.builder.iota(x.dim(2))).unsqueeze(0),
        all => all,
    };
    // The kernels read a table in rows of as many angles as they need, however wide it is.
    let rows = |table: Val<'b>| {
        table.flatten().section(0, 0, table.dim(0) * pairs).reshape(&[table.dim(0), pairs])
    };
    let angles = [cos, sin].map(|table| rows(table).take(0, positions));
    let turned = x.rotated(angles, n.flag("interleaved", false));
    Ok(if input.rank() == 4 { turned } else { turned.join_heads() })
}
