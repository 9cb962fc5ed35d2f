//! Refusals.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use tosalize_dialects::{Diagnostic, ErrorKind, abridged};

use super::surface::Surface;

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
pub struct Problem {
    pub(crate) diagnostic: Diagnostic,
    /// These two are worded for one surface.
    message: String,
    remedy: Option<String>,
}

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

    /// The same error, naming options as `surface` does.
    #[doc(hidden)]
    #[must_use]
    pub fn worded_for(&self, surface: Surface) -> Error {
        let problems = self.problems.iter().map(|problem| problem.worded_for(surface)).collect();
        Error { path: self.path.clone(), problems }
    }

    pub(crate) fn new(diagnostics: impl IntoIterator<Item = Diagnostic>) -> Error {
        Error { path: None, problems: diagnostics.into_iter().map(Problem::new).collect() }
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
    pub(crate) fn new(diagnostic: Diagnostic) -> Problem {
        Problem::worded(diagnostic, Surface::Rust)
    }

    pub(crate) fn worded_for(&self, surface: Surface) -> Problem {
        Problem::worded(self.diagnostic.clone(), surface)
    }

    fn worded(diagnostic: Diagnostic, surface: Surface) -> Problem {
        let message = match diagnostic.setting {
            Some(setting) => format!("{}: {}", surface.setting(setting), diagnostic.message),
            None => diagnostic.message.clone(),
        };
        let remedy = diagnostic.remedy.as_ref().map(|remedy| surface.remedy(remedy));
        Problem { diagnostic, message, remedy }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.diagnostic.kind
    }

    /// The name of the source node, where one is to blame.
    pub fn node(&self) -> Option<&str> {
        self.diagnostic.origin.name()
    }

    /// The source node's operator, such as `Conv`, where it is known.
    pub fn operator(&self) -> Option<&str> {
        self.diagnostic.origin.operator()
    }

    /// What is wrong. The wording may change in any release.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// A way forward, where there is one.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Diagnostic { message: self.message.clone(), ..self.diagnostic.clone() }.fmt(f)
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
        if seen.insert((place, &problem.diagnostic.origin)) {
            groups[place].push(problem);
        }
    }
    groups
}

fn write_group(f: &mut fmt::Formatter, group: &[&Problem], indent: &str) -> fmt::Result {
    let named: Vec<_> = group.iter().filter(|problem| problem.node().is_some()).collect();
    let names = abridged(named.iter().map(|problem| &problem.diagnostic.origin));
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
        let other = problem!(NotStatic, "n is unbound").remedy("give it a number");
        let error = Error::new([at("a"), other, at("b"), at("a")]).in_file(Path::new("m.onnx"));
        let expected = "m.onnx: 2 problems\n  nodes \"a\" (Foo), \"b\" (Foo): no rule\n  \
                        n is unbound\n    help: give it a number";
        assert_eq!(error.to_string(), expected);

        let many = Error::new((0..100).map(|index| at(&index.to_string())));
        assert!(many.to_string().ends_with("\"23\" (Foo) and 76 more: no rule"));
    }
}
