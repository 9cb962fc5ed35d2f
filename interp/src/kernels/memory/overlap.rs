//! The bounded linear equation that tells whether two strided views meet.
#![deny(unsafe_code)]

/// Any multiple of `step`, from none to `most` times.
#[derive(Clone, Copy)]
pub struct Term {
    pub step: usize,
    pub most: usize,
}

/// Whether some choice for each term adds up to `total`. The largest sum must fit a `usize`.
pub fn can_sum_to(mut terms: Vec<Term>, total: usize) -> bool {
    terms.retain(|term| term.step > 0);
    terms.sort_unstable_by_key(|term| term.step);
    // A term whose gaps a finer one fills only extends that. Views of one tensor then have so few
    // terms, with so few choices each, that the search is short.
    terms.dedup_by(|coarse, fine| {
        let ratio = coarse.step / fine.step;
        let is_filled = coarse.step.is_multiple_of(fine.step) && ratio <= fine.most + 1;
        if is_filled {
            fine.most += ratio * coarse.most;
        }
        is_filled
    });
    search(&terms, total)
}

/// Tries each choice for the coarsest term that leaves a total within reach of the others.
fn search(terms: &[Term], total: usize) -> bool {
    let Some((coarsest, finer)) = terms.split_last() else { return total == 0 };
    let reach: usize = finer.iter().map(|term| term.step * term.most).sum();
    let fewest = total.saturating_sub(reach).div_ceil(coarsest.step);
    let most = coarsest.most.min(total / coarsest.step);
    (fewest..=most).any(|count| search(finer, total - count * coarsest.step))
}
