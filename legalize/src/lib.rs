//! Builds `nn` graphs, and legalizes them to TOSA.
#![forbid(unsafe_code)]

mod builder;
pub mod formulas;
mod interface;
pub mod passes;

pub use builder::{Builder, Building, Dependencies, IntoVal, Val, Windows};
use interface::Interface;
use passes::Pass;
use tosalize_dialects::nn::ChannelsLast;
use tosalize_dialects::tosa::{Feature, Target, Version};
use tosalize_dialects::verify::{verify_nn, verify_tosa};
use tosalize_dialects::{Diagnostic, Graph, Op};

/// The result of a step that reports all of its problems together.
pub type Outcome<T> = Result<T, Vec<Diagnostic>>;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Without it, each operator is lowered on its own, in its literal form.
    pub optimize: bool,
    pub channels_last: ChannelsLast,
    /// Whether the user has asked for the integers of a quantized model.
    pub quantized_io: bool,
    /// Whether the source defines its integers bit for bit. Floats between them then become
    /// integers with another rounding only where the user wants integers throughout.
    pub has_exact_integers: bool,
    /// Whether the quantizer made the graph. It measures the error, so integers are taken even
    /// where the bound on their error is loose.
    pub is_calibrated: bool,
    pub target: Target,
}

impl Settings {
    /// For a float model, with optimization and the source's ports.
    pub const fn plain(target: Target) -> Settings {
        Settings {
            optimize: true,
            channels_last: ChannelsLast::None,
            quantized_io: false,
            has_exact_integers: false,
            is_calibrated: false,
            target,
        }
    }
}

/// The passes, in order. Each may rely on what those before it guarantee.
pub const PIPELINE: &[(&str, Pass)] = &[
    ("fit_regions", passes::fit_regions),
    ("batch_norm", passes::decompose_batch_norm),
    ("fold_into_convolutions", passes::fold_into_convolutions),
    ("nchw_to_nhwc", passes::nchw_to_nhwc),
    ("quantization", passes::fuse_quantization),
    ("fit_integers", passes::fit_integers),
    ("decompose", passes::decompose),
    ("float_math", passes::expand_float_math),
    ("wide_integers", passes::split_wide_integers),
    ("narrow", passes::narrow_64_bit_types),
    ("sizes", passes::compute_sizes),
    ("signedness", passes::normalize_signedness),
    ("fit_shapes", passes::fit_shapes),
    ("fit_device", passes::fit_device),
    ("widen", passes::widen_missing_types),
    ("lower", passes::lower),
];

/// Turns an `nn` graph into a verified TOSA graph.
pub fn legalize(graph: Graph, settings: &Settings) -> Outcome<Graph> {
    legalize_observed(graph, settings, &mut |_, _| Ok(()))
}

/// As [`legalize`], and shows each pass's name and result to `observe`.
pub fn legalize_observed(
    mut graph: Graph,
    settings: &Settings,
    observe: &mut dyn FnMut(&str, &Graph) -> Outcome<()>,
) -> Outcome<Graph> {
    // The passes keep to the target's version, but for i64. TOSA operators that were there before need not.
    let target = match settings.target.has(Feature::Int64)
        || graph.any_node(&|node| matches!(node.op, Op::Tosa(_)))
    {
        true => Target { version: Version::V1_1Draft, ..settings.target },
        false => settings.target,
    };
    let (interface, mut notes) = (Interface::of(&graph, settings), graph.take_notes());
    let core = (!target.has(Feature::ProFp)).then(|| passes::QuantizedCore::of(&graph));
    for (name, pass) in PIPELINE {
        debug_assert_eq!(verify_nn(&graph), Ok(()), "before {name}");
        graph = pass(graph, settings)?;
        notes.extend(graph.take_notes());
        observe(name, &graph)?;
    }
    graph.notes = notes;
    interface.check_kept(&graph).map_err(|problem| vec![problem])?;
    let mut violations = core.map(|core| passes::refuse_floats(&graph, core)).unwrap_or_default();
    if violations.is_empty() {
        violations = verify_tosa(&graph, target).violations;
    }
    if violations.is_empty() { Ok(graph) } else { Err(violations) }
}
