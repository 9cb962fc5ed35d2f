//! The `.tosa` flatbuffer.

mod read;
mod write;

pub use read::read;
pub use write::write;

/// The largest flatbuffer. In a larger file, the data of tensors follows the flatbuffer.
pub const MOST_BYTES: usize = i32::MAX as usize;
const IDENTIFIER: &str = "TOSA";

pub fn has_identifier(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(IDENTIFIER.as_bytes())
}

/// The positions of the fields in the schema's tables.
mod field {
    pub mod graph {
        pub const VERSION: u16 = 0;
        pub const REGIONS: u16 = 1;
    }
    pub mod version {
        pub const MAJOR: u16 = 0;
        pub const MINOR: u16 = 1;
        pub const PATCH: u16 = 2;
        pub const DRAFT: u16 = 3;
    }
    pub mod region {
        pub const NAME: u16 = 0;
        pub const BLOCKS: u16 = 1;
    }
    pub mod block {
        pub const NAME: u16 = 0;
        pub const OPERATORS: u16 = 1;
        pub const TENSORS: u16 = 2;
        pub const INPUTS: u16 = 3;
        pub const OUTPUTS: u16 = 4;
        pub const SHAPES: u16 = 5;
    }
    pub mod operator {
        pub const OP: u16 = 0;
        pub const ATTRIBUTE_TYPE: u16 = 1;
        pub const ATTRIBUTE: u16 = 2;
        pub const INPUTS: u16 = 3;
        pub const OUTPUTS: u16 = 4;
        pub const LOCATION: u16 = 5;
    }
    pub mod location {
        pub const TEXT: u16 = 0;
    }
    pub mod tensor {
        pub const NAME: u16 = 0;
        pub const SHAPE: u16 = 1;
        pub const TYPE: u16 = 2;
        pub const DATA: u16 = 3;
        pub const VARIABLE: u16 = 4;
        pub const IS_UNRANKED: u16 = 5;
        pub const VARIABLE_NAME: u16 = 6;
        pub const OFFSET: u16 = 7;
        pub const SIZE: u16 = 8;
        pub const SCALE_TYPE: u16 = 9;
    }
    pub mod shape {
        pub const NAME: u16 = 0;
        pub const RANK: u16 = 1;
        pub const DATA: u16 = 2;
    }
}
