//! What each TensorFlow operator means, by family.

mod arrays;
mod batches;
mod control_flow;
mod elementwise;
mod indexing;
mod network;
mod reduction;
mod suppression;
mod windows;

use tosalize_dialects::nn::Layout;
use tosalize_dialects::{DType, Result};

use super::tensors;
use crate::import::node::{Node, axis_in};
use crate::import::rule::Rule;

pub const RULES: &[&[Rule]] = &[
    arrays::RULES,
    batches::RULES,
    control_flow::RULES,
    elementwise::RULES,
    indexing::RULES,
    network::RULES,
    reduction::RULES,
    suppression::RULES,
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

fn layout(n: &Node) -> Result<Layout> {
    n.choice(
        "data_format",
        &[
            ("NHWC", Layout::Nhwc),
            ("NDHWC", Layout::Nhwc),
            ("NCHW", Layout::Nchw),
            ("NCDHW", Layout::Nchw),
        ],
    )
}
