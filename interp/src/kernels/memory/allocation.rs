//! Owned, aligned bytes.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;
use tosalize_dialects::{Result, problem};

pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Whether all that a kernel touches is allocated apart and without slack, so that a sanitizer sees
/// an overrun. That is slow, and only for tests.
pub const ISOLATES_BUFFERS: bool = cfg!(feature = "isolate-buffers");

/// Bytes that start on a cache line, and are zero at first.
pub struct Allocation {
    base: NonNull<u8>,
    layout: Layout,
    skipped: usize,
    length: usize,
}

// SAFETY: an allocation owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Allocation {}
// SAFETY: a shared one only lets them be read.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub fn new(length: usize) -> Result<Allocation> {
        let refusal = || problem!(Limit, "there is not enough memory for {length} bytes");
        // Aligning by hand lets the allocator hand over untouched pages instead of clearing them.
        let alignment = if length >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
        let layout = match ISOLATES_BUFFERS {
            true => Layout::from_size_align(length.max(1), alignment),
            false => Layout::array::<u8>(length.saturating_add(alignment)),
        };
        let layout = layout.map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let base = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(refusal)?;
        let skipped = base.addr().get().wrapping_neg() % alignment;
        let allocation = Allocation { base, layout, skipped, length };
        #[cfg(target_os = "linux")]
        if length >= HUGE_PAGE {
            // Strided rows and streamed weights would otherwise miss the TLB all the time.
            // SAFETY: the range is this allocation's, and the advice does not change its contents.
            unsafe { libc::madvise(allocation.start().cast(), length, libc::MADV_HUGEPAGE) };
        }
        Ok(allocation)
    }

    /// Bytes for a tensor, which keep the allocation alive.
    pub fn shared_bytes(allocation: &Arc<Allocation>) -> Bytes {
        struct Owner(Arc<Allocation>);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                (*self.0).as_ref()
            }
        }
        Bytes::from_owner(Owner(allocation.clone()))
    }

    fn start(&self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(self.skipped)
    }
}

impl AsRef<[u8]> for Allocation {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are initialized, and are borrowed with the allocation.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl AsMut<[u8]> for Allocation {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialized, and are borrowed exclusively with the allocation.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `new` made the allocation with this layout.
        unsafe { dealloc(self.base.as_ptr(), self.layout) }
    }
}
