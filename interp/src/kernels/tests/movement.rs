use tosalize_dialects::DType::{I8, I32};

use super::operands::{REPEATS, SIZES, assert_refused, dense, floats, strided};
use crate::kernels::movement::{Gather, StridedCopy};

#[test]
fn a_copy_needs_one_shape_one_type_and_distinct_targets() {
    let from = floats(0, &[2, 3]);
    assert!(StridedCopy::new(&from, &floats(1, &[2, 3])).is_ok());
    assert_refused(StridedCopy::new(&from, &floats(1, &[2, 4])), SIZES);
    assert_refused(StridedCopy::new(&from, &dense(1, I8, &[2, 3])), "one element type");
    assert_refused(StridedCopy::new(&from, &strided(1, 0, &[2, 3], &[2, 1])), REPEATS);
    assert_refused(StridedCopy::new(&floats(0, &[0]), &floats(1, &[0])), "not empty");
}

#[test]
fn a_gather_needs_a_row_of_its_output_for_each_index() {
    let gather = |indices, output| Gather::new(floats(0, &[2, 9, 3]), indices, output);
    let (indices, output) = (|| dense(1, I32, &[2, 4]), || floats(2, &[2, 4, 3]));
    assert!(gather(indices(), output()).is_ok());
    assert_refused(gather(dense(1, I32, &[3, 4]), output()), SIZES);
    assert_refused(gather(dense(1, I32, &[8]), output()), "another rank");
    assert_refused(gather(dense(1, I8, &[2, 4]), output()), "indices of i32");
    assert_refused(gather(indices(), floats(2, &[2, 4, 4])), SIZES);
    assert_refused(gather(indices(), dense(2, I8, &[2, 4, 3])), "one element type");
    assert_refused(gather(indices(), strided(2, 0, &[2, 4, 3], &[0, 3, 1])), REPEATS);
}
