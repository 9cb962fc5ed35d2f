"""Shows how the time and memory of legalizing grow with the nodes, as a Markdown table.

Each kind of graph is made at two sizes, a factor of ten apart. The sizes take turns of equal
length, so that a machine whose speed drifts treats them alike.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHAPE = (4, 10)
FACTOR = 10

# The operator of node number `index`, and what it reads besides the node before it.
Link = Callable[[int], tuple[str, list[str]]]


def chain(index: int) -> tuple[str, list[str]]:
    return ("Abs", "Neg", "Tanh", "Relu")[index % 4], []


def shared_constant(index: int) -> tuple[str, list[str]]:
    return ("Relu", []) if index % 2 else ("Add", ["bias"])


GRAPHS: dict[str, Link] = {
    "One chain": chain,
    "A constant that half the nodes read": shared_constant,
}


def save_model(link: Link, count: int, path: Path) -> None:
    nodes = []
    for index in range(count):
        operator, others = link(index)
        inputs, outputs = [f"t{index}", *others], [f"t{index + 1}"]
        nodes.append(helper.make_node(operator, inputs, outputs, name=f"node{index}"))
    first, last = (
        helper.make_tensor_value_info(f"t{index}", TensorProto.FLOAT, SHAPE) for index in (0, count)
    )
    bias = numpy_helper.from_array(np.linspace(-1, 1, SHAPE[-1], dtype=np.float32), "bias")
    graph = helper.make_graph(nodes, "scale", [first], [last], [bias])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def measure(program: Path, model: Path, runs: int) -> tuple[float, float]:
    """The mean seconds and the peak megabytes of the whole process."""
    output, seconds, peak = model.with_suffix(".tosa"), 0.0, 0.0
    # GNU time measures the memory, since a child of Python starts with all of Python's.
    command = ["time", "--format=%M", str(program), "legalize", str(model), "-o", str(output)]
    for _ in range(runs):
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        seconds += time.perf_counter() - start
        peak = max(peak, int(done.stderr.split()[-1]) / 1024)
    return seconds / runs, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    print("| Graph | Seconds | Peak MB | Time, over a tenth's | Memory, over a tenth's |")
    print("|---|--:|--:|--:|--:|")
    for name, link in GRAPHS.items():
        with tempfile.TemporaryDirectory() as scratch:
            small, large = Path(scratch, "small.onnx"), Path(scratch, "large.onnx")
            save_model(link, args.nodes // FACTOR, small)
            save_model(link, args.nodes, large)
            rounds = [
                (measure(args.program, small, FACTOR), measure(args.program, large, 1))
                for _ in range(args.rounds)
            ]
        (small_seconds, small_peak), (seconds, peak) = (
            [statistics.median(figures) for figures in zip(*runs, strict=True)]
            for runs in zip(*rounds, strict=True)
        )
        ratios = f"{seconds / small_seconds:.1f} | {peak / small_peak:.1f}"
        print(f"| {name} | {seconds:.2f} | {peak:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
