//! The instructions for each elementwise operator.
//!
//! Between operators an f16 or a bf16 is kept as its bits, so that each result is rounded as it
//! would be in memory.

use tosalize_dialects::tosa::{Opcode, TosaOp, choice};
use tosalize_dialects::{DType, Graph, Node, Op, Scalar};

use super::operator::{reducer, setting};
use crate::kernels::fused::Operation::*;
use crate::kernels::fused::{Id, InstructionKind, Reducer, Scaling};
use crate::plan::symbolic_place::SymbolicPlace;
use crate::reference::scale::with_flag;

pub type SymbolicProgram = crate::kernels::fused::FusedProgram<SymbolicPlace>;

pub fn lane_of(value: Scalar, dtype: DType) -> i32 {
    if dtype.is_float() { value.to_bits(dtype) as i32 } else { value.int() as i32 }
}

/// How many of a node's first operands it is elementwise in, if there are instructions for it.
pub fn data_operands(graph: &Graph, node: &Node) -> Option<usize> {
    let Op::Tosa(op) = &node.op else { return None };
    let count = elementwise_operands(op.code)?;
    let mut trial = SymbolicProgram::default();
    let operands = vec![trial.constant(0); count];
    trial.operator(graph, node, &operands).map(|_| count)
}

/// The operands that follow these are settings, such as zero points.
fn elementwise_operands(code: Opcode) -> Option<usize> {
    use Opcode::*;
    match code {
        Abs | BitwiseNot | Cast | Ceil | Clamp | Clz | Cos | Erf | Exp | Floor | Log
        | LogicalNot | Negate | Reciprocal | Rsqrt | Sigmoid | Sin | Table | Tanh => Some(1),
        Add | ArithmeticRightShift | BitwiseAnd | BitwiseOr | BitwiseXor | Equal | Greater
        | GreaterEqual | IntDiv | LogicalAnd | LogicalLeftShift | LogicalOr | LogicalRightShift
        | LogicalXor | Maximum | Minimum | Mul | Pow | Sub => Some(2),
        Rescale | Select => Some(3),
        _ => None,
    }
}

impl SymbolicProgram {
    /// From a lane of the type to an f32 or an i32.
    pub fn decode(&mut self, dtype: DType, x: Id) -> Id {
        match dtype {
            DType::F16 => self.apply(FromF16, &[x]),
            DType::BF16 => self.with_constant(IntMul, x, 1 << 16),
            _ => x,
        }
    }

    pub fn encode(&mut self, dtype: DType, x: Id) -> Id {
        match dtype {
            DType::F16 => self.apply(ToF16, &[x]),
            DType::BF16 => self.apply(ToBf16, &[x]),
            _ => x,
        }
    }

    pub fn plus(&mut self, x: Id, term: i32) -> Id {
        if term == 0 { x } else { self.with_constant(IntAdd, x, term) }
    }

    pub fn saturate(&mut self, dtype: DType, x: Id) -> Id {
        let (min, max) = dtype.range();
        if dtype == DType::I32 { x } else { self.apply(IntClamp(min as i32, max as i32), &[x]) }
    }

    fn wrap(&mut self, dtype: DType, x: Id) -> Id {
        if dtype == DType::I32 { x } else { self.apply(Wrap(dtype.bits()), &[x]) }
    }

    fn unsigned(&mut self, dtype: DType, x: Id) -> Id {
        if dtype == DType::I32 { x } else { self.with_constant(And, x, (1 << dtype.bits()) - 1) }
    }

