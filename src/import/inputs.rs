//! Declares a graph's inputs: the model's own, those at which it is cut, and those of a cache.

use rustc_hash::{FxHashMap, FxHashSet};
use tosalize_dialects::{
    Assignment, DType, Diagnostic, Dim, DimForm, ErrorKind, Graph, Note, Op, Origin, Result,
    Setting, Tensor, Type, problem, remedy,
};
use tosalize_legalize::{Builder, Val};

use super::input_sizes::{InputSizes, unknown_names};
use super::kv_cache::{Decoder, StepShape};
use super::model::{Input, SourceModel};
use super::options::ImportOptions;
use super::scope::Scope;

pub struct Inputs<'a, 'm> {
    options: &'a ImportOptions,
    model: &'m SourceModel,
    cuts: &'a [Cut<'m>],
    decoder: Option<&'a Decoder<'m>>,
    sizes: InputSizes<'a>,
    /// The open sizes that a decoder's step settles.
    settled: FxHashMap<&'static str, Dim>,
}

/// An input whose sizes must not stay open, if the graph needs it.
pub struct OpenInput {
    name: String,
    /// What would fix its sizes, or what is wrong with the sample that should have.
    remedy: Result<Vec<Assignment>>,
}

/// A tensor that is to be an input, though the model computes it.
pub struct Cut<'m> {
    pub name: &'m String,
    pub input: Input,
    /// Whether nothing tells its element type, so that it is taken to be f32.
    pub is_guessed: bool,
}

fn declarations<'a>(model: &'a SourceModel, cuts: &'a [Cut]) -> Vec<(&'a String, &'a Input)> {
    let cuts = cuts.iter().map(|cut| (cut.name, &cut.input));
    model.main.inputs.iter().zip(&model.inputs).chain(cuts).collect()
}

