//! Reads a `.tosa` file. Constants stay in the file's memory.

use bytes::Bytes;
use tosalize_dialects::tosa::{Attr, AttrKind, Opcode};
use tosalize_dialects::{Result, bail, ensure, problem};

use super::{field, has_identifier};
use crate::formats::document::{self, Block, Document, FileVersion, Name, Names, Operator, Tensor};
use crate::io::flatbuffer_tables::{Buffer, Table};

pub fn read(bytes: Bytes) -> Result<Document> {
    ensure!(has_identifier(&bytes), "this is no TOSA flatbuffer: it lacks the identifier \"TOSA\"");
    let buffer = Buffer::new(bytes);
    let root = buffer.root()?;
    let declared = root.table(field::graph::VERSION)?;
    let version = version(declared.ok_or_else(|| problem!(Invalid, "the file has no version"))?)?;
    let regions = root.tables(field::graph::REGIONS, |region| {
        let blocks = region.tables(field::region::BLOCKS, |table| block(&buffer, table))?;
        Ok(document::region(region.string(field::region::NAME)?.into(), blocks))
    })?;
    Ok(Document { version, blocks: regions.into_iter().flatten().collect() })
}

fn version(table: Table) -> Result<FileVersion> {
    use field::version::*;
    let number = |index| table.scalar(index).map(|bytes| bytes.map_or(-1, i32::from_le_bytes));
    let draft = table.scalar(DRAFT)? != Some([0]);
    FileVersion { major: number(MAJOR)?, minor: number(MINOR)?, patch: number(PATCH)?, draft }
        .checked()
}

fn block(buffer: &Buffer, table: Table) -> Result<Block> {
    use field::block::*;
    let mut tensors = table.tables(TENSORS, |table| {
        let name = table.string(field::tensor::NAME)?;
        tensor(buffer, table, name).map_err(|problem| problem.about(format!("tensor {name:?}")))
    })?;
    tensors.extend(table.tables(SHAPES, shape)?);
    Ok(Block {
        name: table.string(NAME)?.into(),
        operators: table.tables(OPERATORS, operator)?,
        tensors,
        inputs: names(table, INPUTS)?,
        outputs: names(table, OUTPUTS)?,
    })
}

fn names(table: Table, index: u16) -> Result<Names> {
    Ok(table.strings(index)?.into_iter().map(Name::from).collect())
}

fn tensor(buffer: &Buffer, table: Table, name: &str) -> Result<Tensor> {
    use field::tensor::*;
    document::check_plain(table.byte(IS_UNRANKED)? != 0, table.u32(SCALE_TYPE)? != 0)?;
    let data = match table.u64(SIZE)? {
        0 => table.bytes(DATA)?,
        size => buffer.shared(table.u64(OFFSET)?, size)?,
    };
    let dtype = document::dtype(table.u32(TYPE)?)?;
    let tensor = Tensor::stored(name.into(), dtype, table.ints(SHAPE)?, data)?;
    Ok(match table.byte(VARIABLE)? {
        0 => tensor,
        _ => tensor.into_variable(table.string(VARIABLE_NAME)?.into()),
    })
}

fn shape(table: Table) -> Result<Tensor> {
    use field::shape::*;
    Tensor::stored_shape(table.string(NAME)?.into(), table.u32(RANK)?, table.bytes(DATA)?)
}

fn operator(table: Table) -> Result<Operator> {
    use field::operator::*;
    let (inputs, outputs) = (names(table, INPUTS)?, names(table, OUTPUTS)?);
    let location = table.table(LOCATION)?.unwrap_or(table.emptied());
    let location = document::location(location.string(field::location::TEXT)?, &outputs);
    let code = document::opcode(table.u32(OP)?).map_err(|problem| problem.at(&location))?;
    let fields = fields(code, table).map_err(|problem| problem.about(code).at(&location))?;
    Ok(Operator { code, fields, inputs, outputs, location })
}

fn fields(code: Opcode, operator: Table) -> Result<Vec<Attr>> {
    let is_own = operator.byte(field::operator::ATTRIBUTE_TYPE)? == code as u8;
    ensure!(is_own || document::fields(code).count() == 0, "it lacks its attributes");
    let table = operator.table(field::operator::ATTRIBUTE)?.filter(|_| is_own);
    let table = table.unwrap_or(operator.emptied());
    if code == Opcode::Cast && table.byte(0)? != 0 {
        bail!(Unsupported, "input_unsigned is not in TOSA 1.0");
    }
    let value = |index, kind| match kind {
        AttrKind::Int => Ok(Attr::Int(table.u32(index)?.cast_signed())),
        AttrKind::Ints => table.ints(index).map(Attr::Ints),
        AttrKind::Bool => Ok(Attr::Bool(table.byte(index)? != 0)),
        AttrKind::DType => document::dtype(table.u32(index)?).map(Attr::DType),
        AttrKind::Choice(names) => document::choice(names, table.u32(index)?),
        AttrKind::Text => Ok(Attr::Text(table.string(index)?.into())),
        AttrKind::Element | AttrKind::Bytes => Ok(Attr::Bytes(table.bytes(index)?.into())),
    };
    let fields = (0..).zip(document::fields(code));
    fields.map(|(index, (name, kind))| value(index, kind).map_err(|p| p.about(name))).collect()
}
