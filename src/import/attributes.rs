//! Reading a node's attributes. One of the wrong type fails the node, and reads as absent.

use tosalize_dialects::{Constant, Result, ensure, problem};

use super::model::{Attribute, Body};
use super::node::{Node, axis_in};

/// The most that a kernel, a stride or a count of groups may be. Some add a step to the graph each.
const MOST_SIZE: i64 = 1 << 17;

/// The name of one of the model's functions.
#[derive(Clone, Copy)]
pub struct Callee<'a>(pub &'a str);

pub trait FromAttribute<'a>: Sized {
    fn expected() -> String;
    fn from(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! kinds {
    ($($type:ty, $expected:literal: $($pattern:pat $(if $guard:expr)? => $value:expr),+;)+) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn from(attribute: &'a Attribute) -> Option<Self> {
                match attribute {
                    $($pattern $(if $guard)? => Some($value),)+
                    _ => None,
                }
            }
        }
    )+};
}

kinds! {
    i64, "an integer": &Attribute::Int(value) => value;
    usize, "an integer from 0 to 2^31": &Attribute::Int(value @ 0..=0x7fff_ffff) => value as usize;
    bool, "0 or 1": &Attribute::Int(value) => value != 0;
    f64, "a number": &Attribute::Float(value) => value, &Attribute::Int(value) => value as f64;
    &'a str, "a string": Attribute::Text(text) => text;
    Result<Constant>, "a tensor": Attribute::Tensor(tensor) => (**tensor).clone();
    Callee<'a>, "a function": Attribute::Function(name) | Attribute::Text(name) => Callee(name);
    &'a Body, "a graph": Attribute::Graph(graph) => &graph.body;
}

impl<'a, T: FromAttribute<'a>> FromAttribute<'a> for Vec<T> {
    fn expected() -> String {
        format!("a list, with each item {}", T::expected())
    }

    fn from(attribute: &'a Attribute) -> Option<Self> {
        let Attribute::List(items) = attribute else { return None };
        items.iter().map(T::from).collect()
    }
}

impl<'n> Node<'n, '_> {
    fn find(&self, name: &str) -> Option<&'n Attribute> {
        let (_, value, read) = self.attributes.iter().find(|(key, ..)| *key == name)?;
        read.set(true);
        Some(value)
    }

    /// Accepts attributes that do not change the result.
    pub fn ignore(&self, names: &[&str]) -> &Self {
        self.attributes
            .iter()
            .filter(|(name, ..)| names.contains(name))
            .for_each(|(_, _, read)| read.set(true));
        self
    }

    pub fn get<T: FromAttribute<'n>>(&self, name: &str) -> Option<T> {
        let value = T::from(self.find(name)?);
        if value.is_none() {
            self.builder.fail(problem!(
                Invalid,
                "the attribute {name:?} must be {}",
                T::expected()
            ));
        }
        value
    }

    pub fn need<T: FromAttribute<'n>>(&self, name: &str) -> Result<T> {
        self.get(name).ok_or_else(|| problem!(Invalid, "the attribute {name:?} is missing"))
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.get(name).unwrap_or(default)
    }

    /// The default is rounded as a stored value would be.
    pub fn float(&self, name: &str, default: f32) -> f64 {
        self.get(name).unwrap_or(default.into())
    }

    pub fn flag(&self, name: &str, default: bool) -> bool {
        self.get(name).unwrap_or(default)
    }

    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        axis_in(self.int(name, default), rank)
    }

    /// What a string stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.get(name).unwrap_or(choices[0].0);
        choices.iter().find(|(choice, _)| *choice == text).map(|(_, value)| *value).ok_or_else(
            || {
                let known: Vec<_> = choices.iter().map(|(choice, _)| choice).collect();
                problem!(
                    Invalid,
                    "the attribute {name:?} is {text:?}, and must be one of {known:?}"
                )
            },
        )
    }

    /// A positive number of moderate size. Without a default, it is required.
    pub fn size(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match (self.get::<i64>(name), default) {
            (None, Some(default)) => Ok(default),
            _ => checked_size(name, self.need(name)?),
        }
    }

    /// `count` positive numbers of moderate size, which are ones by default.
    pub fn sizes(&self, name: &str, count: usize) -> Result<Vec<usize>> {
        let Some(values) = self.get::<Vec<i64>>(name).filter(|values| !values.is_empty()) else {
            return Ok(vec![1; count]);
        };
        ensure!(
            values.len() == count,
            "the attribute {name:?} has {} values, and needs {count}",
            values.len()
        );
        values.into_iter().map(|value| checked_size(name, value)).collect()
    }
}

pub fn checked_size(name: &str, value: i64) -> Result<usize> {
    ensure!(
        (1..=MOST_SIZE).contains(&value),
        "{name:?} has the value {value}, and must be from 1 to {MOST_SIZE}"
    );
    Ok(value as usize)
}
