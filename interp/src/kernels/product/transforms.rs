//! The sums and differences around the products of Winograd's algorithm.
//!
//! ```text
//! Bᵀ·x = [x₀ - x₂, x₁ + x₂, x₂ - x₁, x₁ - x₃]      Aᵀ·x = [x₀ + x₁ + x₂, x₁ - x₂ - x₃]
//! ```
//!
//! Lanes are floats if `FLOAT`. Otherwise inputs are pairs of `i16`, and sums are `i32`.

use crate::kernels::simd::Vector;

/// Writes row `i` of `Bᵀ·d·B` as four matrices with a row for each tile.
///
/// # Safety
///
/// `pixels` must have 16 addresses for each tile, with `channels` lanes at each. `to` must have
/// four writable rows of `pitch` lanes for each tile, which hold the channels as whole vectors.
pub unsafe fn inputs<V: Vector, const FLOAT: bool>(
    pixels: &[*const i32],
    i: usize,
    channels: usize,
    to: *mut i32,
    pitch: usize,
) {
    let ([first, second], plane) = ([[0, 2], [1, 2], [2, 1], [1, 3]][i], pixels.len() / 16 * pitch);
    V::enter(
        #[inline(always)]
        // SAFETY: `lanes` ends each load with the channels, and each store is inside its row.
        move || unsafe {
            for (tile, pixels) in pixels.as_chunks::<4>().0.as_chunks::<4>().0.iter().enumerate() {
                let (first, second) = (pixels[first], pixels[second]);
                for channel in (0..channels).step_by(V::LANES) {
                    let (lanes, mut x) = (V::LANES.min(channels - channel), [V::int(0); 4]);
                    for (column, x) in x.iter_mut().enumerate() {
                        let a = V::load_first(first[column].add(channel), lanes);
                        let b = V::load_first(second[column].add(channel), lanes);
                        *x = if i == 1 {
                            input_sum::<V, FLOAT>(a, b)
                        } else {
                            input_difference::<V, FLOAT>(a, b)
                        };
                    }
                    let to = to.add(tile * pitch + channel);
                    input_difference::<V, FLOAT>(x[0], x[2]).store(to);
                    input_sum::<V, FLOAT>(x[1], x[2]).store(to.add(plane));
                    input_difference::<V, FLOAT>(x[2], x[1]).store(to.add(2 * plane));
                    input_difference::<V, FLOAT>(x[1], x[3]).store(to.add(3 * plane));
                }
            }
        },
    );
}

/// Turns four matrices of sums into one that has two rows for each tile.
///
/// # Safety
///
/// The four must be `plane` lanes apart, each with `tiles` rows of `width` lanes, which must be
/// whole vectors. `to` must have twice as many such rows, writable.
pub unsafe fn across<V: Vector, const FLOAT: bool>(
    sums: *const i32,
    plane: usize,
    [tiles, width]: [usize; 2],
    to: *mut i32,
) {
    V::enter(
        #[inline(always)]
        // SAFETY: each vector is inside its tile's row on one side, and its two rows on the other.
        move || unsafe {
            for tile in 0..tiles {
                for vector in 0..width / V::LANES {
                    let (from, to) = (
                        sums.add(tile * width + vector * V::LANES),
                        to.add(2 * tile * width + vector * V::LANES),
                    );
                    output::<V, FLOAT>(from, plane, 0).store(to);
                    output::<V, FLOAT>(from, plane, 1).store(to.add(width));
                }
            }
        },
    );
}

/// One of the two entries of `Aᵀ·x`, where the four of `x` are `plane` lanes apart.
///
/// # Safety
///
/// Each of the four must be a readable vector, and `half` must be 0 or 1.
#[inline(always)]
pub unsafe fn output<V: Vector, const FLOAT: bool>(
    from: *const i32,
    plane: usize,
    half: usize,
) -> V {
    let from = from.wrapping_add(half * plane);
    // SAFETY: these are the first three of the four, or the last three.
    let [a, b, c] =
        unsafe { [V::load(from), V::load(from.add(plane)), V::load(from.add(2 * plane))] };
    match (FLOAT, half) {
        (true, 0) => a.add(b).add(c),
        (true, _) => a.sub(b).sub(c),
        (false, 0) => a.int_add(b).int_add(c),
        (false, _) => a.int_sub(b).int_sub(c),
    }
}

#[inline(always)]
fn input_sum<V: Vector, const FLOAT: bool>(a: V, b: V) -> V {
    if FLOAT { a.add(b) } else { a.add_pairs(b) }
}

#[inline(always)]
fn input_difference<V: Vector, const FLOAT: bool>(a: V, b: V) -> V {
    if FLOAT { a.sub(b) } else { a.sub_pairs(b) }
}
