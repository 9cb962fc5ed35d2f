//! Moving blocks of an image into the batch and back.

use tosalize_dialects::{Dim, Result, ensure};
use tosalize_legalize::{Val, formulas};

use super::arrays::pairs;
use crate::import::node::Node;
use crate::import::rule::Rule;
use crate::import::rule::unversioned::one;

pub const RULES: &[Rule] = &[
    one("BatchToSpace", |n| batch_to_space(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("BatchToSpaceND", |n| batch_to_space(n, &n.dims(1)?, 2)),
    one("SpaceToBatch", |n| space_to_batch(n, &[n.size("block_size", None)?.into(); 2], 1)),
    one("SpaceToBatchND", |n| space_to_batch(n, &n.dims(1)?, 2)),
];

/// The pads or crops of every axis, from an input that has those of the block's.
fn margins(n: &Node, block: &[Dim], input: usize) -> Result<Vec<[Dim; 2]>> {
    let mut margins = pairs(n, input)?;
    ensure!(
        margins.len() == block.len()
            && block.len() < n.x().rank()
            && block.iter().all(|size| Dim::ZERO.below(*size)),
        "its block does not suit {}",
        n.x().ty()
    );
    margins.insert(0, [Dim::ZERO; 2]);
    margins.resize(n.x().rank(), [Dim::ZERO; 2]);
    Ok(margins)
}

fn space_to_batch<'b>(n: &Node<'_, 'b>, block: &[Dim], pads: usize) -> Result<Val<'b>> {
    Ok(formulas::space_to_batch(n.x(), block, &margins(n, block, pads)?))
}

fn batch_to_space<'b>(n: &Node<'_, 'b>, block: &[Dim], crops: usize) -> Result<Val<'b>> {
    Ok(formulas::batch_to_space(n.x(), block, &margins(n, block, crops)?))
}
