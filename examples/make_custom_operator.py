"""Writes custom_operator.onnx beside this script: one node of the domain com.example."""

from pathlib import Path

import onnx
from onnx import parser

GRAPH = """
<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>
custom_operator (float[rows, 4] x) => (float[rows, 4] y)
<float[4] scale = {1.0, 2.0, 3.0, 4.0}> {
    [norm] y = com.example.RmsScale <epsilon = 0.01> (x, scale)
}
"""

if __name__ == "__main__":
    onnx.save(parser.parse_model(GRAPH), Path(__file__).with_name("custom_operator.onnx"))
