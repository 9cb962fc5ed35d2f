//! Copies one strided view to another.

use tosalize_dialects::strided::collapse_together;

use super::memory::{Memory, Place, distance};
use super::team::Team;

const TASK_ELEMENTS: usize = 1 << 14;
/// The side of the squares in which a matrix is transposed.
const SQUARE: usize = 16;

pub struct Transfer {
    /// Both have the same shape, with two axes or more.
    pub from: Place,
    pub to: Place,
}

impl Transfer {
    /// The places must have the same shape.
    pub fn new(from: &Place, to: &Place) -> Transfer {
        let mut views = collapse_together(&[from.view.clone(), to.view.clone()]);
        for view in &mut views {
            while view.shape.len() < 2 {
                view.shape.insert(0, 1);
                view.strides.insert(0, 0);
            }
        }
        // The last two axes should be those along which the two sides are dense.
        let mut order: Vec<_> = (0..views[0].shape.len()).collect();
        let last = order.len() - 1;
        if let Some(dense) =
            views.iter().find_map(|view| view.strides[..last].iter().position(|&s| s == 1))
        {
            order[dense..last].rotate_left(1);
        }
        Transfer {
            from: from.with_view(views[0].transposed(&order)),
            to: to.with_view(views[1].transposed(&order)),
        }
    }

    pub(super) unsafe fn run(&self, memory: &Memory, team: &Team) {
        let (to, size) = (&self.to.view, self.to.dtype.size());
        let outer = to.shape.len() - 2;
        let [rows, columns] = [to.shape[outer], to.shape[outer + 1]];
        let width = columns.min(TASK_ELEMENTS / rows.min(SQUARE));
        let height = rows.min((TASK_ELEMENTS / width).next_multiple_of(SQUARE));
        let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
        let (parts, together) =
            (to.len() / (rows * columns) * down * across, TASK_ELEMENTS.div_ceil(height * width));
        team.for_each(parts.div_ceil(together), &|task, _| {
            for part in task * together..parts.min((task + 1) * together) {
                let (row, column) = (part / across % down * height, part % across * width);
                let matrix = |place: &Place| {
                    let strides = [place.view.strides[outer], place.view.strides[outer + 1]];
                    let whole = Matrix { start: memory.start(place), strides };
                    whole.at(distance(&place.view, outer, part / across / down), row, column, size)
                };
                let shape = [height.min(rows - row), width.min(columns - column)];
                unsafe { matrix(&self.from).copy_to(matrix(&self.to), shape, size) };
            }
        });
    }
}

/// Elements in rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *mut u8,
    pub strides: [isize; 2],
}

impl Matrix {
    /// The part from `row` and `column` on, of the matrix that is `skipped` elements further.
    pub fn at(self, skipped: isize, row: usize, column: usize, size: usize) -> Matrix {
        let elements = skipped + row as isize * self.strides[0] + column as isize * self.strides[1];
        Matrix { start: self.start.wrapping_offset(elements * size as isize), ..self }
    }

    pub unsafe fn copy_to(self, to: Matrix, shape: [usize; 2], size: usize) {
        unsafe {
            match size {
                1 => self.copy_as::<u8>(to, shape),
                2 => self.copy_as::<u16>(to, shape),
                4 => self.copy_as::<u32>(to, shape),
                _ => self.copy_as::<u64>(to, shape),
            }
        }
    }

    unsafe fn copy_as<T: Copy>(self, to: Matrix, [rows, columns]: [usize; 2]) {
        let at = |matrix: Matrix, row, column| {
            matrix.at(0, row, column, size_of::<T>()).start.cast::<T>()
        };
        let transposed = |Matrix { start, strides: [a, b] }| Matrix { start, strides: [b, a] };
        unsafe {
            match [self.strides[1], to.strides[1]] {
                _ if columns < 8 && rows > columns => {
                    for row in (0..rows).step_by(SQUARE * SQUARE) {
                        let [from, to] =
                            [self, to].map(|side| transposed(side.at(0, row, 0, size_of::<T>())));
                        from.copy_as::<T>(to, [columns, (rows - row).min(SQUARE * SQUARE)]);
                    }
                }
                [1, 1] => (0..rows).for_each(|row| {
                    at(to, row, 0).copy_from_nonoverlapping(at(self, row, 0), columns)
                }),
                [0, 1] => (0..rows).for_each(|row| {
                    std::slice::from_raw_parts_mut(at(to, row, 0), columns)
                        .fill(at(self, row, 0).read());
                }),
                _ => {
                    let width = if rows < 8 { columns } else { SQUARE };
                    for (row, column) in (0..rows)
                        .step_by(SQUARE)
                        .flat_map(|row| (0..columns).step_by(width).map(move |i| (row, i)))
                    {
                        for row in row..rows.min(row + SQUARE) {
                            for column in column..columns.min(column + width) {
                                at(to, row, column).write(at(self, row, column).read());
                            }
                        }
                    }
                }
            }
        }
    }
}
