#![no_main]

use tosalize_fuzz::file_with;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match bytes {
    [b'P', b'K', ..] => _ = tosalize::load_npz(file_with(bytes, "npz")),
    [0x93, ..] => _ = tosalize::Tensor::load(file_with(bytes, "npy")),
    _ => _ = tosalize::Tensor::load(file_with(bytes, "pb")),
});
