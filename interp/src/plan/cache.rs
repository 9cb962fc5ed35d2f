//! Runs a SCATTER whose result comes back as its operand in the next run, without copying it.
//!
//! That is how a decoder keeps its keys and values, in a variable or through a pair of ports. The
//! caller may still hold the operand, so two allocations take turns. The one that was let go of
//! lacks only the rows of the last run, and gets those and the new ones.

use std::sync::Arc;

use tosalize_dialects::{Result, Tensor};

use crate::kernels::memory::Allocation;
use crate::reference::layout::{gather, scatter_into};

#[derive(Default)]
pub struct Cache {
    /// The last result.
    latest: Option<Arc<Allocation>>,
    /// The result before that, and the indices of the rows in which the two differ.
    earlier: Option<(Arc<Allocation>, Tensor)>,
}

impl Cache {
    pub fn scatter(&mut self, data: &Tensor, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let Cache { latest, earlier } = std::mem::take(self);
        let is_data =
            |latest: &Arc<Allocation>| std::ptr::eq((**latest).as_ref(), &data.bytes()[..]);
        let (fed_back, unrelated) =
            if latest.as_ref().is_some_and(is_data) { (latest, None) } else { (None, latest) };
        let spare = earlier.filter(|_| fed_back.is_some());
        let mut next = match spare.and_then(|(spare, rows)| Some((Arc::into_inner(spare)?, rows))) {
            Some((mut spare, rows)) => {
                scatter_into(spare.as_mut(), &rows, &gather(data, &rows, 1, 1, updates.shape())?)?;
                spare
            }
            None => {
                let unused = unrelated.and_then(Arc::into_inner);
                let mut copy = unused.map_or_else(|| Allocation::new(data.bytes().len()), Ok)?;
                copy.as_mut().copy_from_slice(data.bytes());
                copy
            }
        };
        scatter_into(next.as_mut(), indices, updates)?;
        self.earlier = fed_back.map(|allocation| (allocation, indices.clone()));
        let bytes = Allocation::shared_bytes(self.latest.insert(Arc::new(next)));
        Tensor::from_bytes(data.dtype(), data.shape(), bytes)
    }
}
