"""Shows how time and memory grow with each size that a model can have, as a Markdown table.

Each kind of graph is made at two sizes, a factor of ten apart. The sizes take turns of equal
length, so that a machine whose speed drifts treats them alike.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser

FACTOR = 10
RANDOM = np.random.default_rng(0)

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Model:
    """Nodes in ONNX's text syntax, whose last result is the output."""

    nodes: str
    inputs: Arrays
    constants: Arrays = field(default_factory=dict)


def floats(*shape: int) -> NDArray[Any]:
    return RANDOM.uniform(-0.1, 0.1, shape).astype(np.float32)


def chain(count: int) -> Model:
    operators = ("Abs", "Neg", "Tanh", "Relu")
    nodes = "".join(f"t{n + 1} = {operators[n % 4]}(t{n}) " for n in range(count))
    return Model(nodes, {"t0": floats(4, 10)})


def shared_constant(count: int) -> Model:
    calls = ("Add({}, bias)", "Relu({})")
    nodes = "".join(f"t{n + 1} = {calls[n % 2].format(f't{n}')} " for n in range(count))
    return Model(nodes, {"t0": floats(4, 10)}, {"bias": floats(10)})


def insertions(count: int) -> Model:
    nodes = "".join(f"s{n + 1} = SequenceInsert(s{n}, x) " for n in range(count))
    return Model(
        f"s0 = SequenceEmpty() {nodes} y = ConcatFromSequence<axis=0>(s{count})", {"x": floats(4)}
    )


def nested_loops(depth: int) -> Model:
    call = "Add(s0, x)"
    for n in range(depth):
        ports = f"(int64 i{n}, bool go{n}, float[4] s{n}) => (bool on{n}, t{n})"
        body = f"b {ports} {{ on{n} = Identity(go{n}) t{n} = {call} }}"
        call = f"Loop<body = {body}>(turns, yes, s{n + 1})"
    inputs = {"x": floats(4), f"s{depth}": floats(4), "turns": np.array(1)}
    return Model(f"y = {call}", inputs, {"yes": np.array(True)})


def lstm(steps: int) -> Model:
    weights = {"w": floats(1, 512, 64), "r": floats(1, 512, 128)}
    return Model("y = LSTM<hidden_size=128>(x, w, r)", {"x": floats(steps, 1, 64)}, weights)


def running_sum(steps: int) -> Model:
    body = "b (s, e) => (t, u) { t = Add(s, e) u = Div(t, k) }"
    inputs = {"x": RANDOM.integers(0, 9, 64), "rows": RANDOM.integers(0, 9, (steps, 64))}
    nodes = f"last, all = Scan<num_scan_inputs=1, body={body}>(x, rows) y = Neg(all)"
    return Model(nodes, inputs, {"k": np.array(7)})


def resize(length: int) -> Model:
    scales = {"scales": np.array([1, 1, 2, 2], np.float32)}
    return Model(
        'y = Resize<mode="linear">(x, "", scales)', {"x": floats(1, 1, 64, length)}, scales
    )


def scatter(count: int) -> Model:
    inputs = {"x": floats(count), "at": RANDOM.integers(0, count, count), "u": floats(count)}
    return Model('y = ScatterElements<reduction="add">(x, at, u)', inputs)


def pool(kernel: int) -> Model:
    return Model(f"y = AveragePool<kernel_shape=[{kernel}]>(x)", {"x": floats(1, 4, 5 * kernel)})


# The command, the model, and the larger of its two sizes.
GRAPHS: dict[str, tuple[str, Callable[[int], Model], int]] = {
    "Nodes in one chain": ("legalize", chain, 100_000),
    "Nodes, half of which read one constant": ("legalize", shared_constant, 100_000),
    "SequenceInserts in a chain": ("legalize", insertions, 80_000),
    "Depth of nested run-time Loops": ("run", nested_loops, 30),
    "Steps of an LSTM": ("run", lstm, 5_000),
    "Steps of a Scan in i64": ("run", running_sum, 5_000),
    "Width of a linear Resize": ("run", resize, 50_000),
    "Updates and rows of a ScatterElements with add": ("run", scatter, 500_000),
    "Kernel and length of a 1-d pool": ("run", pool, 100_000),
}


def save(model: Model, path: Path) -> None:
    graph = parser.parse_graph(f"scale () => () {{ {model.nodes} }}")
    for name, array in model.inputs.items():
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in model.constants.items())
    graph.output.add().name = graph.node[-1].output[0]
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **model.inputs)


def measure(program: Path, action: str, model: Path, runs: int) -> tuple[float, float]:
    """The mean seconds and the peak megabytes of the whole process."""
    output = model.with_name("output.tosa" if action == "legalize" else "output.npz")
    # GNU time measures the memory, since a child of Python starts with all of Python's.
    command = ["time", "--format=%M", str(program), action, str(model), "-o", str(output)]
    if action == "run":
        command += ["--level", "none", "--inputs", str(model.with_suffix(".npz"))]
    seconds, peak = 0.0, 0.0
    for _ in range(runs):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds += time.perf_counter() - start
        peak = max(peak, int(done.stderr.split()[-1]) / 1024)
    return seconds / runs, peak


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("rows", nargs="?", default="", help="a pattern for their names")
    arguments.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    arguments.add_argument("--rounds", type=int, default=7)
    args = arguments.parse_args()

    print("| What grows | Command | Size | Seconds | Peak MB | Time ratio | Memory ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, (action, make, size) in GRAPHS.items():
        if not re.search(args.rows, name):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            small, large = Path(scratch, "small.onnx"), Path(scratch, "large.onnx")
            save(make(size // FACTOR), small)
            save(make(size), large)
            rounds = [
                (
                    measure(args.program, action, small, FACTOR),
                    measure(args.program, action, large, 1),
                )
                for _ in range(args.rounds)
            ]
        (small_seconds, small_peak), (seconds, peak) = (
            [statistics.median(figures) for figures in zip(*runs, strict=True)]
            for runs in zip(*rounds, strict=True)
        )
        figures = f"{size:,} | {seconds:.2f} | {peak:.0f}"
        ratios = f"{seconds / small_seconds:.1f} | {peak / small_peak:.1f}"
        print(f"| {name} | {action} | {figures} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
