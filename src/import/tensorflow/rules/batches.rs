//! Moving blocks of an image into the batch and back.

use tosalize_dialects::{Dim, Result};
use tosalize_legalize::{Val, formulas};

use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;
use crate::import::shared::block_margins;

pub const RULES: &[Rule] = &[
    one("BatchToSpace", |n| batch_to_space(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("BatchToSpaceND", |n| batch_to_space(n, &n.dims(1)?, 2)),
    one("SpaceToBatch", |n| space_to_batch(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("SpaceToBatchND", |n| space_to_batch(n, &n.dims(1)?, 2)),
];

fn space_to_batch<'b>(n: &Node<'_, 'b>, block: &[Dim], pads: usize) -> Result<Val<'b>> {
    Ok(formulas::space_to_batch(n.x(), block, &block_margins(n, block, pads)?))
}

fn batch_to_space<'b>(n: &Node<'_, 'b>, block: &[Dim], crops: usize) -> Result<Val<'b>> {
    Ok(formulas::batch_to_space(n.x(), block, &block_margins(n, block, crops)?))
}
