//! Writes a `.tosa` file.
//!
//! A flatbuffer is built back to front in memory. To keep weights out of it, the builder gets only
//! a placeholder for each byte vector. Offsets point forward, so the vectors can then be streamed
//! after the built part, once the placeholders hold their positions.

use std::collections::HashMap;
use std::io::{self, Write};

use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset,
};
use tosalize_dialects::tosa::Attr;
use tosalize_dialects::{Constant, DType, Few};

use super::{IDENTIFIER, MOST_BYTES, field};
use crate::formats::data;
use crate::formats::document::{self, Block, Document, Name, Operator, Tensor};

const ALIGNMENT: usize = 8;
const LENGTH_BYTES: usize = 4;
/// Zero points, shifts and tables stay in the flatbuffer of a large file, where every tool looks.
const ALWAYS_INLINE_BYTES: usize = 2048;
/// With its result's tensor.
const USUAL_OPERATOR_BYTES: usize = 160;
/// Sharing a longer name, or data among more tensors, could exceed what our reader allows.
const MOST_SHARED_BYTES: usize = 1024;
const MOST_SHARERS: usize = 32;

/// Past `most_bytes`, tensors have an `offset` and a `size` in place of `data`.
pub fn write(document: &Document, most_bytes: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut file = Placement::of(document, usize::MAX);
    if file.length > most_bytes {
        file = Placement::of(document, ALWAYS_INLINE_BYTES);
    }
    out.write_all(&file.head)?;
    data::encode_ahead(file.blobs.iter().map(|(_, blob)| &blob.data), |chunks| {
        let mut position = file.head.len();
        for (start, blob) in &file.blobs {
            let length = data::encoded_length(&blob.data);
            let length_field = (length as u32).to_le_bytes();
            let prefix = if blob.is_vector { &length_field[..] } else { &[] };
            out.write_all(&[0; ALIGNMENT][..start - prefix.len() - position])?;
            out.write_all(prefix)?;
            position = *start;
            while position < start + length {
                let chunk = chunks.next().ok_or(io::ErrorKind::UnexpectedEof)?;
                out.write_all(&chunk)?;
                position += chunk.len();
            }
        }
        Ok(())
    })
}

/// Bytes that follow the built part.
struct Blob {
    data: Constant,
    /// Whether this is a vector of the flatbuffer, or lies beyond it at a tensor's `offset`.
    is_vector: bool,
    /// The distance of the placeholder from the end of the built part.
    placeholder: usize,
}

struct Placement {
    head: Vec<u8>,
    /// Each with the position of its first element.
    blobs: Vec<(usize, Blob)>,
    length: usize,
}

impl Placement {
    fn of(document: &Document, most_inline: usize) -> Placement {
        let mut builder = TableWriter::new(document, most_inline);
        let root = builder.document(document);
        builder.flat.finish(root, Some(IDENTIFIER));
        let (mut head, start) = builder.flat.collapse();
        head.drain(..start);
        let (mut blobs, mut length) = (vec![], head.len());
        // Variables that start with the same constant share its bytes.
        let mut starts = HashMap::new();
        builder.blobs.sort_by_key(|blob| !blob.is_vector);
        for blob in builder.blobs {
            let field = head.len() - blob.placeholder;
            let prefix = if blob.is_vector { LENGTH_BYTES } else { 0 };
            let next = (length + prefix).next_multiple_of(ALIGNMENT);
            let mut start = next;
            if data::encoded_length(&blob.data) > ALWAYS_INLINE_BYTES {
                let (first, sharers) =
                    starts.entry((blob.data.clone(), blob.is_vector)).or_insert((next, 0));
                if *sharers == MOST_SHARERS {
                    (*first, *sharers) = (next, 0);
                }
                (start, *sharers) = (*first, *sharers + 1);
            }
            let (value, size) =
                if blob.is_vector { (start - prefix - field, 4) } else { (start, 8) };
            head[field..field + size].copy_from_slice(&(value as u64).to_le_bytes()[..size]);
            if start == next {
                length = start.saturating_add(data::encoded_length(&blob.data));
                blobs.push((start, blob));
            }
        }
        Placement { head, blobs, length }
    }
}

type Offset = WIPOffset<UnionWIPOffset>;

enum Field {
    Absent,
    Byte(u8),
    Word(u32),
    Long(u64),
    Object(Offset),
    Vector(Constant),
    /// The position of these bytes in the file.
    Beyond(Constant),
}

