//! Buffers, and places in them.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::borrow::Cow;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use bytes::Bytes;
use tosalize_dialects::strided::View;
use tosalize_dialects::{DType, Result, Tensor, bail, problem};

use super::nest::Workspace;

pub const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Where the elements of a tensor are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub buffer: usize,
    pub dtype: DType,
    pub view: View,
}

impl Place {
    pub fn shape(&self) -> &[usize] {
        &self.view.shape
    }

    #[must_use]
    pub fn with_view(&self, view: View) -> Place {
        Place { buffer: self.buffer, dtype: self.dtype, view }
    }

    /// Whether both name the same elements in the same order.
    pub fn coincides(&self, other: &Place) -> bool {
        self.buffer == other.buffer && self.view.collapsed() == other.view.collapsed()
    }

    /// Whether neighbours along the last axis are neighbours in memory.
    pub fn has_dense_rows(&self) -> bool {
        self.view.strides.last() == Some(&1) || self.shape().last() == Some(&1)
    }

    fn fits(&self, bytes: usize) -> bool {
        let (mut least, mut greatest) = (self.view.offset as isize, self.view.offset as isize);
        for (&size, &stride) in self.shape().iter().zip(&self.view.strides) {
            *(if stride < 0 { &mut least } else { &mut greatest }) += (size as isize - 1) * stride;
        }
        !self.view.is_empty() && least >= 0 && (greatest as usize + 1) * self.dtype.size() <= bytes
    }
}

/// Bytes that start on a cache line, and are zero at first.
pub struct Block {
    allocation: NonNull<u8>,
    layout: Layout,
    skipped: usize,
    length: usize,
}

// SAFETY: a block owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Block {}
unsafe impl Sync for Block {}

impl Block {
    pub fn new(length: usize) -> Result<Block> {
        let refusal = || problem!(Limit, "there is not enough memory for {length} bytes");
        // Aligning by hand lets the allocator hand over untouched pages instead of clearing them.
        let alignment = if length >= HUGE_PAGE { HUGE_PAGE } else { CACHE_LINE };
        let layout =
            Layout::array::<u8>(length.saturating_add(alignment)).map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let allocation = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(refusal)?;
        let skipped = allocation.addr().get().wrapping_neg() % alignment;
        let block = Block { allocation, layout, skipped, length };
        #[cfg(target_os = "linux")]
        if length >= HUGE_PAGE {
            // Strided rows and streamed weights would otherwise miss the TLB all the time.
            // SAFETY: the range is this block's, and the advice does not change its contents.
            unsafe { libc::madvise(block.start().cast(), length, libc::MADV_HUGEPAGE) };
        }
        Ok(block)
    }

