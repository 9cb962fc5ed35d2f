//! The element types of products, and of the operators that exist only for quantized integers.

use super::{Accumulation, Accumulator, Pooling, RescaleRounding};
use crate::DType::{self, *};
use crate::{Dim, Guards, Result, Type, ensure};

impl Accumulation {
    /// The type of the sums of products of these two.
    pub fn result_dtype(self, a: DType, b: DType) -> Result<DType> {
        let are_integers = a.is_integer() && b.is_integer();
        let (suits, result) = match self.accumulator {
            Accumulator::Usual => (a == b && a != Bool, if a == I8 { I32 } else { a }),
            Accumulator::I32 => (are_integers && a.bits() <= 8 && b.bits() <= 8, I32),
            Accumulator::I48 => (are_integers && a.bits().max(b.bits()) == 16, I48),
        };
        ensure!(suits, "cannot multiply {a} by {b} into {result}");
        ensure!(result != a || self.zero_points == [0; 2], "a product in {a} has no zero points");
        check_zero_points(self.zero_points, [a, b]).map(|()| result)
    }
}

fn check_zero_points(zero_points: [i32; 2], dtypes: [DType; 2]) -> Result<()> {
    for (zero_point, dtype) in zero_points.into_iter().zip(dtypes) {
        let fits = zero_point == 0 || dtype.is_integer() && dtype.holds(zero_point.into());
        ensure!(fits, "the zero point {zero_point} does not suit {dtype}");
    }
    Ok(())
}

pub fn check_pool(kind: Pooling, zero_points: [i32; 2], x: &Type) -> Result<()> {
    match kind {
        Pooling::RoundedAverage => {
            ensure!(matches!(x.dtype, I8 | U8 | I16 | U16), "a rounded average cannot take {x}")
        }
        Pooling::Max | Pooling::Average => {
            ensure!(zero_points == [0; 2], "only a rounded average has zero points")
        }
    }
    check_zero_points(zero_points, [x.dtype; 2])
}

pub fn rescale(
    [x, multipliers, shifts]: [&Type; 3],
    zero_points: [i32; 2],
    to: DType,
    rounding: RescaleRounding,
    guards: &mut Guards,
) -> Result<Type> {
    let is_stored = |dtype| matches!(dtype, I8 | U8 | I16 | U16 | I32);
    ensure!((is_stored(x.dtype) || x.dtype == I48) && is_stored(to), "cannot rescale {x} to {to}");
    ensure!(x.dtype != I48 || zero_points[0] == 0, "an i48 sum has no zero point");
    check_zero_points(zero_points, [x.dtype, to])?;
    let has_width = match multipliers.dtype {
        I32 => x.dtype != I48,
        I16 => rounding == RescaleRounding::Single,
        _ => false,
    };
    ensure!(
        has_width && shifts.dtype == I8,
        "{x} cannot be rescaled by {multipliers} and {shifts}: the shifts are i8, and the \
         multipliers i32 to round twice and i16 for an i48 sum"
    );
    let channels = x.shape.last().copied().unwrap_or(Dim::ONE);
    let has_length = multipliers.shape == shifts.shape
        && (multipliers.shape[..] == [Dim::ONE]
            || guards.same_shape(&multipliers.shape, &[channels]));
    ensure!(
        has_length,
        "{multipliers} and {shifts} are not one factor, or one for each last index of {x}"
    );
    Ok(x.with_dtype(to))
}

pub fn table(x: &Type, table: &Type) -> Result<Type> {
    let (entries, result) = if x.dtype == I8 { (256, I8) } else { (513, I32) };
    ensure!(
        matches!(x.dtype, I8 | I16) && *table == Type::fixed(x.dtype, &[entries]),
        "{x} cannot be looked up in {table}: a table is i8[256] or i16[513]"
    );
    Ok(x.with_dtype(result))
}
