//! Every released function, constant, field and alias, with its type. The test is that this
//! compiles. A generic function is called from one with the released bounds, so that a tighter
//! bound fails.
#![allow(dead_code, reason = "nothing needs to run")]

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tosalize::custom::{Node, Outputs, Value};
use tosalize::{
    Agreement, CheckOptions, CheckReport, DType, Element, Error, ErrorKind, Feature, Format, Graph,
    IoLayout, Level, Model, Options, Port, Problem, Quantization, RunOptions, Runner, Size, Target,
    Tensor, Tensors, TimedStep, VerifyReport,
};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

macro_rules! fields {
    ($($owner:ty { $($field:ident: $type:ty,)+ })+) => {
        $($(const _: fn($owner) -> $type = |owner| owner.$field;)+)+
    };
}

fields! {
    Agreement {
        output: String,
        max_error: f64,
    }
    CheckOptions {
        inputs: Tensors,
        expected: Option<Tensors>,
        seed: u64,
        rtol: Option<f64>,
        atol: Option<f64>,
        run: RunOptions,
    }
    CheckReport {
        outputs: Vec<Agreement>,
        notes: Vec<String>,
    }
    Options {
        dims: BTreeMap<String, usize>,
        shapes: BTreeMap<String, Vec<usize>>,
        bind: Tensors,
        outputs: Vec<String>,
        weights: Option<PathBuf>,
        dynamic: bool,
        optimize: bool,
        io_layout: IoLayout,
        quantized_io: bool,
        target: Target,
        dump_passes: Option<PathBuf>,
    }
    Port {
        name: String,
        dtype: DType,
        tosa_dtype: DType,
        shape: Vec<Size>,
        quantization: Option<Quantization>,
    }
    Quantization {
        scale: f32,
        zero_point: i32,
    }
    RunOptions {
        reference: bool,
        threads: Option<NonZeroUsize>,
    }
    Target {
        features: BTreeSet<Feature>,
        level: Level,
    }
    TimedStep {
        kernel: String,
        detail: String,
        node: Option<String>,
        time: Duration,
    }
    VerifyReport {
        violations: Vec<Problem>,
        needs: Target,
    }
}

fn aliases(tensors: Tensors, outputs: Outputs<'_>) {
    let _: BTreeMap<String, Tensor> = tensors;
    let _: Result<Vec<Value<'_>>, AnyError> = outputs;
}

fn free_functions<'t, M: Into<Model>>(
    model: fn() -> M,
    [loaded, saved]: [impl AsRef<Path>; 2],
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'t Tensor)>,
) {
    let (options, check) = (Options::default(), CheckOptions::default());
    let _: Result<Graph, Error> = tosalize::legalize(model(), &options);
    let _: Result<CheckReport, Error> = tosalize::check(model(), &options, &check);
    let _: Result<VerifyReport, Error> = tosalize::verify(model(), &Target::default());
    let _: Result<Tensors, Error> = tosalize::load_npz(loaded);
    let _: Result<(), Error> = tosalize::save_npz(saved, tensors);
}

fn model<P: AsRef<Path>>(path: fn() -> P, bytes: impl Into<Vec<u8>>) {
    let _: Model = Model::from(path());
    let _: Model = Model::from_bytes(bytes);
    let _: Result<Model, Error> = Model::copied_from(path());
}

fn graph<P: AsRef<Path>>(graph: &Graph, path: fn() -> P, out: impl Write, format: Format) {
    let _: fn(&Graph) -> &[Port] = Graph::inputs;
    let _: fn(&Graph) -> &[Port] = Graph::outputs;
    let _: fn(&Graph) -> &[String] = Graph::notes;
    let _: fn(&Graph) -> bool = Graph::is_dynamic;
    let _: fn(&Graph) -> Vec<String> = Graph::assumptions;
    let _: fn(&Graph) -> usize = Graph::operator_count;
    let _: fn(&Graph, &Target) -> VerifyReport = Graph::verify;
    let _: fn(&Graph, &Tensors, &RunOptions) -> Result<Tensors, Error> = Graph::run;
    let _: fn(&Graph, &RunOptions) -> Result<Runner, Error> = Graph::prepare;
    let _: Result<(), Error> = Graph::save(graph, path());
    let _: Result<(), Error> = Graph::save_as(graph, path(), format);
    let _: Result<(), Error> = Graph::write(graph, out, format);
    let _: Option<Format> = Format::from_path(path());
    let _: fn(&Port) -> Option<Vec<usize>> = Port::fixed_shape;
    let _: fn(Size) -> Option<usize> = Size::fixed;
}

fn running<F>()
where
    F: Fn(&[Tensor], &[u8]) -> Result<Vec<Tensor>, AnyError> + Send + Sync + 'static,
{
    let _: for<'o> fn(&'o mut RunOptions, &str, &str, F) -> &'o mut RunOptions =
        RunOptions::custom_kernel::<F>;
    let _: fn(&mut Runner, &Tensors) -> Result<Tensors, Error> = Runner::run;
    let _: fn(&mut Runner, &Tensors) -> Result<Vec<TimedStep>, Error> = Runner::profile;
}

type Made = Result<Tensor, Error>;

