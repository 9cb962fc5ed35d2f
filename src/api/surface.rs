//! Spells the options that a message names, as the caller would write them.

use tosalize_dialects::{Assignment, Phrase, Remedy, Setting};

/// The way in which tosalize is being called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Surface {
    /// The library.
    Rust,
    /// The Python package.
    Python,
    /// The `tosalize` program.
    CommandLine,
}

impl Surface {
    pub(crate) fn setting(self, setting: Setting) -> &'static str {
        let (rust, python, command_line) = match setting {
            Setting::Dims => ("Options::dims", "dims=", "--dim"),
            Setting::Shapes => ("Options::shapes", "shapes=", "--shape"),
            Setting::Bind => ("Options::bind", "bind=", "--bind"),
            Setting::Outputs => ("Options::outputs", "outputs=", "--output-node"),
            Setting::InputNodes => ("Options::input_nodes", "input_nodes=", "--input-node"),
            Setting::KvCache => ("Options::kv_cache", "kv_cache=", "--kv-cache"),
            Setting::PadOutputs => ("Options::pad_outputs", "pad_outputs=", "--pad-outputs"),
            Setting::KvCacheVariables => {
                ("Options::kv_cache_variables", "kv_cache_variables=", "--kv-cache-variables")
            }
            Setting::Weights => ("Options::weights", "weights=", "--weights"),
            Setting::Signature => ("Options::signature", "signature=", "--signature"),
            Setting::Dynamic => ("Options::dynamic", "dynamic=True", "--dynamic"),
            Setting::IoLayout => ("Options::io_layout", "io_layout=", "--io-layout"),
            Setting::QuantizedIo => ("Options::quantized_io", "quantized_io=", "--quantized-io"),
            Setting::Quantize => ("Options::quantize", "quantize=", "--quantize"),
            Setting::Calibration => ("Quantize::calibration", "calibration=", "--calibration"),
            Setting::Feedback => ("Quantize::feedback", "feedback=", "--feedback"),
            Setting::MinSnr => ("CheckOptions::min_snr", "min_snr=", "--min-snr"),
            Setting::Inputs => ("`inputs`", "inputs=", "--inputs"),
            Setting::Expected => ("CheckOptions::expected", "expected=", "--expected"),
            Setting::RelativeTolerance => ("CheckOptions::rtol", "rtol=", "--rtol"),
            Setting::AbsoluteTolerance => ("CheckOptions::atol", "atol=", "--atol"),
        };
        match self {
            Surface::Rust => rust,
            Surface::Python => python,
            Surface::CommandLine => command_line,
        }
    }

    pub(crate) fn remedy(self, remedy: &Remedy) -> String {
        let worded = |phrase: &Phrase| match phrase {
            Phrase::Words(words) => words.clone(),
            Phrase::Setting(setting) => self.setting(*setting).into(),
            Phrase::Assignments(all) => match self {
                Surface::Rust => all.iter().map(insertion).collect::<Vec<_>>().join(", "),
                Surface::Python => keyword_arguments(all),
                Surface::CommandLine => all.iter().map(flag).collect::<Vec<_>>().join(" "),
            },
        };
        remedy.0.iter().map(worded).collect()
    }
}

fn sizes(shape: &[Option<i64>], separator: &str) -> String {
    let size = |size: &Option<i64>| size.map_or("N".into(), |size| size.to_string());
    shape.iter().map(size).collect::<Vec<_>>().join(separator)
}

fn insertion(assignment: &Assignment) -> String {
    let map = Surface::Rust.setting(assignment.setting());
    match assignment {
        Assignment::Dim(name) => format!("({name:?}, N) in {map}"),
        Assignment::Shape(name, shape) => format!("({name:?}, [{}]) in {map}", sizes(shape, ", ")),
        Assignment::Bind(name) => format!("({name:?}, TENSOR) in {map}"),
        Assignment::Input => format!("(NAME, TENSOR) in {map}"),
    }
}

/// A keyword may occur only once in a call, so each gets one dictionary with all of its entries.
fn keyword_arguments(assignments: &[Assignment]) -> String {
    let entry = |assignment: &Assignment| match assignment {
        Assignment::Dim(name) => format!("{name:?}: N"),
        Assignment::Shape(name, shape) => format!("{name:?}: [{}]", sizes(shape, ", ")),
        Assignment::Bind(name) => format!("{name:?}: ARRAY"),
        Assignment::Input => "NAME: ARRAY".into(),
    };
    let mut sorted = assignments.to_vec();
    sorted.sort_by_key(|assignment| assignment.setting() as u8);
    let argument = |same: &[Assignment]| {
        let entries: Vec<_> = same.iter().map(entry).collect();
        format!("{}{{{}}}", Surface::Python.setting(same[0].setting()), entries.join(", "))
    };
    sorted.chunk_by(|a, b| a.setting() == b.setting()).map(argument).collect::<Vec<_>>().join(", ")
}

fn flag(assignment: &Assignment) -> String {
    let argument = match assignment {
        Assignment::Dim(name) => format!("{name}=N"),
        Assignment::Shape(name, shape) => format!("{name}={}", sizes(shape, "x")),
        Assignment::Bind(name) => format!("{name}=FILE.npy"),
        Assignment::Input => return "--input NAME=FILE.npy".into(),
    };
    let flag = Surface::CommandLine.setting(assignment.setting());
    let needs_no_quotes = argument.chars().all(|c| c.is_alphanumeric() || "_-./:=".contains(c));
    if needs_no_quotes { format!("{flag} {argument}") } else { format!("{flag} {argument:?}") }
}

#[cfg(test)]
mod tests {
    use tosalize_dialects::remedy;

    use super::*;

    #[test]
    fn each_surface_spells_a_remedy_in_its_own_way() {
        let shape = Assignment::Shape("x".into(), vec![None, Some(3)]);
        let all = vec![Assignment::Dim("n".into()), shape, Assignment::Dim("a b".into())];
        let remedy = remedy!["add ", all, ", or ", Setting::Dynamic];
        assert_eq!(
            Surface::CommandLine.remedy(&remedy),
            r#"add --dim n=N --shape x=Nx3 --dim "a b=N", or --dynamic"#
        );
        assert_eq!(
            Surface::Python.remedy(&remedy),
            r#"add dims={"n": N, "a b": N}, shapes={"x": [N, 3]}, or dynamic=True"#
        );
        assert!(Surface::Rust.remedy(&remedy).starts_with(r#"add ("n", N) in Options::dims, "#));
    }
}
