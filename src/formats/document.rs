//! A TOSA file as plain data: named tensors, and operators that refer to them by name.

use bytes::Bytes;
use smallvec::SmallVec;
use smol_str::SmolStr;
use tosalize_dialects::tosa::{Attr, AttrKind, Opcode};
use tosalize_dialects::{Constant, DType, Diagnostic, Origin, Result, bail, problem};

use super::data;

/// The name of the entry block and of its region.
pub const MAIN: &str = "main";

/// The name of a tensor. Most are short, and so need no heap.
pub type Name = SmolStr;
pub type Names = SmallVec<[Name; 3]>;
pub type StoredShape = SmallVec<[i32; 4]>;

pub struct Document {
    pub version: FileVersion,
    /// Each block is a region of its own.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Copy)]
pub struct FileVersion {
    pub major: i32,
    pub minor: i32,
    pub patch: i32,
    pub draft: bool,
}

#[derive(Default)]
pub struct Block {
    pub name: String,
    pub operators: Vec<Operator>,
    /// Both the schema's `tensors` and its `shapes`, which have the type [`DType::Shape`].
    pub tensors: Vec<Tensor>,
    pub inputs: Names,
    pub outputs: Names,
}

pub struct Operator {
    /// A variable's reader or writer is stored as an IDENTITY with this operator's attribute table.
    pub code: Opcode,
    /// The values of [`fields`].
    pub fields: Vec<Attr>,
    pub inputs: Names,
    pub outputs: Names,
    pub location: Origin,
}

pub struct Tensor {
    pub name: Name,
    pub dtype: DType,
    /// -1 is a size that is known only at run time.
    pub shape: StoredShape,
    pub data: Option<Constant>,
    /// The variable's name, if this is one.
    pub variable: Option<String>,
}

impl FileVersion {
    pub const RELEASED: FileVersion = FileVersion { major: 1, minor: 0, patch: 0, draft: false };
    pub const DRAFT: FileVersion = FileVersion { major: 1, minor: 1, patch: 0, draft: true };

    /// Comes before anything else is read, since other versions number their operators otherwise.
    pub fn checked(self) -> Result<FileVersion> {
        let FileVersion { major, minor, patch, .. } = self;
        if major != 1 || !matches!(minor, 0 | 1) {
            let problem = problem!(Unsupported, "the file declares TOSA {major}.{minor}.{patch}");
            return Err(problem.remedy("write it again with a tool that makes TOSA 1.0"));
        }
        Ok(self)
    }
}

impl std::fmt::Display for FileVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "TOSA {}.{}{}", self.major, self.minor, if self.draft { " draft" } else { "" })
    }
}

impl Tensor {
    /// A tensor as a file gives it. Bytes past the elements are padding.
    pub fn stored(name: Name, dtype: DType, shape: Vec<i32>, bytes: Bytes) -> Result<Tensor> {
        let sizes: Option<Vec<usize>> = shape.iter().map(|&size| size.try_into().ok()).collect();
        let data = match sizes {
            Some(sizes) if !bytes.is_empty() || sizes.contains(&0) => {
                Some(data::decode(dtype, &sizes, bytes)?)
            }
            None if !bytes.is_empty() => bail!(Invalid, "it has data, and a negative size"),
            _ => None,
        };
        Ok(Tensor { name, dtype, shape: shape.into(), data, variable: None })
    }

    pub fn stored_shape(name: Name, count: u32, bytes: Bytes) -> Result<Tensor> {
        let subject = format!("shape {name:?}");
        let tensor = Tensor::stored(name, DType::Shape, vec![count.cast_signed()], bytes);
        tensor.map_err(|problem| problem.about(subject))
    }

    pub fn into_variable(self, name: String) -> Tensor {
        Tensor {
            variable: Some(if name.is_empty() { self.name.to_string() } else { name }),
            ..self
        }
    }
}

/// Refuses the kinds of tensor that only the 1.1 draft has.
pub fn check_plain(is_unranked: bool, is_block_scaled: bool) -> Result<()> {
    match (is_unranked, is_block_scaled) {
        (true, _) => bail!(Unsupported, "a tensor without a rank is not in TOSA 1.0"),
        (_, true) => bail!(Unsupported, "a block-scaled tensor is not in TOSA 1.0"),
        _ => Ok(()),
    }
}

/// The blocks of a region. Operators refer to a lone block by the region's name.
pub fn region(name: String, mut blocks: Vec<Block>) -> Vec<Block> {
    if let [only] = &mut blocks[..] {
        only.name = name;
    }
    blocks
}

/// What messages call an operator: its location, or else its first output.
pub fn location(text: &str, outputs: &[Name]) -> Origin {
    match outputs.first() {
        _ if !is_unknown(text) => Origin::new(text, ""),
        Some(output) => Origin::new(output.as_str(), ""),
        None => Origin::default(),
    }
}

pub fn is_unknown(location: &str) -> bool {
    matches!(location, "" | "loc(unknown)")
}

