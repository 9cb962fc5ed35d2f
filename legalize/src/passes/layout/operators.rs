//! How each operator works on tensors whose permutation is pending.

use std::cmp::Reverse;

use tosalize_dialects::nn::{Accumulation, Nn, inverse, permuted};

use super::Pending;

/// The result of `op`, or `None` if it needs its operands in their logical order.
pub fn in_place<'b>(op: &Nn, operands: &[Pending<'b>]) -> Option<Pending<'b>> {
    match op {
        Nn::Transpose { perm } => Some(operands[0].transposed(perm)),
        Nn::Reshape { shape } => Some(operands[0].reshaped(shape)),
        &Nn::MatMul { accumulation } => Some(matmul(&operands[0], &operands[1], accumulation)),
        &Nn::Gather { axis, batch: 0 } => Some(gather(&operands[0], &operands[1], axis)),
        Nn::Gather { .. } | Nn::Scatter | Nn::Iota { .. } | Nn::If | Nn::While => None,
        _ if operands.iter().all(Pending::is_plain) => None,
        _ => {
            let order = cheapest_order(operands);
            let op = with_axes_in(op, &order)?;
            let physical: Vec<_> =
                operands.iter().map(|operand| operand.in_order(&order)).collect();
            Some(Pending::new(physical[0].builder.apply(op, &physical), &order))
        }
    }
}

/// The order in which some operand lies that moves the fewest elements of the others. On a tie the
/// largest operand decides, and then a permuted one, since what permuted it likely comes again.
fn cheapest_order(operands: &[Pending]) -> Vec<usize> {
    const MOST_CANDIDATES: usize = 8;
    let mut candidates: Vec<_> =
        operands.iter().map(|operand| (operand, operand.natural_order())).collect();
    candidates.sort_by_key(|(operand, order)| {
        (operand.is_constant(), Reverse(operand.weight()), order.is_sorted())
    });
    let cost = |order: &Vec<usize>| {
        operands.iter().fold(0usize, |total, each| total.saturating_add(each.cost(order)))
    };
    candidates
        .into_iter()
        .take(MOST_CANDIDATES)
        .map(|(_, order)| order)
        .min_by_key(cost)
        .unwrap_or_default()
}

/// The operator that does the same to operands whose axes are in `order`.
fn with_axes_in(op: &Nn, order: &[usize]) -> Option<Nn> {
    let moved = inverse(order);
    Some(match op {
        Nn::Map(_) => op.clone(),
        Nn::Reduce { kind, axes } => Nn::Reduce {
            kind: *kind,
            axes: (0..order.len()).filter(|&axis| axes.contains(&order[axis])).collect(),
        },
        &Nn::ArgMax { axis } => Nn::ArgMax { axis: moved[axis] },
        &Nn::Softmax { axis } => Nn::Softmax { axis: moved[axis] },
        &Nn::Concat { axis } => Nn::Concat { axis: moved[axis] },
        &Nn::Reverse { axis } => Nn::Reverse { axis: moved[axis] },
        Nn::Tile { multiples } => Nn::Tile { multiples: permuted(multiples, order) },
        Nn::Pad { pads, value } => Nn::Pad { pads: permuted(pads, order), value: *value },
        Nn::Slice { start, size, step } => Nn::Slice {
            start: permuted(start, order),
            size: permuted(size, order),
            step: permuted(step, order),
        },
        _ => return None,
    })
}

fn gather<'b>(data: &Pending<'b>, indices: &Pending<'b>, axis: usize) -> Pending<'b> {
    let (order, added) = (data.natural_order(), indices.rank());
    let (data, physical_axis) = (data.in_order(&order), inverse(&order)[axis]);
    let result = data
        .builder
        .apply(Nn::Gather { axis: physical_axis, batch: 0 }, &[data, indices.logical()]);
    let expand = |&old_axis: &usize| match old_axis.cmp(&axis) {
        std::cmp::Ordering::Less => old_axis..old_axis + 1,
        std::cmp::Ordering::Equal => old_axis..old_axis + added,
        std::cmp::Ordering::Greater => old_axis + added - 1..old_axis + added,
    };
    Pending::new(result, &order.iter().flat_map(expand).collect::<Vec<_>>())
}

/// Computes `a·b` or `(bᵀ·aᵀ)ᵀ`, whichever moves fewer elements.
fn matmul<'b>(a: &Pending<'b>, b: &Pending<'b>, accumulation: Accumulation) -> Pending<'b> {
    let logical: Vec<_> = (0..a.rank()).collect();
    let mut swapped = logical.clone();
    swapped.swap(a.rank() - 2, a.rank() - 1);
    let (at, bt) = (a.transposed(&swapped), b.transposed(&swapped));
    let ((cost, straight), (swapped_cost, reversed)) = (plan_product(a, b), plan_product(&bt, &at));
    let [first, second] = accumulation.zero_points;
    // Weights belong on the right, where every compiler looks for them.
    match swapped_cost < cost && !b.is_constant() && !b.is_stored_operand() {
        false => product(straight, accumulation),
        true => product(reversed, Accumulation { zero_points: [second, first], ..accumulation })
            .transposed(&swapped),
    }
}

/// The two operands of a product, and the order to put the axes of each in.
type Product<'b> = [(Pending<'b>, Vec<usize>); 2];

/// Against one constant matrix the other axes are all rows, in any order, and the constant can
/// follow the order of the summed axis. So flattening an image before a dense layer is free.
fn plan_product<'b>(a: &Pending<'b>, b: &Pending<'b>) -> (usize, Product<'b>) {
    let (last, logical): (_, Vec<_>) = (a.rank() - 1, (0..a.rank()).collect());
    let plan = match b.is_constant() && (0..last - 1).all(|axis| b.dim(axis) == 1) {
        true => {
            let (a, b) = a.untangled(last, b.logical(), last - 1);
            let order =
                a.natural_order().into_iter().filter(|&axis| axis != last).chain([last]).collect();
            [(a, order), (b.into(), logical)]
        }
        false => [(a.clone(), logical.clone()), (b.clone(), logical)],
    };
    (plan[0].0.cost(&plan[0].1).saturating_add(plan[1].0.cost(&plan[1].1)), plan)
}

fn product<'b>(plan: Product<'b>, accumulation: Accumulation) -> Pending<'b> {
    let operands = plan.each_ref().map(|(operand, order)| operand.in_order(order));
    Pending::new(operands[0].builder.apply(Nn::MatMul { accumulation }, &operands), &plan[0].1)
}
