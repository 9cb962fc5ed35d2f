//! The operator table.

use std::fmt;
use std::ops::RangeInclusive;

use super::Version;
use super::modes::{self, Mode, Modes};
use crate::DType;

/// Everything about an operator but its shape rule and its kernel.
pub struct Spec {
    /// As the specification and the schema write it. MLIR's name is this in lower case.
    pub name: &'static str,
    /// The schema's attribute table is named by this and `Attribute`.
    pub stem: &'static str,
    pub operands: &'static [Argument],
    pub results: &'static [Argument],
    /// In the order of the schema's fields.
    pub attrs: &'static [(&'static str, AttrKind)],
    /// The schema's attributes that name the operator's regions.
    pub regions: &'static [&'static str],
    pub class: Class,
    pub since: Version,
    modes: Modes,
}

/// What an operator computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Tensors,
    /// Shapes, or an assertion about them. It folds away once the inputs' sizes are known.
    Shapes,
}

/// An operand or a result.
pub struct Argument {
    pub name: &'static str,
    pub slot: Slot,
    pub ranks: RangeInclusive<usize>,
    pub arity: Arity,
    /// Whether it must be known when compiling, unless the target has EXT-DYNAMIC.
    pub constant: bool,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Other,
    /// It has one element.
    Single,
    /// As `Single`. It is zero unless its type is i8, or this attribute says that it is unsigned.
    ZeroPoint {
        unsigned_if: &'static str,
    },
}

/// Where an argument's element type comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// This position in the operator's mode. The `acc_type` attribute takes the last one.
    Mode(usize),
    Fixed(DType),
    /// The operator's own rule decides.
    Free,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    One,
    /// Any number. Only the last argument can be a list.
    List,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    Int,
    Ints,
    Bool,
    DType,
    /// The schema's names of the values 1, 2, ...
    Choice(&'static [&'static str]),
    /// A value of the first operand's element type.
    Element,
    Text,
    Bytes,
}

const IN: Slot = Slot::Mode(0);
const OUT: Slot = Slot::Mode(1);
const WEIGHT: Slot = Slot::Mode(2);
const BOOL: Slot = Slot::Fixed(DType::Bool);
const INDEX: Slot = Slot::Mode(1);
const I32: Slot = Slot::Fixed(DType::I32);
const I8: Slot = Slot::Fixed(DType::I8);

const fn any(name: &'static str, slot: Slot) -> Argument {
    Argument {
        name,
        slot,
        ranks: 0..=usize::MAX,
        arity: Arity::One,
        constant: false,
        role: Role::Other,
    }
}

const fn nonscalar(name: &'static str, slot: Slot) -> Argument {
    Argument { ranks: 1..=usize::MAX, ..any(name, slot) }
}

const fn ranked(name: &'static str, slot: Slot, rank: usize) -> Argument {
    Argument { ranks: rank..=rank, ..any(name, slot) }
}

const fn fixed(name: &'static str, slot: Slot) -> Argument {
    Argument { constant: true, ..ranked(name, slot, 1) }
}

const fn single(name: &'static str, slot: Slot) -> Argument {
    Argument { role: Role::Single, ..fixed(name, slot) }
}

const fn zero_point(name: &'static str, slot: Slot) -> Argument {
    let unsigned_if = if matches!(slot, OUT) { "output_unsigned" } else { "input_unsigned" };
    Argument { role: Role::ZeroPoint { unsigned_if }, ..fixed(name, slot) }
}

const fn shape(name: &'static str) -> Argument {
    fixed(name, Slot::Fixed(DType::Shape))
}

const fn list(argument: Argument) -> Argument {
    Argument { arity: Arity::List, ..argument }
}

const fn convolution(rank: usize) -> [Argument; 5] {
    let (input, weight) = (ranked("input", IN, rank), ranked("weight", WEIGHT, rank));
    [
        input,
        weight,
        ranked("bias", OUT, 1),
        zero_point("input_zp", IN),
        zero_point("weight_zp", WEIGHT),
    ]
}

type Arguments = &'static [Argument];
const UNARY: Arguments = &[any("input1", IN)];
const BINARY: Arguments = &[any("input1", IN), any("input2", IN)];
const ALONG_AXIS: Arguments = &[nonscalar("input", IN)];
const SHAPES: Arguments = &[shape("input1"), shape("input2")];
const SAME: Arguments = &[any("output", IN)];
const SAME_NONSCALAR: Arguments = &[nonscalar("output", IN)];
const CONVERTED: Arguments = &[any("output", OUT)];
const TRUTH: Arguments = &[any("output", BOOL)];
const SHAPE: Arguments = &[shape("output")];
const SPECTRUM: Arguments = &[ranked("output_real", IN, 3), ranked("output_imag", IN, 3)];
const INPUT_LIST: Arguments = &[list(any("input_list", Slot::Free))];
const OUTPUT_LIST: Arguments = &[list(any("output_list", Slot::Free))];

