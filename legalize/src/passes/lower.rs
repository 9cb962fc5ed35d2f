//! Lowers `nn` to TOSA, one operator for one. The passes before have left only what TOSA has.
//! Products of narrow floats are summed in f32, and nothing else changes rounding.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::nn::{Func, Nn, Pooling, Reduction, RescaleRounding, Sampling, Span};
use tosalize_dialects::tosa::{Attr, Opcode, TosaOp, choice};
use tosalize_dialects::{
    Constant, DType, Dim, Few, Graph, Node, NodeId, Op, Origin, Port, Scalar, Setting, Tensor,
    Type, problem, remedy,
};

use super::rebuild::{Site, rebuild_with};
use super::tied_tables::{TableCopy, copies_of_tables};
use crate::{Builder, Outcome, Settings, Val};

/// A broadcast constant with more elements than this is stored once and tiled.
const MOST_REPEATED: usize = 1 << 16;

pub fn lower(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    let mut lowered = without_unread_inputs(lower_region(&graph, settings)?).pruned();
    name_outputs_apart(&mut lowered);
    let empty = lowered.outputs.iter().filter(|port| lowered.ty(port.value).is_empty());
    let problems: Vec<_> = empty
        .map(|port| {
            problem!(
                Unsupported,
                "the output {:?} is {}, and TOSA has no empty tensors",
                port.name,
                lowered.ty(port.value)
            )
            .remedy(remedy!["choose the other outputs with ", Setting::Outputs])
        })
        .collect();
    if problems.is_empty() { Ok(lowered) } else { Err(problems) }
}

fn lower_region(graph: &Graph, settings: &Settings) -> Outcome<Graph> {
    let copies = copies_of_tables(graph, settings.target);
    let mut lowered =
        rebuild_with(graph, settings, &|dtype| dtype, &|site| node(site, &copies), &|region| {
            lower_region(region, settings)
        })?;
    lowered.replace_ops(|op| match op {
        Op::Nn(Nn::If) => Some(Op::Tosa(Opcode::CondIf.into())),
        Op::Nn(Nn::While) => Some(Op::Tosa(Opcode::WhileLoop.into())),
        _ => None,
    });
    Ok(lowered)
}

/// Arm's reference model runs no graph that has one. An input stays if a size is read from it.
fn without_unread_inputs(mut graph: Graph) -> Graph {
    let uses = graph.uses();
    let symbols = |port: &Port| {
        graph.ty(port.value).shape.iter().flat_map(|size| size.symbols()).collect::<Vec<_>>()
    };
    let mut known: FxHashSet<_> = graph
        .inputs
        .iter()
        .filter(|port| uses.is_live(port.value.node))
        .flat_map(symbols)
        .collect();
    let mut is_needed = |port: &&Port| {
        uses.is_live(port.value.node)
            || symbols(port).into_iter().filter(|&symbol| known.insert(symbol)).count() > 0
    };
    graph.inputs = graph.inputs.iter().filter(&mut is_needed).cloned().collect();
    graph
}

/// A TOSA tensor has one name, so a value that is to have a second one is copied.
fn name_outputs_apart(graph: &mut Graph) {
    let mut names: FxHashMap<_, _> =
        graph.inputs.iter().map(|port| (port.value, port.name.clone())).collect();
    let mut copies = FxHashMap::default();
    for index in 0..graph.outputs.len() {
        let port = graph.outputs[index].clone();
        if *names.entry(port.value).or_insert_with(|| port.name.clone()) != port.name {
            graph.outputs[index].value = *copies.entry(port.name.clone()).or_insert_with(|| {
                let copy = Node::new(
                    Op::Tosa(Opcode::Identity.into()),
                    &[port.value],
                    [graph.ty(port.value).clone()],
                );
                tosalize_dialects::Value::new(
                    graph.push(Node { origin: Origin::new(&port.name, ""), ..copy }),
                    0,
                )
            });
        }
    }
}