impl<'a, 'm: 'a> Inputs<'a, 'm> {
    pub fn new(
        model: &'m SourceModel,
        cuts: &'a [Cut<'m>],
        options: &'a ImportOptions,
        decoder: Option<&'a Decoder<'m>>,
    ) -> Inputs<'a, 'm> {
        let sizes = InputSizes::new(&declarations(model, cuts), model.layout, options);
        let mut inputs =
            Inputs { options, model, cuts, decoder, sizes, settled: FxHashMap::default() };
        // A step has one token of one sequence, unless an option says otherwise.
        let step = inputs.token_shape().and_then(Result::ok).unwrap_or_default();
        inputs.settled.extend(
            step.iter().take(2).flat_map(|size| size.symbols()).map(|symbol| (symbol, Dim::ONE)),
        );
        inputs
    }

    /// The options that name an input or a size which the model does not have.
    pub fn unknown_names(&self) -> Vec<Diagnostic> {
        unknown_names(&declarations(self.model, self.cuts), self.options)
    }

    /// A type that was guessed may be what makes a node invalid.
    pub fn with_guesses_named(&self, mut problems: Vec<Diagnostic>) -> Vec<Diagnostic> {
        if let Some(Cut { name, .. }) = self.cuts.iter().find(|cut| cut.is_guessed) {
            let advice = remedy![
                format!("{name:?} was taken to be f32; give its type to "),
                Setting::InputNodes
            ];
            let invalid = problems.iter_mut().filter(|problem| problem.kind == ErrorKind::Invalid);
            invalid.for_each(|problem| _ = problem.remedy.get_or_insert_with(|| advice.clone()));
        }
        problems
    }

    fn shape(&self, name: &str, input: &Input) -> Result<Vec<Dim>> {
        let settled = |size: Dim| size.substitute(&|symbol| self.settled.get(symbol).copied());
        Ok(self.sizes.shape(name, input)?.into_iter().map(settled).collect())
    }

    fn token_shape(&self) -> Option<Result<Vec<Dim>>> {
        let (tokens, mut inputs) =
            (self.decoder?.tokens, self.model.main.inputs.iter().zip(&self.model.inputs));
        inputs.find(|(name, _)| *name == tokens).map(|(name, input)| self.shape(name, input))
    }

    /// With its decoder, if there is one.
    pub fn step(&self) -> Result<Option<(&'a Decoder<'m>, StepShape)>> {
        let step = |(decoder, shape): (&'a Decoder<'m>, Result<Vec<Dim>>)| {
            let shape =
                shape.map_err(|problem| problem.at(&Origin::new(decoder.tokens, "input")))?;
            Ok((decoder, decoder.step_shape(&shape)?))
        };
        self.decoder.zip(self.token_shape()).map(step).transpose()
    }

    /// Settles the sizes that a decoder's graph needs to be one number, as a head's size is where only
    /// the weights tell it. The answer is whether there are any.
    pub fn settle_from(&mut self, graph: &Graph) -> bool {
        let (known, equations) =
            (self.settled.len(), graph.guards.iter().filter(|guard| !guard.or_less));
        for sides in
            equations.filter(|_| self.decoder.is_some()).map(|guard| [guard.left, guard.right])
        {
            if let [DimForm::Symbol(symbol), DimForm::Int(value)]
            | [DimForm::Int(value), DimForm::Symbol(symbol)] = sides.map(Dim::form)
                && graph
                    .inputs
                    .iter()
                    .any(|port| graph.ty(port.value).shape.contains(&Dim::symbol(symbol)))
            {
                self.settled.insert(symbol, value.into());
            }
        }
        self.settled.len() > known
    }

    /// Sets the inputs that are `needed`, and gives those whose sizes are left open.
    pub fn declare<'s>(
        &self,
        needed: &FxHashSet<&str>,
        scope: &mut Scope<'s, '_>,
    ) -> Result<Vec<OpenInput>>
    where
        'm: 's,
    {
        let (b, step) = (scope.importer.builder, self.step()?);
        let defaults: FxHashSet<_> =
            self.model.main.constants.iter().map(|(name, _)| name).collect();
        let own = self
            .model
            .main
            .inputs
            .iter()
            .zip(&self.model.inputs)
            .map(|(name, input)| (name, input, None));
        let (mut seen, mut open) = (FxHashSet::default(), vec![]);
        for (name, input, cut) in
            own.chain(self.cuts.iter().map(|cut| (cut.name, &cut.input, Some(cut))))
        {
            let keeps_default = cut.is_none()
                && defaults.contains(name)
                && self.options.input_nodes.iter().all(|(wanted, _)| wanted != name)
                && self.sizes.given(name).or_else(|| self.sizes.sample(name)).is_none();
            if !seen.insert(name) {
                continue;
            }
            if !keeps_default && needed.contains(name.as_str()) {
                b.set_origin(&Origin::new(name, "input"));
                if cut.is_some_and(|cut| cut.is_guessed) {
                    b.note(format!("nothing tells its element type, so f32 is taken for the input; another is given as in {name}=i64"));
                }
                scope.set(name, b.or_poison(self.value(b, name, input, step, &mut open)).into());
            }
            if let Some(decoder) = self.decoder.filter(|decoder| decoder.tokens == name) {
                decoder.declare_position(b);
            }
        }
        Ok(open)
    }

    fn value<'b>(
        &self,
        b: &'b Builder,
        name: &str,
        input: &Input,
        step: Option<(&Decoder, StepShape)>,
        open: &mut Vec<OpenInput>,
    ) -> Result<Val<'b>> {
        let dtype = input.dtype.clone()?;
        if let Some(tensor) = self.options.bind.get(name) {
            return Ok(b.constant(converted(tensor, dtype)?));
        }
        let ty = Type::new(dtype, self.shape(name, input)?);
        let (value, port) = match step.filter(|(decoder, _)| decoder.supplies(name)) {
            Some((decoder, step)) => decoder.supply(b, name, ty, step)?,
            None => (as_port(b.input(name, ty.clone())), Some(ty)),
        };
        let may_stay_open = self.options.dynamic && step.is_none();
        if let Some(ty) = port.filter(|ty| !may_stay_open && ty.sizes().is_none()) {
            let remedy = self
                .sizes
                .check_sample(name, &ty)
                .map(|()| self.sizes.assignments_for(name, input, &ty));
            open.push(OpenInput { name: name.into(), remedy });
        }
        Ok(value)
    }
}

