//! What each TensorFlow operator means, by family.

mod arrays;
mod batches;
mod colors;
mod complex;
mod control_flow;
mod elementwise;
mod indexing;
mod lists;
mod lookup;
mod losses;
mod network;
mod quantization;
mod reduction;
mod resize;
mod search;
mod signal;
mod suppression;
mod windows;

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{DType, Result, ensure};
use tosalize_legalize::Val;

pub use self::complex::on_complex_numbers;
use super::tensors;
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;

pub const RULES: &[&[Rule]] = &[
    arrays::RULES,
    batches::RULES,
    colors::RULES,
    complex::RULES,
    control_flow::RULES,
    elementwise::RULES,
    indexing::RULES,
    lists::RULES,
    lookup::RULES,
    losses::RULES,
    network::RULES,
    quantization::RULES,
    reduction::RULES,
    suppression::RULES,
    resize::RULES,
    search::RULES,
    signal::RULES,
    windows::RULES,
];

/// The element type that an attribute names.
fn dtype_or(n: &Node, name: &str, default: DType) -> Result<DType> {
    n.get(name).map_or(Ok(default), tensors::dtype)
}

/// An axis that an input names.
fn axis_at(n: &Node, input: usize, rank: usize) -> Result<usize> {
    axis_in(n.number(input)?, rank)
}

/// The three entries of the last axis, which stays.
fn triple(x: Val) -> Result<[Val; 3]> {
    let last = x.rank().saturating_sub(1);
    ensure!(
        x.builder.assuming(|guards| guards.equal(x.dim(last), 3)),
        "the last axis of {} must have 3 elements",
        x.ty()
    );
    Ok(x.chunks(last))
}

fn layout(n: &Node) -> Result<Layout> {
    n.choice(
        "data_format",
        &[
            ("NHWC", Layout::Nhwc),
            ("NDHWC", Layout::Nhwc),
            ("CHANNELS_LAST", Layout::Nhwc),
            ("CHANNELS_FIRST", Layout::Nchw),
            ("NCHW", Layout::Nchw),
            ("NCDHW", Layout::Nchw),
        ],
    )
}
