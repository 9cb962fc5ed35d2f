"""ONNX's own node tests, legalized and run in Arm's reference model.

An input that decides a shape is frozen, with the very flags that the refusal suggests. Where the
shape is meant to depend on the data, the output is padded.
"""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from toolchain import Arrays, Tosalize, assert_close, run_in_reference_model

LEFT_OUT = re.compile(
    # It repeats another, with the operator's definition written out.
    "_expanded"
    # The values that it expects wrap, where the definition saturates.
    "|qlinearmatmul_.D_int8"
    # The values that it expects are not onnxruntime's.
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in collect_testcases(None) if not LEFT_OUT.search(case.name)}

PADDED = re.compile("nonmaxsuppression|nonzero|compress|loop11")

# Each of these cases must be refused for the cause beside it, and no other case may be.
REFUSED = {
    r"string|strnorm|regex_full|label_encoder": "string",
    r"FNUZ|FLOAT[46]|INT2|e8m0|E8M0|float4|int2": "TOSA has no .* type",
    r"INT4|int4": "cannot take or return a tensor of [iu]4",
    r"bitcast_(float64|int64)": "cannot read the bits",
    r"log1p.*float64": "infinite near -1",
    r"NCd1d2d3d4d5": "the rank is 7",
    r"bernoulli|training_dropout(_default)?(_mask)?$": "random",
    r"unique|image_decoder": "depends on the data",
    r"ai_onnx_ml|adagrad|adam|momentum|flexattention": "is not supported",
}


def arrays(ports: list[onnx.ValueInfoProto], values: list[object]) -> Arrays:
    def array(value: object) -> np.ndarray:
        is_stored = isinstance(value, onnx.TensorProto)
        return numpy_helper.to_array(value) if is_stored else np.asarray(value)

    tensors = ((port, value) for port, value in zip(ports, values, strict=True))
    return {port.name: array(x) for port, x in tensors if port.type.HasField("tensor_type")}


def without_padding(found: Arrays, expected: Arrays) -> Arrays:
    for name, y in expected.items():
        if (count := found.pop(f"{name}_count", None)) is not None:
            assert set(count) <= set(y.shape)
            found[name] = found[name][tuple(map(slice, y.shape))]
    return found


def refusal(case: str, model: onnx.ModelProto, expected: Arrays) -> str | None:
    """A pattern for the message that the case must be refused with."""
    graph = model.graph
    for names, cause in REFUSED.items():
        if re.search(names, case):
            return cause
    if not all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output]):
        return "no sequences, maps or optional values|where TOSA needs a tensor"
    if any(array.size == 0 for array in expected.values()):
        return "no empty tensors"
    return None


@pytest.mark.parametrize("case", sorted(CASES))
def test_node(tosalize: Tosalize, case: str) -> None:
    model, result = CASES[case].model, tosalize.folder / "model.json"
    onnx.save(model, tosalize.folder / "model.onnx")
    given, wanted = CASES[case].data_sets[0]
    inputs, expected = arrays(model.graph.input, given), arrays(model.graph.output, wanted)
    flags = ["--pad-outputs"] if PADDED.search(case) else []
    for port in model.graph.input:
        if any(not size.HasField("dim_value") for size in port.type.tensor_type.shape.dim):
            flags += ["--shape", f"{port.name}={'x'.join(map(str, inputs[port.name].shape))}"]

    for _ in range(len(inputs) + 1):
        done = tosalize("legalize", "model.onnx", *flags, "-o", result, check=False)
        deciding = re.findall(r"--bind (\S+)=FILE", done.stderr)
        if not deciding:
            break
        for name in set(deciding):
            np.save(tosalize.folder / f"{name}.npy", inputs[name])
            flags += ["--bind", f"{name}={name}.npy"]

    if cause := refusal(case, model, expected):
        assert done.returncode == 1
        assert re.search(cause, done.stderr), done.stderr
        return
    assert done.returncode == 0, done.stderr
    # As in ONNX's own runner: its bf16 values are rounded at every step, and ours once.
    rtol = 2**-6 if case.endswith("_bf16") else 1e-3
    assert_close(
        without_padding(run_in_reference_model(result, inputs), expected),
        expected,
        rtol=rtol,
        atol=1e-5,
    )
