//! Fast twins of the kernels that folding applies to every weight of a model.

use bytemuck::Pod;
use half::f16;
use tosalize_dialects::nn::Func;
use tosalize_dialects::{DType, Tensor};

/// `None` where only the general kernel will do.
pub fn map(func: Func, operands: &[Tensor], dtype: DType, shape: &[usize]) -> Option<Tensor> {
    let is_aligned = operands.iter().all(|operand| operand.shape() == shape);
    let plain = is_aligned.then(|| in_plain_loop(func, operands, dtype)).flatten();
    plain.or_else(|| map_through_table(func, operands, dtype, shape))
}

fn in_plain_loop(func: Func, x: &[Tensor], to: DType) -> Option<Tensor> {
    use DType::*;
    Some(match (func, x[0].dtype(), to) {
        (Func::Add, F32, _) => zip(x, |a: f32, b| a + b),
        (Func::Sub, F32, _) => zip(x, |a: f32, b| a - b),
        (Func::Mul, F32, _) => zip(x, |a: f32, b| a * b),
        (Func::Div, F32, _) => zip(x, |a: f32, b| a / b),
        (Func::Sub, F64, _) => zip(x, |a: f64, b| a - b),
        (Func::Mul, F64, _) => zip(x, |a: f64, b| a * b),
        (Func::Cast { .. }, F32, F64) => convert(&x[0], to, |x: f32| f64::from(x)),
        (Func::Add, I32, _) => zip(x, i32::wrapping_add),
        (Func::Sub, I32, _) => zip(x, i32::wrapping_sub),
        (Func::Mul, I32, _) => zip(x, i32::wrapping_mul),
        (Func::Cast { .. }, I32, F32) => convert(&x[0], to, |x: i32| x as f32),
        (Func::Cast { .. }, F64, F32) => convert(&x[0], to, |x: f64| x as f32),
        (Func::Cast { .. }, F16, F32) => convert(&x[0], to, f16::to_f32),
        (Func::Cast { .. }, F32, F16) => convert(&x[0], to, f16::from_f32),
        (Func::Cast { .. }, I64, I32) => convert(&x[0], to, |x: i64| x as i32),
        (Func::Cast { .. }, from, _) if from.signed() == to.signed() && to.bits() >= 8 => {
            x[0].reinterpreted(to)
        }
        _ => return None,
    })
}

fn zip<T: Pod + Send>(x: &[Tensor], each: impl Fn(T, T) -> T) -> Tensor {
    let results = x[0].elements().iter().zip(x[1].elements()).map(|(&a, &b)| each(a, b));
    Tensor::from_vec(x[0].dtype(), x[0].shape(), results.collect())
}

fn convert<T: Pod, U: Pod + Send>(x: &Tensor, to: DType, each: impl Fn(T) -> U) -> Tensor {
    Tensor::from_vec(to, x.shape(), x.elements().iter().map(|&value| each(value)).collect())
}

/// A function of many 8-bit weights and of single values has only 256 results.
fn map_through_table(
    func: Func,
    operands: &[Tensor],
    dtype: DType,
    shape: &[usize],
) -> Option<Tensor> {
    let (x, others) = operands.split_first()?;
    let is_uniform = |other: &Tensor| {
        let (bytes, size) = (other.bytes(), other.dtype().size());
        bytes[size..] == bytes[..bytes.len() - size]
    };
    if x.dtype().bits() != 8
        || x.len() <= 256
        || x.shape() != shape
        || !others.iter().all(is_uniform)
    {
        return None;
    }
    let mut arguments = vec![Tensor::from_vec(x.dtype(), &[256], (0..=u8::MAX).collect())];
    arguments.extend(others.iter().map(|other| Tensor::scalar(other.dtype(), other.get(0))));
    let table = super::map(func, &arguments, dtype, &[256]).ok()?;
    fn look_up<T: Pod + Send>(table: &Tensor, x: &Tensor) -> Tensor {
        let entries = &table.elements::<T>()[..256];
        let results = x.bytes().iter().map(|&byte| entries[usize::from(byte)]);
        Tensor::from_vec(table.dtype(), x.shape(), results.collect())
    }
    Some(match dtype.size() {
        1 => look_up::<u8>(&table, x),
        2 => look_up::<u16>(&table, x),
        4 => look_up::<u32>(&table, x),
        _ => look_up::<u64>(&table, x),
    })
}

