//! The tables of a file, by the field numbers of its schema.

use bytes::Bytes;
use tosalize_dialects::{Result, ensure, problem};

use crate::io::flatbuffer_tables::{Buffer, Table};

pub const IDENTIFIER: &[u8; 4] = b"TFL3";

/// In the order of their codes.
const BUILTIN_OPERATORS: &str = "\
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE \
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D \
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 \
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS \
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER \
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE \
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT \
    LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG \
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE \
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD \
    REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV \
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU \
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE \
    RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE \
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM \
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D \
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL \
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS \
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE \
    RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 \
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD \
    STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP \
    STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE \
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE \
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE \
    STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT \
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT \
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA \
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER \
    STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE \
    STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE";

pub struct File<'b> {
    /// A custom operator's name has `CUSTOM.` in front.
    pub operator_names: Vec<String>,
    pub subgraphs: Vec<Subgraph<'b>>,
    pub buffers: Vec<Bytes>,
    pub signatures: Vec<SignatureDef>,
}

pub struct Subgraph<'b> {
    pub tensors: Vec<Tensor<'b>>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator<'b>>,
}

pub struct Tensor<'b> {
    pub name: String,
    pub type_code: u8,
    pub shape: Vec<i32>,
    /// Has −1 where a size may change. It is empty if none may.
    pub shape_signature: Vec<i32>,
    pub buffer: u32,
    pub has_external_buffer: bool,
    pub is_variable: bool,
    pub quantization: Option<Table<'b>>,
    pub sparsity: Option<Table<'b>>,
}

pub struct Operator<'b> {
    /// Into [`File::operator_names`].
    pub code: u32,
    /// −1 stands for an operand that is left out.
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub intermediates: Vec<i32>,
    /// The tag and the table of each of the two unions that builtin options are in.
    pub options: [(u8, Option<Table<'b>>); 2],
    pub custom_options: Bytes,
}

pub struct SignatureDef {
    pub name: String,
    pub subgraph: usize,
    /// The names that it gives to tensors.
    pub inputs: Vec<(String, i32)>,
    pub outputs: Vec<(String, i32)>,
}

impl<'b> File<'b> {
    pub fn read(buffer: &'b Buffer) -> Result<File<'b>> {
        let root = buffer.root()?;
        let version = root.u32(0)?;
        ensure!(version == 3, "the file is damaged, or has the schema {version} in place of 3");
        let builtins: Vec<_> = BUILTIN_OPERATORS.split(' ').collect();
        Ok(File {
            operator_names: root.tables(1, |code| operator_name(code, &builtins))?,
            subgraphs: root.tables(2, subgraph)?,
            buffers: root.tables(4, |table| contents(buffer, table))?,
            signatures: root.tables(7, signature)?,
        })
    }

    /// It is empty if the file has no such code.
    pub fn operator_name(&self, operator: &Operator) -> &str {
        self.operator_names.get(operator.code as usize).map_or("", String::as_str)
    }

    pub fn subgraph(&self, index: usize) -> Result<&Subgraph<'b>> {
        let count = self.subgraphs.len();
        let missing = || problem!(Invalid, "there is no subgraph {index}: the file has {count}");
        self.subgraphs.get(index).ok_or_else(missing)
    }
}

impl Subgraph<'_> {
    /// The position of a tensor, if there is such a one.
    pub fn checked(&self, tensor: i32) -> Result<usize> {
        let count = self.tensors.len();
        usize::try_from(tensor).ok().filter(|&index| index < count).ok_or_else(|| {
            problem!(Invalid, "there is no tensor {tensor}: the subgraph has {count}")
        })
    }
}

/// Old files have only a code of one byte, and new ones saturate that.
fn operator_name(table: Table, builtins: &[&str]) -> Result<String> {
    let code = table.u32(3)?.max(table.byte(0)?.into());
    Ok(match builtins.get(code as usize) {
        Some(&"CUSTOM") => format!("CUSTOM.{}", text(table, 1)?),
        Some(&name) => name.into(),
        None => format!("BUILTIN_{code}"),
    })
}

/// LiteRT takes any bytes as a name.
fn text(table: Table, field: u16) -> Result<String> {
    Ok(String::from_utf8_lossy(&table.bytes(field)?).into())
}

/// A file that would pass 2 GiB has its data after the flatbuffer.
fn contents(buffer: &Buffer, table: Table) -> Result<Bytes> {
    match table.u64(1)? {
        0 | 1 => table.bytes(0),
        offset => buffer.shared(offset, table.u64(2)?),
    }
}

fn subgraph(table: Table) -> Result<Subgraph> {
    Ok(Subgraph {
        tensors: table.tables(0, tensor)?,
        inputs: table.ints(1)?,
        outputs: table.ints(2)?,
        operators: table.tables(3, operator)?,
    })
}

fn tensor(table: Table) -> Result<Tensor> {
    Ok(Tensor {
        shape: table.ints(0)?,
        type_code: table.byte(1)?,
        buffer: table.u32(2)?,
        name: text(table, 3)?,
        quantization: table.table(4)?,
        is_variable: table.byte(5)? != 0,
        sparsity: table.table(6)?,
        shape_signature: table.ints(7)?,
        has_external_buffer: table.u32(10)? != 0,
    })
}

fn operator(table: Table) -> Result<Operator> {
    Ok(Operator {
        code: table.u32(0)?,
        inputs: table.ints(1)?,
        outputs: table.ints(2)?,
        options: [(table.byte(3)?, table.table(4)?), (table.byte(11)?, table.table(12)?)],
        custom_options: table.bytes(5)?,
        intermediates: table.ints(8)?,
    })
}

fn signature(table: Table) -> Result<SignatureDef> {
    let named = |entry: Table| Ok((text(entry, 0)?, entry.u32(1)? as i32));
    Ok(SignatureDef {
        inputs: table.tables(0, named)?,
        outputs: table.tables(1, named)?,
        name: text(table, 2)?,
        subgraph: table.u32(4)? as usize,
    })
}
