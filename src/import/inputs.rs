//! Gives the model's inputs their sizes or their values, from the options.
//!
//! `--bind` and `--shape` come first, then `--dim`, and then the shapes of sample tensors. A named
//! size that one input fixes is fixed for the others too.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tosalize_dialects::nn::{Layout, permuted};
use tosalize_dialects::{
    DType, Diagnostic, Dim, Listed, Origin, Result, Tensor, Type, abridged, bail, problem,
};
use tosalize_legalize::Val;

use super::model::{Input, Model, Size};
use super::scope::Scope;
use crate::{IoLayout, Options};

/// Sets the inputs that are `needed`. The answer is the problem of sizes that must not stay open.
pub fn declare<'s>(
    model: &'s Model,
    options: &Options,
    needed: &FxHashSet<&str>,
    scope: &mut Scope<'s, '_>,
) -> Result<Option<Diagnostic>, Vec<Diagnostic>> {
    let b = scope.importer.builder;
    let sizes = Sizes::new(model, options)?;
    let defaults: FxHashSet<_> = model.main.constants.iter().map(|(name, _)| name).collect();
    let (mut seen, mut open) = (FxHashSet::default(), vec![]);
    for (name, input) in model.main.inputs.iter().zip(&model.inputs) {
        let keeps_default =
            defaults.contains(name) && sizes.given(name).is_none() && sizes.sample(name).is_none();
        if !needed.contains(name.as_str()) || keeps_default || !seen.insert(name) {
            continue;
        }
        b.set_origin(&Origin::new(name, "input"));
        let value = input.dtype.clone().and_then(|dtype| match options.bind.get(name) {
            Some(tensor) => Ok(b.constant(converted(&tensor.0, dtype)?)),
            None => {
                let ty = Type::new(dtype, sizes.shape(name, input)?);
                open.extend(flags_for(name, input, &ty));
                Ok(as_port(b.input(name, ty)))
            }
        });
        scope.set(name, b.or_poison(value).into());
    }
    Ok((!options.dynamic).then(|| unbound(open)).flatten())
}

pub fn as_port(value: Val) -> Val {
    match value.dtype() {
        dtype if dtype.bits() == 4 => {
            let problem = problem!(Unsupported, "TOSA cannot take or return a tensor of {dtype}");
            value.builder.fail(problem.remedy("cast it to an 8-bit type in the model"))
        }
        _ => value,
    }
}

struct Sizes<'a> {
    options: &'a Options,
    /// Whether sample images are NHWC where the model's are NCHW.
    samples_permuted: bool,
    named: BTreeMap<&'a str, usize>,
}

impl<'a> Sizes<'a> {
    fn new(model: &'a Model, options: &'a Options) -> Result<Sizes<'a>, Vec<Diagnostic>> {
        let named = options.dims.iter().map(|(name, &size)| (name.as_str(), size)).collect();
        let mut sizes = Sizes {
            options,
            samples_permuted: options.io_layout == IoLayout::Nhwc && model.layout == Layout::Nchw,
            named,
        };
        let inputs = || model.main.inputs.iter().zip(&model.inputs);
        for (name, input) in inputs()
            .filter(|(name, _)| {
                options.shapes.contains_key(*name) || options.bind.contains_key(*name)
            })
            .chain(inputs())
        {
            let shape = sizes.given(name).or_else(|| sizes.sample(name)).unwrap_or_default();
            for (size, value) in input
                .shape
                .iter()
                .filter(|own| own.len() == shape.len())
                .flatten()
                .zip(shape.clone())
            {
                if let Size::Named(symbol) = size {
                    sizes.named.entry(symbol).or_insert(value);
                }
            }
        }
        let problems = unknown_names(model, options);
        if problems.is_empty() { Ok(sizes) } else { Err(problems) }
    }

    fn given(&self, name: &str) -> Option<Vec<usize>> {
        self.options
            .bind
            .get(name)
            .map(|tensor| tensor.shape().to_vec())
            .or_else(|| self.options.shapes.get(name).cloned())
    }

    fn sample(&self, name: &str) -> Option<Vec<usize>> {
        let shape = self.options.sample_shapes.get(name)?;
        Some(if self.samples_permuted && shape.len() == 4 {
            permuted(shape, &[0, 3, 1, 2])
        } else {
            shape.clone()
        })
    }

    fn shape(&self, name: &str, input: &Input) -> Result<Vec<Dim>> {
        let numbers = |shape: Vec<usize>| shape.into_iter().map(Dim::from).collect();
        let Some(declared) = &input.shape else {
            let unknown = || {
                problem!(NotStatic, "the model does not give its shape")
                    .remedy(format!("add --shape {name}=1x2x3, with its sizes"))
            };
            return self.given(name).or_else(|| self.sample(name)).map(numbers).ok_or_else(unknown);
        };
        if let Some(given) = self.given(name) {
            let agrees = |(size, &value): (&Size, &usize)| {
                self.fixed(size).is_none_or(|fixed| fixed == value)
            };
            if given.len() != declared.len() || !declared.iter().zip(&given).all(agrees) {
                let wanted: Vec<_> = declared
                    .iter()
                    .map(|size| self.fixed(size).map_or("?".into(), |size| size.to_string()))
                    .collect();
                bail!(
                    Argument,
                    "the shape given, {}, does not fit its shape {}",
                    Listed(&given),
                    Listed(&wanted)
                );
            }
            return Ok(numbers(given));
        }
        // Exporters give one name to sizes that differ, so an input's own sample comes first.
        let sample = self.sample(name).filter(|sample| sample.len() == declared.len());
        let dim = |(axis, size): (usize, &Size)| match (
            self.fixed(size).or(sample.as_ref().map(|sample| sample[axis])),
            size,
        ) {
            (Some(size), _) => size.into(),
            (None, Size::Named(symbol)) => self
                .named
                .get(symbol.as_str())
                .map_or_else(|| Dim::symbol(symbol), |&size| size.into()),
            (None, _) => Dim::symbol(&format!("{name}[{axis}]")),
        };
        Ok(declared.iter().enumerate().map(dim).collect())
    }

    fn fixed(&self, size: &Size) -> Option<usize> {
        match size {
            Size::Fixed(size) => Some(*size),
            Size::Named(symbol) => self.options.dims.get(symbol).copied(),
            Size::Open => None,
        }
    }
}

