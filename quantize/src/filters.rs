//! The constant weights of a convolution or a dense layer, as one matrix.

use ndarray::{Array2, ArrayView3, Axis};
use tosalize_dialects::nn::{Nn, Span};
use tosalize_dialects::{Graph, Node};

#[derive(Clone, PartialEq)]
pub enum Kind {
    Dense,
    Convolution(Vec<Span>),
    Transposed,
}

pub struct Filters {
    pub kind: Kind,
    /// A row for each output channel, with all the taps of one input channel after another's.
    pub matrix: Array2<f32>,
    pub groups: usize,
    pub taps: usize,
    /// For each row, the size of the largest bias that is added to it.
    pub largest_bias: Vec<f32>,
}

impl Filters {
    /// `None` unless the product has float weights that can have a scale for each output channel.
    pub fn of(graph: &Graph, node: &Node, op: &Nn) -> Option<Filters> {
        let constant = graph.constant(node.operands[1]).filter(|weights| !weights.is_empty())?;
        let (kind, groups) = match op {
            Nn::MatMul { .. } => (Kind::Dense, 1),
            Nn::Conv { window, groups, .. } => (Kind::Convolution(window.clone()), *groups),
            Nn::ConvTranspose { groups: 1, .. } => (Kind::Transposed, 1),
            _ => return None,
        };
        let (weights, shape) = (constant.tensor(), constant.shape());
        let (first, last) = (shape[0], shape[shape.len() - 1]);
        let (sizes, order) = match kind {
            Kind::Dense => ([1, shape[shape.len() - 2], last], [2, 1, 0]),
            _ => ([first, weights.len() / first / last, last], [0, 2, 1]),
        };
        (sizes.iter().product::<usize>() == weights.len()).then_some(())?;
        let by_row = ArrayView3::from_shape(sizes, weights.elements()).ok()?.permuted_axes(order);
        let (rows, channels, taps) = by_row.dim();
        let matrix =
            by_row.to_shape((rows, channels * taps)).ok()?.as_standard_layout().into_owned();
        Some(Filters { kind, matrix, groups, taps, largest_bias: vec![0.0; rows] })
    }

    pub fn add_reader(&mut self, graph: &Graph, node: &Node) {
        let bias = node.operands.get(2).and_then(|&bias| graph.constant(bias));
        let bias = bias.map(|bias| bias.tensor().floats()).unwrap_or_default();
        for (largest, bias) in self.largest_bias.iter_mut().zip(bias) {
            *largest = largest.max(bias.abs() as f32);
        }
    }

    /// Of the input, in one group.
    pub fn group_channels(&self) -> usize {
        self.matrix.ncols() / self.taps
    }

    pub fn group_of_row(&self, row: usize) -> usize {
        row / (self.matrix.nrows() / self.groups)
    }

    /// Whether every weight always meets an element of the input, and never padding.
    pub fn is_unpadded(&self) -> bool {
        match &self.kind {
            Kind::Dense => true,
            Kind::Convolution(window) => {
                window.iter().all(|span| span.before == 0 && span.after == 0)
            }
            Kind::Transposed => false,
        }
    }

    /// For each row and each input channel of its group, `join` of all the taps.
    pub fn over_taps(&self, join: impl Fn(f32, f32) -> f32) -> Array2<f32> {
        let shape = (self.matrix.nrows(), self.group_channels(), self.taps);
        let taps = self.matrix.view().into_shape_with_order(shape).expect("the matrix is dense");
        taps.fold_axis(Axis(2), 0.0, |&total, &weight| join(total, weight))
    }
}
