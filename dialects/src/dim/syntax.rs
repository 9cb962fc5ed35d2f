//! Dims as text: `2*batch + (height + 1)/2`, with odd names in JSON quotes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Dim, DimForm};
use crate::text::{Cursor, Name};
use crate::{Diagnostic, Result};

const MOST_NESTING: usize = 200;

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let left = |dim: Dim| match dim.form() {
            DimForm::Add(..) | DimForm::Sub(..) => format!("({dim})"),
            _ => dim.to_string(),
        };
        let right = |dim: Dim| match dim.form() {
            DimForm::Mul(..) | DimForm::Div(..) => format!("({dim})"),
            _ => left(dim),
        };
        match self.form() {
            DimForm::Int(value) => write!(f, "{value}"),
            DimForm::Symbol(name) => write!(f, "{}", Name(name)),
            DimForm::Add(a, b) => write!(f, "{a} + {b}"),
            DimForm::Sub(a, b) => write!(f, "{a} - {b}"),
            DimForm::Mul(a, b) if has_quotient(b) => write!(f, "{}*({b})", left(a)),
            DimForm::Mul(a, b) => write!(f, "{}*{b}", left(a)),
            DimForm::Div(a, b) => write!(f, "{}/{}", left(a), right(b)),
            DimForm::Min(a, b) => write!(f, "min({a}, {b})"),
            DimForm::Max(a, b) => write!(f, "max({a}, {b})"),
            DimForm::Undefined => f.write_str("<overflow>"),
        }
    }
}

fn has_quotient(product: Dim) -> bool {
    match product.form() {
        DimForm::Div(..) => true,
        DimForm::Mul(a, b) => has_quotient(a) || has_quotient(b),
        _ => false,
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Dim {
    pub(crate) fn parse(text: &mut Cursor) -> Result<Dim> {
        sum(text, 0)
    }
}

fn sum(text: &mut Cursor, depth: usize) -> Result<Dim> {
    let mut total = product(text, depth)?;
    loop {
        total = match () {
            () if text.eat("+") => total + product(text, depth)?,
            () if text.eat("-") => total - product(text, depth)?,
            () => return Ok(total),
        };
    }
}

fn product(text: &mut Cursor, depth: usize) -> Result<Dim> {
    let mut total = factor(text, depth)?;
    loop {
        total = match () {
            () if text.eat("*") => total * factor(text, depth)?,
            () if text.eat("/") => total / factor(text, depth)?,
            () => return Ok(total),
        };
    }
}

fn factor(text: &mut Cursor, depth: usize) -> Result<Dim> {
    if depth > MOST_NESTING {
        return Err(text.error("a size with fewer nested brackets"));
    }
    if let Some(value) = text.integer() {
        return Ok(value.into());
    }
    let Some(opening) = ["(", "min(", "max("].into_iter().find(|opening| text.eat(opening)) else {
        return Ok(Dim::symbol(&text.name()?));
    };
    let mut value = sum(text, depth + 1)?;
    if opening != "(" {
        text.expect(",")?;
        let other = sum(text, depth + 1)?;
        value = if opening == "min(" { value.min(other) } else { value.max(other) };
    }
    text.expect(")")?;
    Ok(value)
}

impl FromStr for Dim {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Dim> {
        let mut text = Cursor::new(text);
        let dim = Dim::parse(&mut text)?;
        text.expect_end()?;
        Ok(dim)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Int(i64),
    Expression(String),
}

impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let expression = || Written::Expression(self.to_string());
        self.int().map_or_else(expression, Written::Int).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Dim, D::Error> {
        match Written::deserialize(deserializer)? {
            Written::Int(value) => Ok(value.into()),
            Written::Expression(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}
