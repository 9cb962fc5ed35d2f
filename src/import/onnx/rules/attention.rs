//! Attention and rotary position embeddings.

use tosalize_dialects::nn::{Func, Nn, Reduction};
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Attended, Attention, Masked};

use crate::import::node::Node;
use crate::import::rule::{Rule, many, one};

pub const RULES: &[Rule] =
    &[many("Attention", 23, attention), one("RotaryEmbedding", 23, rotary_embedding)];

/// As `[batch, heads, sequence, size]`, from that or from `[batch, sequence, heads · size]`.
fn by_head<'b>(n: &Node<'_, 'b>, x: Val<'b>, attribute: &str) -> Result<Val<'b>> {
    match x.rank() {
        3 => Ok(x.split_heads(n.size(attribute, None)?)),
        4 => Ok(n.ignore(&[attribute])).map(|_| x),
        _ => bail!(Invalid, "{} must have 3 or 4 axes", x.ty()),
    }
}

/// Undoes [`by_head`] for the first input.
fn like_input<'b>(n: &Node<'_, 'b>, y: Val<'b>) -> Val<'b> {
    if n.x().rank() == 3 { y.join_heads() } else { y }.cast(n.x().dtype())
}

fn attention<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let with_past = |index: usize| -> Result<Val<'b>> {
        let new = by_head(n, n.input(index), "kv_num_heads")?;
        Ok(n.optional(index + 3).map_or(new, |past| n.builder.concat(&[past, new], 2)))
    };
    let (query, keys, values) = (by_head(n, n.x(), "q_num_heads")?, with_past(1)?, with_past(2)?);
    let (scale, softcap) = (n.get("scale"), n.float("softcap", 0.0));
    let attention = Attention { scale, softcap, ..Attention::new(query, keys, values) };
    let Attended { scaled, capped, masked, weights, result } = attention.apply(|scores| {
        let bias = attention_bias(n, scores);
        let blind_rows = is_hidden(bias).with_rank(4).reduce(Reduction::Min, [3]);
        let may_be_blind = (n.optional(3).or(n.optional(6)).is_some()
            || window_side(n, "left").is_some())
            && !blind_rows.is_known(|blind| blind.int() == 0);
        Masked { scores: scores + bias, blind_rows: may_be_blind.then_some(blind_rows) }
    });
    let stage = n.ignore(&["softmax_precision"]).axis("qk_matmul_output_mode", 0, 4)?;
    let scores = [scaled, capped, masked, weights][stage].cast(n.x().dtype());
    Ok(vec![like_input(n, result), keys, values, scores])
}

/// Where a bias is −∞. What was made of conditions gives those back, which need no floats.
fn is_hidden(bias: Val) -> Val {
    let is_made_of_parts = |op: &Nn| matches!(op, Nn::Map(Func::Select) | Nn::Reshape { .. });
    let is_choice = |x: Val| x.produced_by(is_made_of_parts).is_some();
    match bias.produced_by(|_| true) {
        Some((Nn::Map(Func::Select), parts))
            if parts[1].is_constant() && parts[2].is_constant() =>
        {
            parts[0].select(is_hidden(parts[1]), is_hidden(parts[2]))
        }
        Some((Nn::Reshape { shape }, parts)) => is_hidden(parts[0]).reshape(&shape),
        Some((Nn::Map(Func::Add), parts))
            if is_choice(parts[0]) && (is_choice(parts[1]) || parts[1].is_constant()) =>
        {
            is_hidden(parts[0]) | is_hidden(parts[1])
        }
        _ => bias.equal(f64::NEG_INFINITY),
    }
}

/// How many keys a query sees on one side of its own position, if not all.
fn window_side(n: &Node, side: &str) -> Option<i64> {
    let size = n.get::<i64>(&format!("{side}_window_size"));
    size.filter(|&size| size >= 0).map(|size| size.min(1 << 30))
}

fn attention_bias<'b>(n: &Node<'_, 'b>, scores: Val<'b>) -> Val<'b> {
    let unless = |allowed: Val<'b>| allowed.select(scores.like(-0.0), f64::NEG_INFINITY);
    let mut bias = n.optional(3).map_or(scores.like(-0.0), |mask| {
        let mask =
            if mask.dtype() == DType::Bool { unless(mask) } else { mask.cast(scores.dtype()) }
                .with_rank(4);
        // From opset 24 on, a short mask hides the keys past its end.
        let missing = if n.version() < 24 && mask.dim(3) == 1 {
            Dim::ZERO
        } else {
            scores.dim(3) - mask.dim(3)
        };
        mask.pad_axis(3, 0, missing.max(0), f64::NEG_INFINITY)
    });
    let lengths = n.optional(6).map(|lengths| lengths.cast(DType::I32).placed(0, 4));
    // The queries follow the past, or are the last tokens of a cache that is kept outside.
    let offsets = || scores.diagonal_offsets();
    let past =
        n.builder.dims(DType::I32, &[], &[n.optional(4).map_or(Dim::ZERO, |past| past.dim(2))]);
    let first = lengths.map_or(past, |lengths| lengths - lengths.like_dim(scores.dim(2)));
    let ahead = window_side(n, "right");
    if let Some(ahead) = if n.flag("is_causal", false) { Some(0) } else { ahead } {
        bias = bias + unless(offsets().at_most(first + ahead));
    }
    if let Some(behind) = window_side(n, "left") {
        bias = bias + unless(offsets().at_least(first - behind));
    }
    lengths.map_or(bias, |lengths| bias + unless(scores.positions(3).less(lengths)))
}

fn rotary_embedding<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let x = by_head(n, n.x(), "num_heads")?;
    let width = n
        .get::<usize>("rotary_embedding_dim")
        .filter(|&width| width > 0)
        .map_or(x.dim(3), Dim::from);
    let angles = [1, 2].map(|index| {
        n.optional(3).map_or(n.input(index), |positions| n.input(index).gather(0, positions))
    });
    ensure!(
        angles[0].rank() == 3 && n.builder.assuming(|g| g.equal(angles[0].dim(2) * 2, width)),
        "its caches do not have {} angles for each position",
        width / 2
    );
    Ok(like_input(n, x.rotated(angles, n.flag("interleaved", false))))
}
