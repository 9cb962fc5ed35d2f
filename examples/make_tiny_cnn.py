"""Writes tiny_cnn.onnx beside this script: an untrained image classifier with a free batch size.

tiny_cnn_samples.npz gets images of random waves to calibrate it on.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
tiny_cnn (float[batch, 3, 16, 16] image) => (float[batch, 10] scores) {
    [conv] features = Conv <pads = [1, 1, 1, 1]> (image, filters)
    [norm] normalized = BatchNormalization (features, gamma, beta, mean, variance)
    [relu] active = Relu (normalized)
    [pool] pooled = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (active)
    [flatten] flat = Flatten (pooled)
    [classify] scores = Gemm <transB = 1> (flat, weights, bias)
}
"""
SHAPES = {
    "filters": (4, 3, 3, 3),
    "gamma": (4,),
    "beta": (4,),
    "mean": (4,),
    "variance": (4,),
    "weights": (10, 64),
    "bias": (10,),
}


def main() -> None:
    model, random = parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in SHAPES.items():
        low, high = (0.5, 1.5) if name in ("gamma", "variance") else (-0.5, 0.5)
        values = random.uniform(low, high, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_name("tiny_cnn.onnx"))
    speeds, phases = random.normal(0, 0.5, (2, 32, 3, 1, 1)), random.uniform(0, 7, (32, 3, 1, 1))
    images = np.sin(np.sum(speeds * np.mgrid[:16, :16][:, None, None], axis=0) + phases)
    np.savez(Path(__file__).with_name("tiny_cnn_samples.npz"), image=images.astype(np.float16))


if __name__ == "__main__":
    main()