/// Every weight of a quantized product is summed, to take the zero point's share out.
pub fn sum_integers(input: &Tensor, axis: usize) -> Tensor {
    let mut shape = input.shape().to_vec();
    let length = std::mem::replace(&mut shape[axis], 1);
    let inner: usize = shape[axis + 1..].iter().product();
    let mut sums = vec![0i32; input.len() / length];
    for (totals, block) in sums.chunks_mut(inner).zip(input.elements().chunks(length * inner)) {
        for row in block.chunks(inner) {
            totals.iter_mut().zip(row).for_each(|(total, &x)| *total = total.wrapping_add(x));
        }
    }
    Tensor::from_vec(DType::I32, &shape, sums)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::{self, reduce, scalar};
    use tosalize_dialects::Scalar;

    #[test]
    fn integers_sum_as_in_the_kernel() {
        let input = Tensor::collect(DType::I32, &[2, 3, 4], (0..24i64).map(|index| index << 27));
        let add = |a, b| scalar::apply(Func::Add, DType::I32, &[a, b]);
        for axis in 0..3 {
            assert_eq!(Ok(sum_integers(&input, axis)), reduce::along(&input, axis, add));
        }
    }

    #[test]
    fn a_table_gives_what_the_kernel_does() {
        let shape = [1000];
        let x = Tensor::collect(DType::U8, &shape, (0..1000).map(|index| index * 7));
        let filled = |dtype, value: f64| Tensor::collect(dtype, &shape, [value; 1000]);
        let cases = [
            (Func::Xor, vec![x.clone(), filled(DType::U8, 128.0)], DType::U8),
            (Func::Cast { to: DType::F16 }, vec![x.clone()], DType::F16),
            (
                Func::Dequantize,
                vec![x, filled(DType::F32, 0.3), filled(DType::U8, 9.0)],
                DType::F32,
            ),
        ];
        for (func, operands, dtype) in cases {
            let each = |x: &[Scalar]| scalar::apply(func, DType::U8, x);
            let expected = reference::elementwise::map(&operands, dtype, &shape, each).unwrap();
            assert_eq!(map_through_table(func, &operands, dtype, &shape), Some(expected));
        }
    }

    #[test]
    fn plain_loops_give_what_the_kernel_does() {
        let floats = [0.0, -0.0, 1.5, -3.3, 1e-40, 3e38, 1e300, f64::INFINITY, 16777217.0, -5e9];
        let tensor = |dtype: DType, start: usize| {
            let values = floats.iter().cycle().skip(start).take(floats.len()).copied();
            Tensor::collect(dtype, &[floats.len()], values)
        };
        let arithmetic = [Func::Add, Func::Sub, Func::Mul, Func::Div];
        let mut compared = 0;
        for &from in DType::ALL {
            let casts = DType::ALL.iter().map(|&to| (Func::Cast { to }, 1, to));
            for (func, arity, to) in casts.chain(arithmetic.map(|func| (func, 2, from))) {
                let operands: Vec<_> = (0..arity).map(|start| tensor(from, 3 * start)).collect();
                let Some(found) = in_plain_loop(func, &operands, to) else { continue };
                let each = |x: &[Scalar]| scalar::apply(func, from, x);
                let expected = reference::elementwise::map(&operands, to, found.shape(), each);
                // As text, since a NaN may have either sign.
                assert_eq!(format!("{found:?}"), format!("{:?}", expected.unwrap()), "{func:?}");
                compared += 1;
            }
        }
        assert!(compared > 20, "{compared}");
    }
}
