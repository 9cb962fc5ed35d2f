//! Operators that pick or place elements by index.

use tosalize_dialects::nn::Reduction;
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use crate::import::node::{Node, axis_in};
use crate::import::rule::{Rule, cannot, one};
use crate::import::shared::BOUNDED;

pub const RULES: &[Rule] = &[
    one("Compress", 9, compress).note(BOUNDED),
    one("Gather", 1, |n| Ok(n.x().gather(n.axis("axis", 0, n.x().rank())?, n.input(1)))),
    one("GatherElements", 11, gather_elements),
    one("GatherND", 11, |n| Ok(n.x().gather_nd(n.input(1), n.get("batch_dims").unwrap_or(0)))),
    one("OneHot", 9, one_hot),
    one("ReverseSequence", 10, reverse_sequence),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, |n| {
        scattered(n, |data, updates, kind| data.scatter_nd(n.input(1), updates, kind))
    }),
    one("TensorScatter", 24, tensor_scatter),
    one("TfIdfVectorizer", 9, tf_idf).note("Only on integers."),
    one("Trilu", 14, trilu),
];

fn compress<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, mask] = n.inputs();
    Ok(match n.get("axis") {
        Some(axis) => x.compress(axis_in(axis, x.rank())?, mask),
        None => x.flatten().compress(0, mask),
    })
}

fn gather_elements<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [x, indices] = n.inputs();
    let axis = n.axis("axis", 0, x.rank())?;
    Ok(x.take_along(axis, indices.as_index(x.dim(axis))))
}

fn one_hot<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [indices, depth, values] = n.inputs();
    let depth = if depth.dtype().is_float() { (n.real(1)? as i64).into() } else { n.dim(1)? };
    ensure!(!depth.below(1) && values.len() == 2, "it needs a positive depth and two values");
    // An index that does not fit 32 bits is out of range, as is any it is clamped to.
    let indices = if indices.dtype().is_float() {
        indices.widened().clamp(-2e9, 2e9).cast(DType::I32)
    } else {
        let wide = if indices.dtype() == DType::U64 { indices.min(i32::MAX) } else { indices };
        wide.cast(DType::I64).clamp(-2e9, 2e9).cast(DType::I32)
    };
    let hot = (indices + indices.less(0).select(indices.like_dim(depth), 0))
        .one_hot(n.axis("axis", -1, indices.rank() + 1)?, depth);
    Ok(hot.select(values.flatten().pick(0, 1), values.flatten().pick(0, 0)))
}

fn reverse_sequence<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (time, batch) = (n.axis("time_axis", 0, 2)?, n.axis("batch_axis", 1, 2)?);
    ensure!(time != batch, "its time axis is its batch axis");
    Ok(n.x().reverse_sequence(time, batch, n.input(1)))
}

/// `scatter` takes the data, the updates and how to combine them.
fn scattered<'b>(
    n: &Node<'_, 'b>,
    scatter: impl Fn(Val<'b>, Val<'b>, Option<Reduction>) -> Val<'b>,
) -> Result<Val<'b>> {
    use Reduction::*;
    let kinds = [
        ("none", None),
        ("add", Some(Sum)),
        ("mul", Some(Product)),
        ("max", Some(Max)),
        ("min", Some(Min)),
        ("mean", Some(Mean)),
    ];
    let ([data, updates], kind) = ([n.x(), n.input(2)], n.choice("reduction", &kinds)?);
    if kind != Some(Mean) {
        return Ok(scatter(data, updates, kind));
    }
    // The old value counts too. A sum may not fit the type, and integers round down.
    let [data, updates] = [data, updates].map(|x| {
        if x.dtype().is_float() {
            x.widened()
        } else if x.dtype().bits() < 64 {
            x.cast(DType::I64)
        } else {
            x
        }
    });
    let ones = |x: Val<'b>| x.like(1).broadcast_to(&x.shape());
    let (sums, counts) =
        (scatter(data, updates, Some(Sum)), scatter(ones(data), ones(updates), Some(Sum)));
    Ok(if data.dtype().is_float() { sums / counts } else { sums.floor_div(counts) }
        .cast(n.x().dtype()))
}

fn scatter_elements<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let axis = n.axis("axis", 0, n.x().rank())?;
    scattered(n, |data, updates, kind| data.scatter_along(axis, n.input(1), updates, kind))
}