    /// Computes an elementwise node, or gives `None` if only its reference kernel can.
    pub fn operator(&mut self, graph: &Graph, node: &Node, operands: &[Id]) -> Option<Id> {
        let Op::Tosa(op) = &node.op else { return None };
        let (from, to) = (graph.ty(node.operands[0]).dtype, node.results[0].dtype);
        let setting = |position| setting(graph, node, position).map(Scalar::float);
        let decoded: Vec<_> = operands.iter().map(|&operand| self.decode(from, operand)).collect();
        let x = decoded[0];
        let result = match op.code {
            Opcode::Select => return Some(self.apply(Select, operands)),
            Opcode::Mul if setting(2)? != 0.0 => {
                let shift = Some(setting(2)? as i32).filter(|shift| (1..=63).contains(shift));
                self.shifted_product(x, decoded[1], shift.filter(|_| from == DType::I32)?)
            }
            Opcode::IntDiv => {
                let divisor = graph
                    .constant(node.operands[1])
                    .filter(|all| all.all(|each| each.int() != 0))?;
                match divisor.uniform().map(|divisor| divisor.int() as i32) {
                    Some(divisor @ 1..) => self.quotient(x, divisor),
                    _ => self.apply(IntDiv, &decoded),
                }
            }
            Opcode::Negate if from.is_float() => {
                setting(1).zip(setting(2))?;
                self.with_constant(Xor, x, i32::MIN)
            }
            Opcode::Negate => {
                let zero_points = self.constant((setting(1)? + setting(2)?) as i32);
                let negated = self.apply(IntSub, &[zero_points, x]);
                self.saturate(to, negated)
            }
            Opcode::Table if from == DType::I8 => {
                let entries = graph.constant(node.operands[1])?.tensor().ints();
                let entries: &[i64; 256] = entries.first_chunk()?;
                self.push(
                    InstructionKind::Lookup(Box::new(std::array::from_fn(|i| {
                        entries[i ^ 128] as i32
                    }))),
                    &[x],
                )
            }
            Opcode::Table => {
                self.interpolated(&graph.constant(node.operands[1])?.tensor().ints(), x)?
            }
            Opcode::Rescale => self.rescale(graph, node, op, operands)?,
            Opcode::Cast => self.cast(from, to, x)?,
            _ if from.is_float() => self.float(op, &decoded)?,
            _ => self.integer(op, from, &decoded)?,
        };
        Some(self.encode(to, result))
    }

    /// MUL with a shift, which rounds ties up.
    fn shifted_product(&mut self, a: Id, b: Id, shift: i32) -> Id {
        let scaling = Scaling {
            double_round: false,
            has_long_shifts: false,
            min: i32::MIN,
            max: i32::MAX,
            zero_point: 0,
        };
        let amount = self.constant(shift);
        let scaled = self.apply(Rescale(scaling), &[a, b, amount]);
        if shift < 32 {
            return scaled;
        }
        // The square of the least integer is one more than that instruction can hold.
        let greater = self.apply(Join(Reducer::IntMax), &[a, b]);
        let is_square = self.with_constant(IntEqual, greater, i32::MIN);
        let square = self.constant((((1i64 << 62 >> (shift - 1)) + 1) >> 1) as i32);
        self.apply(Select, &[is_square, square, scaled])
    }

    /// Truncates. A product with the reciprocal is at most one off, which the remainder shows.
    fn quotient(&mut self, x: Id, divisor: i32) -> Id {
        if divisor == 1 {
            return x;
        }
        let shift = 31 + (divisor - 1).ilog2() as i32;
        let reciprocal = self.constant((((1i64 << shift) - 1) / i64::from(divisor)) as i32);
        let nearest = self.shifted_product(x, reciprocal, shift);
        let taken = self.with_constant(IntMul, nearest, divisor);
        let rest = self.apply(IntSub, &[x, taken]);
        // Rounding went away from zero if it left a rest of the other sign.
        let sign = self.with_constant(ShiftRight, x, 31);
        let sign = self.with_constant(Or, sign, 1);
        let rest = self.apply(IntMul, &[rest, sign]);
        let (over, under) = (
            self.with_constant(ShiftRight, rest, 31),
            self.with_constant(IntGreaterEqual, rest, divisor),
        );
        let error = self.apply(IntAdd, &[over, under]);
        let error = self.apply(IntMul, &[error, sign]);
        self.apply(IntAdd, &[nearest, error])
    }

