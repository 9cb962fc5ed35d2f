//! Complex numbers. A complex tensor is a list of two real ones, its parts.
//!
//! An operator that takes many types has its rule for complex ones under the name `complex.NAME`.

use tosalize_dialects::{Constant, Result, bail, problem};
use tosalize_legalize::Val;
use tosalize_legalize::formulas::Complex;

use super::super::tensors;
use super::elementwise;
use crate::import::node::{Item, Node};
use crate::import::rule::Rule;
use crate::import::rule::unversioned::{items, one};

const DOMAIN: &str = "complex.";
/// These hand on whatever they are given.
const CARRIERS: &[&str] = &["Identity", "Merge", "Switch"];

pub const RULES: &[Rule] = &[
    one("Angle", |n| parts(n, 0).map(|[real, imaginary]| imaginary.atan2(real))),
    items("Complex", |n| {
        let [real, imaginary] = n.inputs();
        joined([real.broadcast_to(&imaginary.shape()), imaginary.broadcast_to(&real.shape())])
    }),
    one("ComplexAbs", |n| Ok(number(n, 0)?.magnitude())),
    items("Conj", |n| parts(n, 0).and_then(|[real, imaginary]| joined([real, -imaginary]))),
    one("Imag", |n| Ok(parts(n, 0)?[1])),
    one("Real", |n| Ok(parts(n, 0)?[0])),
    items("complex.Cast", cast),
    items("complex.Const", constant),
    items("complex.Exp", |n| {
        let [real, angle] = parts(n, 0)?;
        joined([real.exp() * angle.cos(), real.exp() * angle.sin()])
    }),
    items("complex.Mul", |n| product(number(n, 0)?, parts(n, 1)?)),
    items("complex.RealDiv", quotient),
    items("complex.Square", |n| product(number(n, 0)?, parts(n, 0)?)),
    items("complex.Rank", |n| on_part(n, 0)),
    items("complex.Shape", |n| on_part(n, 0)),
    items("complex.Size", |n| on_part(n, 0)),
    items("complex.Add", on_each_part),
    items("complex.AddN", on_each_part),
    items("complex.AddV2", on_each_part),
    items("complex.BroadcastTo", on_each_part),
    items("complex.ConcatV2", on_each_part),
    items("complex.ExpandDims", on_each_part),
    items("complex.Fill", on_each_part),
    items("complex.GatherV2", on_each_part),
    items("complex.Mean", on_each_part),
    items("complex.Neg", on_each_part),
    items("complex.Pack", on_each_part),
    items("complex.Pad", on_each_part),
    items("complex.PadV2", on_each_part),
    items("complex.Reshape", on_each_part),
    items("complex.ReverseV2", on_each_part),
    items("complex.Roll", on_each_part),
    items("complex.SelectV2", on_each_part),
    items("complex.Slice", on_each_part),
    items("complex.Split", on_each_part),
    items("complex.SplitV", on_each_part),
    items("complex.Squeeze", on_each_part),
    items("complex.StopGradient", on_each_part),
    items("complex.StridedSlice", on_each_part),
    items("complex.Sub", on_each_part),
    items("complex.Sum", on_each_part),
    items("complex.Tile", on_each_part),
    items("complex.Transpose", on_each_part),
    items("complex.Unpack", on_each_part),
    items("complex.ZerosLike", on_each_part),
];

/// The name of the rule for an operator that is given complex numbers.
pub fn on_complex_numbers(operator: &str) -> String {
    match CARRIERS.contains(&operator) || RULES.iter().any(|rule| rule.operator == operator) {
        true => operator.into(),
        false => format!("{DOMAIN}{operator}"),
    }
}

fn parts<'b>(n: &Node<'_, 'b>, input: usize) -> Result<[Val<'b>; 2]> {
    match n.item(input) {
        Item::List(parts) if parts.len() == 2 => Ok([parts[0], parts[1]]),
        _ => bail!(Invalid, "input {} must hold complex numbers", input + 1),
    }
}

pub fn number<'b>(n: &Node<'_, 'b>, input: usize) -> Result<Complex<'b>> {
    parts(n, input).map(|[real, imaginary]| Complex { real, imaginary: Some(imaginary) })
}

pub fn joined(parts: [Val; 2]) -> Result<Vec<Item>> {
    Ok(vec![Item::List(parts.into_iter().collect())])
}

/// What the operator's rule for real numbers makes of one part of the complex inputs.
fn on_part<'b>(n: &Node<'_, 'b>, part: usize) -> Result<Vec<Item<'b>>> {
    let name = n.record.operator.strip_prefix(DOMAIN);
    let rule = super::RULES.iter().copied().flatten().find(|rule| Some(rule.operator) == name);
    let rule = rule.ok_or_else(|| problem!(Unsupported, "it has no rule for real numbers"))?;
    let input = |(index, whole)| parts(n, index).map_or(whole, |parts| parts[part].into());
    let inputs = n.items_from(0).into_iter().enumerate().map(input).collect();
    let attributes: Vec<_> = n.attributes.iter().map(|&(name, value, _)| (name, value)).collect();
    n.ignore(&attributes.iter().map(|&(name, _)| name).collect::<Vec<_>>());
    let real = Node::new(n.scope, n.record, n.name, inputs, attributes);
    let results = rule.apply(&real)?;
    real.check_all_read().map(|()| results)
}

/// For an operator that only moves or adds elements.
fn on_each_part<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let [real, imaginary] = [on_part(n, 0)?, on_part(n, 1)?].map(|results| n.tensors(&results));
    Ok(real.into_iter().zip(imaginary).map(|(a, b)| Item::List(vec![a, b].into())).collect())
}

fn constant<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    match &n.ignore(&["dtype"]).need::<Vec<Result<Constant>>>("value")?[..] {
        [real, imaginary] => {
            joined([real.clone()?, imaginary.clone()?].map(|x| n.builder.constant(x)))
        }
        _ => bail!(Invalid, "its value must hold complex numbers"),
    }
}

/// A real type takes the real part.
fn cast<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let to = n.need("DstT")?;
    let source = number(n, 0).unwrap_or_else(|_| Complex { real: n.x(), imaginary: None });
    let Some(to) = tensors::part_type(to) else {
        return Ok(vec![elementwise::cast(n, source.real, tensors::dtype(to)?)?.into()]);
    };
    let [real, imaginary] =
        source.parts().map(|x| elementwise::cast(n, x, tensors::dtype(to.into())?));
    joined([real?, imaginary?])
}

fn product<'b>(z: Complex<'b>, factor: [Val<'b>; 2]) -> Result<Vec<Item<'b>>> {
    joined(z.times(factor, |a, b| a * b).parts())
}

/// The divisor is scaled first, since the squares of its parts could overflow.
fn quotient<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let [real, imaginary] = parts(n, 1)?;
    let scale = real.abs().max(imaginary.abs());
    let [real, imaginary] = [real, imaginary].map(|part| part / scale);
    let turned = number(n, 0)?.times([real, -imaginary], |a, b| a * b);
    joined(turned.parts().map(|part| part / (real * real + imaginary * imaginary) / scale))
}