struct TableWriter<'d> {
    flat: FlatBufferBuilder<'static>,
    blobs: Vec<Blob>,
    most_inline: usize,
    /// The attributes of every operator that has none.
    empty_table: Offset,
    /// The operators of one source node share their location.
    last_location: Option<(&'d str, Offset)>,
}

impl<'d> TableWriter<'d> {
    fn new(document: &Document, most_inline: usize) -> TableWriter<'d> {
        let operators: usize = document.blocks.iter().map(|block| block.operators.len()).sum();
        let capacity = operators.saturating_mul(USUAL_OPERATOR_BYTES).min(MOST_BYTES / 2);
        let mut flat = FlatBufferBuilder::with_capacity(capacity);
        let empty_table = flat.start_table();
        let empty_table = flat.end_table(empty_table).as_union_value();
        TableWriter { flat, blobs: vec![], most_inline, empty_table, last_location: None }
    }

    fn document(&mut self, document: &'d Document) -> Offset {
        use field::version::*;
        let regions = self.tables(&document.blocks, |builder, block| {
            let blocks = builder.tables([block], TableWriter::block);
            let name = builder.string(&block.name);
            builder.table([(field::region::NAME, name), (field::region::BLOCKS, blocks)])
        });
        let version = document.version;
        let version = self.table([
            (MAJOR, Field::Word(version.major.cast_unsigned())),
            (MINOR, Field::Word(version.minor.cast_unsigned())),
            (PATCH, Field::Word(version.patch.cast_unsigned())),
            (DRAFT, Field::Byte(version.draft.into())),
        ]);
        self.table([
            (field::graph::VERSION, Field::Object(version)),
            (field::graph::REGIONS, regions),
        ])
    }

    fn block(&mut self, block: &'d Block) -> Offset {
        use field::block::*;
        let (tensors, shapes) = block.tensors_and_shapes();
        let fields = [
            (NAME, self.string(&block.name)),
            (OPERATORS, self.tables(&block.operators, TableWriter::operator)),
            (TENSORS, self.tables(tensors, TableWriter::tensor)),
            (INPUTS, self.strings(&block.inputs)),
            (OUTPUTS, self.strings(&block.outputs)),
            (SHAPES, self.tables(shapes, TableWriter::shape)),
        ];
        self.table(fields)
    }

    fn operator(&mut self, operator: &'d Operator) -> Offset {
        use field::operator::*;
        let location = operator.location.name().map(|name| self.location(name));
        let fields = [
            (OP, Field::Word(document::stored_opcode(operator.code) as u32)),
            (ATTRIBUTE, Field::Object(self.attributes(&operator.fields))),
            (INPUTS, self.strings(&operator.inputs)),
            (OUTPUTS, self.strings(&operator.outputs)),
            (LOCATION, location.map_or(Field::Absent, Field::Object)),
            (ATTRIBUTE_TYPE, Field::Byte(operator.code as u8)),
        ];
        self.table(fields)
    }

    fn location(&mut self, name: &'d str) -> Offset {
        match self.last_location {
            Some((last, table)) if last == name && name.len() <= MOST_SHARED_BYTES => table,
            _ => {
                let text = self.string(name);
                let table = self.table([(field::location::TEXT, text)]);
                self.last_location.insert((name, table)).1
            }
        }
    }

    fn attributes(&mut self, attrs: &[Attr]) -> Offset {
        let fields: Vec<_> = attrs.iter().map(|attr| self.attribute(attr)).collect();
        if fields.is_empty() { self.empty_table } else { self.table((0..).zip(fields)) }
    }

    fn attribute(&mut self, attr: &Attr) -> Field {
        match attr {
            Attr::Int(value) => Field::Word(value.cast_unsigned()),
            Attr::Ints(values) => self.vector(values),
            Attr::Bool(value) => Field::Byte((*value).into()),
            Attr::DType(dtype) => Field::Word(document::stored_dtype(*dtype).0),
            Attr::Choice(number) => Field::Word(*number),
            Attr::Text(text) => self.string(text),
            Attr::Bytes(bytes) => {
                let bytes =
                    tosalize_dialects::Tensor::from_vec(DType::U8, &[bytes.len()], bytes.clone());
                Field::Vector(bytes.into())
            }
            Attr::Element(_) => unreachable!("a document holds an element as bytes"),
        }
    }

    fn tensor(&mut self, tensor: &Tensor) -> Offset {
        use field::tensor::*;
        let fields = [
            (NAME, self.string(&tensor.name)),
            (SHAPE, self.vector(&tensor.shape)),
            (TYPE, Field::Word(document::stored_dtype(tensor.dtype).0)),
        ];
        let mut others = vec![];
        if let Some(data) = tensor.data.clone() {
            match data::encoded_length(&data) {
                size if size <= self.most_inline => others.push((DATA, Field::Vector(data))),
                size => {
                    others.extend([(OFFSET, Field::Beyond(data)), (SIZE, Field::Long(size as u64))])
                }
            }
        }
        if let Some(variable) = &tensor.variable {
            others.extend([(VARIABLE_NAME, self.string(variable)), (VARIABLE, Field::Byte(1))]);
        }
        self.table(fields.into_iter().chain(others))
    }

    fn shape(&mut self, shape: &Tensor) -> Offset {
        use field::shape::*;
        let count = shape.shape.iter().product::<i32>().cast_unsigned();
        let fields = [(NAME, self.string(&shape.name)), (RANK, Field::Word(count))];
        self.table(
            fields.into_iter().chain(shape.data.clone().map(|data| (DATA, Field::Vector(data)))),
        )
    }

    fn table(&mut self, fields: impl IntoIterator<Item = (u16, Field)>) -> Offset {
        let table = self.flat.start_table();
        for (index, field) in fields {
            let slot = field_index_to_field_offset(index);
            match field {
                Field::Absent => {}
                Field::Byte(value) => self.flat.push_slot_always(slot, value),
                Field::Word(value) => self.flat.push_slot_always(slot, value),
                Field::Long(value) => self.flat.push_slot_always(slot, value),
                Field::Object(offset) => self.flat.push_slot_always(slot, offset),
                Field::Vector(data) => self.placeholder(slot, 0u32, data, true),
                Field::Beyond(data) => self.placeholder(slot, 0u64, data, false),
            }
        }
        self.flat.end_table(table).as_union_value()
    }

    fn placeholder(&mut self, slot: u16, zero: impl Push, data: Constant, is_vector: bool) {
        self.flat.push_slot_always(slot, zero);
        self.blobs.push(Blob { data, is_vector, placeholder: self.flat.unfinished_data().len() });
    }

    fn string(&mut self, text: &str) -> Field {
        Field::Object(self.flat.create_string(text).as_union_value())
    }

    fn vector<T: Push<Output: 'static>>(&mut self, items: &[T]) -> Field {
        Field::Object(WIPOffset::new(self.flat.create_vector(items).value()))
    }

    fn strings(&mut self, texts: &[Name]) -> Field {
        self.tables(texts, |builder, text| builder.flat.create_string(text).as_union_value())
    }

    fn tables<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        build: impl Fn(&mut Self, T) -> Offset,
    ) -> Field {
        let offsets: Few<_> = items.into_iter().map(|item| build(self, item)).collect();
        self.vector(&offsets)
    }
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::text::parse;

    use super::*;
    use crate::formats::flatbuffer::read;
    use crate::formats::{FileVersion, to_document, to_graph};

    fn written(document: &Document, most_bytes: usize) -> Vec<u8> {
        let mut bytes = vec![];
        write(document, most_bytes, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn weights_follow_a_flatbuffer_that_would_be_too_large() {
        let values: Vec<_> = (0..5000).map(|value| value.to_string()).collect();
        let text = format!(
            "graph() {{ %0 = const [{}] : i16[5000] %1 = const [7] : i8[3] return %0 a, %1 b }}",
            values.join(", ")
        );
        let document = to_document(&parse(&text).unwrap(), FileVersion::RELEASED).unwrap();
        let (small, large) = (written(&document, MOST_BYTES), written(&document, 4000));

        let layout = Placement::of(&document, ALWAYS_INLINE_BYTES);
        let beyond = layout.blobs.iter().filter(|(_, blob)| !blob.is_vector);
        assert_eq!(beyond.map(|(start, _)| large.len() - start).collect::<Vec<_>>(), [10000]);
        let again = to_graph(&read(large.clone().into()).unwrap()).unwrap();
        assert!(written(&to_document(&again, FileVersion::RELEASED).unwrap(), MOST_BYTES) == small);

        let cut_off = read(large[..large.len() - 1].to_vec().into()).err().unwrap();
        assert!(cut_off.message.contains("cut off"), "{cut_off}");
    }
}
