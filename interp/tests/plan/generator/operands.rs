//! Finds or makes operands of the type, the rank and the values that an operator needs.

use tosalize_dialects::tosa::{Attr, Opcode, choice};
use tosalize_dialects::{DType, Dim, Scalar, Tensor, Value};

use super::builder::Builder;

/// Sizes around the ends of vectors, panels and tiles.
const SIZES: &[usize] =
    &[1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 70, 130, 700];
/// Products of whole numbers up to this size sum exactly in an f32, in any order.
const LARGEST_TERM: f64 = 4.0;
const SPECIAL_FLOATS: &[f64] = &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1e-40, 3e38];

pub fn ints(values: &[usize]) -> Attr {
    Attr::Ints(values.iter().map(|&value| value as i32).collect())
}

pub fn axis(axis: usize) -> (&'static str, Attr) {
    ("axis", Attr::Int(axis as i32))
}

impl Builder<'_> {
    pub fn any_size(&mut self) -> Dim {
        self.choices.pick(SIZES).into()
    }

    /// Most shapes are small, since a fuzzer needs many runs.
    pub fn any_shape(&mut self, rank: usize) -> Vec<Dim> {
        let mut room = self.choices.pick(&[60, 400, 400, 400, 3000, 3000, 3000, 40_000]);
        let mut shape = vec![];
        for _ in 0..rank {
            let fitting = SIZES.partition_point(|&size| size <= room);
            let size = self.choices.pick(&SIZES[..fitting]);
            room /= size;
            shape.insert(0, size.into());
        }
        shape
    }

    /// Mostly the last one, where fusion has the most to do.
    pub fn any_axis(&mut self, rank: usize) -> usize {
        if self.choices.one_in(2) { self.choices.below(rank) } else { rank - 1 }
    }

    pub fn any_nan_mode(&mut self) -> (&'static str, Attr) {
        ("nan_mode", Attr::Choice(self.choices.pick(&[choice::NAN_PROPAGATE, choice::NAN_IGNORE])))
    }

    /// One of the operator's combinations of types, if possible one that takes `x` as it is.
    pub fn any_mode(&mut self, code: Opcode, x: Value) -> &'static [DType] {
        let modes = || code.modes().map(|mode| mode.types);
        let fitting: Vec<_> = modes().filter(|types| types[0] == self.dtype(x)).collect();
        match fitting.is_empty() || self.choices.one_in(8) {
            true => self.choices.pick(&modes().collect::<Vec<_>>()),
            false => self.choices.pick(&fitting),
        }
    }

    pub fn any_tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        if !self.choices.one_in(3) {
            return self.summable_tensor(dtype, shape);
        }
        let mut noise = self.choices.noise();
        let value = |_| match noise.below(32) {
            _ if !dtype.is_float() => Scalar::from(noise.bits() as i64).cast(dtype),
            0 => SPECIAL_FLOATS[noise.below(SPECIAL_FLOATS.len())].into(),
            _ => (f64::from(noise.bits() as i32) / f64::from(1 << 28)).into(),
        };
        Tensor::collect(dtype, shape, (0..shape.iter().product()).map(value))
    }

    /// Narrow integers of any value, and otherwise small whole numbers.
    pub fn summable_tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let (low, high) =
            if dtype.is_float() || dtype.bits() > 16 { (-3, 3) } else { dtype.range() };
        self.tensor_between(dtype, shape, low, high)
    }

    pub fn tensor_between(
        &mut self,
        dtype: DType,
        shape: &[usize],
        low: i128,
        high: i128,
    ) -> Tensor {
        let mut noise = self.choices.noise();
        let value = |_| low + noise.below((high - low + 1) as usize) as i128;
        Tensor::collect(dtype, shape, (0..shape.iter().product()).map(value))
    }

    /// A new input or constant. A region has no inputs of its own, and a constant no symbolic size.
    pub fn operand_with(
        &mut self,
        shape: &[Dim],
        make: impl FnOnce(&mut Self, &[usize]) -> Tensor,
    ) -> Option<Value> {
        self.spend_on_tensor(shape)?;
        let tensor = make(self, &self.sizes_of(shape));
        let is_static = shape.iter().all(|dim| dim.int().is_some());
        match self.depth {
            0 if !is_static || self.choices.one_in(2) => Some(self.input(tensor, shape)),
            _ => is_static.then(|| self.constant(tensor)),
        }
    }

    pub fn any_operand(&mut self, dtype: DType, shape: &[Dim]) -> Option<Value> {
        self.operand_with(shape, |builder, sizes| builder.any_tensor(dtype, sizes))
    }

    pub fn summable_operand(&mut self, dtype: DType, shape: &[Dim]) -> Option<Value> {
        self.operand_with(shape, |builder, sizes| builder.summable_tensor(dtype, sizes))
    }

    /// What is nearly always a constant, such as a zero point or a table.
    pub fn parameter(&mut self, tensor: Tensor) -> Value {
        if self.depth == 0 && self.choices.one_in(24) {
            let shape = tensor.ty().shape;
            return self.input(tensor, &shape);
        }
        self.constant(tensor)
    }

    pub fn single(&mut self, dtype: DType, value: i32) -> Value {
        self.parameter(Tensor::collect(dtype, &[1], [value]))
    }

    pub fn zero_point(&mut self, dtype: DType) -> Value {
        let value = if dtype == DType::I8 { self.choices.pick(&[0, -128, 127, 5]) } else { 0 };
        self.single(dtype, value)
    }

    /// Mostly the latest, so that chains form.
    pub fn earlier_value(&mut self) -> Value {
        let offered = self.offered().to_vec();
        if self.choices.one_in(4) {
            self.choices.pick(&offered)
        } else {
            offered[offered.len() - 1]
        }
    }

    /// Mostly an earlier value whose shape `fits`, if there is one, and else a new one of `shape`.
    pub fn partner(
        &mut self,
        dtype: DType,
        shape: &[Dim],
        fits: impl Fn(&[Dim]) -> bool,
    ) -> Option<Value> {
        let suits = |&value: &Value| self.dtype(value) == dtype && fits(&self.shape(value));
        let earlier: Vec<_> = self.offered().iter().copied().filter(suits).collect();
        match earlier.is_empty() || self.choices.one_in(3) {
            true => self.any_operand(dtype, shape),
            false => Some(self.choices.pick(&earlier)),
        }
    }

    /// `x` cast to the type, or a new operand of its shape where TOSA has no such cast.
    pub fn converted(&mut self, x: Value, dtype: DType) -> Option<Value> {
        if self.dtype(x) == dtype {
            return Some(x);
        }
        self.typed(dtype, Opcode::Cast, &[], &[x])
            .or_else(|| self.any_operand(dtype, &self.shape(x)))
    }

    pub fn reshaped(&mut self, x: Value, shape: &[Dim]) -> Option<Value> {
        let shape = self.dims(shape);
        self.op(Opcode::Reshape, &[], &[x, shape])
    }

    /// `x` itself if it has the rank, and otherwise with axes joined or split.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Option<Value> {
        let shape = self.shape(x);
        if shape.len() == rank {
            return Some(x);
        }
        let shape = self.regrouped(shape, rank);
        self.reshaped(x, &shape)
    }

    /// A shape with as many elements and the given rank, which is at least one.
    pub fn regrouped(&mut self, mut shape: Vec<Dim>, rank: usize) -> Vec<Dim> {
        if shape.is_empty() {
            shape.push(Dim::ONE);
        }
        while shape.len() > rank {
            let axis = self.choices.below(shape.len() - 1);
            let outer = shape.remove(axis);
            shape[axis] = outer * shape[axis];
        }
        while shape.len() < rank {
            let axis = self.choices.below(shape.len());
            let divisors: Vec<_> = (1..=24i64).filter(|&each| shape[axis] % each == 0).collect();
            let divisor = self.choices.pick(&divisors);
            shape[axis] = shape[axis] / divisor;
            shape.insert(axis + self.choices.below(2), divisor.into());
        }
        shape
    }

    /// `x` as an operand of a sum that must not depend on its order. An infinity or a NaN may stay.
    pub fn summable(&mut self, x: Value) -> Option<Value> {
        let is_exact =
            |value: f64| !value.is_finite() || value.abs() <= LARGEST_TERM && value % 1.0 == 0.0;
        // A later turn of a loop has other values.
        let is_ready = || self.depth == 0 && self.tensor(x).floats().into_iter().all(is_exact);
        if !self.dtype(x).is_float() || is_ready() { Some(x) } else { self.whole(x, LARGEST_TERM) }
    }

    /// The float `x` as finite whole numbers of at most this size.
    pub fn whole(&mut self, x: Value, largest: f64) -> Option<Value> {
        let attrs = [
            ("min_val", Attr::Element(Scalar::Float(-largest))),
            ("max_val", Attr::Element(Scalar::Float(largest))),
            ("nan_mode", Attr::Choice(choice::NAN_IGNORE)),
        ];
        let clamped = self.op(Opcode::Clamp, &attrs, &[x])?;
        self.op(Opcode::Floor, &[], &[clamped])
    }
}