fn unknown_names(model: &Model, options: &Options) -> Vec<Diagnostic> {
    let symbols = model.inputs.iter().flat_map(|input| input.shape.iter().flatten());
    let symbols = symbols
        .filter_map(|size| if let Size::Named(symbol) = size { Some(symbol) } else { None })
        .collect();
    let inputs = model.main.inputs.iter().collect();
    let unknown =
        |flag: &str, what: &str, known: &std::collections::BTreeSet<&String>, name: &String| {
            let some = abridged(known.iter().map(|name| format!("{name:?}")));
            let remedy = if some.is_empty() {
                format!("leave it out: the model has no {what}s")
            } else {
                format!("the model's {what}s are {some}")
            };
            (!known.contains(name)).then(|| {
                problem!(Argument, "{flag}: the model has no {what} {name:?}").remedy(remedy)
            })
        };
    let dims =
        options.dims.keys().filter_map(|name| unknown("--dim", "named size", &symbols, name));
    let shapes =
        options.shapes.keys().filter_map(|name| unknown("--shape", "input", &inputs, name));
    dims.chain(shapes)
        .chain(options.bind.keys().filter_map(|name| unknown("--bind", "input", &inputs, name)))
        .collect()
}

/// NumPy's default types are wider than most models', so any value that the type holds will do.
fn converted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let fits = |value: tosalize_dialects::Scalar| match dtype.is_float() {
        true => value.cast(dtype).float().is_finite() == value.float().is_finite(),
        false => !tensor.dtype().is_float() && dtype.holds(value.int()),
    };
    match tensor.scalars().find(|&value| !fits(value)) {
        Some(value) => bail!(
            Argument,
            "--bind gives it the {} value {value}, which does not suit its type {dtype}",
            tensor.dtype()
        ),
        None => Ok(tensor.cast(dtype)),
    }
}

/// The flags that would fix an input's sizes.
fn flags_for(name: &str, input: &Input, ty: &Type) -> Vec<String> {
    let open = input.shape.iter().flatten().zip(&ty.shape).filter(|(_, dim)| dim.int().is_none());
    let named = open.map(|(size, _)| {
        if let Size::Named(symbol) = size {
            Some(format!("--dim {}", quoted(format!("{symbol}=N"))))
        } else {
            None
        }
    });
    named.collect::<Option<_>>().unwrap_or_else(|| {
        let sizes: Vec<_> = ty
            .shape
            .iter()
            .map(|dim| dim.int().map_or("N".into(), |size| size.to_string()))
            .collect();
        vec![format!("--shape {}", quoted(format!("{name}={}", sizes.join("x"))))]
    })
}

fn quoted(argument: String) -> String {
    let is_plain = argument.chars().all(|c| c.is_alphanumeric() || "_-./:=".contains(c));
    if is_plain { argument } else { format!("{argument:?}") }
}

fn unbound(mut flags: Vec<String>) -> Option<Diagnostic> {
    let mut seen = FxHashSet::default();
    flags.retain(|flag| seen.insert(flag.clone()));
    let remedy = format!(
        "add {}, with a number for each N; or keep them open with --dynamic",
        flags.join(" ")
    );
    (!flags.is_empty()).then(|| {
        problem!(NotStatic, "the model leaves sizes open, and TOSA 1.0 shapes are static")
            .remedy(remedy)
    })
}