fn tensor<T: Element>(shape: &[usize], all: impl IntoIterator<Item = T>, path: impl AsRef<Path>) {
    let _: Made = Tensor::new::<T>(shape, all);
    let _: Made = Tensor::load(path);
    let _: fn(DType, &[usize], Vec<u8>) -> Made = Tensor::from_bytes;
    let _: fn(DType, &[usize], &[f64]) -> Made = Tensor::from_f64;
    let _: fn(&Tensor) -> DType = Tensor::dtype;
    let _: fn(&Tensor) -> &[usize] = Tensor::shape;
    let _: fn(&Tensor) -> &[u8] = Tensor::bytes;
    let _: fn(&Tensor) -> Option<Vec<T>> = Tensor::to_vec::<T>;
    let _: fn(&Tensor) -> Vec<f64> = Tensor::to_f64;
    let _: DType = const { T::DTYPE };
    let _: fn(&T) -> T = |element| *element;
}

const fn dtype(dtype: DType) {
    let _: &'static [DType] = DType::ALL;
    let _: fn(&str) -> Option<DType> = DType::from_name;
    let _: u32 = DType::bits(dtype);
    let _: usize = DType::size(dtype);
    let _: bool = DType::is_float(dtype);
    let _: bool = DType::is_integer(dtype);
}

fn target(features: impl IntoIterator<Item = Feature>) {
    let _: Target = Target::with_only(features);
    let _: &'static [Feature] = Feature::ALL;
    let _: fn(&str) -> Option<Feature> = Feature::from_name;
    let _: fn(Feature) -> bool = Feature::is_profile;
    let _: fn(&str) -> Option<Level> = Level::from_name;
}

fn errors() {
    let _: fn(&Error) -> ErrorKind = Error::kind;
    let _: fn(&Error) -> Option<&Path> = Error::path;
    let _: fn(&Error) -> &[Problem] = Error::problems;
    let _: fn(&Problem) -> ErrorKind = Problem::kind;
    let _: fn(&Problem) -> Option<&str> = Problem::node;
    let _: fn(&Problem) -> Option<&str> = Problem::operator;
    let _: fn(&Problem) -> &str = Problem::message;
    let _: fn(&Problem) -> Option<&str> = Problem::remedy;
}

fn custom_rule<F>()
where
    F: for<'n, 'g> Fn(&Node<'n, 'g>) -> Outputs<'g> + Send + Sync + 'static,
{
    let _: for<'o> fn(&'o mut Options, &str, &str, F) -> &'o mut Options =
        Options::custom_rule::<F>;
}

fn custom_node<'n, 'g: 'n>() {
    let _: fn(&Node<'n, 'g>) -> usize = Node::input_count;
    let _: fn(&Node<'n, 'g>, usize) -> Value<'g> = Node::input;
    let _: fn(&Node<'n, 'g>, usize) -> Option<Value<'g>> = Node::optional_input;
    let _: fn(&Node<'n, 'g>, &str) -> Option<i64> = Node::int;
    let _: fn(&Node<'n, 'g>, &str) -> Option<Vec<i64>> = Node::ints;
    let _: fn(&Node<'n, 'g>, &str) -> Option<f64> = Node::float;
    let _: fn(&Node<'n, 'g>, &str) -> Option<Vec<f64>> = Node::floats;
    let _: fn(&Node<'n, 'g>, &str) -> Option<&'n str> = Node::text;
    let _: fn(&Node<'n, 'g>, &Tensor) -> Value<'g> = Node::constant;
    let _: fn(&Node<'n, 'g>, &[Value<'g>], usize) -> Value<'g> = Node::concat;
}

fn custom_value<'g>(_: Value<'g>) {
    let _: fn(Value<'g>) -> DType = Value::dtype;
    let _: fn(Value<'g>) -> Vec<Size> = Value::shape;
    let _: fn(Value<'g>, f64) -> Value<'g> = Value::scalar;
    let _: fn(Value<'g>, DType) -> Value<'g> = Value::cast;
    let _: [fn(Value<'g>) -> Value<'g>; _] =
        [Value::abs, Value::floor, Value::exp, Value::log, Value::sqrt];
    let _: [fn(Value<'g>) -> Value<'g>; _] =
        [Value::sin, Value::cos, Value::tanh, Value::sigmoid, Value::erf];
    let _: [fn(Value<'g>, Value<'g>) -> Value<'g>; _] =
        [Value::pow, Value::max, Value::min, Value::greater, Value::equal, Value::matmul];
    let _: fn(Value<'g>, Value<'g>, Value<'g>) -> Value<'g> = Value::select;
    let _: fn(Value<'g>, usize) -> Value<'g> = Value::softmax;
    let _: [fn(Value<'g>, &[usize]) -> Value<'g>; _] =
        [Value::reduce_sum, Value::reduce_mean, Value::reduce_max, Value::transpose];
    let _: fn(Value<'g>, &[Size]) -> Value<'g> = Value::reshape;
    let _: fn(Value<'g>, usize, Size, Size) -> Value<'g> = Value::narrow;
    let _: fn(Value<'g>, usize, Value<'g>) -> Value<'g> = Value::gather;
}
