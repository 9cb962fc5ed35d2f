//! The bytes that each buffer has during one run.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;

use tosalize_dialects::{Result, Tensor, bail};

use super::allocation::Allocation;
use super::place::Place;
use crate::kernels::check::require_sizes;

/// Borrowed buffers, by number.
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

// SAFETY: a shared memory only gives out addresses. To use one takes `unsafe` code, which answers
// for keeping its threads apart.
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
    /// buffers may overlap, but a kernel is refused if it would write one and read the other.
    #[must_use]
    pub fn divided(self, parts: impl Iterator<Item = (usize, Range<usize>)>) -> Self {
        let part = |(whole, range): (usize, Range<usize>)| {
            let whole = self.buffers[whole];
            assert!(range.start <= range.end && range.end <= whole.length);
            Extent { start: whole.start.wrapping_add(range.start), length: range.len(), ..whole }
        };
        Memory { buffers: parts.map(part).collect(), moved: None, borrows: PhantomData }
    }

    /// Makes an existing buffer these read-only bytes.
    pub fn replace(&mut self, buffer: usize, bytes: &'a [u8]) {
        let start = bytes.as_ptr().cast_mut();
        self.buffers.to_mut()[buffer] = Extent { start, length: bytes.len(), writable: false };
    }

    /// Makes each of two buffers the bytes of the other.
    pub fn swap(&mut self, first: usize, second: usize) {
        self.buffers.to_mut().swap(first, second);
    }

    /// The same buffers, but one of them starts at `start`. Nothing checks the places in that one.
    pub(in crate::kernels) fn with_start(&self, buffer: usize, start: *mut u8) -> Memory<'_> {
        Memory {
            buffers: Cow::Borrowed(&self.buffers),
            moved: Some((buffer, start)),
            borrows: PhantomData,
        }
    }

    /// Whether the place lies inside its buffer, and its elements are aligned.
    pub fn contains(&self, place: &Place) -> bool {
        self.buffers.get(place.buffer()).is_some_and(|buffer| {
            place.bytes().end <= buffer.length
                && buffer.start.addr().is_multiple_of(place.dtype().size())
        })
    }

    pub fn is_writable(&self, place: &Place) -> bool {
        self.contains(place) && self.buffers[place.buffer()].writable
    }

    /// Whether these are two buffers, and some byte belongs to both.
    pub fn shares_bytes(&self, first: usize, second: usize) -> bool {
        let [a, b] = [first, second].map(|buffer| self.buffers[buffer]);
        first != second
            && a.start.addr() < b.start.addr() + b.length
            && b.start.addr() < a.start.addr() + a.length
    }

    /// The address of the place's first element.
    #[inline(always)]
    pub fn start<T>(&self, place: &Place) -> *mut T {
        let moved = self.moved.filter(|moved| moved.0 == place.buffer());
        let start = moved.map_or(self.buffers[place.buffer()].start, |moved| moved.1);
        start.wrapping_add(place.view().offset * place.dtype().size()).cast()
    }

    pub fn read(&mut self, place: &Place) -> Result<Tensor> {
        require_sizes(place.is_empty() || self.contains(place))?;
        let (bytes, size) = (self.bytes(place.buffer()), place.dtype().size());
        Ok(Tensor::filled(place.dtype(), place.shape(), |out| match place.view().is_contiguous() {
            true => out.copy_from_slice(&bytes[place.bytes()]),
            false => place.view().read(bytes, size, 0, out),
        }))
    }

    /// The first byte of a place, as a bool.
    pub fn holds(&mut self, place: &Place) -> Result<bool> {
        require_sizes(!place.is_empty() && self.contains(place))?;
        Ok(self.bytes(place.buffer())[place.bytes().start] != 0)
    }

    /// The place must be contiguous.
    pub fn write(&mut self, place: &Place, tensor: &Tensor) -> Result<()> {
        let fits = tensor.is_empty() || self.is_writable(place) && place.view().is_contiguous();
        if !fits || (tensor.dtype(), tensor.len()) != (place.dtype(), place.len()) {
            bail!(Invalid, "a result of {} does not have the type that was declared", tensor.ty());
        }
        if !tensor.is_empty() {
            self.bytes_mut(place.buffer())[place.bytes()].copy_from_slice(tensor.bytes());
        }
        Ok(())
    }

    /// The bytes of a contiguous place, to change.
    pub fn edit(&mut self, place: &Place) -> Result<&mut [u8]> {
        require_sizes(self.is_writable(place) && place.view().is_contiguous())?;
        Ok(&mut self.bytes_mut(place.buffer())[place.bytes()])
    }

    /// Runs `kernel` on copies of the buffers that it uses, and copies its output back. Each copy
    /// is an allocation that ends where the kernel's places in it do.
    pub(in crate::kernels) fn isolated(
        &mut self,
        reads: &[&Place],
        output: &Place,
        kernel: impl FnOnce(&Memory) -> Result<()>,
    ) -> Result<()> {
        let mut copies = BTreeMap::new();
        for buffer in reads.iter().chain([&output]).map(|place| place.buffer()) {
            let places = reads.iter().copied().chain([output]);
            let range = aligned_hull(places.filter(|place| place.buffer() == buffer));
            let mut copy = Allocation::new(range.len())?;
            copy.as_mut().copy_from_slice(&self.bytes(buffer)[range.clone()]);
            copies.insert(buffer, (range, copy));
        }
        let mut buffers = self.buffers.to_vec();
        for (&buffer, (range, copy)) in &mut copies {
            buffers[buffer].start = copy.as_mut().as_mut_ptr().wrapping_sub(range.start);
        }
        kernel(&Memory { buffers: buffers.into(), moved: None, borrows: PhantomData })?;
        let (range, copy) = &copies[&output.buffer()];
        self.bytes_mut(output.buffer())[range.clone()].copy_from_slice(copy.as_ref());
        Ok(())
    }

    fn bytes(&mut self, buffer: usize) -> &[u8] {
        let Extent { start, length, .. } = self.buffers[buffer];
        // SAFETY: the extent is part of a slice that the memory has borrowed. No kernel runs, and
        // no other slice of it exists, while the memory is borrowed exclusively.
        unsafe { std::slice::from_raw_parts(start, length) }
    }

    fn bytes_mut(&mut self, buffer: usize) -> &mut [u8] {
        let Extent { start, length, writable } = self.buffers[buffer];
        assert!(writable);
        // SAFETY: as for `bytes`, and a writable extent is part of a mutable slice.
        unsafe { std::slice::from_raw_parts_mut(start, length) }
    }
}

/// The shortest range that holds all the places, and keeps their elements aligned.
fn aligned_hull<'p>(places: impl Iterator<Item = &'p Place>) -> Range<usize> {
    let (mut start, mut end, mut alignment) = (usize::MAX, 0, 1);
    for place in places {
        start = start.min(place.bytes().start);
        end = end.max(place.bytes().end);
        alignment = alignment.max(place.dtype().size());
    }
    start - start % alignment..end
}
