//! An operator's options, as attributes. Where a rule is TensorFlow's, they have its names.

use flexbuffers::{FlexBufferType, Reader, ReaderError};
use tosalize_dialects::{Constant, DType, Result, ensure, problem};

use self::Kind::*;
use super::file::Operator;
use crate::import::model::Attribute;
use crate::io::flatbuffer_tables::Table;

#[derive(Clone, Copy)]
enum Kind {
    /// With its default.
    Int(i32),
    Flag(bool),
    Long,
    Float,
    /// A byte that numbers one of these.
    Choice(&'static [&'static str]),
    Ints,
    Longs,
    Floats,
    Text,
    Subgraph,
    Subgraphs,
    /// It repeats what the tensors tell, or changes no result.
    Unused,
}

type Field = (&'static str, Kind);

/// The tag of a table in the first union of options, or in the second.
#[derive(Clone, Copy)]
enum Tag {
    First(u8),
    Second(u8),
}

const PADDING: Field = ("padding", Choice(&["SAME", "VALID"]));
const ACTIVATIONS: &[&str] = &["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"];
const ACTIVATION: Field = ("activation", Choice(ACTIVATIONS));
const STRIDE_W: Field = int("stride_w");
const STRIDE_H: Field = int("stride_h");
const DILATION_W: Field = ("dilation_w", Int(1));
const DILATION_H: Field = ("dilation_h", Int(1));
const CELL_CLIP: Field = ("cell_clip", Float);
const PROJECTION_CLIP: Field = ("proj_clip", Float);
const UNUSED: Field = ("", Unused);

const fn int(name: &'static str) -> Field {
    (name, Int(0))
}

const fn flag(name: &'static str) -> Field {
    (name, Flag(false))
}

/// The fields of each builtin operator's table, in the schema's order.
fn table_of(operator: &str) -> Option<(Tag, Vec<Field>)> {
    use Tag::{First, Second};
    Some(match operator {
        "ADD" => (First(11), vec![ACTIVATION, ("pot_scale_int16", Flag(true))]),
        "SUB" => (First(28), vec![ACTIVATION, ("pot_scale_int16", Flag(true))]),
        "MUL" => (First(21), vec![ACTIVATION]),
        "DIV" => (First(29), vec![ACTIVATION]),
        "L2_NORMALIZATION" => (First(12), vec![ACTIVATION]),
        "CONCATENATION" => (First(10), vec![int("axis"), ACTIVATION]),
        "CONV_2D" => (
            First(1),
            vec![
                PADDING,
                STRIDE_W,
                STRIDE_H,
                ACTIVATION,
                DILATION_W,
                DILATION_H,
                ("bias_type", Choice(&[])),
            ],
        ),
        "DEPTHWISE_CONV_2D" => (
            First(2),
            vec![PADDING, STRIDE_W, STRIDE_H, UNUSED, ACTIVATION, DILATION_W, DILATION_H],
        ),
        "TRANSPOSE_CONV" => {
            (First(49), vec![PADDING, STRIDE_W, STRIDE_H, ACTIVATION, ("bias_type", Choice(&[]))])
        }
        "CONV_3D" | "CONV_3D_TRANSPOSE" => (
            First(106),
            vec![
                PADDING,
                int("stride_d"),
                STRIDE_W,
                STRIDE_H,
                ACTIVATION,
                ("dilation_d", Int(1)),
                DILATION_W,
                DILATION_H,
            ],
        ),
        "AVERAGE_POOL_2D" | "L2_POOL_2D" | "MAX_POOL_2D" => (
            First(5),
            vec![PADDING, STRIDE_W, STRIDE_H, int("filter_w"), int("filter_h"), ACTIVATION],
        ),
        "FULLY_CONNECTED" => (
            First(8),
            vec![
                ACTIVATION,
                ("weights_format", Choice(&["DEFAULT", "SHUFFLED4x16INT8"])),
                flag("keep_num_dims"),
                UNUSED,
                UNUSED,
            ],
        ),
        "BATCH_MATMUL" => (First(101), vec![flag("adj_x"), flag("adj_y"), UNUSED]),
        "SOFTMAX" => (First(9), vec![("beta", Float)]),
        "LEAKY_RELU" => (First(75), vec![("alpha", Float)]),
        "GELU" => (First(116), vec![flag("approximate")]),
        "LOCAL_RESPONSE_NORMALIZATION" => (
            First(13),
            vec![int("depth_radius"), ("bias", Float), ("alpha", Float), ("beta", Float)],
        ),
        "FAKE_QUANT" => {
            (First(58), vec![("min", Float), ("max", Float), int("num_bits"), flag("narrow_range")])
        }
        "RESIZE_BILINEAR" => {
            (First(15), vec![UNUSED, UNUSED, flag("align_corners"), flag("half_pixel_centers")])
        }
        "RESIZE_NEAREST_NEIGHBOR" => {
            (First(74), vec![flag("align_corners"), flag("half_pixel_centers")])
        }
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN"
        | "REDUCE_PROD" => (First(27), vec![flag("keep_dims")]),
        "EMBEDDING_LOOKUP_SPARSE" => {
            (First(20), vec![("combiner", Choice(&["SUM", "MEAN", "SQRTN"]))])
        }
        "CUMSUM" => (First(102), vec![flag("exclusive"), flag("reverse")]),
        "BUCKETIZE" => (First(115), vec![("boundaries", Floats)]),
        "RESHAPE" => (First(17), vec![("new_shape", Ints)]),
        "SQUEEZE" => (First(30), vec![("squeeze_dims", Ints)]),
        "SPACE_TO_DEPTH" => (First(19), vec![int("block_size")]),
        "DEPTH_TO_SPACE" => (First(94), vec![int("block_size")]),
        "GATHER" => (First(23), vec![int("axis"), int("batch_dims")]),
        "ONE_HOT" => (First(61), vec![int("axis")]),
        "SPLIT" => (First(35), vec![int("num_split")]),
        "PACK" => (First(59), vec![UNUSED, int("axis")]),
        "UNPACK" => (First(64), vec![int("num"), int("axis")]),
        "STRIDED_SLICE" => (
            First(32),
            vec![
                int("begin_mask"),
                int("end_mask"),
                int("ellipsis_mask"),
                int("new_axis_mask"),
                int("shrink_axis_mask"),
                flag("offset"),
            ],
        ),
        "MIRROR_PAD" => (First(77), vec![("mode", Choice(&["REFLECT", "SYMMETRIC"]))]),
        "REVERSE_SEQUENCE" => (First(87), vec![int("seq_dim"), int("batch_dim")]),
        "SVDF" => (First(6), vec![int("rank"), ACTIVATION, UNUSED]),
        "RNN" => (First(7), vec![ACTIVATION, UNUSED]),
        "UNIDIRECTIONAL_SEQUENCE_RNN" => (First(31), vec![flag("time_major"), ACTIVATION, UNUSED]),
        "BIDIRECTIONAL_SEQUENCE_RNN" => {
            (First(70), vec![flag("time_major"), ACTIVATION, flag("merge_outputs"), UNUSED])
        }
        "LSTM" => (
            First(14),
            vec![
                ACTIVATION,
                CELL_CLIP,
                PROJECTION_CLIP,
                ("kernel_type", Choice(&["FULL", "BASIC"])),
                UNUSED,
            ],
        ),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (
            First(71),
            vec![ACTIVATION, CELL_CLIP, PROJECTION_CLIP, flag("time_major"), UNUSED, UNUSED],
        ),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => (
            First(69),
            vec![
                ACTIVATION,
                CELL_CLIP,
                PROJECTION_CLIP,
                flag("merge_outputs"),
                ("time_major", Flag(true)),
                UNUSED,
            ],
        ),
        "IF" => (First(92), vec![("then_branch", Subgraph), ("else_branch", Subgraph)]),
        "WHILE" => (First(93), vec![("cond", Subgraph), ("body", Subgraph)]),
        "CALL_ONCE" => (First(103), vec![("f", Subgraph)]),
        "VAR_HANDLE" => (First(111), vec![("container", Text), ("shared_name", Text)]),
        "STABLEHLO_CASE" => (Second(23), vec![("branches", Subgraphs)]),
        "STABLEHLO_COMPOSITE" => {
            (Second(21), vec![UNUSED, ("f", Subgraph), UNUSED, UNUSED, UNUSED])
        }
        "STABLEHLO_GATHER" => (
            Second(16),
            vec![
                ("window_dims", Longs),
                ("dropped_dims", Longs),
                ("index_map", Longs),
                ("index_vector_dim", Long),
                ("slice_sizes", Longs),
                UNUSED,
            ],
        ),
        "STABLEHLO_SCATTER" => (
            Second(7),
            vec![
                UNUSED,
                ("window_dims", Longs),
                ("dropped_dims", Longs),
                ("index_map", Longs),
                ("index_vector_dim", Long),
                UNUSED,
                ("reducer", Subgraph),
            ],
        ),
        "STABLEHLO_PAD" => (Second(10), vec![("low", Longs), ("high", Longs), ("interior", Longs)]),
        "STABLEHLO_REDUCE_WINDOW" => (
            Second(13),
            vec![
                ("window", Longs),
                ("strides", Longs),
                ("base_dilations", Longs),
                ("dilations", Longs),
                ("padding", Longs),
                ("reducer", Subgraph),
            ],
        ),
        "REDUCE_WINDOW" => (
            Second(20),
            vec![(
                "reduce_function",
                Choice(&["UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"]),
            )],
        ),
        _ => return None,
    })
}

/// MediaPipe's operators hold the C struct of a builtin's parameters, with 32 bits to a field.
fn struct_of(operator: &str) -> Option<&'static [Field]> {
    const PADDING: Field = ("padding", Choice(&["UNKNOWN", "SAME", "VALID"]));
    const POOL: &[Field] =
        &[PADDING, STRIDE_W, STRIDE_H, int("filter_w"), int("filter_h"), ACTIVATION];
    match operator {
        "CUSTOM.Convolution2DTransposeBias" => Some(&POOL[..3]),
        "CUSTOM.MaxPoolingWithArgmax2D" | "CUSTOM.MaxUnpooling2D" => Some(POOL),
        _ => None,
    }
}

