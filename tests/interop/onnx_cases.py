"""Builds small ONNX models for the tests.

A case is some nodes in ONNX's text syntax, and the tensors that they read. Arrays become inputs
and `const`s initializers. Each result whose name starts with `y` is an output.
"""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from toolchain import Arrays

MOST, LEAST = 2**31 - 1, -(2**31)
YES, NO = np.array(True), np.array(False)


@dataclass(frozen=True)
class Const:
    array: np.ndarray


def const(values: object, dtype: str | None = None) -> Const:
    return Const(np.asarray(values, dtype))


def of(dtype: str, *values: float) -> np.ndarray:
    return np.array(values, dtype)


def noise(*shape: int, dtype: str = "f4", scale: float = 1, seed: int = 0) -> np.ndarray:
    random = np.random.default_rng([seed, crc32(bytes(str(shape), "ascii"))])
    return np.asarray(random.uniform(-scale, scale, shape)).astype(dtype)


def case(
    nodes: str, opset: int = 21, **tensors: np.ndarray | Const
) -> tuple[onnx.ModelProto, Arrays]:
    graph = parser.parse_graph(f"case () => () {{ {nodes} }}")
    inputs = {name: value for name, value in tensors.items() if not isinstance(value, Const)}
    for name, value in tensors.items():
        if isinstance(value, Const):
            graph.initializer.append(numpy_helper.from_array(value.array, name))
        else:
            dtype = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, value.shape))
    results = (name for node in graph.node for name in node.output)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name[:1] == "y")
    others = sorted({node.domain for node in graph.node} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in others)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs


def branches(then: str, otherwise: str, results: str = "r") -> str:
    return (
        f"If<then_branch = a () => ({results}) {{ {then} }},"
        f" else_branch = b () => ({results}) {{ {otherwise} }}>(c)"
    )


def else_if_chain(depth: int) -> str:
    rest = f"r{depth} = {else_if_chain(depth - 1)}" if depth > 1 else "r1 = Neg(x)"
    return branches(f"r{depth} = Abs(x)", rest, f"r{depth}")


def loop(nodes: str, state: str = "float[2,3] s", results: str = "t") -> str:
    ports = f"(int64 i, bool go, {state}) => (bool on, {results})"
    return f"Loop<body = b {ports} {{ on = Identity(go) {nodes} }}>"
