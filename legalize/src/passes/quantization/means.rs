//! What the pass may spend to reach integers.

use tosalize_dialects::Graph;
use tosalize_dialects::tosa::Feature;

use crate::Settings;

#[derive(Clone, Copy)]
pub struct Means {
    /// Whether the graph may come to need the int16 extension, and the int4 one.
    pub has_16_bits: bool,
    pub has_4_bits: bool,
    /// If so, a form may rest on an assumption about the data, which a note then states.
    pub wants_integers: bool,
    /// As [`Settings::has_exact_integers`].
    pub has_exact_integers: bool,
    /// As [`Settings::is_calibrated`].
    pub is_calibrated: bool,
}

impl Means {
    /// Floats need no extension and no assumption, so they stay unless integers were asked for.
    pub fn of(graph: &Graph, settings: &Settings) -> Means {
        let wants_integers =
            settings.quantized_io || settings.is_calibrated || !settings.target.has(Feature::ProFp);
        let ports = || graph.inputs.iter().chain(&graph.outputs).map(|p| graph.ty(p.value).dtype);
        let has_16_bit_ports =
            ports().all(|dtype| !dtype.is_float()) && ports().any(|dtype| dtype.bits() == 16);
        Means {
            has_16_bits: settings.target.has(Feature::Int16)
                && (wants_integers || has_16_bit_ports),
            has_4_bits: settings.target.has(Feature::Int4) && wants_integers,
            wants_integers,
            has_exact_integers: settings.has_exact_integers,
            is_calibrated: settings.is_calibrated,
        }
    }

    /// The factors by which an error may exceed its tolerance, in the order in which to try them.
    pub fn slacks(self) -> &'static [f64] {
        if self.is_calibrated { &[1.0, 8.0, 64.0, 4096.0] } else { &[1.0] }
    }
}