    /// A TABLE of i16. One lane holds an entry and its slope, and each sign has 256 of those.
    fn interpolated(&mut self, entries: &[i64], x: Id) -> Option<Id> {
        let packed = |pair: &[i64]| {
            Some((pair[0] as i32) << 16 | i32::from(i16::try_from(pair[1] - pair[0]).ok()? as u16))
        };
        let packed: Vec<_> = entries.windows(2).map(packed).collect::<Option<_>>()?;
        let index = self.with_constant(ShiftRight, x, 7);
        let mut half =
            |entries: &[i32; 256]| self.push(InstructionKind::Lookup(Box::new(*entries)), &[index]);
        let (below, above) = (half(packed.first_chunk()?), half(packed.last_chunk()?));
        let is_negative = self.with_constant(ShiftRight, x, 31);
        let both = self.apply(Select, &[is_negative, below, above]);
        let (entry, slope) =
            (self.with_constant(ShiftRight, both, 16), self.apply(Wrap(16), &[both]));
        let (start, fraction) =
            (self.with_constant(IntMul, entry, 128), self.with_constant(And, x, 127));
        let rise = self.apply(IntMul, &[slope, fraction]);
        Some(self.apply(IntAdd, &[start, rise]))
    }

    fn float(&mut self, op: &TosaOp, x: &[Id]) -> Option<Id> {
        let operation = match op.code {
            Opcode::Abs => return Some(self.with_constant(And, x[0], i32::MAX)),
            Opcode::Clamp => {
                let [min, max] = ["min_val", "max_val"].map(|name| op.element(name).float() as f32);
                let numbers = match op.ignores_nan() {
                    true => self.with_constant(
                        Join(Reducer::MaxIgnoringNan),
                        x[0],
                        min.to_bits() as i32,
                    ),
                    false => x[0],
                };
                return Some(self.apply(Clamp(min, max), &[numbers]));
            }
            Opcode::Add => Add,
            Opcode::Sub => Sub,
            Opcode::Mul => Mul,
            Opcode::Pow => Pow,
            Opcode::Equal => Equal,
            Opcode::Greater => Greater,
            Opcode::GreaterEqual => GreaterEqual,
            Opcode::Ceil => Ceil,
            Opcode::Floor => Floor,
            Opcode::Reciprocal => Reciprocal,
            Opcode::Rsqrt => Rsqrt,
            Opcode::Exp => Exp,
            Opcode::Log => Log,
            Opcode::Sigmoid => Sigmoid,
            Opcode::Tanh => Tanh,
            Opcode::Erf => Erf,
            Opcode::Sin => Sin,
            Opcode::Cos => Cos,
            _ => Join(reducer(op, DType::F32)?),
        };
        Some(self.apply(operation, x))
    }

    fn integer(&mut self, op: &TosaOp, dtype: DType, x: &[Id]) -> Option<Id> {
        let operation = match op.code {
            Opcode::LogicalNot => return Some(self.with_constant(Xor, x[0], 1)),
            Opcode::BitwiseNot => return Some(self.with_constant(Xor, x[0], -1)),
            Opcode::LogicalLeftShift => {
                let shifted = self.apply(ShiftLeft, x);
                return Some(self.wrap(dtype, shifted));
            }
            Opcode::LogicalRightShift => {
                let bits = self.unsigned(dtype, x[0]);
                let shifted = self.apply(ShiftRightLogical, &[bits, x[1]]);
                return Some(self.wrap(dtype, shifted));
            }
            Opcode::ArithmeticRightShift if op.flag("round") => {
                // The last bit that is shifted out is added, which cannot overflow.
                let (fewer, any) = (self.plus(x[1], -1), self.with_constant(IntGreater, x[1], 0));
                let (shifted, nearly) =
                    (self.apply(ShiftRight, x), self.apply(ShiftRight, &[x[0], fewer]));
                let last = self.apply(And, &[nearly, any]);
                return Some(self.apply(IntAdd, &[shifted, last]));
            }
            Opcode::ArithmeticRightShift => ShiftRight,
            Opcode::Clamp => {
                IntClamp(op.element("min_val").int() as i32, op.element("max_val").int() as i32)
            }
            Opcode::Abs => IntAbs,
            Opcode::Clz => Clz,
            Opcode::Add => IntAdd,
            Opcode::Sub => IntSub,
            Opcode::Mul => IntMul,
            Opcode::Equal => IntEqual,
            Opcode::Greater => IntGreater,
            Opcode::GreaterEqual => IntGreaterEqual,
            Opcode::BitwiseAnd | Opcode::LogicalAnd => And,
            Opcode::BitwiseOr | Opcode::LogicalOr => Or,
            Opcode::BitwiseXor | Opcode::LogicalXor => Xor,
            _ => Join(reducer(op, dtype)?),
        };
        Some(self.apply(operation, x))
    }

