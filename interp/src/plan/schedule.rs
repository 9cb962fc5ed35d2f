//! What a plan consists of: buffers, and the steps that read and write them.
//!
//! Each element of a buffer is written once, but for bands and scatters. Of the processor,
//! it matters here only whether it has dot products of bytes.

use tosalize_dialects::{Constant, DType, Dim, Guard, Node, Origin, Type};

use super::loop_state::Changes;
use super::symbolic_place::SymbolicPlace;
use crate::kernels::fused::FusedProgram;
use crate::kernels::product::{ByteTerms, Levels};
use crate::kernels::window::Combine;

#[derive(Default)]
pub struct Schedule {
    /// The graph's inputs come first.
    pub buffers: Vec<Buffer>,
    /// The steps that read only constants. They run when the plan is made.
    pub setup: Vec<Step>,
    pub steps: Vec<Step>,
    /// Each is all of a buffer, in order.
    pub outputs: Vec<SymbolicPlace>,
    pub guards: Vec<Guard>,
}

/// How a plan is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Whole,
    /// Again and again in the same memory, as a [turn](super::loop_state::turn) of a loop. This many
    /// of its first outputs change places with inputs, so each has a buffer of its own.
    Turn {
        replaced: usize,
    },
}

pub struct Buffer {
    pub ty: Type,
    pub storage: Storage,
}

#[derive(PartialEq)]
pub enum Storage {
    Input,
    Constant(Constant),
    /// Written by the setup, and kept for the runs.
    Prepared,
    /// Exists from its first write to its last read.
    Temporary,
    /// Exists within one step, a few rows at a time.
    Band,
    /// The very tensor that a call returns, which is not copied. It lasts until the run ends.
    Returned,
    /// Handed to the caller.
    Result,
}

pub struct Step {
    pub work: Work,
    pub kind: StepKind,
    pub origin: Origin,
}

/// The operator or the kernel that takes most of a step's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    ArgMax,
    Attention,
    ControlFlow,
    Conv2d,
    Conv3d,
    Copy,
    Depthwise,
    Expansion,
    Gather,
    Loop,
    MatMul,
    Pack,
    Pool,
    Reduce,
    Reference,
    Scatter,
    TransposeConv2d,
}

pub enum Work {
    Copy {
        from: SymbolicPlace,
        to: SymbolicPlace,
    },
    Gather {
        values: SymbolicPlace,
        indices: SymbolicPlace,
        output: SymbolicPlace,
    },
    /// Lays `[batch, depth, columns]` out as the right side of a product.
    Pack {
        from: SymbolicPlace,
        to: SymbolicPlace,
    },
    Loop(Box<Loop>),
    /// A product, a loop and a product, which pass their rows on through a [`Storage::Band`].
    Attention(Box<[Loop; 3]>),
    /// A convolution and a window, which do the same with their lines.
    Expansion(Box<[Loop; 2]>),
    Call(Box<Call>),
}

/// A fused program. Its inputs and its output all have the shape of the loops.
pub struct Loop {
    pub head: Option<Head>,
    pub program: FusedProgram<SymbolicPlace>,
    pub output: SymbolicPlace,
    /// Whether the last axis has to stay as it is, for the head or for a reduction.
    pub by_rows: bool,
}

/// Computes the tile that a program starts from, with a row for each pixel.
pub enum Head {
    Product {
        input: SymbolicPlace,
        window: [SymbolicSlide; 3],
        weights: SymbolicPlace,
        /// The weights again, for Winograd's algorithm.
        winograd: Option<SymbolicPlace>,
        /// If the input is of bytes.
        bytes: Option<ByteTerms<SymbolicPlace>>,
    },
    /// A product of `[rows, depth]` with codes of this many bits. Its weights are in panels.
    BlockProduct {
        input: SymbolicPlace,
        bits: u32,
        codes: SymbolicPlace,
        scales: SymbolicPlace,
        levels: Levels<SymbolicPlace>,
    },
    /// A product of `[batch, rows, depth]` with `[batch, depth, columns]`, which is not packed.
    InPlaceProduct { left: SymbolicPlace, right: SymbolicPlace },
    Window {
        input: SymbolicPlace,
        window: [SymbolicSlide; 2],
        zero_point: i32,
        combine: Combine<SymbolicPlace>,
    },
}

