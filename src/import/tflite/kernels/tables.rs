//! Functions of one quantized tensor, from their values on every integer that it can hold.

use tosalize_dialects::tosa::Opcode;
use tosalize_dialects::{DType, Diagnostic};
use tosalize_legalize::formulas::integer::{interpolate, interpolated_entry, look_up};
use tosalize_legalize::{Builder, Val};

use super::{Encoded, Encoding, Precision, steps};

/// TABLE has an entry for every 128th value of i16.
const SPACING: usize = 128;

/// Each integer of i8 or i16 in rising order, in i32.
pub fn every_code(b: &Builder, dtype: DType) -> Val<'_> {
    b.vector(DType::I32, dtype.range().0 as i32..=dtype.range().1 as i32)
}

/// The elements of a formula that has folded.
pub fn evaluated(values: Val) -> Vec<i32> {
    let Some(constant) = values.constant() else {
        values.builder.fail(Diagnostic::internal("a table has not folded"));
        return vec![];
    };
    constant.tensor().ints().into_iter().map(|value| value as i32).collect()
}

/// `values` has a result of `x`'s type for each of [`every_code`].
pub fn tabulated<'b>(x: Val<'b>, values: &[i32]) -> Val<'b> {
    let b = x.builder;
    match x.dtype() {
        DType::I16 if !b.target().device.has(Opcode::Gather, DType::I16) => {
            approximated(x, values, "the result")
        }
        DType::I16 => {
            b.vector(DType::I16, values.iter().copied()).take(0, x.cast(DType::I32) + 32768)
        }
        _ => look_up(x, b.vector(DType::I8, values.iter().copied())),
    }
}

/// As [`tabulated`], by the nearest TABLE of i16. A note says how far that puts `what` off.
pub fn approximated<'b>(x: Val<'b>, values: &[i32], what: &str) -> Val<'b> {
    if x.builder.has_failed() {
        return x.builder.poison();
    }
    let ((entries, error), device) = (nearest_entries(values), x.builder.target().device.name);
    if error > 0 {
        let steps = steps(error);
        x.builder.note(format!(
            "{what} may be {steps} from LiteRT's, as {device} interpolates it in a TABLE"
        ));
    }
    interpolate(x, &entries)
}

/// The entries of a TABLE that comes close to these values, and the most by which it misses one.
fn nearest_entries(values: &[i32]) -> (Vec<i32>, i32) {
    let sample = |index: usize| values[(index * SPACING).min(values.len() - 1)];
    let mut entries: Vec<_> = (0..=values.len() / SPACING).map(sample).collect();
    let misses = |entries: &[i32], first: usize, last: usize| {
        let miss = |position: usize| interpolated_entry(entries, position) - values[position];
        (first..last.min(values.len())).map(miss).collect::<Vec<_>>()
    };
    // Each entry moves by the mean error on its two sides.
    let corrections: Vec<_> = (0..entries.len())
        .map(|index| misses(&entries, index.saturating_sub(1) * SPACING, (index + 1) * SPACING))
        .map(|near| (f64::from(near.iter().sum::<i32>()) / near.len() as f64).round() as i32)
        .collect();
    let mut previous = entries[0];
    for (entry, correction) in entries.iter_mut().zip(corrections) {
        *entry =
            (*entry - correction).clamp(previous - 32768, previous + 32767).clamp(-32768, 32767);
        previous = *entry;
    }
    let error = misses(&entries, 0, values.len()).into_iter().map(i32::abs).max().unwrap_or(0);
    (entries, error)
}

/// The table that LiteRT makes of a function in f32.
pub fn of_real_function<'b>(
    x: Encoded<'b>,
    to: Encoding,
    function: impl Fn(f32) -> f32,
) -> Val<'b> {
    if x.q.dtype() == DType::I16 {
        let ends = |of: Encoding| of.range().map(|code| of.real(code).into());
        let function = |x: f64| function(x as f32).into();
        return interpolated(
            x.q,
            &sampled(ends(x.encoding), ends(to), function, Precision::Single),
        );
    }
    let entry =
        |code| to.code_of_steps((function(x.encoding.real(code)) * (1.0 / to.scale)).round());
    tabulated(x.q, &(-128..128).map(entry).collect::<Vec<_>>())
}

/// LiteRT's 513 entries for i16, whose ends stand for these arguments and these results. Each is
/// lowered by half the error in the middle of its interval.
pub(super) fn sampled(
    [first, last]: [f64; 2],
    [least, greatest]: [f64; 2],
    function: impl Fn(f64) -> f64,
    precision: Precision,
) -> Vec<i32> {
    let kept = |x: f64| precision.rounded(x);
    let (step, unit) = (kept(last - first) / 512.0, kept(65536.0 / kept(greatest - least)));
    let steps = |x: f64| kept(function(x) * unit);
    let entry = |index: i32| {
        let [start, end] =
            [index, index + 1].map(|index| kept(first + kept(f64::from(index) * step)));
        let own = steps(start).round();
        let error =
            (kept(steps(end) + own) / 2.0).round() - steps(kept(start + step / 2.0)).round();
        own - (error / 2.0).round()
    };
    // What is not a number becomes 0, as it does in LiteRT on x86 and Arm.
    (0..512).map(entry).chain([steps(last).round()]).map(|entry| (entry as i16).into()).collect()
}

/// LiteRT's slope between two entries wraps in 16 bits, where TABLE is not defined.
pub fn interpolated<'b>(x: Val<'b>, entries: &[i32]) -> Val<'b> {
    if entries.windows(2).all(|pair| i16::try_from(pair[1] - pair[0]).is_ok()) {
        return interpolate(x, entries);
    }
    let value = |position: usize| {
        let [base, next] = [0, 1].map(|side| entries[position / SPACING + side]);
        let rise = (i32::from((next - base) as i16) * (position % SPACING) as i32 + 64) >> 7;
        i32::from((base + rise) as i16)
    };
    tabulated(x, &(0..1 << 16).map(value).collect::<Vec<_>>())
}
