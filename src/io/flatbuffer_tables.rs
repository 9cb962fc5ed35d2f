//! Reads the tables of a flatbuffer that nobody has vouched for.
//!
//! The flatbuffers crate reads only through `unsafe` after a verifier that needs generated code.
//! Here every access is checked, and is paid for from a budget, so that reading takes linear time
//! even where many offsets lead to the same object.

use std::cell::Cell;

use bytes::Bytes;
use tosalize_dialects::{Result, problem};

/// How often, on average, each byte of a file may be read. Writers do share strings and data.
const MOST_SHARING: usize = 64;
/// What a table or a string costs beyond its bytes.
const OBJECT_COST: usize = 64;

pub struct Buffer {
    bytes: Bytes,
    budget: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'b> {
    buffer: &'b Buffer,
    position: usize,
    /// The offset of each field from `position`, or zero where it is absent.
    offsets: &'b [[u8; 2]],
}

impl Buffer {
    pub fn new(bytes: Bytes) -> Buffer {
        Buffer { budget: bytes.len().saturating_mul(MOST_SHARING).into(), bytes }
    }

    pub fn root(&self) -> Result<Table<'_>> {
        self.table(self.follow(0)?)
    }

    /// A range of the file that shares its memory.
    pub fn shared(&self, start: u64, length: u64) -> Result<Bytes> {
        let [start, length] = [start, length].map(|n| usize::try_from(n).unwrap_or(usize::MAX));
        let range = self.range(start, length)?;
        self.pay(length)?;
        Ok(self.bytes.slice_ref(range))
    }

    fn range(&self, start: usize, length: usize) -> Result<&[u8]> {
        self.bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(|| {
            let (end, size) = (start.saturating_add(length), self.bytes.len());
            problem!(Invalid, "the file is cut off or damaged: it refers to byte {end}, of {size}")
                .remedy("download or write it again")
        })
    }

    fn pay(&self, cost: usize) -> Result<()> {
        let left = self.budget.get().checked_sub(cost).ok_or_else(|| {
            problem!(Limit, "the file refers to its contents over {MOST_SHARING} times each")
        })?;
        self.budget.set(left);
        Ok(())
    }

    fn array<const N: usize>(&self, position: usize) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.range(position, N)?);
        Ok(array)
    }

    fn word(&self, position: usize) -> Result<usize> {
        Ok(u32::from_le_bytes(self.array(position)?) as usize)
    }

    fn follow(&self, position: usize) -> Result<usize> {
        Ok(position.saturating_add(self.word(position)?))
    }

    fn table(&self, position: usize) -> Result<Table<'_>> {
        self.pay(OBJECT_COST)?;
        let back = i32::from_le_bytes(self.array(position)?) as isize;
        let vtable = position.wrapping_add_signed(back.wrapping_neg());
        let length = u16::from_le_bytes(self.array(vtable)?);
        let offsets = self.range(vtable, length.into())?.get(4..).unwrap_or_default();
        Ok(Table { buffer: self, position, offsets: offsets.as_chunks().0 })
    }

    fn vector(&self, position: usize, element_size: usize) -> Result<&[u8]> {
        let length = self.word(position)?.saturating_mul(element_size);
        let elements = self.range(position + 4, length)?;
        self.pay(length + OBJECT_COST)?;
        Ok(elements)
    }

    fn string(&self, position: usize) -> Result<&str> {
        let text = str::from_utf8(self.vector(position, 1)?);
        text.map_err(|_| problem!(Invalid, "the text at byte {position} is not UTF-8"))
    }
}

/// An absent field reads as zero, or as empty.
impl<'b> Table<'b> {
    fn field(&self, index: u16) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.offsets.get(usize::from(index))?);
        (offset != 0).then(|| self.position + usize::from(offset))
    }

    fn target(&self, index: u16) -> Result<Option<usize>> {
        self.field(index).map(|position| self.buffer.follow(position)).transpose()
    }

    pub fn scalar<const N: usize>(&self, index: u16) -> Result<Option<[u8; N]>> {
        self.field(index).map(|position| self.buffer.array(position)).transpose()
    }

    pub fn byte(&self, index: u16) -> Result<u8> {
        Ok(self.scalar(index)?.map_or(0, u8::from_le_bytes))
    }

    pub fn u32(&self, index: u16) -> Result<u32> {
        Ok(self.scalar(index)?.map_or(0, u32::from_le_bytes))
    }

    pub fn u64(&self, index: u16) -> Result<u64> {
        Ok(self.scalar(index)?.map_or(0, u64::from_le_bytes))
    }

    pub fn table(&self, index: u16) -> Result<Option<Table<'b>>> {
        self.target(index)?.map(|position| self.buffer.table(position)).transpose()
    }

    /// A table in which every field is absent.
    pub fn emptied(self) -> Table<'b> {
        Table { offsets: &[], ..self }
    }

    pub fn string(&self, index: u16) -> Result<&'b str> {
        self.target(index)?.map_or(Ok(""), |position| self.buffer.string(position))
    }

    fn vector(&self, index: u16, element_size: usize) -> Result<&'b [u8]> {
        self.target(index)?.map_or(Ok(&[]), |position| self.buffer.vector(position, element_size))
    }

    pub fn bytes(&self, index: u16) -> Result<Bytes> {
        Ok(self.buffer.bytes.slice_ref(self.vector(index, 1)?))
    }

    pub fn ints(&self, index: u16) -> Result<Vec<i32>> {
        Ok(self.scalars(index)?.map(i32::from_le_bytes).collect())
    }

    /// The elements of a vector, of `N` bytes each.
    pub fn scalars<const N: usize>(
        &self,
        index: u16,
    ) -> Result<impl Iterator<Item = [u8; N]> + use<'b, N>> {
        Ok(self.vector(index, N)?.as_chunks().0.iter().copied())
    }

    /// The numbers of the fields that are present.
    pub fn fields(&self) -> impl Iterator<Item = usize> {
        (0..self.offsets.len()).filter(|&index| self.offsets[index] != [0, 0])
    }

    pub fn strings(&self, index: u16) -> Result<Vec<&'b str>> {
        self.each(index, |position| self.buffer.string(position))
    }

    pub fn tables<T>(&self, index: u16, read: impl Fn(Table<'b>) -> Result<T>) -> Result<Vec<T>> {
        self.each(index, |position| read(self.buffer.table(position)?))
    }

    fn each<T>(&self, index: u16, read: impl Fn(usize) -> Result<T>) -> Result<Vec<T>> {
        let Some(vector) = self.target(index)? else { return Ok(vec![]) };
        let entries = (0..self.buffer.vector(vector, 4)?.len()).step_by(4);
        entries.map(|entry| read(self.buffer.follow(vector + 4 + entry)?)).collect()
    }
}
