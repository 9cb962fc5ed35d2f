//! The TOSA operator set. One table describes every operator, and drives the verifier, the
//! readers and the writers.

mod level;
mod modes;
mod rules;
pub mod sizes;
mod table;
mod target;

pub use level::Level;
pub use modes::Mode;
pub use rules::{Needs, Operand, check_exists, check_zero_points};
pub use table::{Arity, AttrKind, Opcode, Role, Slot, Spec};
pub use target::{Feature, Features, Target, Version};

use crate::{DType, Scalar};

/// The values of TOSA's enumerations, numbered as in the schema.
pub mod choice {
    pub const NAN_PROPAGATE: u32 = 1;
    pub const NAN_IGNORE: u32 = 2;
    pub const RESIZE_NEAREST: u32 = 1;
    pub const RESIZE_BILINEAR: u32 = 2;
    pub const SINGLE_ROUND: u32 = 1;
    pub const INEXACT_ROUND: u32 = 2;
    pub const DOUBLE_ROUND: u32 = 3;
}

/// The value of an attribute, of the [`AttrKind`] with the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attr {
    Int(i32),
    Ints(Vec<i32>),
    Bool(bool),
    DType(DType),
    /// One of the values in [`choice`].
    Choice(u32),
    Element(Scalar),
    Text(String),
    Bytes(Vec<u8>),
}

/// An operator with its attributes, which are in the order of [`Spec::attrs`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TosaOp {
    pub code: Opcode,
    pub attrs: Vec<Attr>,
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($binding:ident) -> $result:ty = $value:expr;)+) => {$(
        /// Panics unless the table gives the operator an attribute of this name and kind.
        pub fn $name(&self, name: &str) -> $result {
            match self.attr(name) {
                Some(Attr::$variant($binding)) => $value,
                _ => unreachable!("{} has no such attribute as {name}", self.code),
            }
        }
    )+};
}

impl TosaOp {
    /// An operator with the attributes that are named, and NaN propagation, single rounding and
    /// false for those that are not. Panics on a name that the operator lacks.
    pub fn new(code: Opcode, named: &[(&str, Attr)]) -> TosaOp {
        for (name, _) in named {
            assert!(code.has_attribute(name), "{code} has no attribute {name}");
        }
        let value = |&(name, kind): &(&str, AttrKind)| match (
            named.iter().find(|given| given.0 == name),
            kind,
        ) {
            (Some(given), _) => given.1.clone(),
            (None, AttrKind::Bool) => Attr::Bool(false),
            (None, AttrKind::Choice(_)) => Attr::Choice(1),
            (None, _) => unreachable!("{code} needs the attribute {name}"),
        };
        TosaOp { code, attrs: code.spec().attrs.iter().map(value).collect() }
    }

    pub fn attr(&self, name: &str) -> Option<&Attr> {
        self.named_attrs().find(|attr| attr.0 == name).map(|attr| attr.2)
    }

    pub fn named_attrs(&self) -> impl Iterator<Item = (&'static str, AttrKind, &Attr)> {
        let specs = self.code.spec().attrs.iter();
        specs.zip(&self.attrs).map(|(&(name, kind), value)| (name, kind, value))
    }

    accessors! {
        int: Int(value) -> i32 = *value;
        ints: Ints(values) -> &[i32] = values;
        flag: Bool(value) -> bool = *value;
        dtype: DType(value) -> DType = *value;
        choice: Choice(value) -> u32 = *value;
        element: Element(value) -> Scalar = *value;
        text: Text(value) -> &str = value;
        bytes: Bytes(value) -> &[u8] = value;
    }

    /// An attribute that the verifier has found not to be negative.
    pub fn sizes(&self, name: &str) -> Vec<usize> {
        self.ints(name).iter().map(|&value| value as usize).collect()
    }

    pub fn axis(&self) -> usize {
        self.int("axis") as usize
    }

    pub fn ignores_nan(&self) -> bool {
        self.attr("nan_mode") == Some(&Attr::Choice(choice::NAN_IGNORE))
    }
}

impl From<Opcode> for TosaOp {
    fn from(code: Opcode) -> TosaOp {
        TosaOp::new(code, &[])
    }
}
