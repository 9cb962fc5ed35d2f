//! Every trait that a released type has, the automatic ones included: a private field can take
//! those away. The test is that this compiles.
#![allow(dead_code, reason = "nothing needs to run")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{Add, Div, Mul, Neg, Sub};
use std::panic::{RefUnwindSafe, UnwindSafe};

use tosalize::custom::{Node, Value};
use tosalize::{
    Agreement, CheckOptions, CheckReport, DType, Element, Error, ErrorKind, Feature, Format, Graph,
    IoLayout, Level, Model, Options, Port, Problem, Quantization, RunOptions, Runner, Size, Target,
    Tensor, TimedStep, VerifyReport,
};

macro_rules! implement {
    ($([$($bounds:tt)+]: $($type:ty),+;)+) => {$(
        const _: () = {
            const fn has<T: $($bounds)+>() {}
            $(has::<$type>();)+
        };
    )+};
}

implement! {
    [Clone + Debug]: Agreement, CheckOptions, CheckReport, Error, Graph, Model, Options, Port,
        Problem, RunOptions, Target, Tensor, TimedStep, VerifyReport;
    [Copy + Debug + Eq + Hash]: DType, ErrorKind, Feature, Format, IoLayout, Level, Size;
    [Copy + Debug + Eq]: Quantization;
    [Copy]: Value;
    [Debug]: Runner;
    [Eq]: Port, Target, Tensor;
    [Ord]: DType, Feature, Level;
    [Default]: CheckOptions, IoLayout, Level, Options, RunOptions, Target;
    [Display]: DType, Error, Feature, Level, Port, Problem, Size;
    [std::error::Error]: Error;
    [From<usize> + PartialEq<usize>]: Size;
    [Element]: bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64;

    [Send + Sync + Unpin + UnwindSafe + RefUnwindSafe]: Agreement, CheckReport, DType, Error,
        ErrorKind, Feature, Format, IoLayout, Level, Model, Port, Problem, Quantization, Size,
        Target, Tensor, TimedStep, VerifyReport;
    [Send + Sync + Unpin]: CheckOptions, Graph, Options, RunOptions, Runner;
    [Unpin]: Node, Value;
}

fn has_arithmetic<T, Other>()
where
    T: Add<Other, Output = T> + Sub<Other, Output = T>,
    T: Mul<Other, Output = T> + Div<Other, Output = T>,
{
}

fn operators<'g, S: Into<Size>>(_: Value<'g>) {
    has_arithmetic::<Size, S>();
    has_arithmetic::<Value<'g>, Value<'g>>();
    has_arithmetic::<Value<'g>, f64>();
    let _: fn(Value<'g>) -> Value<'g> = Neg::neg;
}
