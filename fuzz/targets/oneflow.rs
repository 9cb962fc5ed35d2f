#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut options = tosalize::Options::default();
    let variables = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/block/variables.npz");
    options.weights = Some(variables.into());
    tosalize_fuzz::graph_with(options, bytes, "json");
});
