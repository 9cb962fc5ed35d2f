//! Compiled code gives the interpreter's bits, and touches nothing outside its tile. The tests of the
//! plan compare both with the reference kernels. Without AVX-512, code is made here but not run.

use super::Compiled;
use super::routine::Routine;
use crate::kernels::fused::Operation::{self, *};
use crate::kernels::fused::assemble::{Statement, assemble};
use crate::kernels::fused::code::{Location, Stage};
use crate::kernels::fused::machine::Machine;
use crate::kernels::fused::stream::Stream;
use crate::kernels::fused::{FusedProgram, InstructionKind, Reducer, Scaling};
use crate::kernels::simd::{Isa, Vector, Vectorized};

const ROWS: usize = 3;
/// Wider than most tiles, so that what lies between their rows shows a stray store.
const PITCH: usize = 160;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as usize % bound
    }

    fn of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn int(&mut self) -> i32 {
        let (any, end) =
            (self.below(1 << 32) as i32, self.of(&[0, 1, -1, 31, 32, i32::MIN, i32::MAX]));
        let short = any >> self.below(32);
        self.of(&[any, end, short, short])
    }

    fn float(&mut self) -> i32 {
        let special = self.of(&[0.0, -0.0, 0.5, 2.5, 1e-40, 3e9, f32::INFINITY, f32::NAN]);
        let usual = (self.below(4001) as f32 - 2000.0) / self.of(&[8.0, 777.0]);
        self.of(&[special, usual, usual, usual]).to_bits() as i32
    }
}

type Draw = fn(&mut Random) -> i32;
const INT: Draw = Random::int;
const FLOAT: Draw = Random::float;

/// The elements of a stream, each in its size.
#[derive(Clone)]
struct Matrix {
    lanes: Vec<i32>,
    size: usize,
    step: isize,
}

impl Matrix {
    fn new(random: &mut Random, draw: Draw, size: usize, step: isize) -> Matrix {
        Matrix { lanes: (0..ROWS * PITCH).map(|_| draw(random)).collect(), size, step }
    }

    fn stream(&mut self) -> Stream {
        let Matrix { size, step, .. } = *self;
        Stream {
            start: self.lanes.as_mut_ptr().cast(),
            size,
            pitch: PITCH as isize,
            step,
            is_padded: false,
        }
    }
}

struct Case {
    program: FusedProgram<Matrix>,
    output: Matrix,
    columns: usize,
    /// A NaN may then have any payload.
    gives_floats: bool,
}

impl Case {
    fn stage(&self) -> Stage {
        let instructions = &self.program.instructions;
        let location = |kind: &InstructionKind| match *kind {
            InstructionKind::Load(input) => Some(Location::Input(input)),
            _ => None,
        };
        let locations: Vec<_> = instructions.iter().map(|each| location(&each.kind)).collect();
        let computed = (0..instructions.len()).filter(|&id| !instructions[id].operands.is_empty());
        let store = Statement::Store(instructions.len() - 1, Location::Output);
        let statements: Vec<_> = computed.map(Statement::Compute).chain([store]).collect();
        assemble(instructions, &locations, &statements)
    }

    fn streams(&mut self, stage: &Stage, output: &mut Matrix) -> Vec<Stream> {
        let stream = |location: &Location| match *location {
            Location::Input(input) => self.program.inputs[input].stream(),
            _ => output.stream(),
        };
        stage.streams.iter().map(stream).collect()
    }
}

/// Tells whether the case was compiled.
impl Vectorized for Case {
    type Output = bool;

    fn run<V: Vector>(mut self) -> bool {
        let (stage, shape) = (self.stage(), [ROWS, self.columns]);
        let (mut found, mut expected) = (self.output.clone(), self.output.clone());
        let (mut streams, others) =
            (self.streams(&stage, &mut found), self.streams(&stage, &mut expected));
        let Some(routine) = Routine::new(&stage, &streams) else { return false };
        if V::IS_AVX512 {
            // SAFETY: the processor has AVX-512, and each matrix holds the tile.
            unsafe {
                routine.run(&mut streams, shape);
                Machine::default().run::<V>(&stage, &others, shape);
            }
            let is_nan = |lane: i32| self.gives_floats && f32::from_bits(lane as u32).is_nan();
            for (index, (&a, &b)) in found.lanes.iter().zip(&expected.lanes).enumerate() {
                let program = &self.program.instructions;
                assert!(
                    a == b || is_nan(a) && is_nan(b),
                    "{a:#x} for {b:#x} at {index}: {program:?}"
                );
            }
        }
        true
    }
}

