//! Compiles a stage to AVX-512 machine code, which keeps all its values in registers.
//!
//! The interpreter's own definitions are run on `traced` vectors, which record a `trace` of
//! instructions. So the two give the same bits. Each value gets `registers`, and `loops` are
//! `encode`d around the trace. Whatever cannot be compiled stays with the interpreter.

mod encode;
mod loops;
mod registers;
mod routine;
#[cfg(test)]
mod tests;
mod trace;
mod traced;

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::code::Stage;
use super::stream::Stream;
use routine::Routine;

/// Interpreting so many lanes takes about as long as compiling, and a plan whose sizes change with
/// each run makes its kernels anew. Tests have small tensors, so their builds compile at once.
/// The sanitizer's build has no debug assertions, and so tests the interpreter.
const WARM_UP_LANES: usize = if cfg!(debug_assertions) { 0 } else { 1 << 16 };
/// Starting the interpreter on a tile takes as long as this many lanes.
const LANES_TO_START: usize = 256;

/// The machine code of one stage, once that has run long enough to be worth it.
pub struct Compiled {
    warm_up_lanes: usize,
    interpreted_lanes: AtomicUsize,
    routine: OnceLock<Option<Routine>>,
}

impl Default for Compiled {
    fn default() -> Compiled {
        Compiled::after(WARM_UP_LANES)
    }
}

impl Compiled {
    fn after(warm_up_lanes: usize) -> Compiled {
        Compiled { warm_up_lanes, interpreted_lanes: AtomicUsize::new(0), routine: OnceLock::new() }
    }

    /// For a tile of this shape in these streams, or `None` if it is to be interpreted.
    #[inline]
    pub fn routine(
        &self,
        stage: &Stage,
        streams: &[Stream],
        [rows, columns]: [usize; 2],
    ) -> Option<&Routine> {
        if self.routine.get().is_none() {
            let lanes = rows * columns + LANES_TO_START;
            if self.interpreted_lanes.fetch_add(lanes, Relaxed) + lanes <= self.warm_up_lanes {
                return None;
            }
        }
        let routine = self.routine.get_or_init(|| Routine::new(stage, streams));
        routine.as_ref().filter(|routine| routine.suits(streams))
    }
}
