//! GroupQueryAttention: a decoder's attention, with its rotary embedding and its cache.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::{Attended, Attention, inverse_root_mean_square};

use super::attention_scale;
use super::key_value_cache::{Cache, CacheEncoding, Step};
use crate::import::node::Node;
use crate::import::rule::{Rule, many};

pub const RULES: &[Rule] = &[many("com.microsoft.GroupQueryAttention", 1, group_query_attention)
    .note("The entries of a cache that are not filled yet must be finite, and are passed on.")];

/// The inputs. Of each pair, the second follows the first.
const PAST_KEY_AND_VALUE: usize = 3;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COS_AND_SIN: usize = 7;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const KEY_AND_VALUE_SCALES: usize = 12;
const QUERY_AND_KEY_GAINS: usize = 14;
const NEW_TOKEN_COUNTS: usize = 16;

fn group_query_attention<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let [query, key, value] = operands(n)?;
    let by_sequence = |index: usize| n.input(index).cast(DType::I32).flatten().placed(0, 4);
    let (end, total) = (by_sequence(LAST_POSITIONS) + 1, n.dim(TOTAL_LENGTH)?);
    // A first prompt may be padded on the right, and is then longer than its sequence.
    let start_of = |x: Val<'b>| match n.optional(NEW_TOKEN_COUNTS) {
        Some(_) => end - by_sequence(NEW_TOKEN_COUNTS),
        None => (end - end.like_dim(x.dim(2))).max(0),
    };
    let step = Step { start: start_of(key), end, total };
    let query_positions = start_of(query) + query.positions(2);
    let [query, key] = rotated(n, normalized(n, [query, key]), query_positions, total)?;

    let window = usize::try_from(n.int("local_window_size", -1)).ok();
    let [keys, values] = [cache(n, 0, key, step, window)?, cache(n, 1, value, step, window)?];
    let mut is_visible = keys.positions.less(end);
    if n.flag("causal", true) {
        is_visible = is_visible & keys.positions.at_most(query_positions);
    }
    if let Some(window) = window {
        is_visible =
            is_visible & (query_positions - keys.positions).less(window.min(i32::MAX as usize));
    }
    let bias = n.optional(BIAS).map(|bias| bias_of_entries(n, bias.widened().with_rank(4), &keys));
    let is_smooth = n.int("smooth_softmax", 0) == 1;
    let attention = Attention {
        scale: attention_scale(n),
        softcap: n.float("softcap", 0.0),
        sinks: n.optional(SINKS).or(is_smooth.then(|| query.like(0))),
        ..Attention::new(query, keys.entries, values.entries)
    };
    let Attended { masked, weights, result, .. } = attention.apply(|scores| {
        is_visible.select(bias.map_or(scores, |bias| scores + bias), f64::NEG_INFINITY).into()
    });

    let dtype = n.x().dtype();
    let scores = match n.int("qk_output", 0) {
        1 => Some(is_visible.select(masked, 0)),
        2 => Some(weights),
        _ => None,
    };
    let scores =
        scores.filter(|_| !has_windowed_cache(n)).map(|all| all.section(3, 0, total).cast(dtype));
    Ok([result.join_heads().cast(dtype), keys.present, values.present]
        .into_iter()
        .chain(scores)
        .collect())
}

fn has_windowed_cache(n: &Node) -> bool {
    n.flag("sliding_window_cache", false)
}

/// The query, the key and the value by head. The first input may hold all three.
fn operands<'b>(n: &Node<'_, 'b>) -> Result<[Val<'b>; 3]> {
    let (heads, shared) = (n.size("num_heads", None)?, n.size("kv_num_heads", None)?);
    ensure!(heads % shared == 0, "its {heads} heads do not divide among {shared} heads of keys");
    if n.optional(1).is_some() {
        return Ok([(0, heads), (1, shared), (2, shared)]
            .map(|(index, heads)| n.input(index).split_heads(heads)));
    }
    let parts =
        n.x().split_heads(heads + 2 * shared).split(1, &[heads, shared, shared].map(Dim::from));
    Ok([0, 1, 2].map(|index| parts[index]))
}

