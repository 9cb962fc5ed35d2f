"""Generates tokens with tosalize and with onnxruntime, and prints a Markdown table.

Each model is a folder that onnxruntime-genai's builder has written, as examples/generate.py leaves
them. Both engines take one token at a time from Python, and keep their caches between steps.
It needs the Python package, and GNU time.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import numpy as np
from compare import execute

CAPACITY, ROUNDS, THREADS = 256, 5, 2
QUESTION = "<|im_start|>user\nWhat is a tensor?<|im_end|>\n<|im_start|>assistant\n"

# From a token and its position to the likeliest next one.
Step = Callable[[int, int], int]


def own_step(model: Path) -> Step:
    graph = import_module("tosalize").legalize(model, kv_cache=CAPACITY, kv_cache_variables=True)

    def step(token: int, position: int) -> int:
        inputs = {"input_ids": [[token]], "position": np.array([position], np.int32)}
        return int(graph.run(inputs, threads=THREADS)["logits"].argmax())

    return step


def peer_step(model: Path) -> Step:
    """Each present is bound to the buffer of its past, which is onnxruntime's fastest way."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = runtime.InferenceSession(model, options)
    sizes = json.loads((model.parent / "genai_config.json").read_text())["model"]["decoder"]
    shape = (1, sizes["num_key_value_heads"], CAPACITY, sizes["head_size"])
    binding, buffers = session.io_binding(), []
    binding.bind_output("logits")
    for name in (port.name for port in session.get_inputs() if port.name.startswith("past")):
        buffers.append(runtime.OrtValue.ortvalue_from_numpy(np.zeros(shape, np.float32)))
        binding.bind_ortvalue_input(name, buffers[-1])
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffers[-1])

    def step(token: int, position: int, _alive: object = buffers) -> int:
        inputs = {"input_ids": [[token]], "attention_mask": [[1] * (position + 1)]}
        arrays = {name: np.array(value, np.int64) for name, value in inputs.items()}
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        return int(binding.get_outputs()[0].numpy().argmax())

    return step


def generate(step: Step, prompt: list[int]) -> tuple[list[int], float]:
    """The answer that fills the cache, and the tokens per second."""
    tokens, start = list(prompt), time.perf_counter()
    for position in range(CAPACITY):
        likeliest = step(tokens[position], position)
        if position + 1 == len(tokens):
            tokens.append(likeliest)
    return tokens[len(prompt) :], CAPACITY / (time.perf_counter() - start)


def peak_megabytes(scratch: Path, *command: object) -> float:
    execute("time", "--format=%M", f"--output={scratch / 'peak'}", *command)
    return int((scratch / "peak").read_text()) * 1024 / 1e6


def row(folder: Path, program: Path, scratch: Path) -> list[str]:
    model, written = folder / "model.onnx", scratch / "model.tosa"
    tokenizer = import_module("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt, steps = tokenizer.encode(QUESTION).ids, [own_step(model), peer_step(model)]
    rounds = [[generate(step, prompt) for step in steps] for _ in range(ROUNDS)]
    own, peer = (statistics.median(each[engine][1] for each in rounds) for engine in (0, 1))
    (own_answer, _), (peer_answer, _) = rounds[0]
    same = np.cumprod(np.equal(own_answer, peer_answer)).sum()

    flags = ["--kv-cache", CAPACITY, "--kv-cache-variables"]
    peaks = [
        peak_megabytes(scratch, program, "legalize", model, *flags, "-o", written),
        peak_megabytes(scratch, program, "bench", written, "--threads", THREADS),
    ]
    source = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    figures = [source / 1e6, written.stat().st_size / 1e6, *peaks, own, peer]
    return [folder.name, *(f"{figure:.0f}" for figure in figures), f"{same} of {len(own_answer)}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    arguments = parser.parse_args()
    sizes = ["ONNX, MB", "TOSA, MB", "Peak of legalize, MB", "Peak of a run, MB"]
    speeds = ["tosalize, tokens/s", "onnxruntime, tokens/s", "First tokens that are the same"]
    print("|", " | ".join(["Model", *sizes, *speeds]), "|\n|---|" + "--:|" * 7)
    for folder in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            print("|", " | ".join(row(folder, arguments.program, Path(scratch))), "|", flush=True)


if __name__ == "__main__":
    main()