    fn cast(&mut self, from: DType, to: DType, x: Id) -> Option<Id> {
        Some(match (from.is_float(), to.is_float()) {
            // Going through f32 would round twice.
            _ if (from, to) == (DType::I32, DType::BF16) => return None,
            (true, true) => x,
            (false, true) => self.apply(ToFloat, &[x]),
            (true, false) => {
                let rounded = self.apply(ToInt, &[x]);
                self.saturate(to, rounded)
            }
            _ if to == DType::Bool => {
                let is_zero = self.with_constant(IntEqual, x, 0);
                self.with_constant(Xor, is_zero, 1)
            }
            _ if to.bits() < from.bits() => self.wrap(to, x),
            _ => x,
        })
    }

    fn rescale(&mut self, graph: &Graph, node: &Node, op: &TosaOp, x: &[Id]) -> Option<Id> {
        let all = |position: usize, test: fn(i128) -> bool| {
            graph
                .constant(node.operands[position])
                .is_some_and(|values| values.all(|value| test(value.int())))
        };
        if !all(1, |multiplier| multiplier >= 0) || !all(2, |shift| (2..=62).contains(&shift)) {
            return None;
        }
        let (from, to) = (graph.ty(node.operands[0]).dtype, node.results[0].dtype);
        let (read, written) =
            (with_flag(from, op.flag("input_unsigned")), with_flag(to, op.flag("output_unsigned")));
        let input_zp = setting(graph, node, 3)?.cast(read).int() as i32;
        let zero_point = setting(graph, node, 4)?.cast(written).int() as i32;
        let value = if read == from { x[0] } else { self.unsigned(from, x[0]) };
        let value = self.plus(value, -input_zp);
        let single =
            |position: usize| Some(graph.constant(node.operands[position])?.uniform()?.int());
        if let (DType::I8, DType::I32, Some(multiplier), Some(shift @ 10..=22)) =
            (from, to, single(1), single(2))
        {
            return Some(self.scale_up(value, multiplier as i32, shift as i32));
        }
        let [min, max] = <[i128; 2]>::from(written.range()).map(|bound| bound as i32 - zero_point);
        let double_round = op.choice("rounding_mode") == choice::DOUBLE_ROUND;
        let has_long_shifts = all(2, |shift| shift > 31);
        let scaling = Scaling { double_round, has_long_shifts, min, max, zero_point };
        let scaled = self.apply(Rescale(scaling), &[value, x[1], x[2]]);
        Some(if written == to { scaled } else { self.wrap(to, scaled) })
    }

    /// RESCALE of a 9-bit value to i32, as before an addition. That has no zero point, and so short
    /// a shift rounds only once. Split at a shift from 10 to 22, the multiplier has two parts of at
    /// most 22 bits, so both products fit a lane.
    fn scale_up(&mut self, x: Id, multiplier: i32, shift: i32) -> Id {
        let fraction = self.with_constant(IntMul, x, multiplier & ((1 << shift) - 1));
        let fraction = self.plus(fraction, 1 << (shift - 1));
        let rounded = self.with_constant(ShiftRight, fraction, shift);
        let whole = self.with_constant(IntMul, x, multiplier >> shift);
        self.apply(IntAdd, &[whole, rounded])
    }
}
