"""Runs tosalize, and the other people's programs that judge its output."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn

Arrays = dict[str, np.ndarray]

ROOT = Path(__file__).resolve().parents[2]
GRAPHS = ROOT / "tests" / "graphs"
EXAMPLE = ROOT / "examples" / "tiny_cnn.onnx"
SCRIPTS = Path(sys.executable).parent
ARM = Path(str(metadata.distribution("tosa-tools").locate_file("tosa_tools/bin")))
SCHEMA = ARM / "tosa.fbs"
PROFILES = ["pro_int", "pro_fp"]
EXTENSIONS = [
    *("int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow"),
    *("doubleround", "inexactround"),
]
VALIDATE = "--tosa-validate=strict-op-spec-alignment validate-function-signature"
NUMPY_TYPES = {"BOOL": "?", "INT8": "i1", "INT16": "i2", "INT32": "i4", "FP16": "f2", "FP32": "f4"}
NUMPY_TYPES |= {"INT64": "i8", "BF16": bfloat16, "FP8E4M3": float8_e4m3fn, "FP8E5M2": "u1"}
SECONDS = 600

Finished = subprocess.CompletedProcess[str]


def execute(*command: object, cwd: Path | None = None, check: bool = True) -> Finished:
    # Without a PATH, Arm's model cannot start a debugger when it aborts.
    path = "" if command[0] == ARM / "tosa_reference_model" else f"{SCRIPTS}:{os.environ['PATH']}"
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=SECONDS,
        check=False,
    )
    assert not check or done.returncode == 0, f"{done.args}\n{done.stdout}\n{done.stderr}"
    return done


def attach_target(features: list[str], version: str = "1.0") -> str:
    profiles = ",".join(name for name in features if name in PROFILES)
    extensions = ",".join(name for name in features if name not in PROFILES)
    target = f"specification_version={version} level=8k profiles={profiles} extensions={extensions}"
    return f"--tosa-attach-target={target}"


def check_legal(graph: Path, draft: bool = False) -> None:
    """Asserts that strict tosa-opt finds a .tosa or .mlir file legal TOSA at level 8K."""
    mlir = graph
    if graph.suffix == ".tosa":
        mlir = graph.with_suffix(".translated.mlir")
        execute(ARM / "tosa-translate", "--deserialize", graph, "-o", mlir)
    features = PROFILES + EXTENSIONS
    target = (
        attach_target([*features, "shape", "int64"], "1.1.draft")
        if draft
        else attach_target(features)
    )
    execute(ARM / "tosa-opt", mlir, "-o", os.devnull, target, VALIDATE)


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...]


def interface(graph: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a .tosa or .json file, as flatc reads them."""
    if graph.suffix == ".tosa":
        folder = graph.parent / "flatc"
        execute(ARM / "flatc", "--json", "--strict-json", "-o", folder, SCHEMA, "--", graph)
        graph = folder / graph.with_suffix(".json").name
    block = json.loads(graph.read_text())["regions"][0]["blocks"][0]
    ports = {t["name"]: Port(t["name"], t["type"], tuple(t["shape"])) for t in block["tensors"]}
    return [ports[name] for name in block["inputs"]], [ports[name] for name in block["outputs"]]


def random_inputs(graph: Path) -> Arrays:
    random = np.random.default_rng(0)

    def values(port: Port) -> np.ndarray:
        scale = 1 if "FP" in port.dtype else 40
        return np.asarray(random.uniform(-3, 3, port.shape) * scale).astype(NUMPY_TYPES[port.dtype])

    return {port.name: values(port) for port in interface(graph)[0]}


def recast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """As at the interface: unsigned tensors keep their bits, 64-bit ones their values."""
    if array.itemsize < dtype.itemsize:
        return (array.view("u4") if dtype.kind == "u" else array).astype(dtype)
    if array.itemsize > dtype.itemsize:
        array = array.astype(f"{array.dtype.kind}{dtype.itemsize}")
    return array.view(dtype)


