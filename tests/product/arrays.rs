//! Tensors in NumPy's files. `tests/interop` has the files that NumPy itself writes.

use std::fs;

use tosalize::{DType, Tensor, load_npz, save_npz};

use crate::{assert_says, named};

#[test]
fn an_archive_keeps_names_types_and_bits() {
    let folder = tempfile::tempdir().unwrap();
    let tensors = named([
        ("a/b:0 ü.npy", Tensor::new(&[2, 1], [f32::NAN, -0.0])),
        ("../up", Tensor::new(&[], [true])),
        ("none", Tensor::new::<u64>(&[0, 3], [])),
        ("brain", Tensor::from_f64(DType::BF16, &[2], &[1.5, -3.0])),
    ]);
    save_npz(folder.path().join("x.npz"), &tensors).unwrap();
    assert_eq!(load_npz(folder.path().join("x.npz")).unwrap(), tensors);
}

#[test]
fn a_damaged_array_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.npy");
    let cases = [
        ("<f4", "(3,)", "cut off"),
        ("<f4", "(1,)", "more data"),
        ("<f4", "(4294967296, 4294967296)", "too large"),
        ("<U1", "(2,)", "no tensor type"),
    ];
    for (code, shape, cause) in cases {
        let header = format!("{{'descr': '{code}', 'fortran_order': False, 'shape': {shape}}}\n");
        let start = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes()].concat();
        fs::write(&path, [&start, header.as_bytes(), &[0; 8]].concat()).unwrap();
        assert_says(Tensor::load(&path).unwrap_err(), &["x.npy", cause]);
    }
}

#[test]
fn elements_must_fit_the_shape_and_the_type() {
    assert_says(Tensor::new(&[3], [1i8, 2]).unwrap_err(), &["needs 3 bytes"]);
    assert_says(Tensor::from_bytes(DType::I4, &[1], vec![9]).unwrap_err(), &["outside the range"]);
}
