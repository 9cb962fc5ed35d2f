//! Every released variant, with its name and its order, and every default.

use std::collections::BTreeSet;
use std::fmt::{Debug, Display};

use tosalize::{
    CheckOptions, DType, ErrorKind, Feature, Format, IoLayout, Level, Options, RunOptions, Target,
};

const FEATURES: [Feature; 14] = {
    use Feature::*;
    [
        ProInt,
        ProFp,
        Int16,
        Int4,
        Bf16,
        Fp8E4M3,
        Fp8E5M2,
        Fft,
        Variable,
        ControlFlow,
        Dynamic,
        DoubleRound,
        InexactRound,
        Shape,
    ]
};

const _: &[ErrorKind] = {
    use ErrorKind::*;
    &[Io, Invalid, Unsupported, NotStatic, Limit, Argument, Undefined, Mismatch]
};
const _: &[IoLayout] = &[IoLayout::Source, IoLayout::Nhwc];
const _: Format = Format::Outline;

#[track_caller]
fn assert_names_and_order<T: Copy + Debug + Display + Ord>(
    variants: &[T],
    names: &str,
    from_name: fn(&str) -> Option<T>,
) {
    assert_eq!(variants.iter().map(T::to_string).collect::<Vec<_>>().join(" "), names);
    assert_eq!(names.split(' ').filter_map(from_name).collect::<Vec<_>>(), variants);
    assert!(variants.is_sorted());
}

#[test]
fn element_types_keep_their_names() {
    use DType::*;
    let dtypes = [
        Bool, I4, I8, I16, I32, I48, I64, U4, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32,
        F64, Shape,
    ];
    let names = "bool i4 i8 i16 i32 i48 i64 u4 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64 shape";
    assert_names_and_order(&dtypes, names, DType::from_name);
    assert!(dtypes.iter().all(|dtype| DType::ALL.contains(dtype)));
    // `Tensor::from_bytes` takes elements of these sizes.
    assert_eq!(dtypes.map(DType::size), [1, 1, 1, 2, 4, 8, 8, 1, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 8]);
}

#[test]
fn features_and_levels_keep_their_names() {
    let names = "pro-int pro-fp int16 int4 bf16 fp8e4m3 fp8e5m2 fft variable controlflow dynamic \
                 doubleround inexactround shape";
    assert_names_and_order(&FEATURES, names, Feature::from_name);
    assert!(FEATURES.iter().all(|feature| Feature::ALL.contains(feature)));
    assert_names_and_order(&[Level::EightK, Level::None], "8k none", Level::from_name);
}

#[test]
fn formats_keep_their_extensions() {
    use Format::*;
    let formats = ["g.json", "g.tosa", "g.mlir", "g.txt", "g.dot"].map(Format::from_path);
    assert_eq!(formats, [Json, Flatbuffer, Mlir, Text, Dot].map(Some));
}

#[test]
fn options_keep_their_defaults() {
    let options = Options::default();
    assert!(options.optimize && !options.dynamic && !options.quantized_io);
    assert!(options.dims.is_empty() && options.shapes.is_empty());
    assert!(options.bind.is_empty() && options.outputs.is_empty());
    assert_eq!((options.weights, options.dump_passes), (None, None));
    assert_eq!([options.io_layout, IoLayout::default()], [IoLayout::Source; 2]);
    assert_eq!(options.target, Target::default());
    assert_eq!(options.target.features, BTreeSet::from(FEATURES));
    assert_eq!([options.target.level, Level::default()], [Level::EightK; 2]);

    let check = CheckOptions::default();
    assert!(check.inputs.is_empty());
    assert_eq!((check.expected, check.seed, check.rtol, check.atol), (None, 0, None, None));
    for run in [check.run, RunOptions::default()] {
        assert_eq!((run.reference, run.threads), (false, None));
    }
}