def run_in_reference_model(graph: Path, inputs: Arrays) -> Arrays:
    """The outputs that Arm's model computes from a .tosa or .json file, in their TOSA types."""
    sources, results = interface(graph)
    folder = graph.parent
    for index, port in enumerate(sources):
        assert inputs[port.name].shape == port.shape
        dtype = np.dtype(NUMPY_TYPES[port.dtype])
        np.save(folder / f"in{index}.npy", recast(inputs[port.name], dtype))
    description = {
        "tosa_file": graph.name,
        "ifm_name": [port.name for port in sources],
        "ifm_file": [f"in{index}.npy" for index in range(len(sources))],
        "ofm_name": [port.name for port in results],
        "ofm_file": [f"out{index}.npy" for index in range(len(results))],
    }
    (folder / "desc.json").write_text(json.dumps(description))
    flags = ("--test_desc", "desc.json", "--tosa_level", "EIGHTK", "--operator_fbs", SCHEMA)
    execute(ARM / "tosa_reference_model", *flags, cwd=folder)
    return {
        port.name: np.load(folder / f"out{index}.npy").reshape(port.shape)
        for index, port in enumerate(results)
    }


def with_shapes_resolved(graph: Path, inputs: Arrays) -> Path:
    """What Arm's infer_shapes makes of a dynamic .tosa file for these inputs."""
    shapes = {name: array.shape for name, array in inputs.items()}
    (graph.parent / "shapes.json").write_text(
        json.dumps({"tosa_file": graph.name, "shapes": shapes})
    )
    execute(ARM / "infer_shapes", "shapes.json", cwd=graph.parent)
    return graph.with_name(f"resolved_{graph.name}")


def run_in_iree(mlir: Path, inputs: Arrays, outputs: list[str]) -> Arrays:
    """`inputs` and `outputs` are in the graph's order."""
    folder, module = mlir.parent, mlir.with_suffix(".vmfb")
    execute(
        *("iree-compile", mlir, "-o", module, "--iree-input-type=tosa"),
        *("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"),
        "--iree-llvmcpu-target-cpu=host",
    )
    for index, array in enumerate(inputs.values()):
        np.save(folder / f"in{index}.npy", array)
    execute(
        *("iree-run-module", "--device=local-task", f"--module={module}", "--function=main"),
        *(f"--input=@in{index}.npy" for index in range(len(inputs))),
        *(f"--output=@out{index}.npy" for index in range(len(outputs))),
        cwd=folder,
    )
    return {name: np.load(folder / f"out{index}.npy") for index, name in enumerate(outputs)}


def compile_with_vela(graph: Path, npu: str) -> None:
    """Asserts that Vela places all of a .tosa file on the NPU."""
    accelerator = {"ethos-u55": 128, "ethos-u65": 256, "ethos-u85": 256}[npu]
    report = execute("vela", graph, f"--accelerator-config={npu}-{accelerator}", cwd=graph.parent)
    assert "CPU operators = 0 " in report.stdout


def assert_close(found: Arrays, expected: Arrays, rtol: float = 1e-4, atol: float = 1e-5) -> None:
    """Integers must be equal. `found` may have the TOSA types that stand for those expected."""
    assert found.keys() == expected.keys()
    for name, want in expected.items():
        have = recast(found[name], want.dtype)
        assert have.shape == want.shape, name
        if want.dtype.kind in "fV":
            have, want = have.astype("f8"), want.astype("f8")
            np.testing.assert_allclose(have, want, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(have, want, err_msg=name)


@dataclass(frozen=True)
class Tosalize:
    """The program under test, with a folder for its files."""

    program: Path
    folder: Path

    def __call__(self, *arguments: object, check: bool = True) -> Finished:
        return execute(self.program, *arguments, cwd=self.folder, check=check)

    def legalize(self, model: Path, name: str, *flags: object) -> Path:
        self("legalize", model, *flags, "-o", name)
        return self.folder / name

    def run(self, model: Path, inputs: Arrays, *flags: object) -> Arrays:
        np.savez(self.folder / "inputs.npz", **inputs)
        self("run", model, *flags, "--inputs", "inputs.npz", "-o", "outputs.npz")
        return dict(np.load(self.folder / "outputs.npz"))
