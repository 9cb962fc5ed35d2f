"""Writes untrained detectors with their suppression, as folders for compare.py.

Each has 8,400 boxes of 80 classes, as a YOLO has at 640 by 640, and gives its best 300 results.
"""

import argparse
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

onnx = import_module("onnx")

CLASSES, BOXES, RESULTS = 80, 8400, 300
# By stage, each of which halves the image. The last three have a head.
WIDTHS = [16, 32, 64, 128, 256]
TAIL = """
    chosen = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least)
    first = Slice(chosen, zero, most) count = Shape<end = 1>(first) lack = Sub(most, count)
    pads = Concat<axis = 0>(zero, zero, lack, zero) y = Pad(first, pads)"""


class Network:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[str] = []
        self.constants: dict[str, Any] = {}

    def add(self, operator: str, *operands: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(f"t{len(self.nodes)} = {operator}({', '.join(names)})")
        return f"t{len(self.nodes) - 1}"

    def constant(self, values: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(values)
        return name

    def convolution(self, x: str, widths: tuple[int, int], size: int, stride: int = 1) -> str:
        weights = self.random.standard_normal((widths[1], widths[0], size, size), np.float32)
        window = f"strides = {[stride] * 2}, pads = {[size // 2] * 4}"
        return self.add(f"Conv<{window}>", x, weights * np.float32(1.6 / size / widths[0] ** 0.5))

    def block(self, x: str, widths: tuple[int, int], stride: int = 1) -> str:
        y = self.convolution(x, widths, 3, stride)
        return self.add("Mul", y, self.add("Sigmoid", y))

    def detector(self) -> None:
        """From `image` to `boxes` and `scores`, with about the arithmetic of the smallest YOLOs."""
        x, heads = "image", []
        for stage, (before, width) in enumerate(zip([3, *WIDTHS], WIDTHS, strict=False)):
            x = self.block(x, (before, width), stride=2)
            for _ in range(min(stage, 3)):
                x = self.block(x, (width, width))
            if stage >= 2:
                head = self.convolution(self.block(x, (width, 80)), (80, 4 + CLASSES), 1)
                heads.append(self.add("Reshape", head, [1, 4 + CLASSES, -1]))
        joined = self.add("Sigmoid", self.add("Concat<axis = 2>", *heads))
        shifts = self.add("Transpose<perm = [0, 2, 1]>", self.add("Slice", joined, [0], [4], [1]))
        boxes = self.add("Add", self.add("Mul", shifts, np.float32(32)), anchors(self.random))
        scores = self.add("Slice", joined, [4], [4 + CLASSES], [1])
        self.nodes.append(f"boxes = Identity({boxes}) scores = Identity({scores})")

    def model(self, inputs: dict[str, Any], outputs: str) -> Any:
        ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
        header = f'<ir_version: 10, opset_import: ["" : 21]> g ({ports}) => ({outputs})'
        model = onnx.parser.parse_model(f"{header} {{ {' '.join(self.nodes)} }}")
        tensors = (onnx.numpy_helper.from_array(x, name) for name, x in self.constants.items())
        model.graph.initializer.extend(tensors)
        return model


def anchors(random: np.random.Generator) -> Any:
    centres, sizes = random.uniform(0, 640, (BOXES, 2)), random.uniform(20, 160, (BOXES, 2))
    return np.concatenate([centres, sizes], axis=1, dtype=np.float32)[None]


def write(folder: Path, is_whole: bool, candidates: int) -> None:
    """The threshold on the scores lets `candidates` of them through."""
    network = Network()
    if is_whole:
        inputs = {"image": network.random.standard_normal((1, 3, 640, 640), np.float32)}
        network.detector()
        front = network.model(inputs, "scores").SerializeToString()
        scores = import_module("onnxruntime").InferenceSession(front).run(None, inputs)[0]
    else:
        scores = network.random.random((1, CLASSES, BOXES), np.float32)
        inputs = {"boxes": anchors(network.random), "scores": scores}
    least = np.sort(scores, axis=None)[-candidates:][:1]
    overlap = np.array([0.45], np.float32)
    network.constants |= {"most": np.array([RESULTS]), "zero": np.array([0])}
    network.constants |= {"overlap": overlap, "least": least}
    network.nodes.append(TAIL)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(network.model(inputs, f"int64[{RESULTS}, 3] y"), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for candidates in [500, 5000, CLASSES * BOXES]:
        write(folder / f"detector_{candidates}", True, candidates)
        write(folder / f"suppression_{candidates}", False, candidates)


if __name__ == "__main__":
    main()
