//! What `check` may and may not call a success.
#![cfg(feature = "tract")]

use tosalize::{CheckOptions, Options, Tensor};

use crate::onnx::{F32, Onnx};
use crate::{assert_says, named};

#[test]
fn made_up_inputs_that_give_only_nan_prove_nothing() {
    let check = |model: Onnx| {
        let model = model.op("root = Sqrt a").op("y = ReduceSum root").returning("y");
        tosalize::check(model, &Options::default(), &CheckOptions::default())
    };
    let input = || Onnx::default().input("x", F32, "64");
    assert_eq!(check(input().op("a = Identity x")).unwrap().outputs[0].output, "y");
    assert_says(check(input().op("a = Neg x")).unwrap_err(), &["not checked", "`inputs`"]);
}

#[test]
fn both_engines_take_the_bound_value_and_the_rounding_is_noted() {
    let model = Onnx::default().input("a", F32, "1").input("b", F32, "1").op("y = Add a b");
    let (mut options, mut check) = (Options::default(), CheckOptions::default());
    options.bind = named([("b", Tensor::new(&[1], [1f32]))]);
    check.inputs = named([("a", Tensor::new(&[1], [2f64])), ("b", Tensor::new(&[1], [9f32]))]);
    let model = model.returning("y");
    let report = tosalize::check(model.clone(), &options, &check).unwrap();
    assert_says(report.notes.join(" "), &["\"a\" was rounded", "no input \"b\""]);
    check.atol = Some(f64::NAN);
    assert_says(tosalize::check(model, &options, &check).unwrap_err(), &["atol"]);
}
