//! Einstein summation, as matrix products of one pair of operands at a time.

use std::collections::BTreeMap;

use tosalize_dialects::{Dim, Result, ensure, problem};

use crate::Val;

/// A letter, or an axis of the ellipsis, counted from its end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor, with a label for each axis.
struct Term<'b>(Val<'b>, Vec<Label>);

pub fn einsum<'b>(equation: &str, operands: &[Val<'b>]) -> Result<Val<'b>> {
    let compact: String = equation.split_whitespace().collect();
    let (inputs, output) = compact
        .split_once("->")
        .map_or((&*compact, None), |(inputs, output)| (inputs, Some(output)));
    let count = inputs.split(',').count();
    ensure!(
        count == operands.len(),
        "the equation {equation:?} has {count} operands, not {}",
        operands.len()
    );
    let labelled = |(text, &x): (&str, &Val<'b>)| {
        let letters = text.chars().filter(|&letter| letter != '.').count();
        let labels = parse(text, x.rank().saturating_sub(letters))?;
        ensure!(labels.len() == x.rank(), "the labels {text:?} do not suit {}", x.ty());
        Ok(Term(x, labels))
    };
    let terms = inputs.split(',').zip(operands).map(labelled).collect::<Result<Vec<_>>>()?;
    check_sizes(&terms)?;
    let output = output_labels(output, &terms)?;
    let mut rest: Vec<_> = terms.into_iter().rev().map(Term::without_repeats).collect();
    let mut total = rest.pop().ok_or_else(|| problem!(Invalid, "the equation has no operands"))?;
    while let Some(next) = rest.pop() {
        let needed: Vec<_> = rest.iter().flat_map(|term| &term.1).chain(&output).copied().collect();
        total = total.times(next, &needed);
    }
    Ok(total.keeping(|label| output.contains(label)).arranged(&output))
}

fn parse(text: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, after, ellipsis) =
        text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, ellipsis));
    ensure!(
        [before, after].concat().chars().all(|c| c.is_ascii_alphabetic()),
        "{text:?} is not a list of axis labels"
    );
    let middle = (0..ellipsis).rev().map(|axis| Label::Ellipsis(std::cmp::Reverse(axis)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(middle)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

/// Summed axes are merged before they meet, which would hide sizes that are merely swapped.
fn check_sizes(terms: &[Term]) -> Result<()> {
    let mut sizes = BTreeMap::new();
    for Term(x, labels) in terms {
        for (label, size) in labels.iter().zip(x.shape()).filter(|&(_, size)| size != 1) {
            let first: Dim = *sizes.entry(label).or_insert(size);
            ensure!(!first.differs(size), "one label stands for the sizes {first} and {size}");
        }
    }
    Ok(())
}

/// Without an arrow, the output has the ellipsis and then the letters that occur once, in order.
fn output_labels(text: Option<&str>, terms: &[Term]) -> Result<Vec<Label>> {
    let mut all: Vec<_> = terms.iter().flat_map(|term| &term.1).copied().collect();
    all.sort_unstable();
    let runs = || all.chunk_by(|a, b| a == b);
    let is_ellipsis = |run: &&[Label]| matches!(run[0], Label::Ellipsis(_));
    let Some(text) = text else {
        return Ok(runs()
            .filter(|run| is_ellipsis(run) || run.len() == 1)
            .map(|run| run[0])
            .collect());
    };
    let labels = parse(text, runs().filter(is_ellipsis).count())?;
    let valid =
        |(index, label): (usize, &Label)| all.contains(label) && !labels[..index].contains(label);
    ensure!(
        labels.iter().enumerate().all(valid),
        "the output {text:?} repeats a label, or has one that no operand has"
    );
    Ok(labels)
}

impl<'b> Term<'b> {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.1.iter().position(|other| other == label)
    }

    fn size(&self, label: &Label) -> Dim {
        self.axis(label).map_or(Dim::ONE, |axis| self.0.dim(axis))
    }

    /// Takes the diagonal wherever two axes have one label.
    fn without_repeats(self) -> Term<'b> {
        let repeat = self.1.iter().enumerate().find_map(|(second, label)| {
            Some((self.axis(label).filter(|&first| first < second)?, second))
        });
        let Some((first, second)) = repeat else { return self };
        let Term(x, mut labels) = self;
        let size = x.dim(first);
        let square = x.move_axis(second, first + 1).regroup(first..first + 2, &[size * size]);
        let diagonal = x.builder.iota(size);
        labels.remove(second);
        Term(square.take(first, diagonal * diagonal.like_dim(size + 1)), labels).without_repeats()
    }

    /// Sums over the other labels.
    fn keeping(self, keep: impl Fn(&Label) -> bool) -> Term<'b> {
        let summed: Vec<_> = (0..self.1.len()).filter(|&axis| !keep(&self.1[axis])).collect();
        Term(
            self.0.sum(summed.iter().copied()).squeeze(&summed),
            self.1.into_iter().filter(keep).collect(),
        )
    }

    fn arranged(&self, labels: &[Label]) -> Val<'b> {
        self.0.transpose(&labels.iter().filter_map(|label| self.axis(label)).collect::<Vec<_>>())
    }

    fn times(self, other: Term<'b>, needed: &[Label]) -> Term<'b> {
        // A summed axis that one side only broadcasts along is summed within each side.
        let meets = |label: &Label| self.size(label) != 1 && other.size(label) != 1;
        let inner: Vec<_> = self
            .1
            .iter()
            .copied()
            .filter(|label| meets(label) && !needed.contains(label))
            .collect();
        let [a, b] = [self, other]
            .map(|term| term.keeping(|label| needed.contains(label) || inner.contains(label)));
        let outer = |term: &Term, other: &Term, shared: bool| -> Vec<Label> {
            term.1
                .iter()
                .copied()
                .filter(|label| !inner.contains(label) && other.1.contains(label) == shared)
                .collect()
        };
        let (batch, rows, columns) =
            (outer(&a, &b, true), outer(&a, &b, false), outer(&b, &a, false));
        let matrices = |term: &Term<'b>, first: &[Label], second: &[Label]| {
            let x = term.arranged(&[&batch, first, second].concat());
            x.merge(batch.len() + first.len()..term.1.len())
                .merge(batch.len()..batch.len() + first.len())
        };
        let (left, right) = (matrices(&a, &rows, &inner), matrices(&b, &inner, &columns));
        let sizes: Vec<_> = rows
            .iter()
            .map(|label| a.size(label))
            .chain(columns.iter().map(|label| b.size(label)))
            .collect();
        let product = if inner.is_empty() { left * right } else { left.matmul(right) };
        Term(product.regroup(batch.len()..batch.len() + 2, &sizes), [batch, rows, columns].concat())
    }
}
