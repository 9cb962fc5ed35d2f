//! Finds the rules that no case depends on, by spoiling one at a time and looking for a case that
//! then fails. So an operator counts only at its own opset, and not in a branch that is not taken
//! or where only the shape of its result is used.

use std::cell::Cell;

use tosalize_dialects::{DType, Result};
use tosalize_legalize::Val;

use super::Tables;
use super::case::Case;
use crate::import::node::{Item, Node};
use crate::import::rule::{Meaning, Rule};

thread_local! {
    /// The rule that [`spoiled_results`] stands in for. A meaning cannot capture it.
    static ORIGINAL: Cell<Option<&'static Rule>> = const { Cell::new(None) };
}

pub fn unnoticed(tables: Tables, cases: &[Case]) -> Vec<&'static Rule> {
    let is_noticed = |rule: &'static Rule| {
        let spoiled = with_spoiled(tables, rule);
        // A file has the domain of an operator apart from its name.
        let name = rule.operator.rsplit('.').next().unwrap_or_default();
        let mut candidates = cases.iter().filter(|case| case.mentions(name));
        ORIGINAL.set(Some(rule));
        candidates.any(|case| case.replay(spoiled).is_err() && case.replay(tables).is_ok())
    };
    tables.iter().copied().flatten().filter(|&rule| !is_noticed(rule)).collect()
}

fn with_spoiled(tables: Tables, rule: &Rule) -> Tables {
    let copy = |row: &Rule| match row.meaning {
        _ if !std::ptr::eq(row, rule) => Rule { ..*row },
        Meaning::Refused => Rule { note: "it is spoiled", ..*row },
        Meaning::Merging(_) => Rule { meaning: Meaning::Merging(spoiled_results), ..*row },
        _ => Rule { meaning: Meaning::Items(spoiled_results), ..*row },
    };
    let table: Vec<_> = tables.iter().copied().flatten().map(copy).collect();
    vec![&*table.leak()].leak()
}

fn spoiled_results<'b>(n: &Node<'_, 'b>) -> Result<Vec<Item<'b>>> {
    let changed = |x: Val<'b>| if x.dtype() == DType::Bool { !x } else { x + 1 };
    let spoiled = |item: Item<'b>| match item {
        Item::Tensor(x) => changed(x).into(),
        Item::List(values) if values.is_empty() => Item::Absent,
        Item::List(values) => Item::List(values.into_iter().map(changed).collect()),
        Item::Blank(length) => Item::Blank(length + 1),
        Item::Absent | Item::NotTaken => Item::List(Default::default()),
    };
    let results = ORIGINAL.get().expect("a rule is being spoiled").apply(n)?;
    Ok(results.into_iter().map(spoiled).collect())
}