impl Block {
    /// The tensors proper, and the shapes.
    pub fn tensors_and_shapes(&self) -> (Vec<&Tensor>, Vec<&Tensor>) {
        self.tensors.iter().partition(|tensor| tensor.dtype != DType::Shape)
    }
}

/// The fields of an operator's attribute table, in the schema's order. An element is stored as
/// [`Attr::Bytes`], and a region by its name.
pub fn fields(code: Opcode) -> impl Iterator<Item = (&'static str, AttrKind)> {
    let spec = code.spec();
    let attrs = if is_about_variable(code) { &[] } else { spec.attrs };
    attrs.iter().copied().chain(spec.regions.iter().map(|&name| (name, AttrKind::Text)))
}

pub fn is_about_variable(code: Opcode) -> bool {
    matches!(code, Opcode::Variable | Opcode::VariableRead | Opcode::VariableWrite)
}

/// What the `op` field holds. Arm's tools move a variable's value with IDENTITY.
pub fn stored_opcode(code: Opcode) -> Opcode {
    if is_about_variable(code) { Opcode::Identity } else { code }
}

/// The operators of the 1.1 draft that are not read, by their numbers.
const DRAFT_OPERATORS: [(u32, &str); 11] = [
    (76, "MATMUL_T_BLOCK_SCALED"),
    (77, "CAST_FROM_BLOCK_SCALED"),
    (78, "CAST_TO_BLOCK_SCALED"),
    (94, "CONV2D_BLOCK_SCALED"),
    (95, "MAX_POOL2D_ADAPTIVE"),
    (96, "AVG_POOL2D_ADAPTIVE"),
    (97, "RESHAPE_BLOCK_SCALED"),
    (98, "ROW_GATHER_BLOCK_SCALED"),
    (99, "ROW_GATHER"),
    (100, "MATMUL_T"),
    (101, "ARGMIN"),
];

pub const WRITE_AS_RELEASED: &str = "write the graph with a tool that keeps to TOSA 1.0";

pub fn opcode(number: u32) -> Result<Opcode> {
    let found = Opcode::ALL.iter().find(|&&code| code as u32 == number);
    found.copied().ok_or_else(|| match DRAFT_OPERATORS.iter().find(|row| row.0 == number) {
        Some((_, name)) => unknown_operator(name),
        None => problem!(Unsupported, "TOSA 1.0 has no operator number {number}"),
    })
}

pub fn unknown_operator(name: &str) -> Diagnostic {
    match DRAFT_OPERATORS.iter().any(|row| row.1 == name) {
        true => problem!(
            Unsupported,
            "{name} is an operator of the TOSA 1.1 draft that is not supported"
        )
        .remedy(WRITE_AS_RELEASED),
        false => problem!(Unsupported, "TOSA 1.0 has no operator {name:?}"),
    }
}

/// The schema's element types. The number of each is its position plus one. Those after the
/// twelfth are the 1.1 draft's.
const DTYPES: [(&str, Option<DType>); 18] = [
    ("BOOL", Some(DType::Bool)),
    ("INT4", Some(DType::I4)),
    ("INT8", Some(DType::I8)),
    ("INT16", Some(DType::I16)),
    ("INT32", Some(DType::I32)),
    ("INT48", Some(DType::I48)),
    ("FP32", Some(DType::F32)),
    ("FP16", Some(DType::F16)),
    ("BF16", Some(DType::BF16)),
    ("SHAPE", Some(DType::Shape)),
    ("FP8E4M3", Some(DType::F8E4M3)),
    ("FP8E5M2", Some(DType::F8E5M2)),
    ("FP6E2M3", None),
    ("FP6E3M2", None),
    ("FP4E2M1", None),
    ("FP8UE8M0", None),
    ("INT64", Some(DType::I64)),
    ("MXINT8", None),
];

pub fn dtype_names() -> impl Iterator<Item = &'static str> {
    DTYPES.iter().map(|row| row.0)
}

pub fn dtype(number: u32) -> Result<DType> {
    match DTYPES.get((number as usize).wrapping_sub(1)) {
        Some(&(_, Some(dtype))) => Ok(dtype),
        Some((name, None)) => bail!(Unsupported, "the type {name} is not in TOSA 1.0"),
        None => bail!(Invalid, "the element type is missing or unknown ({number})"),
    }
}

/// The schema's number and name of a type that the verifier has let through.
pub fn stored_dtype(dtype: DType) -> (u32, &'static str) {
    let found = (1..).zip(DTYPES).find(|(_, row)| row.1 == Some(dtype));
    found.map_or((0, "UNKNOWN"), |(number, row)| (number, row.0))
}

pub fn choice(names: &[&str], number: u32) -> Result<Attr> {
    match (1..=names.len()).contains(&(number as usize)) {
        true => Ok(Attr::Choice(number)),
        false => bail!(Invalid, "it must be {}", names.join(" or ")),
    }
}
