//! Finds the types of the tensors that are to be inputs, though the model computes them.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::{DType, Diagnostic, Dim, Setting, Type, problem};
use tosalize_legalize::{Builder, Building};

use super::front_end::FrontEnd;
use super::inputs::{Cut, Inputs};
use super::model::{DeclaredSize, Input, SourceModel};
use super::options::ImportOptions;
use super::order;
use super::scope::{Importer, Scope};

/// In the order of the options. What lies before each is imported on trial, which may well fail.
pub fn cuts<'m>(
    front_end: &FrontEnd,
    model: &'m SourceModel,
    options: &'m ImportOptions,
) -> Vec<Cut<'m>> {
    let mut seen: FxHashSet<_> = model.main.inputs.iter().collect();
    let wanted: Vec<_> = options.input_nodes.iter().filter(|(name, _)| seen.insert(name)).collect();
    if wanted.is_empty() {
        return vec![];
    }
    let builder = Builder::new(Building::Optimizing, options.target);
    let importer = Importer::new(&builder, model, front_end.rules, &options.custom_rules);
    let (mut scope, main) = (Scope::outermost(&importer), &model.main);
    let all_inputs = main.inputs.iter().map(String::as_str).collect();
    _ = Inputs::new(model, &[], options, None).declare(&all_inputs, &mut scope);

    // One tensor may be computed from another, whose shape only an option gives.
    let names = wanted.iter().map(|(name, _)| name);
    let mut pending =
        order::needed(main, names, &FxHashSet::default()).map_or(vec![], |order| order.nodes);
    let mut by_position: Vec<_> = wanted
        .iter()
        .enumerate()
        .map(|(index, &(name, dtype))| {
            (
                pending.iter().position(|&node| main.nodes[node].outputs.contains(name)),
                index,
                name,
                *dtype,
            )
        })
        .collect();
    by_position.sort();
    let (mut cuts, mut done) = (vec![], 0);
    for (position, index, name, dtype) in by_position {
        let end = position.map_or(0, |position| position + 1).max(done);
        let nodes: Vec<_> = pending.drain(..end - done).collect();
        let random = scope.run_on_trial(main, name, nodes);
        let computed = scope.get(name).tensor().ok().filter(|value| !value.is_poison());
        let found = computed.map(|value| value.ty()).or(random);
        let cut = typed(model, options, name, dtype, found);
        let inputs = Inputs::new(model, std::slice::from_ref(&cut), options, None);
        _ = inputs.declare(&[name.as_str()].into_iter().collect(), &mut scope);
        cuts.push((index, cut));
        done = end;
    }
    cuts.sort_by_key(|&(index, _)| index);
    cuts.into_iter().map(|(_, cut)| cut).collect()
}

/// A tensor that is given two element types, or an input of the model that is given another.
pub fn clashing_type(model: &SourceModel, options: &ImportOptions) -> Option<Diagnostic> {
    let own = model.main.inputs.iter().zip(&model.inputs);
    let mut types: FxHashMap<_, _> =
        own.filter_map(|(name, input)| Some((name, input.dtype.clone().ok()?))).collect();
    options.input_nodes.iter().find_map(|(name, dtype)| {
        let (dtype, known) = ((*dtype)?, *types.entry(name).or_insert((*dtype)?));
        let problem = problem!(Argument, "{name:?} cannot be both {known} and {dtype}");
        (known != dtype)
            .then(|| problem.in_setting(Setting::InputNodes).remedy("leave the type out"))
    })
}

fn typed<'m>(
    model: &SourceModel,
    options: &ImportOptions,
    name: &'m String,
    given: Option<DType>,
    found: Option<Type>,
) -> Cut<'m> {
    let declared = model.declared.get(name).and_then(|declared| declared.dtype);
    let bound =
        options.bind.get(name).map(|tensor| tensor.dtype()).filter(|dtype| !dtype.is_float());
    let dtype = given.or(found.as_ref().map(|ty| ty.dtype)).or(declared).or(bound);
    let size = |size: &Dim| {
        size.size().map_or_else(|| DeclaredSize::Named(size.to_string()), DeclaredSize::Fixed)
    };
    // What is cut off no longer decides such a size, so the user has to.
    let shape = found
        .filter(|ty| !ty.shape.iter().any(|size| size.is_bounded()))
        .map(|ty| ty.shape.iter().map(size).collect());
    Cut {
        name,
        input: Input { dtype: Ok(dtype.unwrap_or(DType::F32)), shape },
        is_guessed: dtype.is_none(),
    }
}