type Attribute = (&'static str, AttrKind);
const AXIS: Attribute = ("axis", AttrKind::Int);
const NAN_MODE: Attribute = ("nan_mode", AttrKind::Choice(&["PROPAGATE", "IGNORE"]));
const KERNEL: Attribute = ("kernel", AttrKind::Ints);
const STRIDE: Attribute = ("stride", AttrKind::Ints);
const PAD: Attribute = ("pad", AttrKind::Ints);
const DILATION: Attribute = ("dilation", AttrKind::Ints);
const LOCAL_BOUND: Attribute = ("local_bound", AttrKind::Bool);
const ACC_TYPE: Attribute = ("acc_type", AttrKind::DType);
const ROUNDING_MODE: Attribute =
    ("rounding_mode", AttrKind::Choice(&["SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"]));
/// Files keep a variable's name, shape and type in a tensor, and not in the attribute table.
const VARIABLE_NAME: Attribute = ("name", AttrKind::Text);

macro_rules! operators {
    ($($class:ident since $since:ident {
        $($number:literal $name:ident $stem:ident: $operands:expr => $results:expr, $modes:ident
            $(, attrs [$($attr:expr),+])? $(, regions [$($region:literal),+])?;)+
    })+) => {
        /// A TOSA operator. Its number is the schema's, for the operator and for its attributes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Opcode {
            $($($stem = $number,)+)+
        }

        impl Opcode {
            pub const ALL: &[Opcode] = &[$($(Opcode::$stem,)+)+];

            pub fn spec(self) -> &'static Spec {
                use AttrKind::*;
                match self {$($(
                    Opcode::$stem => const {
                        &Spec {
                            name: stringify!($name),
                            stem: stringify!($stem),
                            operands: $operands,
                            results: $results,
                            attrs: &[$($($attr),+)?],
                            regions: &[$($($region),+)?],
                            class: Class::$class,
                            since: Version::$since,
                            modes: modes::$modes,
                        }
                    },
                )+)+}
            }
        }
    };
}

