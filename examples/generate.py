"""Generates text with a language model from the Hugging Face hub, through its TOSA graph.

    pip install ./python onnxruntime-genai onnx-ir torch transformers
    python examples/generate.py "What is a tensor?"

The first run exports the model to ONNX, with onnxruntime-genai's builder.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.metadata import distribution
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import tosalize


def export(name: str, precision: str, folder: Path) -> None:
    """`name` is that of a model on the hub, or a folder with such a model's files."""
    # As a script it does not load the runtime, whose C++ library may clash with PyTorch's.
    script = distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models/builder.py")
    builder = [sys.executable, str(script)]
    files = ["*.json", "*.safetensors", "*.txt"]
    download = import_module("huggingface_hub").snapshot_download
    source = name if Path(name).is_dir() else download(name, allow_patterns=files)
    folders = ["-i", source, "-o", str(folder), "-c", str(folder / "cache")]
    options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *folders, *options], check=True, stdout=sys.stderr)


def greedy(graph: tosalize.Graph, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The graph keeps its cache in variables."""
    tokens, position = list(prompt), 0
    while True:
        place = np.array([position], np.int32)
        logits = graph.run({"input_ids": [[tokens[position]]], "position": place})["logits"]
        position += 1
        if position == len(tokens):
            tokens.append(int(logits.argmax()))
            yield tokens[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--precision", choices=["int4", "fp32"], default="int4")
    parser.add_argument("--tokens", type=int, default=128, help="the most in the answer")
    parser.add_argument("--folder", type=Path, default=Path(), help="where exports are kept")
    arguments = parser.parse_args()

    folder = arguments.folder / f"{Path(arguments.model).name}-{arguments.precision}"
    if not (folder / "model.onnx").exists():
        export(arguments.model, arguments.precision, folder)
    tokenizer = import_module("transformers").AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": arguments.question}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text, add_special_tokens=False)

    capacity = len(prompt) + arguments.tokens
    graph = tosalize.legalize(folder / "model.onnx", kv_cache=capacity, kv_cache_variables=True)
    graph.save(folder / "model.tosa")

    start = time.perf_counter()
    tokens = islice(greedy(graph, prompt), arguments.tokens)
    answer = list(takewhile(lambda token: token != tokenizer.eos_token_id, tokens))
    speed = (len(prompt) + len(answer)) / (time.perf_counter() - start)
    print(tokenizer.decode(answer))
    print(f"{speed:.0f} tokens per second, from {folder / 'model.tosa'}", file=sys.stderr)


if __name__ == "__main__":
    main()
