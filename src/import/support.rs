//! Keeps the support table in the docs true. `UPDATE_DOCS=1 cargo test --lib support` rewrites it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::{env, fs};

use super::rule::{Meaning, Rule};
use super::{FRONT_ENDS, FrontEnd};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");
const HEAD: &str = "# Operators

This page is generated from the rule tables. An operator has its whole definition unless a note
limits it. Any other operator is refused by name; a [custom rule](extending.md) can add it.
";

fn section(&FrontEnd { name: title, rules: tables, .. }: &FrontEnd) -> String {
    let has_versions = tables.iter().copied().flatten().any(|rule| rule.since > 0);
    let mut by_name: BTreeMap<_, Vec<&Rule>> = BTreeMap::new();
    for rule in tables.iter().copied().flatten() {
        let versions = by_name.entry((rule.operator.to_lowercase(), rule.operator)).or_default();
        assert!(
            versions.iter().all(|other| other.since < rule.since),
            "the rules of {} are not in rising order",
            rule.operator
        );
        versions.push(rule);
    }
    let (refused, supported): (Vec<_>, Vec<_>) =
        by_name.into_values().partition(|rules| matches!(rules[0].meaning, Meaning::Refused));
    let mut text = format!("\n## {title}\n\n{} operators.\n\n", supported.len());
    text += if has_versions {
        "| Operator | From opset | Note |\n|---|---|---|\n"
    } else {
        "| Operator | Note |\n|---|---|\n"
    };
    for rules in supported {
        let since = if has_versions { format!(" {} |", rules[0].since) } else { String::new() };
        writeln!(
            text,
            "| `{}` |{since} {} |",
            rules[0].operator,
            rules.iter().map(|rule| rule.note).collect::<String>()
        )
        .unwrap();
    }
    let mut causes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    refused.iter().for_each(|rules| {
        causes.entry(rules[0].note).or_default().push(format!("`{}`", rules[0].operator))
    });
    if !causes.is_empty() {
        text += "\n| Refused | Because |\n|---|---|\n";
    }
    causes
        .iter()
        .for_each(|(cause, names)| writeln!(text, "| {} | {cause} |", names.join(", ")).unwrap());
    text
}

#[test]
fn the_support_table_is_that_of_the_rules() {
    let page = HEAD.to_owned() + &FRONT_ENDS.iter().map(section).collect::<String>();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &page).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap().replace('\r', "") == page,
        "docs/operators.md is stale: run this test with UPDATE_DOCS=1"
    );
}
