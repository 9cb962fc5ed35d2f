"""Times tosalize beside its peers, and prints a Markdown table.

Each model is a folder with `model.onnx` or `model.tflite`, and `inputs.npz`, whose shapes fix any
open sizes. onnx_models.py and tflite_models.py write such folders.
tosalize and the peers take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from multiprocessing import get_context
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
        return model_in(self.folder)

    @property
    def inputs(self) -> dict[str, Any]:
        return dict(np.load(self.folder / "inputs.npz"))


def model_in(folder: Path) -> Path:
    return next(folder.glob("model.tflite"), folder / "model.onnx").resolve()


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


def openvino(case: Case) -> float:
    """At the inputs' sizes, and in f32 where it would choose bf16."""
    core, inputs = import_module("openvino").Core(), case.inputs
    model = core.read_model(case.model)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": case.threads,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    return median_ms(lambda: request.infer(inputs, share_inputs=True, share_outputs=True))


def litert(case: Case) -> float:
    """It hands the graph to XNNPACK."""
    library, inputs = import_module("ai_edge_litert.interpreter"), case.inputs
    signature = library.Interpreter(
        str(case.model), num_threads=case.threads
    ).get_signature_runner()
    return median_ms(lambda: signature(**inputs))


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
    "openvino": (own_inference, openvino),
    "litert": (own_inference, litert),
    "tract": (own_inference, tract),
    "reference-model": (own_inference, reference_model),
    "torch-mlir": (own_conversion, torch_mlir),
    "tosa-converter": (own_conversion, tosa_converter),
}


def time_of_peer(case: Case, peer: str) -> float:
    """Infinite if the peer fails. It has a process of its own, so its threads do not linger."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return process.submit(PEERS[peer][1], case).result()
        except ImportError:
            raise
        except Exception as error:  # The peers have no exception type in common.
            print(f"{peer} fails on {case.folder}: {str(error)[:200]}", file=sys.stderr)
            return math.inf


def compare(case: Case, peers: list[str], rounds: int) -> list[float]:
    """The median time of tosalize, and that of each peer."""
    own = PEERS[peers[0]][0]
    times = [[own(case), *(time_of_peer(case, peer) for peer in peers)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peers_of_one_task(text: str) -> list[str]:
    peers = text.split(",")
    if not set(peers) <= set(PEERS) or len({PEERS[peer][0] for peer in peers}) > 1:
        raise argparse.ArgumentTypeError(f"name peers for one task from {', '.join(PEERS)}")
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "peers", type=peers_of_one_task, help="with commas; the ratio is to the fastest"
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print("| Model |", *(f"{name}, ms |" for name in ["tosalize", *args.peers]), "Ratio |")
    print("|---|" + "--:|" * (len(args.peers) + 2))
    ratios = []
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            case = Case(folder, Path(scratch), args.program, args.threads)
            own, *others = compare(case, args.peers, args.rounds)
        cells = [f"{ms:.3g}" if ms < math.inf else "fails" for ms in [own, *others]]
        ratio = own / min(others)
        ratios += [ratio] if ratio else []
        print(
            f"| {folder.name} |",
            " | ".join(cells),
            f"| {ratio:.3g} |" if ratio else "| |",
            flush=True,
        )
    if ratios:
        print(
            "| Geometric mean |",
            "| " * (len(args.peers) + 1) + f"{statistics.geometric_mean(ratios):.3g} |",
        )


if __name__ == "__main__":
    main()
