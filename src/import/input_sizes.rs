//! Works out the sizes of a model's inputs from the options.
//!
//! Bound values and whole shapes come first, then named sizes, and then the shapes of sample
//! tensors. A named size that one input fixes is fixed for the others too.

use std::collections::{BTreeMap, BTreeSet};

use tosalize_dialects::nn::{ChannelsLast, Layout, inverse, permuted};
use tosalize_dialects::{
    Assignment, Diagnostic, Dim, Listed, Result, Setting, Type, abridged, bail, problem, remedy,
};

use super::model::{DeclaredSize, Input};
use super::options::ImportOptions;

/// Each input by its name.
pub type Declarations<'a> = [(&'a String, &'a Input)];

pub struct InputSizes<'a> {
    options: &'a ImportOptions,
    /// Which samples have their channels last where the model has them first.
    samples_permuted: ChannelsLast,
    named: BTreeMap<&'a str, usize>,
    /// The names that the model gives to its inputs' sizes.
    names: BTreeSet<&'a str>,
}

impl<'a> InputSizes<'a> {
    pub fn new(
        inputs: &Declarations<'a>,
        layout: Layout,
        options: &'a ImportOptions,
    ) -> InputSizes<'a> {
        let named = options.dims.iter().map(|(name, &size)| (name.as_str(), size)).collect();
        let mut sizes = InputSizes {
            options,
            samples_permuted: if layout == Layout::Nchw {
                options.samples
            } else {
                ChannelsLast::None
            },
            named,
            names: size_names(inputs).collect(),
        };
        let inputs = || inputs.iter().copied();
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
                .filter(|declared| declared.len() == shape.len())
                .flatten()
                .zip(shape.clone())
            {
                if let DeclaredSize::Named(symbol) = size {
                    sizes.named.entry(symbol).or_insert(value);
                }
            }
        }
        sizes
    }

    pub fn given(&self, name: &str) -> Option<Vec<usize>> {
        self.options
            .bind
            .get(name)
            .map(|tensor| tensor.shape().to_vec())
            .or_else(|| self.options.shapes.get(name).cloned())
    }

    fn sample_shape(&self, name: &str) -> Option<&Vec<usize>> {
        let samples = &self.options.sample_shapes;
        samples.get(name).or(samples.get(""))
    }

    pub fn sample(&self, name: &str) -> Option<Vec<usize>> {
        let shape = self.sample_shape(name)?;
        Some(permuted(shape, &inverse(&self.samples_permuted.order(shape.len()))))
    }

    pub fn shape(&self, name: &str, input: &Input) -> Result<Vec<Dim>> {
        let numbers = |shape: Vec<usize>| shape.into_iter().map(Dim::from).collect();
        let Some(declared) = &input.shape else {
            let unknown = || {
                let example = Assignment::Shape(name.into(), [1, 2, 3].map(Some).into());
                problem!(NotStatic, "the model does not give its shape").remedy(remedy![
                    "add ",
                    example,
                    ", with its sizes"
                ])
            };
            return self.given(name).or_else(|| self.sample(name)).map(numbers).ok_or_else(unknown);
        };
        if let Some(given) = self.given(name) {
            let agrees = |(size, &value): (&DeclaredSize, &usize)| {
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
        let dim = |(axis, size): (usize, &DeclaredSize)| match (
            self.fixed(size).or(sample.as_ref().map(|sample| sample[axis])),
            size,
        ) {
            (Some(size), _) => size.into(),
            (None, DeclaredSize::Named(symbol)) => {
                self.value_of(symbol).unwrap_or(Dim::symbol(symbol))
            }
            (None, &DeclaredSize::Default(size)) if self.options.takes_default_sizes => size.into(),
            (None, _) => Dim::symbol(&format!("{name}[{axis}]")),
        };
        Ok(declared.iter().enumerate().map(dim).collect())
    }

    /// The number that a name is given, or that it works out to.
    fn value_of(&self, name: &str) -> Option<Dim> {
        let given = |name: &str| self.named.get(name).map(|&size| Dim::from(size));
        given(name).or_else(|| as_expression(name)?.substitute(&given).size().map(Dim::from))
    }

    /// Sizes stay open despite sample tensors only if the input's own is missing or unfit.
    pub fn check_sample(&self, name: &str, ty: &Type) -> Result<()> {
        let samples = &self.options.sample_shapes;
        match self.sample_shape(name) {
            None if samples.is_empty() => Ok(()),
            None => Err(missing_input(samples.keys())),
            Some(shape) => Err(problem!(
                Argument,
                "it is {ty}, of rank {}, and the tensor given has the shape {}",
                ty.rank(),
                Listed(shape)
            )
            .remedy("reshape the tensor")),
        }
    }

    /// What would fix an input's sizes.
    pub fn assignments_for(&self, name: &str, input: &Input, ty: &Type) -> Vec<Assignment> {
        let sizes = input.shape.iter().flatten().zip(&ty.shape);
        let open = sizes.filter(|(_, dim)| dim.int().is_none()).map(|(size, _)| match size {
            DeclaredSize::Named(name) => Some(self.names_to_give(name)),
            DeclaredSize::Fixed(_) | DeclaredSize::Open | DeclaredSize::Default(_) => None,
        });
        match open.collect::<Option<Vec<_>>>() {
            Some(names) => {
                names.concat().into_iter().map(|name| Assignment::Dim(name.into())).collect()
            }
            None => vec![Assignment::Shape(
                name.into(),
                ty.shape.iter().map(|size| size.int()).collect(),
            )],
        }
    }

    /// The open sizes that a name is made of, if they are sizes of the model, and else itself.
    fn names_to_give<'n>(&self, name: &'n str) -> Vec<&'n str> {
        let mut parts = as_expression(name).map(Dim::symbols).unwrap_or_default();
        parts.retain(|part| !self.named.contains_key(part));
        let are_sizes = !parts.is_empty() && parts.iter().all(|part| self.names.contains(part));
        if are_sizes { parts } else { vec![name] }
    }

    fn fixed(&self, size: &DeclaredSize) -> Option<usize> {
        match size {
            DeclaredSize::Fixed(size) => Some(*size),
            DeclaredSize::Named(symbol) => self.options.dims.get(symbol).copied(),
            DeclaredSize::Open | DeclaredSize::Default(_) => None,
        }
    }
}

