//! Files and their encodings. Nothing here knows of graphs.

pub mod data_files;
pub mod downloads;
pub mod files;
pub mod flatbuffer_tables;
pub mod numpy;
pub mod other_formats;
pub mod protobuf_json;
