//! Rounds a layer's weights so that its result changes least on the samples.
//!
//! The weights of a filter are rounded one at a time, and those still to come make up for the error
//! so far, as far as their inputs are correlated (Frantar et al., "GPTQ"; Chee et al., "QuIP"). The
//! mean of the error that is left goes into the bias.

use ndarray::{Array1, Array2, ArrayView1, s};

use crate::Width;
use crate::calibration::Moments;
use crate::encoding::Encoding;
use crate::filters::Filters;

const MOST_CODE: f32 = 127.0;
/// What is added to each variance, as a share of it and of their mean. It keeps the factorization stable.
const DAMPING: f32 = 0.01;

/// For an input that is held in an [`Encoding`].
pub struct Weights {
    /// In the order of [`Filters::matrix`].
    pub codes: Array2<i8>,
    /// For each filter.
    pub scales: Vec<f32>,
    pub bias_changes: Vec<f32>,
    /// The power of the error in the result, over that of the result.
    pub noise: f64,
}

pub fn round(filters: &Filters, moments: Moments, input: &Encoding) -> Weights {
    let (rows, depth) = filters.matrix.dim();
    let channel = |column: usize| column / filters.taps;
    let multipliers =
        Array1::from_shape_fn(depth * filters.groups, |column| input.multiplier(channel(column)));
    let of_group = |group: usize| s![group * depth..(group + 1) * depth];

    // The weights in steps, of which each filter's largest has the most.
    let (mut exact, mut scales) = (filters.matrix.clone(), vec![]);
    for (row, mut weights) in exact.rows_mut().into_iter().enumerate() {
        weights /= &multipliers.slice(of_group(filters.group_of_row(row)));
        let largest = weights.fold(0.0, |largest: f32, weight| largest.max(weight.abs()));
        // The bias has to fit the sum's type too.
        let most_bias = 2f32.powi(if input.width == Width::Narrow { 28 } else { 36 });
        let scale = (largest / MOST_CODE).max(filters.largest_bias[row] / most_bias / input.scale);
        scales.push(if scale > 1e-30 { scale } else { 1e-30 });
        weights /= scales[row];
    }

    let (mut codes, mut noise, mut signal) = (Array2::zeros((rows, depth)), 0.0, 0.0);
    let filters_in_group = rows / filters.groups;
    for group in 0..filters.groups {
        for (index, block) in moments.blocks().iter().enumerate() {
            let in_steps = multipliers
                .slice(of_group(group))
                .slice(s![block.clone()])
                .mapv(|multiplier| multiplier / input.scale);
            let covariance = moments.covariance(group, index);
            let factor = Factor::of(block.len(), moments.count(), |a, b| {
                covariance(a, b) * in_steps[a] * in_steps[b]
            });
            for (row, &scale) in
                scales.iter().enumerate().skip(group * filters_in_group).take(filters_in_group)
            {
                let rounded = factor.round(exact.slice(s![row, block.clone()]));
                codes.slice_mut(s![row, block.clone()]).assign(&rounded.codes);
                noise += rounded.noise * f64::from(scale).powi(2);
                signal += rounded.signal * f64::from(scale).powi(2);
            }
        }
    }

    let mean = moments.mean();
    let held = |(column, mean): (usize, &f64)| {
        (mean - f64::from(input.offset(channel(column)))) * f64::from(multipliers[column])
    };
    let held_mean: Array1<f64> = mean.iter().enumerate().map(held).collect();
    let bias_change = |row: usize| {
        let columns = of_group(filters.group_of_row(row));
        let wanted = filters.matrix.row(row).mapv(f64::from).dot(&mean.slice(columns));
        let found =
            codes.row(row).mapv(f64::from).dot(&held_mean.slice(columns)) * f64::from(scales[row]);
        (wanted - found) as f32
    };
    let bias_changes = (0..rows).map(bias_change).collect();
    Weights { codes, scales, bias_changes, noise: noise / signal.max(f64::MIN_POSITIVE) }
}

/// The covariance of a block's inputs as `Uᵀ·U`, where `U` is upper triangular.
struct Factor {
    /// The columns by rising variance. The last is rounded first, when most others can follow it.
    order: Vec<usize>,
    upper: Array2<f32>,
    variances: Vec<f32>,
}

struct Rounded {
    codes: Array1<i8>,
    noise: f64,
    signal: f64,
}

impl Factor {
    /// `covariance` is in steps of the input, and was estimated from `count` patches.
    fn of(size: usize, count: usize, covariance: impl Fn(usize, usize) -> f32) -> Factor {
        // Rounding the input adds this to each variance.
        const ROUNDING: f32 = 1.0 / 12.0;
        let variances: Vec<_> =
            (0..size).map(|column| covariance(column, column).max(0.0) + ROUNDING).collect();
        let mut order: Vec<_> = (0..size).collect();
        order.sort_by(|&a, &b| variances[a].total_cmp(&variances[b]));
        // Few patches show correlations that other inputs do not have.
        let trust = count as f32 / (count as f32 + size as f32 / 8.0);
        // A channel that the samples hardly stir must not take on the errors of the others.
        let damping = DAMPING * variances.iter().sum::<f32>() / size as f32;
        let mut lower = Array2::<f32>::zeros((size, size));
        for row in 0..size {
            for column in 0..=row {
                let known = lower.slice(s![row, ..column]).dot(&lower.slice(s![column, ..column]));
                let variance = variances[order[row]];
                lower[[row, column]] = match column < row {
                    true => {
                        (trust * covariance(order[row], order[column]) - known)
                            / lower[[column, column]]
                    }
                    false => ((variance - known).max(0.0) + DAMPING * variance + damping).sqrt(),
                };
            }
        }
        Factor { order, upper: lower.t().as_standard_layout().into_owned(), variances }
    }

    fn round(&self, exact: ArrayView1<f32>) -> Rounded {
        let size = self.order.len();
        let (mut errors, mut codes) = (vec![0f32; size], Array1::zeros(size));
        let (mut noise, mut signal) = (0.0, 0.0);
        let rows = self.upper.as_slice().expect("the matrix is dense").chunks(size);
        for (place, (&column, row)) in self.order.iter().zip(rows).enumerate().rev() {
            let carried =
                ndarray::aview1(&errors[place + 1..]).dot(&ndarray::aview1(&row[place + 1..]));
            let code = (exact[column] + carried / row[place]).round().clamp(-MOST_CODE, MOST_CODE);
            (errors[place], codes[column]) = (exact[column] - code, code as i8);
            noise += f64::from(errors[place] * row[place] + carried).powi(2);
            signal += f64::from(exact[column].powi(2) * self.variances[column]);
        }
        Rounded { codes, noise, signal }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_cancel_where_the_inputs_move_together() {
        let exact = Array1::from_elem(10, 0.4);
        let sum = |covariance: fn(usize, usize) -> f32| {
            Factor::of(10, 1 << 20, covariance).round(exact.view()).codes.sum()
        };
        assert_eq!(sum(|_, _| 1000.0), 4);
        assert_eq!(sum(|a, b| if a == b { 1000.0 } else { 0.0 }), 0);
    }
}
