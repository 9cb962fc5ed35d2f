//! The verdict on a TOSA graph.

use tosalize_dialects::tosa::sizes;
use tosalize_dialects::verify::verify_tosa;

use crate::{Problem, Target};

/// What verifying a graph against a [`Target`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VerifyReport {
    /// Every broken rule, in graph order. The graph is legal for the target if there is none.
    pub violations: Vec<Problem>,
    /// The least that a target must have for the graph's valid operators. Where it has no
    /// profile, either will do.
    pub needs: Target,
}

impl VerifyReport {
    /// The profiles and the extensions.
    pub(crate) fn needed_names(&self) -> [Vec<String>; 2] {
        [true, false].map(|profiles| {
            let features = self.needs.features.iter().filter(|each| each.is_profile() == profiles);
            features.map(ToString::to_string).collect()
        })
    }

    pub(crate) fn of(graph: &tosalize_dialects::Graph, target: &Target) -> VerifyReport {
        let (found, unwritable) = match sizes::with_shape_operators(graph) {
            Ok(written) => (verify_tosa(&written, target.for_verifying()), None),
            Err(problem) => (verify_tosa(graph, target.for_verifying()), Some(problem)),
        };
        let needs =
            Target { features: found.needs.iter().collect(), level: found.level, npu: None };
        let violations = found.violations.into_iter().chain(unwritable).map(Problem::new).collect();
        VerifyReport { violations, needs }
    }
}
