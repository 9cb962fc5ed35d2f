//! Compares the results of the plan with those of the reference kernels. The fuzzer shares this.

use std::num::NonZeroUsize;

use tosalize_dialects::text::{Constants, Text};
use tosalize_dialects::tosa::Target;
use tosalize_dialects::verify::verify_tosa;
use tosalize_dialects::{DType, Graph, Tensor};
use tosalize_interp::Context;
use tosalize_interp::plan::{Isa, Options, Plan, Threads};

/// What the reference gives for one output.
pub struct Expected {
    pub tensor: Tensor,
    /// A float may be off by this fraction of its size, or of the smallest normal number.
    pub tolerance: f64,
}

/// Panics unless the results are as expected, but for the sign of a zero and the bits of a NaN, on
/// every instruction set and also without fusion. The number of threads may not change a bit.
///
/// Returns the plans with fusion, one after the other, and the one without, as they print.
pub fn compare(graph: &Graph, inputs: &[Tensor], expected: &[Expected]) -> [String; 2] {
    let text = Text(graph, Constants::Digests);
    let violations = verify_tosa(graph, Target::ANY).violations;
    assert!(violations.is_empty(), "{violations:?} in\n{text}");
    let mut printed = [String::new(), String::new()];
    let mut threads = [1, 3].map(|count| Threads::new(NonZeroUsize::new(count)).unwrap());
    let fused = Isa::available().into_iter().map(|isa| Options { fuse: true, isa });
    for options in fused.chain([Options { fuse: false, ..Options::default() }]) {
        let mut plan = Plan::with_options(graph, options, &mut threads[0])
            .unwrap_or_else(|problem| panic!("{problem}, with {options:?} in\n{text}"));
        let [alone, shared] = threads.each_mut().map(|threads| {
            plan.run_on(threads, inputs, &mut Context::default())
                .unwrap_or_else(|problem| panic!("{problem}, with {options:?} in\n{text}\n{plan}"))
        });
        assert!(alone == shared, "the threads change the result of\n{text}\n{plan}");
        assert_eq!(alone.len(), expected.len());
        for (output, (found, expected)) in alone.iter().zip(expected).enumerate() {
            if let Some(difference) = first_difference(found, expected) {
                panic!("output {output}: {difference}, with {options:?} in\n{text}\n{plan}");
            }
        }
        printed[usize::from(!options.fuse)] += &plan.to_string();
    }
    printed
}

fn first_difference(found: &Tensor, Expected { tensor, tolerance }: &Expected) -> Option<String> {
    if found == tensor {
        return None;
    }
    if found.ty() != tensor.ty() {
        return Some(format!("it is {}, not {}", found.ty(), tensor.ty()));
    }
    let smallest_normal = match found.dtype() {
        DType::F16 => 2f64.powi(-14),
        _ => f32::MIN_POSITIVE.into(),
    };
    let agree = |a: f64, b: f64| {
        let is_near = b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(smallest_normal);
        a == b || is_near || a.is_nan() && b.is_nan()
    };
    let mut pairs = found.floats().into_iter().zip(tensor.floats()).enumerate();
    let (index, (a, b)) = pairs.find(|&(_, (a, b))| !agree(a, b))?;
    Some(format!("element {index} is {a:e}, not {b:e}"))
}
