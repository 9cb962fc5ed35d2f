"""With the extension int64, integers have onnxruntime's values in Arm's model and in IREE."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from toolchain import Tosalize, assert_close, check_legal, run_in_iree, run_in_reference_model

LEAST, GREATEST = -(2**63), 2**63 - 1
IDS = np.array([[101, 2**31, 50256, 7], [-3, GREATEST, LEAST, 2**53 + 2**29 + 1]])
MODELS = {
    "hash": """(int64[2,4] x) => (int64[2,4] mixed, int64[2] sum, float[2,4] rows)
        <int64 a = {6364136223846793005}, int64 c = {1442695040888963407}, int64 size = {3},
         int64[1] axis = {1}, float[3] table = {0.5, 1.5, 2.5}> {
        scaled = Mul(x, a) moved = Add(scaled, c) mixed = BitwiseXor(moved, x)
        sum = ReduceSum<keepdims = 0>(mixed, axis)
        bucket = Mod(mixed, size) rows = Gather(table, bucket) }""",
    "casts": """(int64[2,4] x) => (float[2,4] real, int8[2,4] low, bool[2,4] any, int64[2,4] back)
        <float half = {0.5}> {
        real = Cast<to = 1>(x) low = Cast<to = 3>(x) any = Cast<to = 9>(x)
        less = Mul(real, half) back = Cast<to = 7>(less) }""",
    "signs": """(int64[2,4] x) => (int64[2,4] negated, int64[2,4] size) {
        negated = Neg(x) size = Abs(x) }""",
    "unsigned": """(int64[2,4] x) => (uint64[2,4] shifted, uint64[2,4] rest, float[2,4] real)
        <uint64 by = {33}, uint64 prime = {1000000007}> {
        u = Cast<to = 13>(x) shifted = BitShift<direction = "RIGHT">(u, by)
        rest = Mod(u, prime) real = Cast<to = 1>(u) }""",
    "order": """(int64[2,4] x) => (int64[2,1] where, int64[2,2] top,
        int64[2,4] clipped, int64[4,3] moved)
        <int64[1] k = {2}, int64 low = {-5000000000}, int64 high = {5000000000},
         int64[4] pads = {0, 1, 0, 0}, int64[4] order = {3, 0, 0, 2}> {
        where = ArgMax<axis = 1>(x) top, places = TopK(x, k) clipped = Clip(x, low, high)
        t = Transpose(x) picked = Gather(t, order) moved = Pad(picked, pads, high) }""",
}


def saved(tosalize: Tosalize, name: str) -> dict[str, np.ndarray]:
    """Writes the model and its input, and gives onnxruntime's outputs."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {MODELS[name]}')
    onnx.save(model, tosalize.folder / "model.onnx")
    np.savez(tosalize.folder / "in.npz", x=IDS)
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": IDS})
    outputs = {port.name: y for port, y in zip(model.graph.output, values, strict=True)}
    # onnxruntime adds these up as doubles, where NumPy and PyTorch wrap.
    return outputs | ({"sum": outputs["mixed"].sum(axis=1)} if "sum" in outputs else {})


@pytest.mark.parametrize("name", MODELS)
def test_values(tosalize: Tosalize, name: str) -> None:
    expected, folder = saved(tosalize, name), tosalize.folder
    for result in ["model.tosa", "model.mlir"]:
        tosalize("legalize", "model.onnx", "--extension", "int64", "-o", result)
        check_legal(folder / result, draft=True)
    exactly = {"rtol": 0, "atol": 0}
    assert_close(run_in_reference_model(folder / "model.tosa", {"x": IDS}), expected, **exactly)
    assert_close(run_in_iree(folder / "model.mlir", {"x": IDS}, [*expected]), expected, **exactly)
    for source in [
        ["model.onnx", "--extension", "int64"],
        ["model.tosa"],
        ["model.tosa", "--reference"],
    ]:
        tosalize("run", *source, "--inputs", "in.npz", "-o", "out.npz")
        assert_close(dict(np.load(folder / "out.npz")), expected, **exactly)


def test_the_file_declares_the_draft_and_needs_the_extension(tosalize: Tosalize) -> None:
    saved(tosalize, "hash")
    tosalize("legalize", "model.onnx", "--extension", "int64", "-o", "model.tosa")
    tosalize("legalize", "model.tosa", "-o", "model.json")
    version = json.loads((tosalize.folder / "model.json").read_text())["version"]
    assert (version["_minor"], version["_draft"]) == (1, True)
    assert "int64" in tosalize("verify", "model.json").stdout
    refused = tosalize("verify", "model.json", "--extension", "int16", check=False)
    assert refused.returncode == 1
    assert "int64" in refused.stdout + refused.stderr


def test_the_note_on_narrowing_names_the_extension(tosalize: Tosalize) -> None:
    saved(tosalize, "casts")
    assert "extension int64" in tosalize("legalize", "model.onnx", "-o", "model.tosa").stderr