/// A constant, a row's one element, or an element for each column.
fn operand(
    program: &mut FusedProgram<Matrix>,
    random: &mut Random,
    draw: Draw,
    size: usize,
) -> usize {
    match random.below(4) {
        0 => program.constant(draw(random)),
        kind => program.load(Matrix::new(random, draw, size, isize::from(kind > 1))),
    }
}

fn is_compiled(
    program: FusedProgram<Matrix>,
    random: &mut Random,
    size: usize,
    gives_floats: bool,
) -> bool {
    let columns = random.of(&[1, 15, 16, 17, 31, 32, 47, 48, 63, 64, 65, 100, 150, PITCH]);
    Isa::best().dispatch(Case {
        program,
        output: Matrix::new(random, INT, size, 1),
        columns,
        gives_floats,
    })
}

const OF_TWO_FLOATS: [Operation; 8] = [
    Add,
    Sub,
    SubFrom,
    Mul,
    Join(Reducer::Max),
    Join(Reducer::Min),
    Join(Reducer::MaxIgnoringNan),
    Join(Reducer::MinIgnoringNan),
];
const OF_ONE_FLOAT: [Operation; 10] =
    [Clamp(-1.0, 6.0), Ceil, Floor, Reciprocal, Rsqrt, Exp, Log, Sigmoid, Tanh, Erf];
const OF_TWO_INTS: [Operation; 14] = [
    IntAdd,
    IntSub,
    IntMul,
    IntEqual,
    IntGreater,
    IntGreaterEqual,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightLogical,
    Join(Reducer::IntMax),
    Join(Reducer::IntMin),
];
const OF_ONE_INT: [Operation; 3] = [IntAbs, IntClamp(-300, 70_000), Wrap(8)];

#[test]
fn each_operation_on_each_kind_of_operand() {
    let multiplier: Draw = |random| random.int() & i32::MAX;
    let [shift, long_shift]: [Draw; 2] =
        [|random| 1 + random.below(63) as i32, |random| 32 + random.below(32) as i32];
    let rescale = |double_round, has_long_shifts| {
        Rescale(Scaling {
            double_round,
            has_long_shifts,
            min: i32::MIN + 9,
            max: i32::MAX,
            zero_point: -9,
        })
    };
    let families: [(&[Operation], &[Draw], bool); _] = [
        (&OF_TWO_FLOATS, &[FLOAT, FLOAT], true),
        (&OF_ONE_FLOAT, &[FLOAT], true),
        (&[Equal, Greater, GreaterEqual], &[FLOAT, FLOAT], false),
        (&[ToInt, ToF16, ToBf16], &[FLOAT], false),
        (&[ToFloat, FromF16], &[INT], true),
        (&OF_TWO_INTS, &[INT, INT], false),
        (&OF_ONE_INT, &[INT], false),
        (&[Select], &[|random| random.below(2) as i32, INT, INT], false),
        (&[rescale(false, false), rescale(true, false)], &[INT, multiplier, shift], false),
        (&[rescale(false, true), rescale(true, true)], &[INT, multiplier, long_shift], false),
    ];
    let random = &mut Random(1);
    for (operations, draws, gives_floats) in families {
        for operation in operations.iter().flat_map(|&operation| [operation; 30]) {
            let mut program = FusedProgram::default();
            let operands: Vec<_> =
                draws.iter().map(|&draw| operand(&mut program, random, draw, 4)).collect();
            program.apply(operation, &operands);
            assert!(is_compiled(program, random, 4, gives_floats), "{operation:?}");
        }
    }
}

/// Long ones run out of registers for their constants, and are unrolled less.
#[test]
fn random_programs_on_elements_of_each_size() {
    let (random, mut compiled) = (&mut Random(2), 0);
    for case in 0..600 {
        let is_float = case % 2 == 0;
        let (draw, sizes, unary, binary): (_, &[usize], &[Operation], &[Operation]) = match is_float
        {
            true => (FLOAT, &[4], &OF_ONE_FLOAT, &OF_TWO_FLOATS),
            false => (INT, &[1, 2, 4], &OF_ONE_INT, &OF_TWO_INTS),
        };
        let (mut program, mut open) = (FusedProgram::default(), vec![]);
        for _ in 0..1 + random.below(30) {
            let size = random.of(sizes);
            let mut value = operand(&mut program, random, draw, size);
            let earlier = random.below(value + 1);
            value = match random.below(4) {
                0 if !is_float => {
                    let table = std::array::from_fn(|_| random.below(256) as i32 - 128);
                    program.push(InstructionKind::Lookup(Box::new(table)), &[value])
                }
                0 | 1 => program.apply(random.of(unary), &[value]),
                _ => program.apply(random.of(binary), &[value, earlier]),
            };
            open.push(value);
        }
        // Every value is needed to the end, and none is lost in a sum of NaN.
        let join = if is_float { Join(Reducer::MaxIgnoringNan) } else { Xor };
        open.into_iter().reduce(|a, b| program.apply(join, &[a, b]));
        let size = random.of(sizes);
        compiled += usize::from(is_compiled(program, random, size, is_float));
    }
    assert!((400..600).contains(&compiled), "{compiled}");
}

