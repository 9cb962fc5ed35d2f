#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tosalize_fuzz::graph(bytes, "tflite"));
