//! Outputs whose length depends on the data: each is padded and gets a count, or else is refused.

use tosalize_dialects::{DType, Diagnostic, Dim, Origin, Remedy, Setting, problem, remedy};
use tosalize_legalize::{Builder, Val};

use super::node::way_to_fix;

/// An output that has zeros after its data.
#[derive(Clone)]
pub struct PaddedOutput {
    pub name: String,
    /// The output that holds, in i32, how long the data is along each of `axes`.
    pub count: String,
    pub axes: Vec<usize>,
}

/// Declares the outputs in order, and then their counts. Those are the answer.
pub fn declare(b: &Builder, outputs: &[(&String, Val)], may_pad: bool) -> Vec<PaddedOutput> {
    let mut padded = vec![];
    for &(name, value) in outputs {
        b.set_origin(&Origin::new(name, "output"));
        let axes: Vec<_> = (0..value.rank()).filter(|&axis| value.dim(axis).is_bounded()).collect();
        let (lengths, count): (Vec<_>, _) =
            (axes.iter().map(|&axis| value.dim(axis)).collect(), format!("{name}_count"));
        match lengths.first() {
            None => b.output(name, value),
            Some(&length) if !may_pad => b.output(name, b.fail(refusal(b, name, length))),
            Some(_) if outputs.iter().any(|(other, _)| **other == count) => {
                let problem =
                    problem!(Argument, "its count would be {count:?}, which is an output already");
                b.output(
                    name,
                    b.fail(problem.in_setting(Setting::PadOutputs).remedy("rename that output")),
                );
            }
            Some(_) => {
                b.output(
                    name,
                    axes.iter().fold(value, |value, &axis| value.padded_to_bound(axis, 0)),
                );
                padded.push((PaddedOutput { name: name.clone(), count, axes }, lengths));
            }
        }
    }
    for (PaddedOutput { count, .. }, lengths) in &padded {
        b.set_origin(&Origin::new(count, "output"));
        b.output(count, b.dims(DType::I32, &[lengths.len()], lengths));
    }
    padded.into_iter().map(|(output, _)| output).collect()
}

/// It names the node that the length comes from.
fn refusal(b: &Builder, output: &str, length: Dim) -> Diagnostic {
    let source = b.source_of(length);
    source.inspect(|source| _ = b.set_origin(&source.origin()));
    let problem = problem!(
        NotStatic,
        "the shape of its result depends on the data, and so does that of the output {output:?}, which TOSA needs when compiling"
    );
    let pad = remedy![
        "pad that output to its greatest length, and add a count, with ",
        Setting::PadOutputs
    ];
    problem.remedy(match source.and_then(way_to_fix) {
        Some(way) => remedy![
            pad,
            "; or fix what it is computed from with ",
            way,
            "; or ",
            Remedy::cut_graph()
        ],
        None => remedy![pad, "; or ", Remedy::cut_graph()],
    })
}