#[test]
fn scalar_functions_and_scattered_streams_are_left_to_the_interpreter() {
    let random = &mut Random(3);
    for (operation, step, expected) in [(Exp, 1, true), (Sin, 1, false), (Exp, 2, false)] {
        let mut program = FusedProgram::default();
        let x = program.load(Matrix::new(random, FLOAT, 4, step));
        program.apply(operation, &[x]);
        assert_eq!(is_compiled(program, random, 4, true), expected);
    }
}

#[test]
fn a_stage_is_compiled_once_it_is_warm_and_serves_only_streams_of_its_kind() {
    let (random, mut program) = (&mut Random(4), FusedProgram::default());
    let x = program.load(Matrix::new(random, FLOAT, 4, 1));
    program.apply(Exp, &[x]);
    let mut output = Matrix::new(random, INT, 4, 1);
    let mut case = Case { program, output: output.clone(), columns: 100, gives_floats: true };
    let (stage, compiled) = (case.stage(), Compiled::after(2_500));
    let mut streams = case.streams(&stage, &mut output);
    let is_compiled = [(); 4].map(|()| compiled.routine(&stage, &streams, [10, 100]).is_some());
    assert_eq!(is_compiled, [false, true, true, true]);
    streams[0].size = 2;
    assert!(compiled.routine(&stage, &streams, [10, 100]).is_none());
}

/// Reading or writing past the last element would stop the process.
#[cfg(target_os = "linux")]
#[test]
fn rows_in_any_order_may_end_at_the_end_of_memory() {
    struct AtTheEnd;
    impl Vectorized for AtTheEnd {
        type Output = ();
        fn run<V: Vector>(self) {
            /// A whole number of pages on any system.
            const ROOM: usize = 1 << 16;
            let mut maps = [(); 2].map(|()| memmap2::MmapMut::map_anon(2 * ROOM).unwrap());
            let ends = maps.each_mut().map(|map| map.as_mut_ptr().wrapping_add(ROOM));
            for end in ends {
                // SAFETY: nothing else uses the second half of the map.
                assert_eq!(unsafe { libc::mprotect(end.cast(), ROOM, libc::PROT_NONE) }, 0);
            }
            let (random, mut program) = (&mut Random(5), FusedProgram::default());
            let x = program.load(Matrix::new(random, INT, 4, 1));
            program.with_constant(Xor, x, -1);
            let output = Matrix::new(random, INT, 4, 1);
            let stage = Case { program, output, columns: 0, gives_floats: false }.stage();
            for (size, columns) in
                [1, 2, 4].into_iter().flat_map(|size| (1..70).map(move |columns| (size, columns)))
            {
                // The input is one row for all, and the output's rows run backwards.
                let (bytes, pitches) = (size * columns, [0, -(columns as isize)]);
                let mut streams = [0, 1].map(|index| Stream {
                    start: ends[index].wrapping_sub(bytes),
                    size,
                    pitch: pitches[index],
                    step: 1,
                    is_padded: false,
                });
                let routine = Routine::new(&stage, &streams).unwrap();
                if V::IS_AVX512 {
                    // SAFETY: the processor has AVX-512, and the rows are in the first half of each map.
                    let written = unsafe {
                        ends[1].sub(ROOM).write_bytes(0, ROOM);
                        routine.run(&mut streams, [ROWS, columns]);
                        std::slice::from_raw_parts(ends[1].sub(ROWS * bytes + 1), ROWS * bytes + 1)
                    };
                    assert!(written[0] == 0 && written[1..].iter().all(|&byte| byte == u8::MAX));
                }
            }
        }
    }
    Isa::best().dispatch(AtTheEnd);
}
