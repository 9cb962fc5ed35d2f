//! The types of values.

use std::fmt;

use smallvec::SmallVec;

use crate::{DType, Dim};

/// A list with an item for each operand of a node, which seldom needs the heap.
pub type Few<T> = SmallVec<[T; 6]>;

pub type Shape = SmallVec<[Dim; 4]>;

/// An element type and a shape of known rank, whose sizes may be symbolic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

impl Type {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Dim>) -> Type {
        Type { dtype, shape: shape.into_iter().collect() }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Type {
        Type::new(dtype, shape.iter().map(|&size| Dim::from(size)))
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline]
    pub fn count(&self) -> Dim {
        self.shape.iter().copied().product()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&Dim::ZERO)
    }

    /// The shape, if every size is a number.
    pub fn sizes(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|dim| dim.size()).collect()
    }

    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type { dtype, shape: self.shape.clone() }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.dtype, Listed(&self.shape))
    }
}

/// `a, b, c and 7 more`, for a message in which a long list would drown the rest.
pub fn abridged(items: impl IntoIterator<Item: fmt::Display>) -> String {
    const MOST_ITEMS: usize = 24;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST_ITEMS).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Shows a slice as `[a, b, c]`.
pub struct Listed<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(T::to_string).collect();
        write!(f, "[{}]", items.join(", "))
    }
}
