"""Times tosalize beside its peers, and prints a Markdown table.

Each model is a folder with `model.onnx` or `model.tflite`, and `inputs.npz`, whose shapes fix any
open sizes.
tosalize and the peers take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_RUNS = 2
LEAST_RUNS, LEAST_SECONDS = 3, 0.5
TORCH_MLIR_PIPELINES = (
    "torch-onnx-to-torch-backend-pipeline",
    "torch-backend-to-tosa-backend-pipeline",
)


@dataclass
class Case:
    folder: Path
    scratch: Path
    program: Path
    threads: int

    @property
    def model(self) -> Path:
        return next(self.folder.glob("model.tflite"), self.folder / "model.onnx").resolve()

    @property
    def inputs(self) -> dict[str, Any]:
        return dict(np.load(self.folder / "inputs.npz"))


def execute(*command: object, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{Path(words[0]).name} failed: {done.stderr.strip()}")
    return done.stdout


def once_ms(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def median_ms(work: Callable[[], object]) -> float:
    for _ in range(WARM_UP_RUNS):
        work()
    times: list[float] = []
    while len(times) < LEAST_RUNS or sum(times) < LEAST_SECONDS * 1e3:
        times.append(once_ms(work))
    return statistics.median(times)


def own_inference(case: Case) -> float:
    flags = ("--inputs", case.folder / "inputs.npz", "--threads", case.threads, "--json")
    return float(json.loads(execute(case.program, "bench", case.model, *flags))["median_ms"])


def onnxruntime(case: Case) -> float:
    library, inputs = import_module("onnxruntime"), case.inputs
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = case.threads, 3
    session = library.InferenceSession(case.model, options)
    return median_ms(lambda: session.run(None, inputs))


def tract(case: Case) -> float:
    """Its Python package runs on one thread."""
    model = import_module("tract").onnx().load(with_fixed_sizes(case))
    inputs = [case.inputs[model.input_name(index)] for index in range(model.input_count())]
    runnable = model.into_model().into_runnable()
    return median_ms(lambda: runnable.run(inputs))


def reference_model(case: Case) -> float:
    """The whole process, on one thread and on the file that tosalize writes."""
    own_conversion(case)
    inputs = case.inputs
    outputs = [output.name for output in import_module("onnx").load(case.model).graph.output]
    description = {
        "tosa_file": "model.tosa",
        "ifm_name": list(inputs),
        "ifm_file": [f"input{index}.npy" for index in range(len(inputs))],
        "ofm_name": outputs,
        "ofm_file": [f"output{index}.npy" for index in range(len(outputs))],
    }
    for file, array in zip(description["ifm_file"], inputs.values(), strict=True):
        np.save(case.scratch / file, array.astype(np.int32) if array.dtype == np.int64 else array)
    (case.scratch / "desc.json").write_text(json.dumps(description))
    program = Path(sys.executable).with_name("tosa_reference_model")
    return once_ms(lambda: execute(program, "--test_desc", "desc.json", cwd=case.scratch))


def own_conversion(case: Case) -> float:
    """The whole process, which writes the weights too."""
    shapes = [f"--shape={name}={'x'.join(map(str, x.shape))}" for name, x in case.inputs.items()]
    output = case.scratch / "model.tosa"
    output.unlink(missing_ok=True)
    return once_ms(lambda: execute(case.program, "legalize", case.model, *shapes, "-o", output))


def torch_mlir(case: Case) -> float:
    """From reading the model to writing MLIR, without starting Python or importing anything."""
    onnx, path = import_module("onnx"), with_fixed_sizes(case)
    ir, torch, importer, passes = (
        import_module(f"torch_mlir.{name}")
        for name in ("ir", "dialects.torch", "extras.onnx_importer", "passmanager")
    )

    def convert() -> None:
        info = importer.ModelInfo(
            onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True)
        )
        with ir.Context() as context:
            torch.register_dialect(context)
            module = info.create_module(context=context).operation
            importer.NodeImporter.define_function(info.main_graph, module).import_all()
            for pipeline in TORCH_MLIR_PIPELINES:
                passes.PassManager.parse(f"builtin.module({pipeline})").run(module)
            with (case.scratch / "model.mlir").open("wb") as file:
                module.print(file=file, binary=True)

    return once_ms(convert)


def tosa_converter(case: Case) -> float:
    """The whole process of Arm's converter for .tflite files, which writes MLIR's bytecode."""
    command = (
        "tosa-converter-for-tflite",
        case.model,
        "--bytecode",
        "-o",
        case.scratch / "m.mlirbc",
    )
    return once_ms(lambda: execute(*command, cwd=case.scratch))


def with_fixed_sizes(case: Case) -> Path:
    """A copy of the model in which the inputs' named sizes are numbers."""
    onnx, inputs = import_module("onnx"), case.inputs
    model = onnx.load(case.model)
    sizes: dict[str, int] = {}
    for value in model.graph.input:
        if value.name in inputs:
            dims = zip(value.type.tensor_type.shape.dim, inputs[value.name].shape, strict=True)
            sizes |= {dim.dim_param: size for dim, size in dims if dim.dim_param}
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    onnx.save(model, case.scratch / "fixed.onnx")
    return case.scratch / "fixed.onnx"


Timer = Callable[[Case], float]

# For each peer: what tosalize does in its place, and what it does itself.
PEERS: dict[str, tuple[Timer, Timer]] = {
    "onnxruntime": (own_inference, onnxruntime),
    "tract": (own_inference, tract),
    "reference-model": (own_inference, reference_model),
    "torch-mlir": (own_conversion, torch_mlir),
    "tosa-converter": (own_conversion, tosa_converter),
}


def compare(case: Case, peer: str, rounds: int) -> tuple[float, float] | None:
    """Both times of the round with the median ratio, or None if the peer cannot do it."""
    own, other = PEERS[peer]
    pairs = []
    for _ in range(rounds):
        own_ms = own(case)
        try:
            pairs.append((own_ms, other(case)))
        except ImportError:
            raise
        except Exception as error:  # The peers have no exception type in common.
            print(f"{peer} fails on {case.folder}: {str(error)[:200]}", file=sys.stderr)
            return None
    return sorted(pairs, key=lambda pair: pair[0] / pair[1])[rounds // 2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print(f"| Model | tosalize, ms | {args.peer}, ms | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            case = Case(folder, Path(scratch), args.program, args.threads)
            pair = compare(case, args.peer, args.rounds)
        if pair is None:
            print(f"| {folder.name} | | fails | |", flush=True)
            continue
        ratios.append(pair[0] / pair[1])
        print(f"| {folder.name} | {pair[0]:.1f} | {pair[1]:.1f} | {ratios[-1]:.3f} |", flush=True)
    if ratios:
        print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.3f} |")


if __name__ == "__main__":
    main()