/// The TOSA operator for `op` on data of the given type. All convolutions count as CONV2D.
pub fn opcode(op: &Nn, dtype: DType) -> Option<Opcode> {
    use Opcode::*;
    let either = |logical, other| if dtype == DType::Bool { logical } else { other };
    Some(match op {
        Nn::Reduce { kind: Reduction::Sum, .. } => ReduceSum,
        Nn::Reduce { kind: Reduction::Product, .. } => ReduceProduct,
        Nn::Reduce { kind: Reduction::Max, .. } => either(ReduceAny, ReduceMax),
        Nn::Reduce { kind: Reduction::Min, .. } => either(ReduceAll, ReduceMin),
        Nn::ArgMax { .. } => ArgMax,
        Nn::MatMul { .. } => MatMul,
        Nn::Conv { .. } => Conv2d,
        Nn::ConvTranspose { .. } => TransposeConv2d,
        Nn::Pool { kind: Pooling::Max, .. } => MaxPool2d,
        Nn::Pool { kind: Pooling::Average | Pooling::RoundedAverage, .. } => AvgPool2d,
        Nn::Resize { .. } => Resize,
        Nn::Reshape { .. } => Reshape,
        Nn::Transpose { .. } => Transpose,
        Nn::Slice { .. } => Slice,
        Nn::Pad { .. } => Pad,
        Nn::Concat { .. } => Concat,
        Nn::Reverse { .. } => Reverse,
        Nn::Tile { .. } => Tile,
        Nn::Gather { .. } => Gather,
        Nn::Scatter => Scatter,
        Nn::Rescale { .. } => Rescale,
        Nn::Table => Table,
        Nn::Map(func) => match func {
            Func::Abs => Abs,
            Func::Neg => Negate,
            Func::Not => either(LogicalNot, BitwiseNot),
            Func::Clz => Clz,
            Func::Ceil => Ceil,
            Func::Floor => Floor,
            Func::Exp => Exp,
            Func::Log => Log,
            Func::Sin => Sin,
            Func::Cos => Cos,
            Func::Tanh => Tanh,
            Func::Sigmoid => Sigmoid,
            Func::Erf => Erf,
            Func::Reciprocal => Reciprocal,
            Func::Rsqrt => Rsqrt,
            Func::Clamp { .. } => Clamp,
            Func::Cast { .. } | Func::Saturate { .. } => Cast,
            Func::Add => Add,
            Func::Sub => Sub,
            Func::Mul | Func::MulShift { .. } => Mul,
            Func::Div => IntDiv,
            Func::Pow => Pow,
            Func::Max => Maximum,
            Func::Min => Minimum,
            Func::And => either(LogicalAnd, BitwiseAnd),
            Func::Or => either(LogicalOr, BitwiseOr),
            Func::Xor => either(LogicalXor, BitwiseXor),
            Func::ShiftLeft => LogicalLeftShift,
            Func::ShiftRight | Func::ShiftRightRounded => ArithmeticRightShift,
            Func::ShiftRightLogical => LogicalRightShift,
            Func::Equal => Equal,
            Func::Greater => Greater,
            Func::GreaterEqual => GreaterEqual,
            Func::Select => Select,
            Func::Round | Func::Sqrt | Func::Rem | Func::Quantize { .. } | Func::Dequantize => {
                return None;
            }
        },
        _ => return None,
    })
}

/// Emits the TOSA operators for one node.
struct Emitter<'s, 'b> {
    builder: &'b Builder,
    result: &'s Type,
}

fn node<'b>(site: &Site<'_, 'b>, copies: &FxHashMap<NodeId, TableCopy>) -> Option<Val<'b>> {
    let emitter = Emitter { builder: site.builder, result: site.node.results.first()? };
    match &site.node.op {
        Op::Const(constant) => match copies.get(&site.id) {
            Some(copy) => Some(emitter.read_from_table(copy)),
            None if constant.len() <= MOST_REPEATED || initializes_variable(site) => None,
            None => emitter.tiled(constant),
        },
        &Op::Nn(Nn::Unpack { bits }) => Some(emitter.unpacked(site.operands[0], bits)),
        Op::Nn(Nn::MatMul { .. }) if transposed_table(site, copies).is_some() => {
            Some(emitter.product_with_rows(site.operands[0], transposed_table(site, copies)?))
        }
        // A device has no tensor of i48, and computes a product anew for each RESCALE of it.
        Op::Nn(op @ Nn::Rescale { .. })
            if site.old_dtype(0) == DType::I48
                && site.builder.target().device.fuses_rescales
                && !site.is_only_reader(0) =>
        {
            let operands = [site.operands[0].computed_again(), site.operands[1], site.operands[2]];
            Some(emitter.operator(op, Opcode::Rescale, &operands))
        }
        // TOSA indexes i64 only by i64.
        Op::Nn(op @ (Nn::Gather { .. } | Nn::Scatter)) if emitter.result.dtype == DType::I64 => {
            let mut operands = site.operands.to_vec();
            let wide = &operands[1].ty().with_dtype(DType::I64);
            let cast = Nn::Map(Func::Cast { to: DType::I64 });
            operands[1] =
                Emitter { result: wide, ..emitter }.operator(&cast, Opcode::Cast, &operands[1..2]);
            Some(emitter.operator(op, opcode(op, DType::I64)?, &operands))
        }
        Op::Nn(op) => {
            Some(emitter.operator(op, opcode(op, site.operands.last()?.dtype())?, site.operands))
        }
        _ => None,
    }
}

