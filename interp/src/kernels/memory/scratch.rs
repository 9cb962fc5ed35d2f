//! A thread's working memory, which lasts from task to task.
#![deny(unsafe_code)]

use super::allocation::{CACHE_LINE, ISOLATES_BUFFERS};

#[derive(Default)]
pub struct Scratch {
    /// What a kernel hands to its epilogue.
    pub tile: LaneBuffer,
    /// What one kernel hands to the next.
    pub band: LaneBuffer,
    /// The left side of a product of bytes.
    pub windows: LaneBuffer,
    pub addresses: Vec<*const i32>,
}

/// 32-bit lanes that start on a cache line.
#[derive(Default)]
pub struct LaneBuffer(Vec<i32>);

impl LaneBuffer {
    /// The first of `count` lanes with any values. They are valid until the next call.
    pub fn reserve(&mut self, count: usize) -> *mut i32 {
        if ISOLATES_BUFFERS {
            self.0 = vec![0; count];
            return self.0.as_mut_ptr();
        }
        let padded = count + CACHE_LINE / 4;
        if self.0.len() < padded {
            self.0 = vec![0; padded];
        }
        let start = self.0.as_mut_ptr();
        start.wrapping_byte_add(start.addr().wrapping_neg() % CACHE_LINE)
    }
}

/// Lanes in dense rows.
#[derive(Clone, Copy)]
pub struct LaneRows {
    pub start: *const i32,
    /// From one row to the next.
    pub pitch: isize,
}

impl LaneRows {
    pub const NONE: LaneRows = LaneRows { start: std::ptr::null(), pitch: 0 };
}
