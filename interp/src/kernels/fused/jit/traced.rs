//! A vector whose arithmetic records instructions, and does not compute.
//!
//! Each method must do what that of `Avx512` in `simd/x86.rs` does. The tests compare the two.
#![deny(unsafe_code)]

use std::cell::RefCell;

use super::encode::{Opcode, opcodes::*};
use super::trace::{Computation, Instruction, Invariant, Layout, Operand, Trace};
use crate::kernels::fused::apply::{Operands, apply};
use crate::kernels::fused::code::{Code, Stage};
use crate::kernels::simd::Arithmetic;

/// Compiling takes quadratic time in places, and longer code would not stay in the cache.
const MOST_CODES: usize = 256;

thread_local! {
    /// [`Arithmetic`] has no argument through which to reach it.
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// `None` if the stage works lane by lane anywhere. `layouts` are those of its streams.
pub fn trace_of(stage: &Stage, layouts: &[Layout]) -> Option<Trace> {
    let outcome = (stage.code.len() <= MOST_CODES).then(|| record(stage, layouts));
    let trace = TRACE.take();
    outcome.flatten().map(|()| trace)
}

/// Does what the interpreter does, but loads a stream only where it is first read.
fn record(stage: &Stage, layouts: &[Layout]) -> Option<()> {
    let mut slots = vec![None; stage.slots];
    for &(slot, lane) in &stage.constants {
        slots[slot] = Some(Traced::int(lane));
    }
    let slots = RefCell::new(slots);
    let read = |slot: usize| {
        let fetch = || stage.fetches.iter().find(|fetch| fetch.0 == slot);
        let held = &mut slots.borrow_mut()[slot];
        *held = held.or_else(|| fetch().map(|&(_, stream)| Traced::load(stream, layouts[stream])));
        *held
    };
    let mut block = None;
    for code in &stage.code {
        match *code {
            Code::Take { slot } => block = read(slot),
            Code::Spill { slot } => slots.borrow_mut()[slot] = block,
            Code::Store { stream } if !layouts[stream].is_uniform => {
                push(Instruction::Store { stream, value: block?.operand() });
            }
            Code::Apply(ref operation, others) => {
                let operand =
                    |index: usize| if index == 0 { block } else { read(others[index - 1]) };
                block = apply(operation, TracedOperands(&operand));
            }
            Code::LookupByte(ref table) => block = Some(block?.lookup_byte(table)),
            Code::Store { .. } | Code::Lookup(_) => return None,
        }
        block?;
    }
    Some(())
}

/// Gives an operand by its position.
struct TracedOperands<'a>(&'a dyn Fn(usize) -> Option<Traced>);

impl Operands for TracedOperands<'_> {
    type Lanes = Traced;
    type LongLanes = Traced;
    type Result = Option<Traced>;

    fn map<const N: usize>(self, each: impl Fn([Traced; N]) -> Traced) -> Option<Traced> {
        let operands: Vec<_> = (0..N).map(self.0).collect::<Option<_>>()?;
        Some(each(operands.try_into().ok()?))
    }

    fn map_long<const N: usize>(self, each: impl Fn([Traced; N]) -> Traced) -> Option<Traced> {
        self.map(each)
    }

    fn map_scalars<const N: usize>(self, _: impl Fn([i32; N]) -> i32) -> Option<Traced> {
        None
    }
}

#[derive(Clone, Copy)]
enum Traced {
    /// It is kept apart, so that what a definition does to a constant shift costs nothing.
    Constant(i32),
    Operand(Operand),
}

#[derive(Clone, Copy)]
enum TracedMask {
    Constant(bool),
    Operand(Operand),
}

fn push(instruction: Instruction) -> Operand {
    TRACE.with_borrow_mut(|trace| trace.push(instruction))
}

impl Traced {
    fn operand(self) -> Operand {
        match self {
            Traced::Constant(lane) => {
                Traced::wide(i64::from(lane) << 32 | i64::from(lane as u32)).operand()
            }
            Traced::Operand(operand) => operand,
        }
    }

    /// A constant for the instructions that take lanes of 64 bits.
    fn wide(bits: i64) -> Traced {
        Traced::Operand(Operand::Invariant(TRACE.with_borrow_mut(|trace| trace.splat(bits))))
    }

