//! What shape inference had to assume about symbolic sizes.

use std::fmt;

use crate::{Dim, Origin};

/// A condition on sizes that must hold before the graph runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub left: Dim,
    pub right: Dim,
    /// Whether `left < right` is allowed besides `left == right`.
    pub or_less: bool,
    pub origin: Origin,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {} {}", self.left, if self.or_less { "<=" } else { "==" }, self.right)
    }
}

/// Answers a type rule's questions about sizes: no where that is proved, and otherwise yes, with
/// a guard where the yes is not proved.
#[derive(Default)]
pub struct Guards(pub Vec<Guard>);

impl Guards {
    pub fn equal(&mut self, left: Dim, right: impl Into<Dim>) -> bool {
        let right = right.into();
        left == right || !left.differs(right) && self.assume(left, right, false)
    }

    pub fn at_most(&mut self, left: impl Into<Dim>, right: impl Into<Dim>) -> bool {
        let (left, right) = (left.into(), right.into());
        left.at_most(right) || !right.below(left) && self.assume(left, right, true)
    }

    pub fn same_shape(&mut self, left: &[Dim], right: &[Dim]) -> bool {
        left.len() == right.len() && left.iter().zip(right).all(|(&a, &b)| self.equal(a, b))
    }

    /// The size that two sizes broadcast to. A symbolic size is never stretched.
    #[inline]
    pub fn broadcast(&mut self, left: Dim, right: Dim) -> Option<Dim> {
        match (left, right) {
            (Dim::ONE, size) | (size, Dim::ONE) => Some(size),
            _ if !self.equal(left, right) => None,
            _ => Some(if right.complexity() < left.complexity() { right } else { left }),
        }
    }

    fn assume(&mut self, left: Dim, right: Dim, or_less: bool) -> bool {
        self.0.push(Guard { left, right, or_less, origin: Origin::default() });
        left.is_defined() && right.is_defined()
    }
}

impl Guard {
    pub fn is_on_bounded_size(&self) -> bool {
        self.left.is_bounded() || self.right.is_bounded()
    }
}
