use std::ops::Range;

use tosalize_dialects::Result;

use super::operands::{SIZES, assert_refused, floats, strided};
use crate::kernels::memory::{Allocation, Memory, Place};
use crate::kernels::movement::StridedCopy;
use crate::kernels::simd::Isa;
use crate::kernels::team::Threads;
use crate::kernels::{Kernel, KernelKind};

fn copy(from: Place, to: Place) -> Result<Kernel> {
    Kernel::new(Isa::best(), KernelKind::Copy(StridedCopy::new(&from, &to).unwrap()))
}

/// Copies 16 bytes between two ranges of the bytes 0 to 63, and gives all of those.
fn copy_between(from: Range<usize>, to: Range<usize>, is_writable: bool) -> Result<Vec<u8>> {
    let mut bytes = Allocation::new(64)?;
    bytes.as_mut().iter_mut().zip(0..).for_each(|(byte, index)| *byte = index);
    let mut memory = Memory::default();
    let whole =
        if is_writable { memory.push_mut(bytes.as_mut()) } else { memory.push(bytes.as_ref()) };
    let mut memory = memory.divided([(whole, from), (whole, to)].into_iter());
    copy(floats(0, &[4]), floats(1, &[4]))?.run(&mut memory, &Threads::borrowed().team())?;
    Ok(bytes.as_ref().to_vec())
}

#[test]
fn a_kernel_may_write_between_the_elements_that_it_reads_but_not_on_them() {
    let pairs = |offset| strided(0, offset, &[3, 2], &[4, 1]);
    assert!(copy(pairs(0), pairs(2)).is_ok());
    for offset in [0, 1, 3, 4] {
        assert_refused(copy(pairs(0), pairs(offset)), "shares no element");
    }
}

#[test]
fn a_kernel_runs_only_on_aligned_buffers_that_hold_its_places_and_lie_apart() {
    let expected: Vec<u8> = (0..16).chain(0..16).chain(32..64).collect();
    assert_eq!(copy_between(0..16, 16..32, true).unwrap(), expected);
    assert_refused(copy_between(0..15, 16..32, true), SIZES);
    assert_refused(copy_between(0..16, 16..31, true), SIZES);
    assert_refused(copy_between(0..16, 18..34, true), SIZES);
    assert_refused(copy_between(0..16, 12..28, true), "lies apart");
    assert_refused(copy_between(0..16, 16..32, false), "may be written");

    let kernel = copy(floats(0, &[4]), floats(1, &[4])).unwrap();
    assert_refused(kernel.run(&mut Memory::default(), &Threads::borrowed().team()), SIZES);
}
