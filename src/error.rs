//! Refusals.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use tosalize_dialects::{Diagnostic, ErrorKind, abridged};

/// Why something was refused: one or more [`Problem`]s.
///
/// It displays the file, and then each distinct problem once, with its nodes and its remedy.
#[derive(Clone, Debug)]
pub struct Error {
    path: Option<PathBuf>,
    problems: Vec<Problem>,
}

/// One cause of a refusal, or one broken rule.
#[derive(Clone, Debug)]
pub struct Problem(pub(crate) Diagnostic);

impl Error {
    /// The kind of the first problem.
    pub fn kind(&self) -> ErrorKind {
        self.problems.first().map_or(ErrorKind::Invalid, Problem::kind)
    }

    /// The file that the problems are in, if they are in one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Every problem that was found, in graph order.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    pub(crate) fn new(diagnostics: impl IntoIterator<Item = Diagnostic>) -> Error {
        Error { path: None, problems: diagnostics.into_iter().map(Problem).collect() }
    }

    pub(crate) fn one(diagnostic: Diagnostic) -> Error {
        Error::new([diagnostic])
    }

    pub(crate) fn or_in_file(self, path: &Path) -> Error {
        if self.path.is_some() { self } else { self.in_file(path) }
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error { path: Some(path.into()), ..self }
    }
}

impl Problem {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the source node, where one is to blame.
    pub fn node(&self) -> Option<&str> {
        self.0.origin.name()
    }

    /// The source node's operator, such as `Conv`, where it is known.
    pub fn operator(&self) -> Option<&str> {
        self.0.origin.operator()
    }

    /// What is wrong. The wording may change in any release.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// A way forward, where there is one.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.display())?;
        }
        let groups = grouped(&self.problems);
        if let [group] = &groups[..] {
            return write_group(f, group, "  ");
        }
        write!(f, "{} problems", groups.len())?;
        groups.iter().try_for_each(|group| {
            f.write_str("\n  ")?;
            write_group(f, group, "    ")
        })
    }
}

impl std::error::Error for Error {}

/// The problems that differ only in their node, in the order of their first appearance.
fn grouped(problems: &[Problem]) -> Vec<Vec<&Problem>> {
    let (mut groups, mut places, mut seen) = (vec![], HashMap::new(), HashSet::new());
    for problem in problems {
        let place = *places.entry((problem.message(), problem.remedy())).or_insert(groups.len());
        groups.resize(groups.len().max(place + 1), vec![]);
        if seen.insert((place, &problem.0.origin)) {
            groups[place].push(problem);
        }
    }
    groups
}

fn write_group(f: &mut fmt::Formatter, group: &[&Problem], indent: &str) -> fmt::Result {
    let named: Vec<_> = group.iter().filter(|problem| problem.node().is_some()).collect();
    let names = abridged(named.iter().map(|problem| &problem.0.origin));
    match named.len() {
        0 => {}
        1 => write!(f, "node {names}: ")?,
        _ => write!(f, "nodes {names}: ")?,
    }
    f.write_str(group[0].message())?;
    group[0].remedy().map_or(Ok(()), |remedy| write!(f, "\n{indent}help: {remedy}"))
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::{Origin, problem};

    use super::*;

    #[test]
    fn equal_problems_are_shown_once_with_their_nodes() {
        let at = |name: &str| problem!(Unsupported, "no rule").at(&Origin::new(name, "Foo"));
        let other = problem!(NotStatic, "n is unbound").remedy("add --dim n=1");
        let error = Error::new([at("a"), other, at("b"), at("a")]).in_file(Path::new("m.onnx"));
        let expected = "m.onnx: 2 problems\n  nodes \"a\" (Foo), \"b\" (Foo): no rule\n  \
                        n is unbound\n    help: add --dim n=1";
        assert_eq!(error.to_string(), expected);

        let many = Error::new((0..100).map(|index| at(&index.to_string())));
        assert!(many.to_string().ends_with("\"23\" (Foo) and 76 more: no rule"));
    }
}