#[derive(Default)]
pub struct Options {
    pub attributes: Vec<(String, Attribute)>,
    /// The attributes that name subgraphs.
    pub callees: Vec<Callees>,
}

pub struct Callees {
    pub attribute: &'static str,
    pub subgraphs: Vec<usize>,
    pub is_list: bool,
}

impl Options {
    /// Without a table, LiteRT takes zero for each field, and not its default.
    pub fn of(name: &str, operator: &Operator) -> Result<Options> {
        let mut options = Options::default();
        if let Some((tag, fields)) = table_of(name) {
            let (wanted, (found, table)) = match tag {
                Tag::First(wanted) => (wanted, operator.options[0]),
                Tag::Second(wanted) => (wanted, operator.options[1]),
            };
            match table.filter(|_| found == wanted) {
                Some(table) => options.read_table(table, &fields)?,
                None => options.attributes.extend(fields.iter().filter_map(zero)),
            }
        } else if let Some(fields) = struct_of(name) {
            options.read_struct(&operator.custom_options, fields)?;
        } else if name == "CUSTOM.TFLite_Detection_PostProcess" {
            let damaged = |_| problem!(Invalid, "its options are no FlexBuffer map");
            options.attributes = flexbuffer_map(&operator.custom_options).map_err(damaged)?;
        } else if name.starts_with("CUSTOM.") && !operator.custom_options.is_empty() {
            let bytes = operator.custom_options.clone();
            let tensor = Constant::from_bytes(DType::U8, &[bytes.len()], bytes);
            options.attributes.push(("custom_options".into(), Attribute::Tensor(tensor.into())));
        }
        Ok(options)
    }

