//! Makes machine code executable, and calls it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use memmap2::{Mmap, MmapMut};

use super::loops::{self, LANES};
use super::registers;
use super::trace::Layout;
use super::traced;
use crate::kernels::fused::code::Stage;
use crate::kernels::fused::stream::Stream;

/// Each takes a mapping, of which a process may have only so many.
const MOST_ROUTINES: usize = 2048;

/// Code has no sizes or constants in it, so a model has few distinct routines. Sharing them spares
/// the instruction cache, and they are never unmapped.
static EXECUTABLE: LazyLock<Mutex<HashMap<Vec<u8>, &Mmap>>> = LazyLock::new(Mutex::default);

/// A stage as machine code, for streams of some layouts.
pub struct Routine {
    code: &'static [u8],
    constants: Vec<i64>,
    layouts: Vec<Layout>,
    /// How many vectors a turn of its main loop takes.
    unrolled: usize,
}

impl Routine {
    /// `None` if the stage or a stream is of a kind that is not compiled, or the system forbids it.
    pub(super) fn new(stage: &Stage, streams: &[Stream]) -> Option<Routine> {
        let layouts = streams.iter().map(Layout::of).collect::<Option<Vec<_>>>()?;
        let trace = traced::trace_of(stage, &layouts)?;
        let registers = registers::allocate(&trace)?;
        let code = executable(loops::assemble(&trace, &registers, &layouts))?;
        Some(Routine { code, constants: trace.constants, layouts, unrolled: registers.unrolled })
    }

    #[inline]
    pub(super) fn suits(&self, streams: &[Stream]) -> bool {
        streams.iter().map(Layout::of).eq(self.layouts.iter().copied().map(Some))
    }

    /// Runs the stage for each element of a tile, and uses the streams up.
    ///
    /// # Safety
    ///
    /// The processor must have AVX-512. The streams must [suit](Routine::suits) the routine, and be
    /// valid for the tile, and for writing where the stage stores.
    #[inline]
    pub unsafe fn run(&self, streams: &mut [Stream], [rows, columns]: [usize; 2]) {
        // Short rows would leave no room to unroll.
        let runs_on = |stream: &Stream| stream.pitch == stream.step * columns as isize;
        let [rows, columns] =
            if streams.iter().all(runs_on) { [1, rows * columns] } else { [rows, columns] };
        let rest = columns % (self.unrolled * LANES);
        // SAFETY: `loops::assemble` has made a function of this type. It touches only the elements of
        // the streams that are in the tile, the streams themselves, and the constants.
        unsafe {
            let entry: loops::Entry = std::mem::transmute(self.code.as_ptr());
            entry(
                streams.as_mut_ptr(),
                rows,
                columns - rest,
                self.constants.as_ptr(),
                (1 << rest) - 1,
            );
        }
    }
}

/// The pages are never writable and executable at once.
fn executable(code: Vec<u8>) -> Option<&'static [u8]> {
    let mut known = EXECUTABLE.lock().ok()?;
    if let Some(&pages) = known.get(&code) {
        return Some(pages);
    }
    if known.len() == MOST_ROUTINES {
        return None;
    }
    let mut pages = MmapMut::map_anon(code.len()).ok()?;
    pages.copy_from_slice(&code);
    let pages = Box::leak(Box::new(pages.make_exec().ok()?));
    known.insert(code, pages);
    Some(pages)
}
