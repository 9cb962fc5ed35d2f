//! A source node as a rule sees it. It notes what the rule reads, because an input or an attribute
//! that no rule reads might have changed the result.

use std::cell::Cell;

use imbl::Vector;
use tosalize_dialects::{
    Assignment, Constant, Diagnostic, Dim, Remedy, Result, Setting, bail, ensure, problem, remedy,
};
use tosalize_legalize::{Builder, Dependencies, Val};

use super::model::{Attribute, Declared, Record};
use super::scope::Scope;

/// What a name stands for. Lists and optional values exist only while compiling.
#[derive(Clone)]
pub enum Item<'b> {
    Tensor(Val<'b>),
    /// Its versions share their items, so that a chain of insertions takes linear memory.
    List(Vector<Val<'b>>),
    /// A list of this many tensors, of which none has been set yet.
    Blank(Dim),
    Absent,
    /// It lies on a branch that a constant rules out, as does all that is computed from it.
    NotTaken,
}

impl<'b> From<Val<'b>> for Item<'b> {
    fn from(value: Val<'b>) -> Item<'b> {
        Item::Tensor(value)
    }
}

impl<'b> Item<'b> {
    pub fn all(values: Vec<Val<'b>>) -> Vec<Item<'b>> {
        values.into_iter().map(Item::Tensor).collect()
    }

    pub fn is_poison(&self) -> bool {
        matches!(self, Item::Tensor(value) if value.is_poison())
    }

    pub fn tensor(&self) -> Result<Val<'b>> {
        let what = match self {
            Item::Tensor(value) => return Ok(*value),
            Item::List(_) | Item::Blank(_) => "a list or a complex tensor",
            Item::Absent => "an empty optional value",
            Item::NotTaken => "the result of a branch that is not taken",
        };
        Err(problem!(Unsupported, "{what} stands where TOSA needs a tensor")
            .remedy(remedy!["choose real tensors as outputs with ", Setting::Outputs]))
    }
}

pub struct Node<'n, 'b> {
    pub builder: &'b Builder,
    pub scope: &'n Scope<'n, 'b>,
    pub record: &'n Record,
    /// With the calls that lead to it in front.
    pub name: &'n str,
    inputs: Vec<(Item<'b>, Cell<bool>)>,
    pub(super) attributes: Vec<(&'n str, &'n Attribute, Cell<bool>)>,
}

/// An axis that may count from the end, as one that does not.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let from_start = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    from_start.filter(|&axis| axis < rank).ok_or_else(|| {
        problem!(Invalid, "the axis {axis} is out of range for a tensor of rank {rank}")
    })
}