    pub fn text(&self, name: &str) -> &str {
        match self.attributes.iter().find(|(key, _)| key == name) {
            Some((_, Attribute::Text(text))) => text,
            _ => "",
        }
    }

    fn read_table(&mut self, table: Table, fields: &[Field]) -> Result<()> {
        for (index, &(name, kind)) in (0..).zip(fields) {
            let integer = |value: i32| Attribute::Int(value.into());
            let float = |bytes| Attribute::Float(f32::from_le_bytes(bytes).into());
            let long = |bytes| Attribute::Int(i64::from_le_bytes(bytes));
            let value = match kind {
                Int(default) => integer(table.scalar(index)?.map_or(default, i32::from_le_bytes)),
                Flag(default) => {
                    integer(table.scalar(index)?.map_or(default, |[byte]| byte != 0).into())
                }
                Long => long(table.scalar(index)?.unwrap_or_default()),
                Float => float(table.scalar(index)?.unwrap_or_default()),
                Choice(names) => choice(names, table.byte(index)?.into()),
                Ints => Attribute::List(table.ints(index)?.into_iter().map(integer).collect()),
                Longs => Attribute::List(table.scalars(index)?.map(long).collect()),
                Floats => Attribute::List(table.scalars(index)?.map(float).collect()),
                Text => Attribute::Text(table.string(index)?.into()),
                Subgraph | Subgraphs => {
                    let is_list = matches!(kind, Subgraphs);
                    let indices =
                        if is_list { table.ints(index)? } else { vec![table.u32(index)? as i32] };
                    let subgraphs = indices.into_iter().map(|each| each as u32 as usize).collect();
                    self.callees.push(Callees { attribute: name, subgraphs, is_list });
                    continue;
                }
                Unused => continue,
            };
            self.attributes.push((name.into(), value));
        }
        // No rule reads a field that a later schema has added, so the node is refused.
        let unknown = table.fields().find(|&index| index >= fields.len());
        self.attributes.extend(unknown.map(|index| (format!("field {index}"), Attribute::Other)));
        Ok(())
    }

