//! Functions of one integer, by tables.

use tosalize_dialects::DType;
use tosalize_dialects::nn::Nn;

use crate::Val;

/// `table[x + 128]`, for i8 and a constant table of i8. One that only clamps is a clamp.
pub fn look_up<'b>(x: Val<'b>, table: Val<'b>) -> Val<'b> {
    let entries = table.constant().map(|table| table.tensor().ints()).unwrap_or_default();
    if let [low, .., high] = entries[..]
        && low <= high
        && entries.iter().zip(-128..).all(|(&entry, x)| entry == i64::clamp(x, low, high))
    {
        return x.clamp(low, high);
    }
    x.in_low_rank(|x| x.builder.apply(Nn::Table, &[x, table]))
}

/// As [`look_up`], with results in i32 that fit `bytes` bytes. Each byte has a table of its own.
pub fn look_up_wide<'b>(
    x: Val<'b>,
    entries: impl Iterator<Item = i32> + Clone,
    bytes: u32,
) -> Val<'b> {
    // Each digit is signed, so half of the range below it is carried in first.
    let digit = |place: u32| {
        let carry = 0x80_8080 & ((1 << (8 * place)) - 1);
        let digits = entries.clone().map(|entry| i32::from(((entry + carry) >> (8 * place)) as i8));
        look_up(x, x.builder.vector(DType::I8, digits)).cast(DType::I32) * (1 << (8 * place))
    };
    (1..bytes).fold(digit(0), |sum, place| sum + digit(place))
}