pub fn axes_in(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved =
        axes.iter().take(rank + 1).map(|&axis| axis_in(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!(
        resolved.iter().enumerate().all(|(index, axis)| !resolved[..index].contains(axis)),
        "the axes {resolved:?} have a repeat"
    );
    Ok(resolved)
}

impl<'n, 'b> Node<'n, 'b> {
    pub fn new(
        scope: &'n Scope<'n, 'b>,
        record: &'n Record,
        name: &'n str,
        inputs: Vec<Item<'b>>,
        attributes: Vec<(&'n str, &'n Attribute)>,
    ) -> Node<'n, 'b> {
        let inputs = inputs.into_iter().map(|item| (item, Cell::new(false))).collect();
        let attributes =
            attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        Node { builder: scope.importer.builder, scope, record, name, inputs, attributes }
    }

    pub fn check_all_read(&self) -> Result<()> {
        let (operator, remedy) = (&self.record.operator, "export the model without it");
        if let Some(index) =
            self.inputs.iter().position(|(item, read)| !read.get() && !matches!(item, Item::Absent))
        {
            return Err(problem!(
                Unsupported,
                "input {} has no meaning that is known for {operator}",
                index + 1
            )
            .remedy(remedy));
        }
        match self.attributes.iter().find(|(_, _, read)| !read.get()) {
            Some((name, ..)) => Err(problem!(
                Unsupported,
                "the attribute {name:?} has no meaning that is known for {operator}"
            )
            .remedy(remedy)),
            None => Ok(()),
        }
    }

    /// A rule that does not expect some type must not pass off its result as that.
    pub fn check_declared_types(&self, results: &[Item]) -> Result<()> {
        for (name, result) in self.record.outputs.iter().zip(results) {
            if let (Some(declared), Item::Tensor(result)) = (self.declared(name), result)
                && declared.dtype != Some(result.dtype())
                && !result.is_poison()
            {
                let found = result.dtype();
                bail!(Unsupported, "its result would be {found}, and {name:?} has another type");
            }
        }
        Ok(())
    }

    /// What the file says of a tensor, in a framework that declares every one.
    pub fn declared(&self, tensor: &str) -> Option<&'n Declared> {
        self.scope.importer.model.declared.get(tensor)
    }

    pub fn version(&self) -> i64 {
        self.record.version
    }

    pub fn output_count(&self) -> usize {
        self.record.outputs.len()
    }

    pub fn has_output(&self, index: usize) -> bool {
        self.record.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn item(&self, index: usize) -> &Item<'b> {
        self.inputs.get(index).map_or(&Item::Absent, |(item, read)| {
            read.set(true);
            item
        })
    }

    pub fn items_from(&self, first: usize) -> Vec<Item<'b>> {
        (first..self.inputs.len()).map(|index| self.item(index).clone()).collect()
    }

    pub fn optional(&self, index: usize) -> Option<Val<'b>> {
        match self.item(index) {
            Item::Absent => None,
            item => Some(self.builder.or_poison(item.tensor())),
        }
    }

    pub fn input(&self, index: usize) -> Val<'b> {
        self.optional(index).unwrap_or_else(|| {
            self.builder.fail(problem!(Invalid, "input {} is missing", index + 1))
        })
    }

    /// The input of this name, in a framework whose inputs have names.
    pub fn argument(&self, name: &str) -> Option<Val<'b>> {
        self.optional(self.record.arguments.iter().position(|argument| argument == name)?)
    }

    /// An item that is no tensor fails the node.
    pub fn tensors(&self, items: &[Item<'b>]) -> Vec<Val<'b>> {
        items.iter().map(|item| self.builder.or_poison(item.tensor())).collect()
    }

    /// The first input.
    pub fn x(&self) -> Val<'b> {
        self.input(0)
    }

    pub fn inputs<const N: usize>(&self) -> [Val<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    pub fn inputs_from(&self, first: usize) -> Vec<Val<'b>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// The first input, which must have at least this rank.
    pub fn x_of_rank(&self, least: usize) -> Result<Val<'b>> {
        ensure!(
            self.x().rank() >= least,
            "its input is {}, and must have at least {least} axes",
            self.x().ty()
        );
        Ok(self.x())
    }

    /// The elements of an input that decides a shape.
    pub fn dims(&self, index: usize) -> Result<Vec<Dim>> {
        let value = self.input(index);
        match value.bounded_dims() {
            Some(dims) => Ok(dims),
            None if value.dtype().is_float() => {
                bail!(Invalid, "input {} must hold integers, not {}", index + 1, value.dtype())
            }
            None if value.is_constant() => {
                bail!(Limit, "input {} is too large to hold sizes", index + 1)
            }
            None => Err(self.not_static(index)),
        }
    }

    pub fn dim(&self, index: usize) -> Result<Dim> {
        single(index, &self.dims(index)?)
    }

    /// The elements of an input that the graph's structure depends on.
    pub fn numbers(&self, index: usize) -> Result<Vec<i64>> {
        let refusal =
            |dim: Dim| if dim.is_bounded() { self.not_static(index) } else { dim.is_no_number() };
        self.dims(index)?.into_iter().map(|dim| dim.int().ok_or_else(|| refusal(dim))).collect()
    }

    pub fn number(&self, index: usize) -> Result<i64> {
        single(index, &self.numbers(index)?)
    }

    pub fn count(&self, index: usize) -> Result<usize> {
        let count = self.number(index)?;
        usize::try_from(count).map_err(|_| {
            problem!(Invalid, "input {} is {count}, and must not be negative", index + 1)
        })
    }

    /// An input that holds one size, which may be known only at run time if `most` has a bound.
    pub fn size_up_to(&self, index: usize, most: Dim) -> Result<Dim> {
        let value = self.input(index);
        match value.len() == 1 && value.dtype().is_integer() && most.greatest().is_ok() {
            true => value.as_size_up_to(most),
            false => self.dim(index),
        }
    }

    pub fn constant(&self, index: usize) -> Result<Constant> {
        const MOST_ELEMENTS: usize = 1 << 24;
        match self.input(index).constant() {
            Some(constant) if constant.len() > MOST_ELEMENTS => {
                bail!(Limit, "input {} exceeds the limit of {MOST_ELEMENTS} elements", index + 1)
            }
            Some(constant) => Ok(constant),
            None => Err(self.not_static(index)),
        }
    }

    pub fn real(&self, index: usize) -> Result<f64> {
        single(index, &self.constant(index)?.tensor().floats())
    }

    pub fn not_static(&self, index: usize) -> Diagnostic {
        let name = self.record.inputs.get(index).map_or("", String::as_str);
        let problem = problem!(
            NotStatic,
            "the shape or the form of its result depends on the values of {name:?}, which TOSA needs when compiling"
        );
        let cut = Remedy::cut_graph();
        problem.remedy(match way_to_fix(self.input(index)) {
            Some(way) => remedy!["fix what it is computed from with ", way, ", or ", cut],
            None => remedy!["no option makes those values constants, so ", cut],
        })
    }

    /// Runs `branches`, which builds a conditional. Whatever fails in it may lie in a branch that
    /// the user never takes, so each problem also tells how to choose the other.
    pub fn branching<T>(&self, condition: Val<'b>, branches: impl FnOnce() -> T) -> T {
        self.builder.amending(branches, |problem| {
            let Some(way) = way_to_fix(condition) else { return };
            let choose = remedy![
                format!("if only one branch of {:?} is needed, choose it with ", self.name),
                way
            ];
            problem.remedy = Some(match problem.remedy.take() {
                Some(other) => remedy![choose, "; otherwise: ", other],
                None => choose,
            });
        })
    }
}

/// The settings that would make a value a constant, if any would.
pub fn way_to_fix(value: Val) -> Option<Remedy> {
    let Dependencies { inputs, sizes } = value.dependencies()?;
    let binds: Vec<_> = inputs.into_iter().map(Assignment::Bind).collect();
    let dims = remedy![Setting::Dims, " for its open sizes"];
    Some(match (binds.is_empty(), sizes.is_empty()) {
        (_, true) => binds.into(),
        (true, false) => dims,
        (false, false) => remedy![binds, " and ", dims],
    })
}

fn single<T: Copy>(index: usize, values: &[T]) -> Result<T> {
    match values {
        &[value] => Ok(value),
        _ => bail!(Invalid, "input {} must hold one value, and has {}", index + 1, values.len()),
    }
}