/// The table of f32 whose transpose is the right side of this product, if there is one.
fn transposed_table<'c>(
    site: &Site,
    copies: &'c FxHashMap<NodeId, TableCopy>,
) -> Option<&'c Constant> {
    let TableCopy { table, is_transposed } = copies.get(&site.node.operands[1].node)?;
    let is_whole = site.operands[1].has_shape(&[0, 2, 1].map(|axis| table.shape()[axis].into()));
    (*is_transposed && is_whole && table.dtype() == DType::F32).then_some(table)
}

/// A file holds an initial value only as a constant.
fn initializes_variable(site: &Site) -> bool {
    let mut readers = site.graph.consumers(site.id).map(|reader| &site.graph.node(reader).op);
    readers.any(|op| matches!(op, Op::Tosa(op) if op.code == Opcode::Variable))
}

fn ints(values: impl IntoIterator<Item = impl Into<Dim>>) -> Attr {
    // The earlier passes leave small numbers here. The verifier refuses anything else.
    let int = |value: Dim| value.int().and_then(|value| value.try_into().ok()).unwrap_or(i32::MIN);
    Attr::Ints(values.into_iter().map(|value| int(value.into())).collect())
}

/// The type in which the terms of a result are summed.
fn accumulator(result: DType) -> DType {
    match result {
        DType::I48 => DType::I48,
        _ if result.is_float() => DType::F32,
        _ => DType::I32,
    }
}

