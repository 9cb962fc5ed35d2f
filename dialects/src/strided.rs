//! Strided views of row-major data, and the one routine that copies them out.

/// Element `index` of the view is element `offset + Σ index·strides` of the data beneath.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl View {
    /// All of a row-major tensor.
    pub fn dense(shape: &[usize]) -> View {
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        View { offset: 0, shape: shape.to_vec(), strides }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the elements lie side by side, in order.
    pub fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        let dense = |inner: isize, (&size, &stride): (&usize, &isize)| {
            (stride == inner).then(|| inner.wrapping_mul(size as isize))
        };
        axes.try_fold(1, dense).is_some()
    }

    #[must_use]
    pub fn transposed(&self, perm: &[usize]) -> View {
        View {
            offset: self.offset,
            shape: perm.iter().map(|&axis| self.shape[axis]).collect(),
            strides: perm.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// `count` elements along an axis, from `start`, `step` apart.
    #[must_use]
    pub fn sliced(mut self, axis: usize, start: usize, count: usize, step: isize) -> View {
        if count > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        self.shape[axis] = count;
        self.strides[axis] *= if count > 1 { step } else { 1 };
        self
    }

    #[must_use]
    pub fn reversed(self, axis: usize) -> View {
        let size = self.shape[axis];
        self.sliced(axis, size.saturating_sub(1), size, -1)
    }

    /// Stretches axes of size one, and adds leading axes, as NumPy does.
    #[must_use]
    pub fn broadcast(&self, shape: &[usize]) -> View {
        let mut strides = vec![0; shape.len() - self.shape.len()];
        let axes = self.shape.iter().zip(&self.strides);
        strides.extend(axes.map(|(&size, &stride)| if size == 1 { 0 } else { stride }));
        View { offset: self.offset, shape: shape.to_vec(), strides }
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<View> {
        if self.is_empty() {
            return Some(View::dense(shape));
        }
        let View { shape: mut runs, strides: mut steps, offset } = self.collapsed();
        let (mut left, mut step) = (1, 0);
        let mut strides = vec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            if left == 1 {
                (left, step) = (runs.pop()?, steps.pop()?);
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = step;
            (left, step) = (left / size, step * size as isize);
        }
        Some(View { offset, shape: shape.to_vec(), strides })
    }

    /// Drops axes of size one, and joins neighbours that run together.
    #[must_use]
    pub fn collapsed(&self) -> View {
        let [view] = collapse_together(std::slice::from_ref(self)).try_into().expect("one view");
        view
    }

    /// Where element number `index`, counted in row-major order, lies in the data.
    pub fn position(&self, mut index: usize) -> usize {
        let mut position = self.offset;
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev() {
            position = position.wrapping_add_signed((index % size) as isize * stride);
            index /= size;
        }
        position
    }

    /// Fills `out` with the view's elements from number `first` on. Each takes `size` bytes, and
    /// neither side has to be aligned.
    pub fn read(&self, data: &[u8], size: usize, first: usize, out: &mut [u8]) {
        if out.is_empty() {
            return;
        }
        let view = self.collapsed();
        match size {
            1 => view.read_as::<1>(data, first, out),
            2 => view.read_as::<2>(data, first, out),
            4 => view.read_as::<4>(data, first, out),
            _ => view.read_as::<8>(data, first, out),
        }
    }

    fn read_as<const N: usize>(&self, data: &[u8], first: usize, out: &mut [u8]) {
        let (data, out) = (data.as_chunks::<N>().0, out.as_chunks_mut::<N>().0);
        read_range(data, self.offset as isize, &self.shape, &self.strides, first, out);
    }
}

/// Collapses views of one shape, joining only the axes that run together in all of them.
pub fn collapse_together(views: &[View]) -> Vec<View> {
    let start = |view: &View| View { offset: view.offset, shape: vec![], strides: vec![] };
    let mut results: Vec<View> = views.iter().map(start).collect();
    for (axis, &size) in views[0].shape.iter().enumerate().filter(|(_, size)| **size != 1) {
        let joins = results.iter().zip(views).all(|(result, view)| {
            result.strides.last() == Some(&(view.strides[axis] * size as isize))
        });
        for (result, view) in results.iter_mut().zip(views) {
            let outer = if joins { result.strides.pop().and(result.shape.pop()) } else { None };
            result.shape.push(outer.unwrap_or(1) * size);
            result.strides.push(view.strides[axis]);
        }
    }
    results
}

fn read_range<T: Copy>(
    data: &[T],
    at: isize,
    shape: &[usize],
    strides: &[isize],
    first: usize,
    mut out: &mut [T],
) {
    let Some((&stride, inner_strides)) = strides.split_first() else {
        return out.fill(data[at as usize]);
    };
    if inner_strides.is_empty() {
        return read_row(data, at + first as isize * stride, stride, out);
    }
    let block: usize = shape[1..].iter().product();
    let (mut at, mut skip) = (at + (first / block) as isize * stride, first % block);
    while !out.is_empty() {
        let transposes = matches!(*inner_strides, [inner] if inner.abs() > stride.abs());
        let rows = if skip == 0 && transposes { (out.len() / block).min(TILE) } else { 0 };
        let length = if rows > 1 { rows * block } else { out.len().min(block - skip) };
        let (part, rest) = out.split_at_mut(length);
        match rows {
            0 | 1 => read_range(data, at, &shape[1..], inner_strides, skip, part),
            _ => read_tiles(data, at, [stride, inner_strides[0]], block, part),
        }
        (at, skip, out) = (at + rows.max(1) as isize * stride, 0, rest);
    }
}

const TILE: usize = 32;
/// A tile is wider where this much of the data holds it, as with the few taps of a filter.
const CACHED_BYTES: usize = 1 << 14;

/// Reads a few rows of a transposed matrix together, so that each cache line is fetched once.
fn read_tiles<T: Copy>(data: &[T], at: isize, strides: [isize; 2], width: usize, out: &mut [T]) {
    let columns = TILE.max(CACHED_BYTES / size_of::<T>() / strides[1].unsigned_abs());
    for column in (0..width).step_by(columns) {
        for (row, line) in out.chunks_exact_mut(width).enumerate() {
            let at = at + row as isize * strides[0] + column as isize * strides[1];
            read_row(data, at, strides[1], &mut line[column..width.min(column + columns)]);
        }
    }
}

/// Fills `out` from `data`, starting `at` and moving by `stride`.
#[inline]
pub fn read_row<T: Copy>(data: &[T], at: isize, stride: isize, out: &mut [T]) {
    match stride {
        0 => out.fill(data[at as usize]),
        1 => out.copy_from_slice(&data[at as usize..][..out.len()]),
        2.. => {
            // Eight elements share one check of the bounds.
            let (data, stride) = (&data[at as usize..], stride as usize);
            let (groups, rest) = out.as_chunks_mut::<8>();
            for (index, group) in groups.iter_mut().enumerate() {
                let span = &data[8 * index * stride..][..7 * stride + 1];
                *group = std::array::from_fn(|element| span[element * stride]);
            }
            for (index, element) in (8 * groups.len()..).zip(rest) {
                *element = data[index * stride];
            }
        }
        ..0 => {
            for (index, element) in out.iter_mut().enumerate() {
                *element = data[(at + index as isize * stride) as usize];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn views() -> impl Strategy<Value = View> {
        let perm = Just(vec![0, 1, 2]).prop_shuffle();
        ([1usize..40, 1usize..5, 1usize..40], perm, 0usize..3, 1usize..3, any::<bool>()).prop_map(
            |(shape, perm, axis, step, reverse)| {
                let count = shape[axis].div_ceil(step);
                let view = View::dense(&shape).sliced(axis, 0, count, step as isize);
                if reverse { view.reversed(axis) } else { view }.transposed(&perm)
            },
        )
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_range_reads_the_positions_it_names(view in views(), a in 0..9999usize, b in 0..9999usize) {
            let data: Vec<u32> = (0..40 * 5 * 40).collect();
            let first = a % view.len();
            let mut out = vec![0u32; b % (view.len() - first + 1)];
            view.read(bytemuck::cast_slice(&data), 4, first, bytemuck::cast_slice_mut(&mut out));
            let expected: Vec<_> = (0..out.len()).map(|i| view.position(first + i) as u32).collect();
            prop_assert_eq!(out, expected);
        }

        #[test]
        fn a_reshaped_view_keeps_the_order(view in views(), rows in 1usize..7) {
            let rows = if view.len() % rows == 0 { rows } else { view.shape[0] };
            if let Some(reshaped) = view.reshaped(&[rows, 1, view.len() / rows]) {
                prop_assert!((0..view.len()).all(|i| reshaped.position(i) == view.position(i)));
            }
        }
    }
}
