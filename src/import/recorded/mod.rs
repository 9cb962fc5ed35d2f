//! Replays the cases in `tests/recorded`, and checks that they leave no rule out.

mod case;
mod coverage;

use self::case::Case;
use super::rule::Rule;
use super::{oneflow, onnx, tensorflow};

type Tables = &'static [&'static [Rule]];

/// Each with the folder of its cases.
const FRONT_ENDS: [(&str, Tables); 3] =
    [("onnx", onnx::RULES), ("tensorflow", tensorflow::RULES), ("oneflow", oneflow::RULES)];

/// Cases that show a rule to be wrong. Each has to fail for as long as it is listed.
const KNOWN_FAULTS: &[&str] = &[
    // The weights follow the order of the result, and should follow that of the pool.
    "onnx/indexing: TfIdfVectorizer-21 (4)",
];

#[test]
fn every_case_gives_what_its_framework_gave() {
    let mut failures = vec![];
    for (folder, rules) in FRONT_ENDS {
        for case in Case::all_in(folder) {
            let name = &case.name;
            match (case.replay(rules), KNOWN_FAULTS.contains(&name.as_str())) {
                (Err(failure), false) => failures.push(format!("{name}: {failure}")),
                (Ok(()), true) => failures.push(format!("{name}: it is no longer a known fault")),
                _ => {}
            }
        }
    }
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn every_rule_has_a_case() {
    let mut untested = vec![];
    for (folder, rules) in FRONT_ENDS {
        let rows = coverage::unnoticed(rules, &Case::all_in(folder));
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
