//! Small codes in a stream of bits. A group of codes is one number, with the first as its lowest
//! digit. That number may have 63 bits, so it is worked on in limbs.

use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Packed;

use super::dtype_or;
use crate::import::node::Node;
use crate::import::rule::{Rule, one};

pub const RULES: &[Rule] = &[one("Pack", 29, pack), one("Unpack", 29, unpack)];

/// A limb times a radix, plus a carry, fits i32.
const LIMB_BITS: usize = 16;

struct Coding {
    radix: usize,
    group_size: usize,
    /// The bits of a group.
    width: usize,
}

impl Coding {
    fn of(n: &Node) -> Result<Coding> {
        let (radix, group_size) =
            match ["bits", "radix", "group_size"].map(|name| n.get::<usize>(name)) {
                [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
                [None, Some(radix @ 2..=256), Some(size @ 1..64)] => (radix, size),
                _ => bail!(
                    Invalid,
                    "it needs from 1 to 8 bits, or else a radix from 2 to 256 and a group_size"
                ),
            };
        let Some(values) = (radix as i64).checked_pow(group_size as u32) else {
            bail!(Invalid, "a group of {group_size} codes does not fit 63 bits");
        };
        Ok(Coding { radix, group_size, width: (values - 1).ilog2() as usize + 1 })
    }
}

/// Each number of the rows as `width` bits, the lowest first.
fn to_bits(rows: Val, width: usize) -> Val {
    ((rows.unsqueeze(2) >> rows.builder.iota(width)) & 1).merge(1..3)
}

/// Undoes [`to_bits`], with zeros after the last bit.
fn from_bits(rows: Val, width: usize) -> Val {
    let count = rows.dim(1).div_ceil(width);
    let bits = rows.with_length(1, count * width).regroup(1..2, &[count, width.into()]);
    (bits << rows.builder.iota(width)).sum([2]).squeeze(&[2])
}

/// Applies `change` to the rows that run along the node's axis.
fn along_axis<'b>(n: &Node<'_, 'b>, change: impl FnOnce(Val<'b>) -> Val<'b>) -> Result<Val<'b>> {
    let (x, last) = (n.x_of_rank(1)?, n.x().rank() - 1);
    let axis = n.axis("axis", -1, x.rank())?;
    let moved = x.move_axis(axis, last);
    Ok(change(moved.merge(0..last)).regroup(0..1, &moved.shape()[..last]).move_axis(last, axis))
}

fn pack<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (b, Coding { radix, group_size, width }) = (n.builder, Coding::of(n)?);
    let word = dtype_or(n, "output_type", DType::U8)?;
    ensure!(
        n.x().dtype() == DType::U8 && matches!(word, DType::U8 | DType::U32),
        "it packs u8 into u8 or u32"
    );
    along_axis(n, |rows| {
        let groups = rows.dim(1).div_ceil(group_size);
        let digits = rows
            .cast(DType::I32)
            .with_length(1, groups * group_size)
            .reshape(&[rows.dim(0) * groups, group_size.into()]);
        let mut limbs =
            vec![b.full(DType::I32, &[digits.dim(0), Dim::ONE], 0); width.div_ceil(LIMB_BITS)];
        for digit in (0..group_size).rev() {
            let mut carry = digits.section(1, digit, 1);
            for limb in &mut limbs {
                let sum = *limb * radix + carry;
                (*limb, carry) = (sum & ((1 << LIMB_BITS) - 1), sum >> LIMB_BITS);
            }
        }
        let bits = to_bits(b.concat(&limbs, 1), LIMB_BITS.min(width)).section(1, 0, width);
        let bytes = from_bits(bits.reshape(&[rows.dim(0), groups * width]), 8).cast(DType::U8);
        let words = bytes.dim(1).div_ceil(word.size());
        match word {
            DType::U8 => bytes,
            _ => bytes
                .with_length(1, words * 4)
                .regroup(1..2, &[words, 4.into()])
                .bit_cast_regrouping(word),
        }
    })
}

fn unpack<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (b, Coding { radix, group_size, width }) = (n.builder, Coding::of(n)?);
    let (x, count) = (n.x_of_rank(1)?, n.dim(1)?);
    ensure!(matches!(x.dtype(), DType::U8 | DType::U32), "it unpacks u8 or u32, not {}", x.dtype());
    let (groups, words) = (count.div_ceil(group_size), x.dim(n.axis("axis", -1, x.rank())?));
    let needed = (groups * width).div_ceil(8 * x.dtype().size());
    ensure!(
        b.assuming(|guards| guards.equal(words, needed)),
        "{count} codes take {needed} words, not {words}"
    );
    along_axis(n, |rows| {
        let bytes =
            rows.bit_cast_regrouping(DType::U8).reshape(&[rows.dim(0), words * x.dtype().size()]);
        if group_size == 1 && [2, 4, 8].contains(&width) {
            return Packed { length: count, ..Packed::whole(bytes, width as u32) }
                .codes()
                .cast(DType::U8);
        }
        let bits = to_bits(bytes.cast(DType::I32), 8).section(1, 0, groups * width);
        let numbers =
            from_bits(bits.reshape(&[rows.dim(0) * groups, width.into()]), LIMB_BITS.min(width));
        let mut limbs: Vec<_> =
            (0..width.div_ceil(LIMB_BITS)).map(|limb| numbers.section(1, limb, 1)).collect();
        let lowest_digit = |_| {
            limbs.iter_mut().rev().fold(numbers.like(0), |rest, limb| {
                let dividend = (rest << LIMB_BITS) + *limb;
                *limb = dividend / radix;
                dividend - *limb * radix
            })
        };
        let digits = b.concat(&(0..group_size).map(lowest_digit).collect::<Vec<_>>(), 1);
        digits.reshape(&[rows.dim(0), groups * group_size]).section(1, 0, count).cast(DType::U8)
    })
}