fn size_names<'a>(inputs: &Declarations<'a>) -> impl Iterator<Item = &'a str> {
    let sizes = inputs.iter().flat_map(|(_, input)| input.shape.iter().flatten());
    sizes.filter_map(
        |size| if let DeclaredSize::Named(name) = size { Some(name.as_str()) } else { None },
    )
}

/// Exporters name a size by how it follows from others, as in `past + length` or `(height + 1)//2`.
fn as_expression(name: &str) -> Option<Dim> {
    name.replace("//", "/").parse().ok()
}

pub fn missing_input<'n>(given: impl Iterator<Item = &'n String>) -> Diagnostic {
    let names = abridged(given.map(|name| format!("{name:?}")));
    problem!(Argument, "it is missing from the tensors given, [{names}]").remedy(remedy![
        "put it among those of ",
        Setting::Inputs,
        ", or add ",
        Assignment::Input
    ])
}

pub fn unknown_names(inputs: &Declarations, options: &ImportOptions) -> Vec<Diagnostic> {
    let mut sizes: BTreeSet<_> = size_names(inputs).collect();
    // A name such as `batch-size` only looks like an expression.
    let sums = size_names(inputs).filter(|name| name.contains('+')).filter_map(as_expression);
    sums.flat_map(Dim::symbols).for_each(|part| _ = sizes.insert(part));
    let inputs = inputs.iter().map(|(name, _)| name.as_str()).collect();
    let unknown = |setting: Setting, what: &str, known: &BTreeSet<&str>, name: &str| {
        let remedy = match abridged(known.iter().map(|name| format!("{name:?}"))) {
            none if none.is_empty() => format!("leave it out: the model has no {what}s"),
            some => format!("the model's {what}s are {some}"),
        };
        (!known.contains(name)).then(|| {
            problem!(Argument, "the model has no {what} {name:?}")
                .in_setting(setting)
                .remedy(remedy)
        })
    };
    let dims =
        options.dims.keys().filter_map(|name| unknown(Setting::Dims, "named size", &sizes, name));
    let shapes =
        options.shapes.keys().filter_map(|name| unknown(Setting::Shapes, "input", &inputs, name));
    dims.chain(shapes)
        .chain(
            options.bind.keys().filter_map(|name| unknown(Setting::Bind, "input", &inputs, name)),
        )
        .collect()
}