fn normalized<'b>(n: &Node<'_, 'b>, [query, key]: [Val<'b>; 2]) -> [Val<'b>; 2] {
    let common = n.float("qk_norm_epsilon", 1e-6);
    [(0, query, "q_norm_epsilon"), (1, key, "k_norm_epsilon")].map(|(index, x, epsilon)| {
        let epsilon = n.get(epsilon).unwrap_or(common);
        n.optional(QUERY_AND_KEY_GAINS + index).map_or(x, |gains| {
            x.in_f32(|x| x * inverse_root_mean_square(x, 3, epsilon) * gains.widened())
        })
    })
}

fn rotated<'b>(
    n: &Node<'_, 'b>,
    both: [Val<'b>; 2],
    positions: Val<'b>,
    total: Dim,
) -> Result<[Val<'b>; 2]> {
    let (tables, given) =
        ([0, 1].map(|index| n.optional(COS_AND_SIN + index)), n.optional(POSITION_IDS));
    let (is_interleaved, count) = (n.flag("rotary_interleaved", false), both[0].dim(2));
    let tables = match tables {
        _ if !n.flag("do_rotary", false) => return Ok(both),
        [Some(cos), Some(sin)] => [cos, sin],
        _ => bail!(Invalid, "it has do_rotary, and no tables of cosines and sines"),
    };
    let positions = match given.map(|ids| ids.cast(DType::I32).with_rank(2)) {
        None => positions.reshape(&[positions.dim(0), count]),
        Some(ids) if n.optional(NEW_TOKEN_COUNTS).is_some() => ids.section(1, 0, count),
        // In a first prompt only the first of them counts, as an offset.
        Some(ids) => {
            let counted = ids.flatten().pick(0, 0) + n.builder.iota(count).unsqueeze(0);
            ids.like_dim(total)
                .equal(ids.like_dim(count))
                .select(counted, ids.with_length(1, count))
        }
    };
    let angles = tables.map(|table| table.take(0, positions));
    Ok(both.map(|x| if x.is_empty() { x } else { x.rotated(angles, is_interleaved) }))
}

/// Of the keys if `side` is 0, and of the values if it is 1.
fn cache<'b>(
    n: &Node<'_, 'b>,
    side: usize,
    new: Val<'b>,
    step: Step<'b>,
    window: Option<usize>,
) -> Result<Cache<'b>> {
    let [past, scale] =
        [PAST_KEY_AND_VALUE, KEY_AND_VALUE_SCALES].map(|first| n.optional(first + side));
    let encoding = CacheEncoding::of(n, ["k", "v"][side], scale, new, past)?;
    let stored = encoding.map_or(new, |encoding| encoding.encode(new));
    let cache = match past.zip(window.filter(|&window| window > 0)) {
        _ if !has_windowed_cache(n) => Cache::in_order(past, stored, step),
        // A past that holds every token so far needs to drop none.
        Some((past, _)) if past.dim(2).int().is_none() && step.starts_after(past) => {
            Cache::in_order(Some(past), stored, step)
        }
        Some((past, window)) => Cache::windowed(past, stored, step, window)?,
        None => bail!(Invalid, "its sliding_window_cache needs a past and a local_window_size"),
    };
    let entries =
        encoding.map_or(cache.entries, |encoding| encoding.decode(cache.entries, new.dim(3)));
    Ok(Cache { entries, ..cache })
}

/// The bias has a column for each position, whichever of those the cache holds.
fn bias_of_entries<'b>(n: &Node<'_, 'b>, bias: Val<'b>, keys: &Cache<'b>) -> Val<'b> {
    if !has_windowed_cache(n) {
        return bias.with_length(3, keys.entries.dim(2));
    }
    let (batch, columns) = (keys.entries.dim(0), keys.positions.merge(1..4));
    let columns = columns.min(columns.like_dim(bias.dim(3) - 1)).stretch(0, batch);
    bias.stretch(0, batch).take_batched(3, 1, columns)
}