    /// Bytes for a tensor, which keep the block alive.
    pub fn shared_bytes(block: &Arc<Block>) -> Bytes {
        struct Owner(Arc<Block>);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                (*self.0).as_ref()
            }
        }
        Bytes::from_owner(Owner(block.clone()))
    }

    fn start(&self) -> *mut u8 {
        self.allocation.as_ptr().wrapping_add(self.skipped)
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are initialized, and are borrowed with the block.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl AsMut<[u8]> for Block {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `as_ref`.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `new` made the allocation with this layout.
        unsafe { dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

/// The bytes that each buffer has during one run.
#[derive(Default)]
pub struct Memory<'a> {
    buffers: Cow<'a, [Extent]>,
    /// A buffer that starts elsewhere for one task.
    moved: Option<(usize, *mut u8)>,
    borrows: PhantomData<&'a mut [u8]>,
}

#[derive(Clone, Copy)]
struct Extent {
    start: *mut u8,
    length: usize,
    writable: bool,
}

// SAFETY: these are borrowed bytes, and the kernels keep their threads' writes apart.
unsafe impl Sync for Memory<'_> {}

impl<'a> Memory<'a> {
    /// Adds a read-only buffer, and gives its number.
    pub fn push(&mut self, bytes: &'a [u8]) -> usize {
        let start = bytes.as_ptr().cast_mut();
        self.buffers.to_mut().push(Extent { start, length: bytes.len(), writable: false });
        self.buffers.len() - 1
    }

    pub fn push_mut(&mut self, bytes: &'a mut [u8]) -> usize {
        self.buffers.to_mut().push(Extent {
            start: bytes.as_mut_ptr(),
            length: bytes.len(),
            writable: true,
        });
        self.buffers.len() - 1
    }

    /// Makes a buffer of each range of bytes in a present buffer, and drops the present ones. New
    /// buffers may overlap, as long as no kernel uses two that do.
    #[must_use]
    pub fn divided(self, parts: impl Iterator<Item = (usize, std::ops::Range<usize>)>) -> Self {
        let part = |(whole, range): (usize, std::ops::Range<usize>)| {
            let whole = self.buffers[whole];
            assert!(range.start <= range.end && range.end <= whole.length);
            Extent { start: whole.start.wrapping_add(range.start), length: range.len(), ..whole }
        };
        Memory { buffers: parts.map(part).collect(), moved: None, borrows: PhantomData }
    }

    pub(super) fn with_start(&self, buffer: usize, start: *mut u8) -> Memory<'_> {
        Memory {
            buffers: Cow::Borrowed(&self.buffers),
            moved: Some((buffer, start)),
            borrows: PhantomData,
        }
    }

    pub fn can_read(&self, place: &Place) -> bool {
        let buffer = self.buffers[place.buffer];
        place.fits(buffer.length) && buffer.start.addr().is_multiple_of(place.dtype.size())
    }

    pub fn can_write(&self, place: &Place) -> bool {
        self.buffers[place.buffer].writable && self.can_read(place)
    }

    /// The address of the place's first element.
    pub fn start<T>(&self, place: &Place) -> *mut T {
        let moved = self.moved.filter(|moved| moved.0 == place.buffer);
        let start = moved.map_or(self.buffers[place.buffer].start, |moved| moved.1);
        start.wrapping_add(place.view.offset * place.dtype.size()).cast()
    }

    pub fn read(&mut self, place: &Place) -> Tensor {
        let Extent { start, length, .. } = self.buffers[place.buffer];
        // SAFETY: no kernel runs while the memory is borrowed exclusively.
        let bytes = unsafe { std::slice::from_raw_parts(start, length) };
        let size = place.dtype.size();
        Tensor::filled(place.dtype, place.shape(), |out| place.view.read(bytes, size, 0, out))
    }

    /// The place must be contiguous.
    pub fn write(&mut self, place: &Place, tensor: &Tensor) -> Result<()> {
        let bytes = tensor.bytes();
        let fits = tensor.is_empty() || self.can_write(place) && place.view.is_contiguous();
        if !fits || (tensor.dtype(), tensor.len()) != (place.dtype, place.view.len()) {
            bail!(Invalid, "a result of {} does not have the type that was declared", tensor.ty());
        }
        // SAFETY: the range was just checked, and no kernel runs meanwhile.
        unsafe { self.start::<u8>(place).copy_from(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}

/// One thread's working memory.
#[derive(Default)]
pub struct Scratch {
    pub workspace: Workspace,
    /// What a kernel hands to its epilogue.
    pub tile: Lanes,
    /// What one kernel hands to the next.
    pub band: Lanes,
    pub addresses: Vec<*const i32>,
}

/// 32-bit lanes that start on a cache line.
#[derive(Default)]
pub struct Lanes(Vec<i32>);

impl Lanes {
    pub fn reserve(&mut self, count: usize) -> *mut i32 {
        let padded = count + CACHE_LINE / 4;
        if self.0.len() < padded {
            self.0 = vec![0; padded];
        }
        let start = self.0.as_mut_ptr();
        start.wrapping_byte_add(start.addr().wrapping_neg() % CACHE_LINE)
    }
}

/// How many elements lie between the first of a view and the one at `index`, where `index` counts
/// along the leading `axes` axes alone.
#[inline]
pub fn distance(view: &View, axes: usize, mut index: usize) -> isize {
    let mut distance = 0;
    for axis in (1..axes).rev() {
        distance += (index % view.shape[axis]) as isize * view.strides[axis];
        index /= view.shape[axis];
    }
    if axes == 0 { 0 } else { distance + index as isize * view.strides[0] }
}