/// A [`Slide`](crate::kernels::slide::Slide) before the symbols have values.
#[derive(Clone, Copy, PartialEq)]
pub struct SymbolicSlide {
    pub taps: Dim,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input. It is negative if the first inputs are skipped.
    pub before: Dim,
    pub outputs: Dim,
}

/// An operator that takes and returns whole tensors.
pub struct Call {
    pub callee: Callee,
    pub operands: Vec<SymbolicPlace>,
    pub results: Vec<SymbolicPlace>,
}

#[derive(Clone)]
pub enum Callee {
    Reference(Box<Node>),
    /// Puts an i48 sum together from those of digits with this many bits.
    JoinDigits(u32),
    /// A RESCALE from i48 to this type.
    RescaleWide(DType),
    /// Stops a run if an element of its operand, a divisor, is zero.
    CheckDivisor,
    /// Writes rows into its result, which an earlier step has filled. It takes a SCATTER's indices
    /// and updates.
    WriteRows,
    /// A SCATTER whose result may come back as its operand in the next run.
    UpdateCache,
    /// Its two regions are the plan's from this number on, as are those of a loop.
    Conditional(usize),
    /// Those are its condition and its turn. Its results are the positions that change.
    Loop(usize, Changes),
}

impl Schedule {
    pub fn inputs(&self) -> impl Iterator<Item = &Type> {
        self.buffers.iter().take_while(|each| each.storage == Storage::Input).map(|each| &each.ty)
    }
}

impl SymbolicSlide {
    /// As [`Slide::has_no_gaps`](crate::kernels::slide::Slide::has_no_gaps), at any sizes.
    pub fn has_no_gaps(&self) -> bool {
        self.dilation == 1 && Dim::from(self.stride as i64).at_most(self.taps)
    }

    pub fn pointwise(outputs: Dim) -> SymbolicSlide {
        SymbolicSlide { taps: Dim::ONE, stride: 1, dilation: 1, before: Dim::ZERO, outputs }
    }
}

impl Loop {
    fn reads(&self) -> impl Iterator<Item = &SymbolicPlace> {
        let head = match &self.head {
            Some(Head::Product { input, weights, winograd, bytes, .. }) => {
                let terms = bytes.as_ref().map(|terms| &terms.column_terms);
                [input, weights].into_iter().chain(winograd).chain(terms).collect()
            }
            Some(Head::BlockProduct { input, codes, scales, levels, .. }) => match levels {
                Levels::ShiftedByBlock(zero_points) => vec![input, codes, scales, zero_points],
                Levels::Shifted(_) | Levels::Table(_) => vec![input, codes, scales],
            },
            Some(Head::InPlaceProduct { left, right }) => vec![left, right],
            Some(Head::Window {
                input,
                combine: Combine::Weighted(weights) | Combine::WeightedQuads(weights),
                ..
            }) => {
                vec![input, weights]
            }
            Some(Head::Window { input, .. }) => vec![input],
            None => vec![],
        };
        head.into_iter().chain(&self.program.inputs)
    }
}

impl Work {
    pub fn reads(&self) -> Vec<&SymbolicPlace> {
        match self {
            Work::Copy { from, .. } | Work::Pack { from, .. } => vec![from],
            Work::Gather { values, indices, .. } => vec![values, indices],
            Work::Call(call) => call.operands.iter().collect(),
            Work::Loop(fused) => fused.reads().collect(),
            Work::Attention(loops) => loops.iter().flat_map(Loop::reads).collect(),
            Work::Expansion(loops) => loops.iter().flat_map(Loop::reads).collect(),
        }
    }

    pub fn writes(&self) -> &[SymbolicPlace] {
        std::slice::from_ref(match self {
            Work::Copy { to, .. } | Work::Pack { to, .. } => to,
            Work::Gather { output, .. } => output,
            Work::Loop(fused) => &fused.output,
            Work::Attention(loops) => &loops[2].output,
            Work::Expansion(loops) => &loops[1].output,
            Work::Call(call) => return &call.results,
        })
    }

    pub fn buffers(&self) -> impl Iterator<Item = usize> {
        self.reads().into_iter().chain(self.writes()).map(|place| place.buffer)
    }
}
