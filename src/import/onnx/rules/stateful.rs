//! The layers of linear-time sequence models, which carry a state of a fixed size from call to call.

use tosalize_dialects::nn::{Accumulation, Layout, Nn, Span};
use tosalize_dialects::{Dim, Result, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Turn;

use super::float_input;
use crate::import::node::Node;
use crate::import::rule::{Rule, many};

pub const RULES: &[Rule] = &[
    many("CausalConvWithState", 27, causal_convolution),
    many("LinearAttention", 27, linear_attention),
];

/// The result, and the latest inputs.
fn causal_convolution<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (b, x, weights) = (n.builder, float_input(n)?, n.input(1));
    ensure!(x.rank() == 3 && weights.rank() == 3, "its input and weights must have 3 axes");
    let span = Span {
        size: weights.fixed_dim(2)?,
        dilation: n.size("dilation", Some(1))?,
        ..Span::default()
    };
    let history = span.extent() - 1;
    let past =
        n.optional(3).unwrap_or_else(|| b.full(x.dtype(), &[x.dim(0), x.dim(1), history], 0));
    ensure!(
        b.assuming(|guards| guards.equal(past.dim(2), history)),
        "its past must have the length {history}"
    );
    let all = b.concat(&[past, x], 2);
    let op = Nn::Conv {
        layout: Layout::Nchw,
        window: vec![span],
        groups: weights.fixed_dim(0)?,
        accumulation: Accumulation::default(),
    };
    let operands: Vec<_> = [all, weights].into_iter().chain(n.optional(2)).collect();
    let mut y = if x.is_empty() { x } else { b.apply(op, &operands) };
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = y.in_f32(|y| y * y.sigmoid());
    }
    Ok(vec![y, all.section(2, x.dim(2), history)])
}

/// The result, the last state, and the state after each token.
fn linear_attention<'b>(n: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
    let (b, [query, key, value]) = (n.builder, n.ignore(&["chunk_size"]).inputs());
    let (query_heads, key_heads) = (n.size("q_num_heads", None)?, n.size("kv_num_heads", None)?);
    let heads = n.get::<usize>("v_num_heads").filter(|&heads| heads > 0).unwrap_or(key_heads);
    ensure!(
        query_heads % key_heads == 0
            && heads.is_multiple_of(key_heads)
            && (heads == key_heads || query_heads == key_heads),
        "its numbers of heads do not suit one another"
    );
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [decay, rate] = [4, 5].map(|input| n.optional(input));
    ensure!(
        n.choice("update_rule", &rules)? == [decay.is_some(), rate.is_some()],
        "its decay and beta do not suit its update_rule"
    );

    // Each is `[batch, heads, tokens, size]`.
    let by_head = |x: Val<'b>, count: usize| x.widened().split_heads(count);
    let [queries, keys] = [(query, query_heads), (key, key_heads)]
        .map(|(x, count)| by_head(x, count).repeat(1, heads / key_heads));
    let (values, decay) = (by_head(value, heads), decay.map(|decay| by_head(decay, heads).exp()));
    let rate = rate.map(|rate| by_head(rate, if rate.dim(2) == 1 { 1 } else { heads }));
    let shape = [keys.dim(0), heads.into(), keys.dim(3), values.dim(3)];
    let past = n.optional(3).unwrap_or_else(|| b.full(query.dtype(), &shape, 0));
    ensure!(
        b.assuming(|guards| guards.same_shape(&past.shape(), &shape)),
        "its past_state {} does not suit its inputs",
        past.ty()
    );
    let scale = match n.get::<f64>("scale").filter(|&scale| scale != 0.0) {
        Some(scale) => scale,
        None => (keys.fixed_dim(3)? as f64).sqrt().recip(),
    };

    if keys.dim(2) == 0 {
        let result = b.full(query.dtype(), &[shape[0], Dim::ZERO, queries.dim(1) * shape[3]], 0);
        return Ok(vec![result, past, past.unsqueeze(1).section(1, 0, 0)]);
    }
    let Turn { state, outputs } = b.scan(keys.dim(2), &[past.widened()], |token, state| {
        let row = |all: Val<'b>| all.take(2, token).unsqueeze(2);
        let decayed = decay.map_or(state[0], |decay| state[0] * row(decay).transposed());
        let written =
            rate.map_or(row(values), |rate| row(rate) * (row(values) - row(keys).matmul(decayed)));
        let state = decayed + row(keys).transposed() * written;
        let readers = [Dim::from(heads), queries.dim(1) / heads];
        let read = queries.take(2, token).regroup(1..2, &readers).matmul(state).merge(1..4) * scale;
        Turn {
            state: vec![state],
            outputs: [read].into_iter().chain(n.has_output(2).then_some(state)).collect(),
        }
    });
    let mut by_batch = outputs.into_iter().map(|all| all.move_axis(0, 1));
    let result = by_batch.next().unwrap_or(b.poison()).cast(query.dtype());
    Ok([result]
        .into_iter()
        .chain(state.into_iter().chain(by_batch).map(|state| state.cast(past.dtype())))
        .collect())
}