    fn load(stream: usize, layout: Layout) -> Traced {
        let repeated = Traced::Operand(Operand::Invariant(Invariant::Row { stream }));
        match layout {
            Layout { is_uniform: false, .. } => Traced::Operand(push(Instruction::Load { stream })),
            Layout { size: 4, .. } => repeated,
            Layout { size, .. } => repeated.shift_right(Traced::int(32 - 8 * size as i32)),
        }
    }

    fn computation(self, opcode: Opcode) -> Computation {
        Computation { opcode, overwritten: None, first: None, second: self.operand(), mask: None }
    }

    fn unary(self, opcode: Opcode) -> Traced {
        Traced::Operand(push(Instruction::Compute(self.computation(opcode))))
    }

    fn binary(self, opcode: Opcode, other: Traced) -> Traced {
        let first = Some(self.operand());
        Traced::Operand(push(Instruction::Compute(Computation {
            first,
            ..other.computation(opcode)
        })))
    }

    /// The instruction overwrites `self`.
    fn ternary(self, opcode: Opcode, first: Traced, second: Traced) -> Traced {
        let (overwritten, first) = (Some(self.operand()), Some(first.operand()));
        let computation = Computation { overwritten, first, ..second.computation(opcode) };
        Traced::Operand(push(Instruction::Compute(computation)))
    }

    fn compare(self, opcode: Opcode, other: Traced) -> TracedMask {
        TracedMask::Operand(self.binary(opcode, other).operand())
    }

    fn folded(self, opcode: Opcode, other: Traced, fold: fn(i32, i32) -> i32) -> Traced {
        match (self, other) {
            (Traced::Constant(a), Traced::Constant(b)) => Traced::Constant(fold(a, b)),
            _ => self.binary(opcode, other),
        }
    }

    /// Each lane changes places with its neighbour.
    fn swapped(self) -> Traced {
        match self {
            Traced::Constant(_) => self,
            Traced::Operand(_) => self.unary(SWAP_PAIRS),
        }
    }

    /// The even lanes of `self`, and the odd ones of `other`.
    fn interleaved(self, other: Traced) -> Traced {
        other.ternary(SELECT_BITS, self, Traced::wide(u32::MAX.into()))
    }

    /// Of the even lanes, as 64 bits each.
    fn wide_product(self, multiplier: Traced, addend: Option<Traced>) -> Traced {
        let product = self.binary(VPMULDQ, multiplier);
        addend.map_or(product, |addend| product.binary(VPADDQ, addend))
    }

    /// [`Arithmetic::fixed_point`] of the even lanes, with `nudge` added to each product.
    fn even_fixed_point(
        self,
        multiplier: Traced,
        shift_less_one: Traced,
        nudge: Option<Traced>,
    ) -> Traced {
        let one = Traced::wide(1);
        let product =
            self.wide_product(multiplier, nudge.map(|nudge| nudge.wide_product(one, None)));
        let doubled = product.binary(VPSRAVQ, shift_less_one.and(Traced::wide(63)));
        let rounded = doubled.binary(VPADDQ, one).binary(VPSRAVQ, one);
        rounded
            .binary(VPMINSQ, Traced::wide(i32::MAX.into()))
            .binary(VPMAXSQ, Traced::wide(i32::MIN.into()))
    }

    /// The signed byte of the table that each lane's low byte names. The table is read as 64 lanes.
    fn lookup_byte(self, table: &[i8; 256]) -> Traced {
        let part = |index: usize| {
            let vector = TRACE.with_borrow_mut(|trace| trace.vector(&table.as_chunks().0[index]));
            Traced::Operand(Operand::Invariant(vector))
        };
        let (int, index) = (Traced::int, self.shift_right(Traced::int(2)));
        let low = index.ternary(VPERMI2D, part(0), part(1));
        let high = index.ternary(VPERMI2D, part(2), part(3));
        let lane = Traced::select(self.compare(VPTESTMD, int(128)), high, low);
        let bits_above = self.shift_left(int(3)).binary(VPANDND, int(24));
        lane.shift_left(bits_above).shift_right(int(24))
    }
}

