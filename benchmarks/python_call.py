"""Prints how much longer a run of the example takes from Python than within the library."""

import statistics
import timeit
from pathlib import Path

import numpy as np
import tosalize

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny_cnn.onnx"

inputs = {"image": np.ones((1, 3, 16, 16), np.float32)}
graph = tosalize.legalize(EXAMPLE, inputs)
call = statistics.median(timeit.repeat(lambda: graph.run(inputs), number=1, repeat=10_000)) * 1e6
run = graph.bench(inputs).median_ms * 1e3
print(f"a call takes {call:.1f} µs, and the run itself {run:.1f} µs")
