//! Runs generated graphs with the plan, and compares the results with the reference kernels'.
#![no_main]

#[path = "../../interp/tests/plan/comparison.rs"]
mod comparison;
#[path = "../../interp/tests/plan/generator/mod.rs"]
mod generator;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let generator::Generated { graph, inputs, expected } = generator::generate(bytes);
    comparison::compare(&graph, &inputs, &expected);
});