/// Declares methods that are one call of `self.how` with an opcode.
macro_rules! instructions {
    ($($name:ident($($other:ident)?) -> $result:ty = $how:ident($opcode:ident $(, $fold:expr)?);)+) => {$(
        fn $name(self $(, $other: Self)?) -> $result {
            self.$how($opcode $(, $other)? $(, $fold)?)
        }
    )+};
}

impl Arithmetic for Traced {
    type Mask = TracedMask;

    instructions! {
        add(other) -> Self = binary(VADDPS);
        sub(other) -> Self = binary(VSUBPS);
        mul(other) -> Self = binary(VMULPS);
        div(other) -> Self = binary(VDIVPS);
        sqrt() -> Self = unary(VSQRTPS);
        floor() -> Self = unary(ROUND_DOWN);
        ceil() -> Self = unary(ROUND_UP);
        scale(exponent) -> Self = binary(VSCALEFPS);
        if_greater(other) -> Self = binary(VMAXPS);
        if_less(other) -> Self = binary(VMINPS);
        less(other) -> TracedMask = compare(LESS);
        less_equal(other) -> TracedMask = compare(LESS_EQUAL);
        equal(other) -> TracedMask = compare(EQUAL);
        int_add(other) -> Self = binary(VPADDD);
        int_sub(other) -> Self = folded(VPSUBD, i32::wrapping_sub);
        int_mul(other) -> Self = binary(VPMULLD);
        int_max(other) -> Self = folded(VPMAXSD, i32::max);
        int_min(other) -> Self = binary(VPMINSD);
        int_less(other) -> TracedMask = compare(INT_LESS);
        and(other) -> Self = folded(VPANDD, |a, b| a & b);
        or(other) -> Self = binary(VPORD);
        xor(other) -> Self = binary(VPXORD);
        shift_left(amounts) -> Self = binary(VPSLLVD);
        shift_right(amounts) -> Self = binary(VPSRAVD);
        int_to_float() -> Self = unary(VCVTDQ2PS);
        round_to_int() -> Self = unary(VCVTPS2DQ);
    }

    fn int(value: i32) -> Self {
        Traced::Constant(value)
    }

    fn mul_add(self, factor: Self, term: Self) -> Self {
        // A constant would have to be copied to be overwritten.
        match self {
            Traced::Constant(_) => term.ternary(VFMADD231PS, self, factor),
            Traced::Operand(_) => self.ternary(VFMADD213PS, factor, term),
        }
    }

    fn int_equal(self, other: Self) -> TracedMask {
        match (self, other) {
            (Traced::Constant(a), Traced::Constant(b)) => TracedMask::Constant(a == b),
            _ => self.compare(INT_EQUAL, other),
        }
    }

    fn select(mask: TracedMask, yes: Self, no: Self) -> Self {
        match mask {
            TracedMask::Constant(true) => yes,
            TracedMask::Constant(false) => no,
            TracedMask::Operand(mask) => {
                let (first, mask) = (Some(no.operand()), Some(mask));
                Traced::Operand(push(Instruction::Compute(Computation {
                    first,
                    mask,
                    ..yes.computation(VBLENDMPS)
                })))
            }
        }
    }

    fn high_product(self, multiplier: Self, rounds: bool) -> Self {
        let half = rounds.then(|| Traced::wide(1 << 30));
        let even = self.wide_product(multiplier, half).binary(VPSRAVQ, Traced::wide(31));
        let odd = self.swapped().wide_product(multiplier.swapped(), half);
        even.interleaved(odd.binary(VPADDQ, odd))
    }

    fn fixed_point(self, multiplier: Self, shift: Self, double_round: bool) -> Self {
        let (int, less_one) = (Traced::int, shift.int_sub(Traced::int(1)));
        let nudge = double_round.then(|| {
            Traced::select(
                int(31).int_less(shift),
                self.and(int(i32::MIN)).or(int(1 << 30)),
                int(0),
            )
        });
        let even = self.even_fixed_point(multiplier, less_one, nudge);
        let odd = self.swapped().even_fixed_point(
            multiplier.swapped(),
            less_one.swapped(),
            nudge.map(Traced::swapped),
        );
        even.interleaved(odd.swapped())
    }
}