fn tensor_scatter<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let [cache, update] = n.inputs();
    let axis = n.axis("axis", -2, cache.rank())?;
    ensure!(axis > 0, "the sequence axis cannot be the batch axis");
    let fits = n.builder.assuming(|guards| guards.at_most(update.dim(axis), cache.dim(axis)));
    ensure!(fits, "the update {} is longer than the cache {}", update.ty(), cache.ty());
    let starts = n.optional(2).map_or(n.builder.scalar(DType::I32, 0), |starts| {
        starts.cast(DType::I32).placed(0, axis + 1)
    });
    let positions = (starts + n.builder.iota(update.dim(axis)))
        .broadcast_to(&cache.shape()[..axis].iter().copied().chain([Dim::ONE]).collect::<Vec<_>>());
    let circular = n.choice("mode", &[("linear", false), ("circular", true)])?;
    let positions =
        if circular { positions.modulo(positions.like_dim(cache.dim(axis))) } else { positions };
    Ok(cache.around(axis, |rows| {
        let update = update.reshape(&[rows.dim(0), update.dim(axis), rows.dim(2)]);
        rows.scatter_distinct(positions.merge(0..axis), update)
    }))
}

fn tf_idf<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (b, x) = (n.builder, n.x_of_rank(1)?);
    let pool: Vec<i64> = n.get("pool_int64s").ok_or_else(|| cannot("TOSA has no string type"))?;
    let (mut starts, slots): (Vec<usize>, Vec<usize>) =
        (n.need("ngram_counts")?, n.need("ngram_indexes")?);
    starts.push(pool.len());
    let lengths = n.size("min_gram_length", None)?..=n.size("max_gram_length", None)?;
    let (tokens, most_skip) = (x.cast(DType::I64).with_rank(2), n.need::<usize>("max_skip_count")?);
    let mut counts = vec![];
    for (length, range) in (1..).zip(starts.windows(2)) {
        let Some(grams) = pool.get(range[0]..range[1]).filter(|grams| grams.len() % length == 0)
        else {
            bail!(Invalid, "its pool does not divide into n-grams of length {length}");
        };
        let grams = b
            .vector(DType::I64, grams.iter().copied())
            .reshape(&[(grams.len() / length).into(), length.into()]);
        let gaps = if !lengths.contains(&length) {
            0
        } else if length == 1 {
            1
        } else {
            (most_skip + 1).min(tokens.fixed_dim(1)?)
        };
        let zeros = b.full(DType::F32, &[tokens.dim(0), grams.dim(0)], 0);
        counts.push((1..=gaps).fold(zeros, |sum, gap| sum + occurrences(tokens, grams, gap)));
    }
    let (width, counts) = (slots.iter().max().map_or(0, |slot| slot + 1), b.concat(&counts, 1));
    // Each weight belongs to an n-gram of the pool, not to the place that it is counted in.
    let weights = n
        .get::<Vec<f64>>("weights")
        .map_or(counts.like(1), |weights| b.vector(DType::F32, weights));
    let scores = n.choice(
        "mode",
        &[("TF", counts), ("IDF", counts.min(1) * weights), ("TFIDF", counts * weights)],
    )?;
    let slots = b.vector(DType::I64, slots).broadcast_to(&counts.shape());
    let zeros = b.full(DType::F32, &[tokens.dim(0), width.into()], 0);
    let result = zeros.scatter_along(1, slots, scores, Some(Reduction::Sum));
    Ok(if x.rank() == 1 { result.flatten() } else { result })
}

/// How often each row of `grams` occurs in each row of `tokens`, with its tokens `gap` apart.
fn occurrences<'b>(tokens: Val<'b>, grams: Val<'b>, gap: usize) -> Val<'b> {
    let places = (tokens.dim(1) - (grams.dim(1) - 1) * gap).max(0);
    let positions =
        tokens.builder.iota(places).unsqueeze(1) + tokens.builder.iota(grams.dim(1)) * gap;
    tokens
        .take(1, positions)
        .unsqueeze(2)
        .equal(grams)
        .reduce(Reduction::Min, [3])
        .cast(DType::F32)
        .sum([1])
        .squeeze(&[1, 3])
}

fn trilu<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (x, offsets) = (n.x(), n.x().diagonal_offsets());
    let k = n
        .optional(1)
        .map_or(offsets.like(0), |k| k.reshape(&[]).clamp(i32::MIN, i32::MAX).cast(DType::I32));
    Ok(if n.flag("upper", true) { offsets.at_least(k) } else { offsets.at_most(k) }.select(x, 0))
}
