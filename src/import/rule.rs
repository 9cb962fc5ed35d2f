//! The rows of a front end's table of operators.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tosalize_dialects::{Diagnostic, ErrorKind, Remedy, Result, Setting, Type, remedy};
use tosalize_legalize::Val;

use super::model::Record;
use super::node::{Item, Node};

pub type Unary = for<'b> fn(Val<'b>) -> Val<'b>;
pub type Binary = for<'b> fn(Val<'b>, Val<'b>) -> Val<'b>;
pub type One = for<'n, 'b> fn(&Node<'n, 'b>) -> Result<Val<'b>>;
pub type Many = for<'n, 'b> fn(&Node<'n, 'b>) -> Result<Vec<Val<'b>>>;
pub type Items = for<'n, 'b> fn(&Node<'n, 'b>) -> Result<Vec<Item<'b>>>;
pub type ResultType = for<'n, 'b> fn(&Node<'n, 'b>) -> Result<Type>;

/// What an operator means, from a version of its operator set until the next rule's.
pub struct Rule {
    pub operator: &'static str,
    pub since: i64,
    pub meaning: Meaning,
    /// What a user should know, for the support table.
    pub note: &'static str,
    /// Whether the result is the first input, quantized.
    pub quantizes: bool,
    /// The type of a random result, which can be an input.
    pub random_type: Option<ResultType>,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Unary(Unary),
    Binary(Binary),
    One(One),
    Many(Many),
    Items(Items),
    /// It is applied even if an input lies on a branch that is not taken.
    Merging(Items),
    /// The note says why TOSA has no form for it.
    Refused,
}

const fn rule(operator: &'static str, since: i64, meaning: Meaning) -> Rule {
    Rule { operator, since, meaning, note: "", quantizes: false, random_type: None }
}

pub const fn unary(operator: &'static str, since: i64, function: Unary) -> Rule {
    rule(operator, since, Meaning::Unary(function))
}

pub const fn binary(operator: &'static str, since: i64, function: Binary) -> Rule {
    rule(operator, since, Meaning::Binary(function))
}

pub const fn one(operator: &'static str, since: i64, function: One) -> Rule {
    rule(operator, since, Meaning::One(function))
}

pub const fn many(operator: &'static str, since: i64, function: Many) -> Rule {
    rule(operator, since, Meaning::Many(function))
}

/// For operators on lists and optional values.
pub const fn items(operator: &'static str, since: i64, function: Items) -> Rule {
    rule(operator, since, Meaning::Items(function))
}

/// For the operator at which branches meet again.
pub const fn merging(operator: &'static str, function: Items) -> Rule {
    rule(operator, 0, Meaning::Merging(function))
}

pub const fn refused(operator: &'static str, cause: &'static str) -> Rule {
    rule(operator, 0, Meaning::Refused).note(cause)
}

pub const fn random(operator: &'static str, result: ResultType) -> Rule {
    let cause = "its result is random, and TOSA has no random numbers";
    Rule { random_type: Some(result), ..refused(operator, cause) }
}

/// The rows of a framework whose operators have no versions.
pub mod unversioned {
    use super::{Binary, Items, Many, One, Rule, Unary};

    pub const fn unary(operator: &'static str, function: Unary) -> Rule {
        super::unary(operator, 0, function)
    }

    pub const fn binary(operator: &'static str, function: Binary) -> Rule {
        super::binary(operator, 0, function)
    }

    pub const fn one(operator: &'static str, function: One) -> Rule {
        super::one(operator, 0, function)
    }

    pub const fn many(operator: &'static str, function: Many) -> Rule {
        super::many(operator, 0, function)
    }

    pub const fn items(operator: &'static str, function: Items) -> Rule {
        super::items(operator, 0, function)
    }
}

/// A node that has no TOSA form.
pub fn cannot(cause: impl Into<String>) -> Diagnostic {
    Diagnostic::new(ErrorKind::Unsupported, cause)
        .remedy(remedy![Remedy::cut_graph(), ", and do the rest outside TOSA"])
}

/// The rule that another framework has for `theirs`, under this framework's name for it.
pub const fn borrowed(operator: &'static str, tables: &[&[Rule]], theirs: &str) -> Rule {
    let (mut table, mut row) = (0, 0);
    // An operator that is in no table is an index out of range, and so an error when compiling.
    while !tables[table][row].operator.eq_ignore_ascii_case(theirs) {
        (table, row) =
            if row + 1 < tables[table].len() { (table, row + 1) } else { (table + 1, 0) };
    }
    Rule { operator, ..tables[table][row] }
}

impl Rule {
    pub const fn note(self, note: &'static str) -> Rule {
        Rule { note, ..self }
    }

    pub const fn quantizing(self) -> Rule {
        Rule { quantizes: true, ..self }
    }

    /// For a node whose meaning is [`Meaning::Refused`].
    pub fn refusal(&self, record: &Record) -> Diagnostic {
        match (self.random_type, record.outputs.first()) {
            (Some(_), Some(result)) => cannot(self.note).remedy(remedy![
                format!("draw the numbers outside TOSA, and make {result:?} an input with "),
                Setting::InputNodes,
                ", or ",
                Remedy::cut_graph()
            ]),
            _ => cannot(self.note),
        }
    }

    pub fn apply<'b>(&self, node: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
        let single = |value| Ok(vec![Item::Tensor(value)]);
        match self.meaning {
            Meaning::Unary(function) => single(function(node.x())),
            Meaning::Binary(function) => single(function(node.x(), node.input(1))),
            Meaning::One(function) => single(function(node)?),
            Meaning::Many(function) => Ok(Item::all(function(node)?)),
            Meaning::Items(function) | Meaning::Merging(function) => function(node),
            Meaning::Refused => Err(self.refusal(node.record)),
        }
    }
}

type CustomRule = dyn for<'n, 'b> Fn(&Node<'n, 'b>) -> Result<Vec<Val<'b>>> + Send + Sync;

/// By the operator's name, with its domain in front.
#[derive(Clone, Default)]
pub struct CustomRules(BTreeMap<String, Arc<CustomRule>>);

impl CustomRules {
    pub fn insert<F>(&mut self, operator: String, rule: F)
    where
        F: for<'n, 'b> Fn(&Node<'n, 'b>) -> Result<Vec<Val<'b>>> + Send + Sync + 'static,
    {
        self.0.insert(operator, Arc::new(rule));
    }

    pub fn has(&self, operator: &str) -> bool {
        self.0.contains_key(operator)
    }

    pub fn apply<'b>(&self, node: &Node<'_, 'b>) -> Result<Vec<Val<'b>>> {
        self.0[&node.record.operator](node)
    }
}

impl fmt::Debug for CustomRules {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