    fn read_struct(&mut self, bytes: &[u8], fields: &[Field]) -> Result<()> {
        let words = bytes.as_chunks().0;
        ensure!(words.len() >= fields.len(), "its options have only {} bytes", bytes.len());
        for (&(name, kind), &word) in fields.iter().zip(words) {
            let value = match kind {
                Choice(names) => choice(names, u32::from_le_bytes(word)),
                _ => Attribute::Int(i32::from_le_bytes(word).into()),
            };
            self.attributes.push((name.into(), value));
        }
        Ok(())
    }
}

fn zero(&(name, kind): &Field) -> Option<(String, Attribute)> {
    let value = match kind {
        Int(_) | Flag(_) | Long | Float => Attribute::Int(0),
        Choice(names) => choice(names, 0),
        Ints | Longs | Floats => Attribute::List(vec![]),
        Text | Subgraph | Subgraphs | Unused => return None,
    };
    Some((name.into(), value))
}

/// A number that has no name stays a number.
fn choice(names: &[&str], number: u32) -> Attribute {
    let name = names.get(number as usize);
    name.map_or(Attribute::Int(number.into()), |&name| Attribute::Text(name.into()))
}

/// Converters leave entries whose names start with `_`, which mean nothing to LiteRT.
fn flexbuffer_map(bytes: &[u8]) -> Result<Vec<(String, Attribute)>, ReaderError> {
    const MOST_ENTRIES: usize = 64;
    let map = Reader::get_root(bytes)?.get_map()?;
    let attribute = |value: Reader<&[u8]>| match value.flexbuffer_type() {
        FlexBufferType::Float => Attribute::Float(value.as_f32().into()),
        FlexBufferType::Int | FlexBufferType::UInt => Attribute::Int(value.as_i64()),
        FlexBufferType::Bool => Attribute::Int(value.as_bool().into()),
        _ => Attribute::Other,
    };
    let entries = map.iter_keys().zip(map.iter_values()).take(MOST_ENTRIES);
    Ok(entries
        .filter(|(name, _)| !name.starts_with('_'))
        .map(|(name, value)| (name.into(), attribute(value)))
        .collect())
}