/// Drops the open inputs of which the graph needs neither the values nor a size, as are those that
/// only a branch reads which is not taken.
pub fn drop_unread(mut graph: Graph, open: &mut Vec<OpenInput>) -> Graph {
    if open.is_empty() {
        return graph;
    }
    let uses = graph.uses();
    let live = graph.nodes().filter(|(id, _)| uses.is_live(*id));
    let (inputs, others): (Vec<_>, Vec<_>) = live.partition(|(_, node)| node.op == Op::Input);
    let symbols = |sizes: Vec<Dim>| sizes.into_iter().flat_map(Dim::symbols);
    let guarded = graph.guards.iter().flat_map(|guard| symbols(vec![guard.left, guard.right]));
    let mut lacking: FxHashSet<_> =
        others.iter().flat_map(|(_, node)| symbols(node.open_sizes())).chain(guarded).collect();
    inputs
        .iter()
        .flat_map(|(_, node)| symbols(node.open_sizes()))
        .for_each(|given| _ = lacking.remove(given));
    let is_needed = |name: &String| {
        let port = graph.inputs.iter().find(|port| port.name == *name);
        port.is_none_or(|port| {
            uses.is_live(port.value.node)
                || symbols(graph.producer(port.value).open_sizes()).any(|own| lacking.contains(own))
        })
    };
    let unread: FxHashSet<_> =
        open.extract_if(.., |input| !is_needed(&input.name)).map(|input| input.name).collect();
    let dropped = graph.inputs.iter().filter(|port| unread.contains(&port.name)).map(|port| Note {
        origin: Origin::new(&port.name, "input"),
        message: "nothing reads its values or its open sizes, so the graph has no such input"
            .into(),
    });
    let notes: Vec<_> = dropped.collect();
    graph.notes.extend(notes);
    graph.inputs.retain(|port| !unread.contains(&port.name));
    graph.pruned()
}

/// What is wrong with the samples of these inputs, or else how to fix all their sizes.
pub fn refusals(open: Vec<OpenInput>, options: &ImportOptions) -> Vec<Diagnostic> {
    let (mut assignments, mut problems, mut seen) = (vec![], vec![], FxHashSet::default());
    for OpenInput { name, remedy } in open {
        match remedy {
            Ok(more) => {
                assignments.extend(more.into_iter().filter(|each| seen.insert(each.clone())))
            }
            Err(problem) => problems.push(problem.at(&Origin::new(&name, "input"))),
        }
    }
    let or_not = match options.kv_cache {
        None => remedy![", with a number for each N; or keep them open with ", Setting::Dynamic],
        Some(_) => ", with a number for each N".into(),
    };
    let unbound = (!assignments.is_empty()).then(|| {
        problem!(NotStatic, "the model leaves sizes open, and TOSA 1.0 shapes are static")
            .remedy(remedy!["add ", assignments, or_not])
    });
    unbound.into_iter().chain(problems).collect()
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

/// NumPy's default types are wider than most models', so any value that the type holds will do.
fn converted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let fits = |value: tosalize_dialects::Scalar| match dtype.is_float() {
        true => value.cast(dtype).float().is_finite() == value.float().is_finite(),
        false => !tensor.dtype().is_float() && dtype.holds(value.int()),
    };
    match tensor.scalars().find(|&value| !fits(value)) {
        Some(value) => {
            let given = tensor.dtype();
            let problem =
                problem!(Argument, "the {given} value {value} does not suit its type {dtype}");
            Err(problem.in_setting(Setting::Bind))
        }
        None => Ok(tensor.cast(dtype)),
    }
}
