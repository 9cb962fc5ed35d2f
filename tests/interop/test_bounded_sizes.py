"""Sizes that depend on the data, in Arm's reference model and at the command line."""

import numpy as np
import onnx
import onnxruntime
import pytest
from toolchain import Arrays, Tosalize, assert_close, check_legal, run_in_reference_model

DETECTOR = """(float[1,N,4] boxes, float[1,3,N] scores) => (int64[?,3] y)
    <int64[1] most = {30}, float[1] overlap = {0.3}, float[1] least = {0.9}> {
    y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least) }"""
ASSIGNMENT = """(float[4] x, bool[4] mask, float[2] v) => (float[4] y) {
    found = NonZero(mask) places = Transpose(found) y = ScatterND(x, places, v) }"""
WINDOW = """(float[6] x, int64[1] at) => (float[?] y) <int64[1] two = {2}> {
    end = Add(at, two) y = Slice(x, at, end) }"""


def save(tosalize: Tosalize, graph: str, inputs: Arrays, opset: int = 21) -> bytes:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {graph}')
    onnx.save(model, tosalize.folder / "model.onnx")
    np.savez(tosalize.folder / "in.npz", **inputs)
    return model.SerializeToString()


def test_a_detector_with_few_and_with_many_candidates(tosalize: Tosalize) -> None:
    random, folder = np.random.default_rng(0), tosalize.folder
    # One class has no candidate, one some hundreds, and one thousands.
    scores = random.random((1, 3, 4200), np.float32) + np.float32([[-1], [0], [0.5]])
    inputs = {"boxes": random.uniform(5, 40, (1, 4200, 4)).astype("f4"), "scores": scores}
    (kept,) = onnxruntime.InferenceSession(save(tosalize, DETECTOR, inputs)).run(None, inputs)

    refused = tosalize("legalize", "model.onnx", "--dim", "N=4200", "-o", "y.tosa", check=False)
    assert "(NonMaxSuppression)" in refused.stderr
    assert "--pad-outputs" in refused.stderr
    tosalize("legalize", "model.onnx", "--dim", "N=4200", "--pad-outputs", "-o", "y.tosa")
    check_legal(folder / "y.tosa")
    padded = {"y": np.pad(kept, [(0, 90 - len(kept)), (0, 0)]), "y_count": np.int32([len(kept)])}
    assert_close(run_in_reference_model(folder / "y.tosa", inputs), padded)

    flags = ["--pad-outputs", "--inputs", "in.npz", "--expected", "expected.npz"]
    for expected, status in [(kept, 0), (kept[:-1], 1)]:
        np.savez(folder / "expected.npz", y=expected)
        assert tosalize("check", "model.onnx", *flags, check=False).returncode == status


@pytest.mark.parametrize("selected", [1, 3])
def test_a_run_stops_where_the_values_do_not_suit_a_mask(tosalize: Tosalize, selected: int) -> None:
    save(
        tosalize,
        ASSIGNMENT,
        {"x": np.zeros(4, "f4"), "mask": np.arange(4) < selected, "v": np.ones(2, "f4")},
    )
    done = tosalize("run", "model.onnx", "--inputs", "in.npz", check=False)
    assert done.returncode == 1
    assert "(ScatterND)" in done.stderr


@pytest.mark.parametrize("at", [5, -2, -7])
def test_a_window_of_a_fixed_length_is_never_cut_short(tosalize: Tosalize, at: int) -> None:
    save(tosalize, WINDOW, {"x": np.zeros(6, "f4"), "at": np.array([at])})
    assert "taken to be 2" in tosalize("legalize", "model.onnx", "-o", "y.tosa").stderr
    assert tosalize("run", "model.onnx", "--inputs", "in.npz", check=False).returncode == 1


def test_an_opset_from_the_future_gets_a_note(tosalize: Tosalize) -> None:
    save(tosalize, "(float[2] x) => (float[2] y) { y = Relu(x) }", {}, opset=99)
    assert "opset 99 is newer" in tosalize("legalize", "model.onnx", "-o", "y.tosa").stderr


@pytest.mark.parametrize(("scale", "centre"), [(0.001, 0), (100, -2000)])
def test_the_padding_sets_no_range_of_the_quantizer(
    tosalize: Tosalize, scale: float, centre: float
) -> None:
    graph = """(float[6,3] x, bool[6] mask) => (float[1,3] y, int64[1,3] at) <int64[1] zero = {0}> {
        rows = Compress<axis = 0>(x, mask) y = ReduceMax(rows, zero) at = ArgMax(rows) }"""
    samples = (np.random.default_rng(0).standard_normal((8, 6, 3)) * scale + centre).astype("f4")
    x, mask = samples[0], np.arange(6) % 2 == 1
    save(tosalize, graph, {"x": x, "mask": mask})
    np.savez(tosalize.folder / "samples.npz", x=samples, mask=np.tile(mask, (8, 1)))
    flags = ["--quantize", "int16", "--calibration", "samples.npz"]
    tosalize("run", "model.onnx", *flags, "--inputs", "in.npz", "-o", "out.npz")
    expected = {"y": x[mask].max(0)[None], "at": x[mask].argmax(0)[None]}
    assert_close(dict(np.load(tosalize.folder / "out.npz")), expected, atol=scale / 100)
