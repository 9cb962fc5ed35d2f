"""ONNX's own node tests, legalized and run in Arm's reference model.

An input that decides a shape is frozen, with the very flags that the refusal suggests.
"""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from toolchain import Arrays, Tosalize, assert_close, run_in_reference_model

SUITE = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
# An expanded case repeats another, with the operator's definition written out.
# The values that the int8 cases of QLinearMatMul expect wrap, where its definition saturates.
LEFT_OUT = re.compile("_expanded|qlinearmatmul_.D_int8")
CASES = sorted(path.name for path in SUITE.iterdir() if not LEFT_OUT.search(path.name))

# Each of these cases must be refused for the cause beside it, and no other case may be.
REFUSED = {
    r"string|strnorm|regex_full|label_encoder": "string",
    r"FNUZ|FLOAT4|INT2|e8m0|E8M0|float4|int2": "TOSA has no .* type",
    r"INT4|int4": "cannot take or return a tensor of [iu]4",
    r"bitcast_(float64|int64)": "cannot read the bits",
    r"NCd1d2d3d4d5": "the rank is 7",
    r"bernoulli|training_dropout(_default)?(_mask)?$": "random",
    r"nonmaxsuppression|unique|image_decoder": "depends on the data",
    r"ai_onnx_ml|adagrad|adam|momentum": "is not supported",
}


def read(folder: Path, kind: str, ports: list[onnx.ValueInfoProto]) -> Arrays:
    files = (folder / "test_data_set_0" / f"{kind}_{index}.pb" for index in range(len(ports)))
    return {
        port.name: numpy_helper.to_array(onnx.load_tensor(file))
        for port, file in zip(ports, files, strict=True)
    }


def refusal(case: str, graph: onnx.GraphProto) -> str | None:
    """A pattern for the message that the case must be refused with."""
    for names, cause in REFUSED.items():
        if re.search(names, case):
            return cause
    if not all(port.type.HasField("tensor_type") for port in [*graph.input, *graph.output]):
        return "no sequences, maps or optional values|where TOSA needs a tensor"
    if any(array.size == 0 for array in read(SUITE / case, "output", graph.output).values()):
        return "no empty tensors"
    return None


@pytest.mark.parametrize("case", CASES)
def test_node(tosalize: Tosalize, case: str) -> None:
    folder, result = SUITE / case, tosalize.folder / "model.json"
    graph = onnx.load(folder / "model.onnx").graph
    flags = []
    for index, port in enumerate(graph.input):
        if any(not size.HasField("dim_value") for size in port.type.tensor_type.shape.dim):
            sizes = onnx.load_tensor(folder / "test_data_set_0" / f"input_{index}.pb").dims
            flags += ["--shape", f"{port.name}={'x'.join(map(str, sizes))}"]

    for _ in range(len(graph.input) + 1):
        done = tosalize("legalize", folder / "model.onnx", *flags, "-o", result, check=False)
        deciding = re.findall(r"--bind (\S+)=FILE", done.stderr)
        if not deciding:
            break
        for name in set(deciding):
            np.save(tosalize.folder / f"{name}.npy", read(folder, "input", graph.input)[name])
            flags += ["--bind", f"{name}={name}.npy"]

    if cause := refusal(case, graph):
        assert done.returncode == 1
        assert re.search(cause, done.stderr), done.stderr
        return
    assert done.returncode == 0, done.stderr
    found = run_in_reference_model(result, read(folder, "input", graph.input))
    assert_close(found, read(folder, "output", graph.output), rtol=1e-3, atol=1e-5)
