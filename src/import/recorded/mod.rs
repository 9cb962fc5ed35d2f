//! Replays the cases in `tests/recorded`, and checks that they leave no rule out.

mod case;
mod coverage;

use self::case::Case;
use super::rule::Rule;
use super::{FRONT_ENDS, FrontEnd};

type Tables = &'static [&'static [Rule]];

/// Each with the folder of its cases.
fn front_ends() -> impl Iterator<Item = (String, Tables)> {
    FRONT_ENDS.iter().map(|FrontEnd { name, rules, .. }| (name.to_lowercase(), *rules))
}

#[test]
fn every_case_gives_what_its_framework_gave() {
    let mut failures = vec![];
    for (folder, rules) in front_ends() {
        for case in Case::all_in(&folder) {
            let failure = case.replay(rules).err();
            failures.extend(failure.map(|failure| format!("{}: {failure}", case.name)));
        }
    }
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn every_rule_has_a_case() {
    let mut untested = vec![];
    for (folder, rules) in front_ends() {
        let rows = coverage::unnoticed(rules, &Case::all_in(&folder));
        let described = |rule: &Rule| format!("{folder}: {} from {}", rule.operator, rule.since);
        untested.extend(rows.into_iter().map(described));
    }
    assert!(
        untested.is_empty(),
        "no case in tests/recorded depends on these {} rules:\n{}",
        untested.len(),
        untested.join("\n")
    );
}