impl<'b> Emitter<'_, 'b> {
    fn emit(&self, code: Opcode, attrs: &[(&str, Attr)], operands: &[Val<'b>]) -> Val<'b> {
        self.emit_as(self.result.clone(), code, attrs, operands)
    }

    fn emit_as(
        &self,
        ty: Type,
        code: Opcode,
        attrs: &[(&str, Attr)],
        operands: &[Val<'b>],
    ) -> Val<'b> {
        self.builder.push_single(Op::Tosa(TosaOp::new(code, attrs)), operands, ty)
    }

    fn shape(&self, dims: &[Dim]) -> Val<'b> {
        self.builder.dims(DType::Shape, &[dims.len()], dims)
    }

    fn single(&self, dtype: DType, value: impl Into<Scalar>) -> Val<'b> {
        self.builder.single(dtype, 1, value.into())
    }

    fn tiled(&self, constant: &Constant) -> Option<Val<'b>> {
        let compact = Some(constant.unbroadcast()).filter(|c| c.len() < constant.len())?;
        let multiples: Vec<Dim> = constant
            .shape()
            .iter()
            .zip(compact.shape())
            .map(|(all, part)| (all / part).into())
            .collect();
        Some(self.emit(
            Opcode::Tile,
            &[],
            &[self.builder.constant(compact), self.shape(&multiples)],
        ))
    }

    fn reshaped(&self, x: Val<'b>, shape: &[Dim]) -> Val<'b> {
        if x.has_shape(shape) {
            return x;
        }
        let ty = Type::new(x.dtype(), shape.iter().copied());
        self.emit_as(ty, Opcode::Reshape, &[], &[x, self.shape(shape)])
    }

    fn read_from_table(&self, TableCopy { table, is_transposed }: &TableCopy) -> Val<'b> {
        let mut table = self.builder.constant(table.clone());
        if *is_transposed {
            let ty = Type::new(table.dtype(), [0, 2, 1].map(|axis| table.dim(axis)));
            table = self.emit_as(ty, Opcode::Transpose, &[("perms", ints([0, 2, 1]))], &[table]);
        }
        self.reshaped(table, &self.result.shape)
    }

    /// A convolution takes the rows of a table as they are, where MATMUL would need all of it transposed.
    fn product_with_rows(&self, x: Val<'b>, table: &Constant) -> Val<'b> {
        let (one, [rows, depth]) = (Dim::ONE, [1, 2].map(|axis| Dim::from(table.shape()[axis])));
        let pixels = self.reshaped(x, &[one, one, x.dim(1), depth]);
        let filters = self.reshaped(self.builder.constant(table.clone()), &[rows, one, one, depth]);
        let zero = self.single(DType::F32, 0);
        let attrs = [
            ("pad", ints([0; 4])),
            ("stride", ints([1; 2])),
            ("dilation", ints([1; 2])),
            ("acc_type", Attr::DType(DType::F32)),
        ];
        let sums = Type::new(DType::F32, [one, one, x.dim(1), rows]);
        self.reshaped(
            self.emit_as(sums, Opcode::Conv2d, &attrs, &[pixels, filters, zero, zero, zero]),
            &self.result.shape,
        )
    }

    /// Each code is shifted to the top of its element and back.
    fn unpacked(&self, bytes: Val<'b>, bits: u32) -> Val<'b> {
        let (dtype, mut column) =
            (self.result.dtype, self.reshaped(bytes, &[bytes.len(), Dim::ONE]));
        if dtype != bytes.dtype() {
            column = self.emit_as(column.ty().with_dtype(dtype), Opcode::Cast, &[], &[column]);
        }
        let (count, spare) = (8 / bits as usize, (dtype.bits() - bits) as usize);
        let lifts = Tensor::collect(
            dtype,
            &[1, count],
            (0..count).map(|code| spare - code * bits as usize),
        );
        let shifted = |code: Opcode, operands: [Val<'b>; 2]| {
            self.emit_as(Type::new(dtype, [bytes.len(), count.into()]), code, &[], &operands)
        };
        let lifted = shifted(Opcode::LogicalLeftShift, [column, self.builder.constant(lifts)]);
        let codes = shifted(
            Opcode::LogicalRightShift,
            [lifted, self.builder.single(dtype, 2, spare.into())],
        );
        self.reshaped(codes, &self.result.shape)
    }

    fn operator(&self, op: &Nn, code: Opcode, operands: &[Val<'b>]) -> Val<'b> {
        let mut operands = Few::from_slice(operands);
        if op.accumulation().is_some_and(|sums| sums.has_i4_weights) && operands[1].is_constant() {
            operands[1] = operands[1].cast(DType::I4);
        }
        let (operands, x, dtype) = (&operands[..], operands[0], operands[0].dtype());
        let along = |axis: usize| [("axis", Attr::Int(axis as i32))];
        let with = |more: &[Val<'b>]| {
            self.emit(code, &[], &operands.iter().chain(more).copied().collect::<Few<_>>())
        };
        let zero_points = |values: [i32; 2]| {
            let second =
                if op.accumulation().is_some() { operands[1].dtype() } else { self.result.dtype };
            [self.single(dtype, values[0]), self.single(second, values[1])]
        };
        match op {
            &Nn::Map(Func::Clamp { min, max }) => self.emit(
                code,
                &[
                    ("min_val", Attr::Element(min.cast(dtype))),
                    ("max_val", Attr::Element(max.cast(dtype))),
                ],
                operands,
            ),
            Nn::Map(Func::Mul) => with(&[self.single(DType::I8, 0)]),
            &Nn::Map(Func::MulShift { shift }) => with(&[self.single(DType::I8, i32::from(shift))]),
            Nn::Map(Func::ShiftRightRounded) => {
                self.emit(code, &[("round", Attr::Bool(true))], operands)
            }
            Nn::Map(Func::Neg) => with(&zero_points([0; 2])),
            Nn::Reduce { axes, .. } => self.emit(code, &along(axes[0]), operands),
            &Nn::Concat { axis } | &Nn::Reverse { axis } => self.emit(code, &along(axis), operands),
            &Nn::ArgMax { axis } => {
                let mut dropped = self.result.clone();
                dropped.shape.remove(axis);
                let indices = self.emit_as(dropped, code, &along(axis), operands);
                self.emit(Opcode::Reshape, &[], &[indices, self.shape(&self.result.shape)])
            }
            Nn::MatMul { accumulation } => {
                let sums = self.result.with_dtype(accumulator(self.result.dtype));
                let product = self.emit_as(
                    sums,
                    code,
                    &[],
                    &[operands, &zero_points(accumulation.zero_points)].concat(),
                );
                if product.dtype() == self.result.dtype {
                    product
                } else {
                    self.emit(Opcode::Cast, &[], &[product])
                }
            }
            Nn::Conv { window, groups, accumulation, .. } => {
                let (code, weights) = match (window.len(), *groups) {
                    (3, _) => (Opcode::Conv3d, operands[1]),
                    (_, 1) => (code, operands[1]),
                    _ => (Opcode::DepthwiseConv2d, self.depthwise_weights(operands[1], *groups)),
                };
                self.window(
                    code,
                    window,
                    &[&[x, weights, operands[2]], &zero_points(accumulation.zero_points)[..]]
                        .concat(),
                )
            }
            Nn::ConvTranspose { window, accumulation, .. } => self.window(
                code,
                window,
                &[operands, &zero_points(accumulation.zero_points)].concat(),
            ),
            &Nn::Rescale { zero_points: values, rounding, .. } => {
                let rounding = match rounding {
                    RescaleRounding::Single => choice::SINGLE_ROUND,
                    RescaleRounding::Double => choice::DOUBLE_ROUND,
                };
                let attrs = [
                    ("scale32", Attr::Bool(operands[1].dtype() == DType::I32)),
                    ("rounding_mode", Attr::Choice(rounding)),
                    ("per_channel", Attr::Bool(operands[1].len() != 1)),
                ];
                self.emit(code, &attrs, &[operands, &zero_points(values)].concat())
            }
            Nn::Pool { window, zero_points: values, .. } if code == Opcode::AvgPool2d => {
                self.window(code, window, &[operands, &zero_points(*values)].concat())
            }
            Nn::Pool { window, .. } => self.window(code, window, operands),
            Nn::Resize { bilinear, axes, .. } => self.resize(x, *bilinear, axes),
            Nn::Reshape { shape } | Nn::Tile { multiples: shape } => with(&[self.shape(shape)]),
            Nn::Transpose { perm } => {
                self.emit(code, &[("perms", ints(perm.iter().copied()))], operands)
            }
            Nn::Slice { start, size, .. } => with(&[self.shape(start), self.shape(size)]),
            Nn::Pad { pads, value } => {
                with(&[self.shape(pads.as_flattened()), self.single(dtype, *value)])
            }
            _ => self.emit(code, &[], operands),
        }
    }

    /// From `[C·M, H, W, 1]` to `[H, W, C, M]`.
    fn depthwise_weights(&self, weights: Val<'b>, channels: usize) -> Val<'b> {
        let (perm, [filters, height, width]) =
            ([1, 2, 0, 3], [0, 1, 2].map(|axis| weights.dim(axis)));
        let shape = [height, width, channels.into(), filters / channels];
        if weights.is_constant() {
            return weights.transpose(&perm).reshape(&shape);
        }
        let ty = |shape: [Dim; 4]| Type::new(weights.dtype(), shape);
        let moved = self.emit_as(
            ty([height, width, filters, Dim::ONE]),
            Opcode::Transpose,
            &[("perms", ints(perm))],
            &[weights],
        );
        self.emit_as(ty(shape), Opcode::Reshape, &[], &[moved, self.shape(&shape)])
    }

    fn window(&self, code: Opcode, window: &[Span], operands: &[Val<'b>]) -> Val<'b> {
        let pads = || window.iter().flat_map(|span| [span.before, span.after]);
        let attrs = [
            ("kernel", ints(window.iter().map(|span| span.size))),
            ("stride", ints(window.iter().map(|span| span.stride))),
            ("dilation", ints(window.iter().map(|span| span.dilation))),
            ("pad", ints(pads())),
            ("out_pad", ints(pads().map(|pad| -pad))),
            ("acc_type", Attr::DType(accumulator(self.result.dtype))),
        ];
        let attrs: Few<_> =
            attrs.into_iter().filter(|(name, _)| code.has_attribute(name)).collect();
        self.emit(code, &attrs, operands)
    }

    fn resize(&self, x: Val<'b>, bilinear: bool, axes: &[Sampling; 2]) -> Val<'b> {
        let scale = axes.map(|axis| [axis.numerator, axis.denominator].map(Dim::from));
        let borders = [0, 1].map(|index| axes[index].border(x.dim(index + 1)));
        let shapes = [scale.as_flattened(), &axes.map(|axis| axis.offset.into()), &borders]
            .map(|dims| self.shape(dims));
        let mode = if bilinear { choice::RESIZE_BILINEAR } else { choice::RESIZE_NEAREST };
        self.emit(Opcode::Resize, &[("mode", Attr::Choice(mode))], &[&[x], &shapes[..]].concat())
    }
}