operators! {
    Tensors since V1_0 {
        1 ARGMAX ArgMax: ALONG_AXIS => CONVERTED, ARGMAX, attrs [AXIS, NAN_MODE];
        2 AVG_POOL2D AvgPool2d: &[ranked("input", IN, 4), zero_point("input_zp", IN), zero_point("output_zp", IN)]
            => SAME, AVG_POOL, attrs [KERNEL, STRIDE, PAD, ACC_TYPE];
        3 CONV2D Conv2d: &convolution(4) => CONVERTED, CONV,
            attrs [PAD, STRIDE, DILATION, LOCAL_BOUND, ACC_TYPE];
        4 CONV3D Conv3d: &convolution(5) => CONVERTED, CONV,
            attrs [PAD, STRIDE, DILATION, LOCAL_BOUND, ACC_TYPE];
        5 DEPTHWISE_CONV2D DepthwiseConv2d: &convolution(4) => CONVERTED, CONV,
            attrs [PAD, STRIDE, DILATION, LOCAL_BOUND, ACC_TYPE];
        6 FFT2D FFT2d: &[ranked("input_real", IN, 3), ranked("input_imag", IN, 3)] => SPECTRUM, FFT,
            attrs [("inverse", Bool), LOCAL_BOUND];
        7 MATMUL MatMul: &[ranked("A", IN, 3), ranked("B", IN, 3), zero_point("A_zp", IN), zero_point("B_zp", IN)]
            => CONVERTED, MATMUL;
        8 MAX_POOL2D MaxPool2d: &[ranked("input", IN, 4)] => SAME, MAX_POOL,
            attrs [KERNEL, STRIDE, PAD, NAN_MODE];
        9 RFFT2D RFFT2d: &[ranked("input_real", IN, 3)] => SPECTRUM, FFT, attrs [LOCAL_BOUND];
        10 TRANSPOSE_CONV2D TransposeConv2d: &convolution(4) => CONVERTED, CONV,
            attrs [("out_pad", Ints), STRIDE, LOCAL_BOUND, ACC_TYPE];

        11 CLAMP Clamp: UNARY => SAME, CLAMP, attrs [("min_val", Element), ("max_val", Element), NAN_MODE];
        12 ERF Erf: UNARY => SAME, FLOAT;
        13 SIGMOID Sigmoid: UNARY => SAME, FLOAT;
        14 TANH Tanh: UNARY => SAME, FLOAT;

        15 ADD Add: BINARY => SAME, ADD;
        16 ARITHMETIC_RIGHT_SHIFT ArithmeticRightShift: BINARY => SAME, BITWISE, attrs [("round", Bool)];
        17 BITWISE_AND BitwiseAnd: BINARY => SAME, BITWISE;
        18 BITWISE_OR BitwiseOr: BINARY => SAME, BITWISE;
        19 BITWISE_XOR BitwiseXor: BINARY => SAME, BITWISE;
        20 INTDIV IntDiv: BINARY => SAME, INT_DIV;
        21 LOGICAL_AND LogicalAnd: BINARY => SAME, LOGICAL;
        22 LOGICAL_LEFT_SHIFT LogicalLeftShift: BINARY => SAME, LOGICAL_SHIFT;
        23 LOGICAL_RIGHT_SHIFT LogicalRightShift: BINARY => SAME, LOGICAL_SHIFT;
        24 LOGICAL_OR LogicalOr: BINARY => SAME, LOGICAL;
        25 LOGICAL_XOR LogicalXor: BINARY => SAME, LOGICAL;
        26 MAXIMUM Maximum: BINARY => SAME, I32_OR_FLOAT, attrs [NAN_MODE];
        27 MINIMUM Minimum: BINARY => SAME, I32_OR_FLOAT, attrs [NAN_MODE];
        28 MUL Mul: &[any("input1", IN), any("input2", IN), single("shift", I8)] => CONVERTED, MUL;
        29 POW Pow: BINARY => SAME, FLOAT;
        30 SUB Sub: BINARY => SAME, ADD;
        31 TABLE Table: &[any("input1", IN), fixed("table", IN)] => CONVERTED, TABLE;

        32 ABS Abs: UNARY => SAME, I32_OR_FLOAT;
        33 BITWISE_NOT BitwiseNot: UNARY => SAME, BITWISE;
        34 CEIL Ceil: UNARY => SAME, FLOAT;
        35 CLZ Clz: UNARY => SAME, CLZ;
        36 COS Cos: UNARY => SAME, FLOAT;
        37 EXP Exp: UNARY => SAME, FLOAT;
        38 FLOOR Floor: UNARY => SAME, FLOAT;
        39 LOG Log: UNARY => SAME, FLOAT;
        40 LOGICAL_NOT LogicalNot: UNARY => SAME, LOGICAL;
        41 NEGATE Negate: &[any("input1", IN), zero_point("input1_zp", IN), zero_point("output_zp", IN)] => SAME, NUMBER;
        42 RECIPROCAL Reciprocal: UNARY => SAME, FLOAT;
        43 RSQRT Rsqrt: UNARY => SAME, FLOAT;
        44 SIN Sin: UNARY => SAME, FLOAT;
        45 SELECT Select: &[any("input1", BOOL), any("input2", IN), any("input3", IN)] => SAME, SELECT;
        46 EQUAL Equal: BINARY => TRUTH, I32_OR_FLOAT;
        47 GREATER Greater: BINARY => TRUTH, I32_OR_FLOAT;
        48 GREATER_EQUAL GreaterEqual: BINARY => TRUTH, I32_OR_FLOAT;

        49 REDUCE_ALL ReduceAll: ALONG_AXIS => SAME, LOGICAL, attrs [AXIS];
        50 REDUCE_ANY ReduceAny: ALONG_AXIS => SAME, LOGICAL, attrs [AXIS];
        51 REDUCE_MAX ReduceMax: ALONG_AXIS => SAME, NUMBER, attrs [AXIS, NAN_MODE];
        52 REDUCE_MIN ReduceMin: ALONG_AXIS => SAME, NUMBER, attrs [AXIS, NAN_MODE];
        53 REDUCE_PRODUCT ReduceProduct: ALONG_AXIS => SAME, FLOAT, attrs [AXIS];
        54 REDUCE_SUM ReduceSum: ALONG_AXIS => SAME, I32_OR_FLOAT, attrs [AXIS];

        55 CONCAT Concat: &[list(nonscalar("input1", IN))] => SAME, CONCAT, attrs [AXIS];
        56 PAD Pad: &[nonscalar("input1", IN), shape("padding"), single("pad_const", IN)] => SAME, MOVE;
        57 RESHAPE Reshape: &[any("input1", IN), shape("shape")] => SAME, MOVE;
        58 REVERSE Reverse: ALONG_AXIS => SAME, MOVE, attrs [AXIS];
        59 SLICE Slice: &[nonscalar("input1", IN), shape("start"), shape("size")] => SAME_NONSCALAR, MOVE;
        60 TILE Tile: &[nonscalar("input1", IN), shape("multiples")] => SAME, MOVE;
        61 TRANSPOSE Transpose: ALONG_AXIS => SAME, MOVE, attrs [("perms", Ints)];
        62 GATHER Gather: &[ranked("values", IN, 3), ranked("indices", INDEX, 2)] => SAME, GATHER;
        63 SCATTER Scatter: &[ranked("values_in", IN, 3), ranked("indices", INDEX, 2), ranked("input", IN, 3)]
            => SAME, GATHER;
        64 RESIZE Resize: &[ranked("input", IN, 4), shape("scale"), shape("offset"), shape("border")]
            => CONVERTED, RESIZE, attrs [("mode", Choice(&["NEAREST", "BILINEAR"]))];

        65 CAST Cast: UNARY => CONVERTED, CAST;
        66 RESCALE Rescale: &[any("input", IN), fixed("multiplier", Slot::Free), fixed("shift", I8),
                zero_point("input_zp", IN), zero_point("output_zp", OUT)] => CONVERTED, RESCALE,
            attrs [("scale32", Bool), ROUNDING_MODE, ("per_channel", Bool), ("input_unsigned", Bool),
                ("output_unsigned", Bool)];

        67 CONST Const: &[] => SAME, DATA;
        68 IDENTITY Identity: UNARY => SAME, DATA;
        69 CUSTOM Custom: INPUT_LIST => OUTPUT_LIST, UNTYPED,
            attrs [("operator_name", Text), ("domain_name", Text), ("implementation_attrs", Bytes)];
        70 COND_IF CondIf: &[any("condition", BOOL), list(any("input_list", Slot::Free))] => OUTPUT_LIST,
            CONTROL_FLOW, regions ["then_graph", "else_graph"];
        71 WHILE_LOOP WhileLoop: INPUT_LIST => OUTPUT_LIST, CONTROL_FLOW, regions ["cond_graph", "body_graph"];
        72 VARIABLE Variable: &[list(Argument { constant: true, ..any("initial_value", IN) })] => &[], VARIABLE,
            attrs [VARIABLE_NAME, ("var_shape", Ints), ("type", DType)];
        73 VARIABLE_WRITE VariableWrite: UNARY => &[], VARIABLE, attrs [VARIABLE_NAME];
        74 VARIABLE_READ VariableRead: &[] => SAME, VARIABLE, attrs [VARIABLE_NAME];
        75 CONST_SHAPE ConstShape: &[] => SHAPE, UNTYPED;
    }

    Shapes since V1_1Draft {
        79 DIM Dim: &[nonscalar("input1", Slot::Free)] => SHAPE, SHAPE_ARITHMETIC, attrs [AXIS];
        80 CONCAT_SHAPE ConcatShape: &[list(shape("input1"))] => SHAPE, SHAPE_ARITHMETIC;
        81 ADD_SHAPE AddShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        82 SUB_SHAPE SubShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        83 MUL_SHAPE MulShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        84 SLICE_SHAPE SliceShape: &[shape("input1"), fixed("start", I32), fixed("size", I32)] => SHAPE,
            SHAPE_ARITHMETIC;
        85 EXP2_SHAPE Exp2Shape: &[shape("input1")] => SHAPE, SHAPE_ARITHMETIC;
        86 LOG2_CEIL_SHAPE Log2CeilShape: &[shape("input1")] => SHAPE, SHAPE_ARITHMETIC;
        87 LOG2_FLOOR_SHAPE Log2FloorShape: &[shape("input1")] => SHAPE, SHAPE_ARITHMETIC;
        88 MAX_SHAPE MaxShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        89 MIN_SHAPE MinShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        90 MOD_SHAPE ModShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        91 DIV_CEIL_SHAPE DivCeilShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        92 DIV_FLOOR_SHAPE DivFloorShape: SHAPES => SHAPE, SHAPE_ARITHMETIC;
        93 ASSERT_EQUAL_SHAPE AssertEqualShape: SHAPES => &[], SHAPE_ARITHMETIC, attrs [("allow_broadcast", Bool)];
    }
}

impl Opcode {
    pub fn from_name(name: &str) -> Option<Opcode> {
        Opcode::ALL.iter().copied().find(|code| code.spec().name.eq_ignore_ascii_case(name))
    }

    pub fn computes_shapes(self) -> bool {
        self.spec().class == Class::Shapes
    }

    pub fn has_attribute(self, name: &str) -> bool {
        self.spec().attrs.iter().any(|attribute| attribute.0 == name)
    }

    pub fn has_effect(self) -> bool {
        use Opcode::*;
        matches!(self, Custom | Variable | VariableWrite | AssertEqualShape)
    }

    /// Each supported combination of types.
    pub fn modes(self) -> impl Iterator<Item = &'static Mode> {
        self.spec().modes.iter().copied().flatten()
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.spec().name)
    }
}
