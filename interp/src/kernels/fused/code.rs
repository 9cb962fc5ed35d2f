//! What a fused program is compiled to.
#![deny(unsafe_code)]

use super::operation::Operation;
use super::reducer::Reducer;

/// One step of the machine, which works on one block of values.
#[repr(u8)]
pub enum Code {
    /// Replaces the block.
    Take {
        slot: usize,
    },
    /// Copies the block to a slot.
    Spill {
        slot: usize,
    },
    Store {
        stream: usize,
    },
    /// The block is the first operand, and is replaced by the result. Any others are in these slots.
    Apply(Operation, [usize; 2]),
    /// Indexed by each lane's low byte.
    Lookup(Box<[i32; 256]>),
    /// The same, for a table whose entries are bytes.
    LookupByte(Box<[i8; 256]>),
}

/// Where a value is between stages.
#[derive(Clone, Copy)]
pub enum Location {
    Input(usize),
    Tile,
    Output,
    /// A temporary with a lane for each element of the tile.
    Elements {
        temporary: usize,
    },
    /// A temporary with a lane for each row of the tile.
    Rows {
        temporary: usize,
    },
}

/// Joins each row of `from`, which has dense lanes, into one lane of `to`.
#[derive(Clone, Copy)]
pub struct RowReduction {
    pub reducer: Reducer,
    pub from: Location,
    pub to: Location,
}

/// Its code names only streams in `streams` and slots below `slots`, and each slot is filled before
/// it is read. It stores only to the output and to temporaries.
#[derive(Default)]
pub struct Stage {
    /// They come before the code.
    pub reductions: Vec<RowReduction>,
    /// Slots that hold one lane throughout, each with that lane.
    pub constants: Vec<(usize, i32)>,
    /// Slots that hold each block's part of a stream before the code starts, each with that stream.
    pub fetches: Vec<(usize, usize)>,
    pub code: Vec<Code>,
    pub streams: Vec<Location>,
    pub slots: usize,
}

/// The stages name only temporaries below `temporaries`.
pub struct Stages {
    pub stages: Vec<Stage>,
    pub temporaries: usize,
}

/// Stages take turns: one computes a value for each row of a tile, and the next for each element.
pub fn is_for_rows(stage: usize) -> bool {
    stage.is_multiple_of(2)
}
