use tosalize_dialects::DType::{I8, I16};
use tosalize_dialects::Result;

use super::operands::{SIZES, assert_refused, dense, floats, slide, storing, strided};
use crate::kernels::fused::Reducer;
use crate::kernels::memory::Place;
use crate::kernels::slide::Slide;
use crate::kernels::window::{Combine, Window};

const IMAGE: [usize; 4] = [1, 4, 4, 5];

/// A 3×3 window, with an output that suits [`IMAGE`].
fn window(input: Place, combine: Combine<Place>) -> Result<Window> {
    Window::new(input, 0, [slide(3, 4); 2], combine, storing(floats(2, &[4, 5])))
}

#[test]
fn a_window_needs_dense_rows_of_the_elements_that_it_joins() {
    let sum = || Combine::Reduce(Reducer::Sum);
    assert!(window(floats(0, &IMAGE), sum()).is_ok());
    assert!(window(dense(0, I8, &IMAGE), Combine::Average).is_ok());
    assert_refused(window(strided(0, 0, &IMAGE, &[0, 4, 1, 16]), sum()), "dense rows");
    assert_refused(window(dense(0, I8, &IMAGE), sum()), "an input of lanes");
    assert_refused(window(dense(0, I16, &IMAGE), Combine::Average), "an input of lanes");
    assert_refused(window(floats(0, &[2, 4, 4, 5]), sum()), SIZES);
    assert_refused(window(floats(0, &[1, 4, 4, 6]), sum()), SIZES);
}

#[test]
fn a_window_needs_a_weight_for_each_tap_and_channel() {
    let weighted = |weights| window(floats(0, &IMAGE), Combine::Weighted(weights));
    assert!(weighted(floats(1, &[3, 3, 5])).is_ok());
    assert_refused(weighted(floats(1, &[3, 2, 5])), SIZES);
    assert_refused(weighted(dense(1, I8, &[3, 3, 5])), "dense lanes");
    assert_refused(weighted(strided(1, 0, &[3, 3, 5], &[0, 0, 1])), "dense lanes");
}

#[test]
fn a_slide_must_move_over_its_input_without_overflow() {
    let plain = slide(3, 4);
    let sliding = |across| {
        let epilogue = storing(floats(2, &[4, 5]));
        Window::new(floats(0, &IMAGE), 0, [plain, across], Combine::Average, epilogue)
    };
    assert!(sliding(plain).is_ok());
    assert_refused(sliding(Slide { inputs: 5, ..plain }), "made for its input");
    assert_refused(sliding(Slide { stride: 0, ..plain }), "a window that moves");
    assert_refused(sliding(Slide { dilation: 0, ..plain }), "a window that moves");
    assert_refused(sliding(Slide { taps: 0, ..plain }), SIZES);
    assert_refused(sliding(Slide { stride: 1 << 63, ..plain }), SIZES);
    assert_refused(sliding(Slide { dilation: 1 << 63, ..plain }), SIZES);
    assert_refused(sliding(Slide { before: isize::MIN, ..plain }), SIZES);
}
