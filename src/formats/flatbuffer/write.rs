//! Writes a `.tosa` file.
//!
//! A flatbuffer is built back to front in memory. To keep weights out of it, the builder gets only
//! a placeholder for each byte vector. Offsets point forward, so the vectors can then be streamed
//! after the built part, once the placeholders hold their positions.

use std::io::{self, Write};

use flatbuffers::{
    FlatBufferBuilder, Push, UnionWIPOffset, WIPOffset, field_index_to_field_offset,
};
use tosalize_dialects::tosa::Attr;
use tosalize_dialects::{Constant, DType};

use super::{IDENTIFIER, field};
use crate::formats::data;
use crate::formats::document::{self, Block, Document, Operator, Tensor};

const ALIGNMENT: usize = 8;
const LENGTH_BYTES: usize = 4;
/// Zero points, shifts and tables stay in the flatbuffer of a large file, where every tool looks.
const ALWAYS_INLINE_BYTES: usize = 2048;

/// Past `most_bytes`, tensors have an `offset` and a `size` in place of `data`.
pub fn write(document: &Document, most_bytes: usize, out: &mut dyn Write) -> io::Result<()> {
    let mut file = Layout::of(document, usize::MAX);
    if file.length > most_bytes {
        file = Layout::of(document, ALWAYS_INLINE_BYTES);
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

struct Layout {
    head: Vec<u8>,
    /// Each with the position of its first element.
    blobs: Vec<(usize, Blob)>,
    length: usize,
}

impl Layout {
    fn of(document: &Document, most_inline: usize) -> Layout {
        let mut builder = Builder { flat: FlatBufferBuilder::new(), blobs: vec![], most_inline };
        let root = builder.document(document);
        builder.flat.finish(root, Some(IDENTIFIER));
        let mut head = builder.flat.finished_data().to_vec();
        let (mut blobs, mut length) = (vec![], head.len());
        builder.blobs.sort_by_key(|blob| !blob.is_vector);
        for blob in builder.blobs {
            let field = head.len() - blob.placeholder;
            let prefix = if blob.is_vector { LENGTH_BYTES } else { 0 };
            let start = (length + prefix).next_multiple_of(ALIGNMENT);
            let (value, size) =
                if blob.is_vector { (start - prefix - field, 4) } else { (start, 8) };
            head[field..field + size].copy_from_slice(&(value as u64).to_le_bytes()[..size]);
            length = start.saturating_add(data::encoded_length(&blob.data));
            blobs.push((start, blob));
        }
        Layout { head, blobs, length }
    }
}

type Offset = WIPOffset<UnionWIPOffset>;

enum Field {
    Byte(u8),
    Word(u32),
    Long(u64),
    Object(Offset),
    Vector(Constant),
    /// The position of these bytes in the file.
    Beyond(Constant),
}

struct Builder {
    flat: FlatBufferBuilder<'static>,
    blobs: Vec<Blob>,
    most_inline: usize,
}

impl Builder {
    fn document(&mut self, document: &Document) -> Offset {
        use field::version::*;
        let regions = self.tables(&document.blocks, |builder, block| {
            let blocks = builder.tables([block], Builder::block);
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

    fn block(&mut self, block: &Block) -> Offset {
        use field::block::*;
        let (tensors, shapes) = block.tensors_and_shapes();
        let fields = [
            (NAME, self.string(&block.name)),
            (OPERATORS, self.tables(&block.operators, Builder::operator)),
            (TENSORS, self.tables(tensors, Builder::tensor)),
            (INPUTS, self.strings(&block.inputs)),
            (OUTPUTS, self.strings(&block.outputs)),
            (SHAPES, self.tables(shapes, Builder::shape)),
        ];
        self.table(fields)
    }

    fn operator(&mut self, operator: &Operator) -> Offset {
        use field::operator::*;
        let attributes: Vec<_> = operator.fields.iter().map(|attr| self.attribute(attr)).collect();
        let mut fields = vec![
            (OP, Field::Word(document::stored_opcode(operator.code) as u32)),
            (ATTRIBUTE, Field::Object(self.table((0..).zip(attributes)))),
            (INPUTS, self.strings(&operator.inputs)),
            (OUTPUTS, self.strings(&operator.outputs)),
            (ATTRIBUTE_TYPE, Field::Byte(operator.code as u8)),
        ];
        if let Some(name) = operator.location.name() {
            let text = self.string(name);
            fields.push((LOCATION, Field::Object(self.table([(field::location::TEXT, text)]))));
        }
        self.table(fields)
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
        let mut fields = vec![
            (NAME, self.string(&tensor.name)),
            (SHAPE, self.vector(&tensor.shape)),
            (TYPE, Field::Word(document::stored_dtype(tensor.dtype).0)),
        ];
        if let Some(data) = tensor.data.clone() {
            match data::encoded_length(&data) {
                size if size <= self.most_inline => fields.push((DATA, Field::Vector(data))),
                size => {
                    fields.extend([(OFFSET, Field::Beyond(data)), (SIZE, Field::Long(size as u64))])
                }
            }
        }
        if let Some(variable) = &tensor.variable {
            fields.extend([(VARIABLE_NAME, self.string(variable)), (VARIABLE, Field::Byte(1))]);
        }
        self.table(fields)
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

    fn strings(&mut self, texts: &[String]) -> Field {
        self.tables(texts, |builder, text| builder.flat.create_string(text).as_union_value())
    }

    fn tables<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        build: impl Fn(&mut Builder, T) -> Offset,
    ) -> Field {
        let offsets: Vec<_> = items.into_iter().map(|item| build(self, item)).collect();
        self.vector(&offsets)
    }
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::text::parse;

    use super::*;
    use crate::formats::flatbuffer::{MOST_BYTES, read};
    use crate::formats::{Version, to_document, to_graph};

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
        let document = to_document(&parse(&text).unwrap(), Version::RELEASED).unwrap();
        let (small, large) = (written(&document, MOST_BYTES), written(&document, 4000));

        let layout = Layout::of(&document, ALWAYS_INLINE_BYTES);
        let beyond = layout.blobs.iter().filter(|(_, blob)| !blob.is_vector);
        assert_eq!(beyond.map(|(start, _)| large.len() - start).collect::<Vec<_>>(), [10000]);
        let again = to_graph(&read(large.clone().into()).unwrap()).unwrap();
        assert!(written(&to_document(&again, Version::RELEASED).unwrap(), MOST_BYTES) == small);

        let cut_off = read(large[..large.len() - 1].to_vec().into()).err().unwrap();
        assert!(cut_off.message.contains("cut off"), "{cut_off}");
    }
}
