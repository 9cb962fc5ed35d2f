//! Sequences and optional values, whose structure has to be known when compiling.

use imbl::Vector;
use tosalize_dialects::{DType, Dim, Result, bail, ensure};
use tosalize_legalize::Val;

use crate::import::model::Body;
use crate::import::node::{Item, Node, axis_in};
use crate::import::rule::{Rule, items, one};

const MOST_ITEMS: usize = 1 << 16;
const INSIDE: &str = "Inside the graph, with positions that are known when compiling.";

pub const RULES: &[Rule] = &[
    one("ConcatFromSequence", 11, concat),
    items("Optional", 15, |n| Ok(vec![n.ignore(&["type"]).item(0).clone()])),
    items("OptionalGetElement", 15, get_element),
    one("OptionalHasElement", 15, |n| {
        Ok(n.builder.scalar(DType::Bool, !matches!(n.item(0), Item::Absent)))
    }),
    one("SequenceAt", 11, at),
    items("SequenceConstruct", 11, |n| Ok(vec![Item::List(n.inputs_from(0).into())])),
    items("SequenceEmpty", 11, |n| {
        Ok(n.ignore(&["dtype"])).map(|_| vec![Item::List(Vector::new())])
    }),
    items("SequenceErase", 11, erase).note(INSIDE),
    items("SequenceInsert", 11, insert).note(INSIDE),
    one("SequenceLength", 11, |n| Ok(n.builder.scalar(DType::I64, list(n)?.len()))),
    items("SequenceMap", 17, map),
    items("SplitToSequence", 11, split),
];

fn list<'l, 'b>(n: &'l Node<'_, 'b>) -> Result<&'l Vector<Val<'b>>> {
    match n.item(0) {
        Item::List(values) => Ok(values),
        _ => bail!(Invalid, "its first input must be a sequence"),
    }
}

fn position(given: i64, length: usize) -> Result<usize> {
    axis_in(given, length).or_else(|_| {
        bail!(Invalid, "the position {given} is out of range for a sequence of {length}")
    })
}

fn get_element<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    ensure!(!matches!(n.item(0), Item::Absent), "the optional value is empty");
    Ok(vec![n.item(0).clone()])
}

fn at<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let values = list(n)?;
    match n.number(1) {
        Err(_) if values.iter().all(|value| value.ty() == values[0].ty()) => Ok(n
            .builder
            .stack(&Vec::from_iter(values.clone()), 0)
            .gather(0, n.input(1).reshape(&[]))),
        given => Ok(values[position(given?, values.len())?]),
    }
}

fn erase<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let mut values = list(n)?.clone();
    values.remove(position(n.optional(1).map_or(Ok(-1), |_| n.number(1))?, values.len())?);
    Ok(vec![Item::List(values)])
}

fn insert<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let mut values = list(n)?.clone();
    let given = n
        .optional(2)
        .map(|_| n.number(2))
        .transpose()?
        .filter(|&given| given != values.len() as i64);
    values
        .insert(given.map_or(Ok(values.len()), |given| position(given, values.len()))?, n.input(1));
    Ok(vec![Item::List(values)])
}

fn concat<'b>(n: &Node<'_, 'b>) -> Result<Val<'b>> {
    let (values, stacks) = (&Vec::from_iter(list(n)?.clone()), n.flag("new_axis", false));
    ensure!(!values.is_empty(), "the sequence is empty");
    let axis = axis_in(n.need("axis")?, values[0].rank() + usize::from(stacks))?;
    Ok(if stacks { n.builder.stack(values, axis) } else { n.builder.concat(values, axis) })
}

fn map<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (body, inputs) = (n.need::<&Body>("body")?, n.items_from(0));
    let mut columns = vec![Vector::new(); body.outputs.len()];
    for index in 0..list(n)?.len() {
        let element = |item: &Item<'b>| match item {
            Item::List(values) => {
                position(index as i64, values.len()).map(|index| values[index].into())
            }
            other => Ok(other.clone()),
        };
        for (column, result) in columns
            .iter_mut()
            .zip(n.scope.enter(body, inputs.iter().map(element).collect::<Result<_>>()?))
        {
            column.push_back(result.tensor()?);
        }
    }
    Ok(columns.into_iter().map(Item::List).collect())
}

fn split<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let (x, axis, keeps) = (
        n.x(),
        n.axis("axis", 0, n.x().rank())?,
        n.flag("keepdims", true) || n.optional(1).is_some(),
    );
    let sizes = match n.optional(1) {
        Some(sizes) if sizes.rank() > 0 => n.dims(1)?,
        given => {
            let (length, part) = (x.fixed_dim(axis)?, given.map_or(Ok(1), |_| n.count(1))?);
            ensure!(
                part > 0 && length / part < MOST_ITEMS,
                "parts of {part} would make a sequence of more than {MOST_ITEMS}"
            );
            (0..length).step_by(part).map(|start| Dim::from(part.min(length - start))).collect()
        }
    };
    Ok(vec![Item::List(
        x.split(axis, &sizes)
            .into_iter()
            .map(|part| if keeps { part } else { part.squeeze(&[axis]) })
            .collect(),
    )])
}
