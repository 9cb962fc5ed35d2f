"""A recorded case, and its form as one line of JSON, which `src/import/recorded/case.rs` reads."""

import base64
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .data import Array


@dataclass
class Case:
    name: str
    # An ONNX model, a .tflite or a GraphDef as bytes, or a OneFlow job as JSON.
    model: bytes | dict[str, Any]
    inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    # The program that computed the outputs.
    source: str = ""
    # Those of a OneFlow job.
    variables: dict[str, Array] = field(default_factory=dict)
    # In place of outputs: the tensor to ask for, the operator to blame, and words of the cause.
    refusal: dict[str, str] = field(default_factory=dict)
    tolerance: float = 0.0
    # For a model with state: the inputs and the outputs of the runs after the first.
    later_runs: list[tuple[dict[str, Array], dict[str, Array]]] = field(default_factory=list)
    # Whether it must give the same for an Ethos-U55.
    suits_npu: bool = False

    def within(self, tolerance: float) -> "Case":
        """Allows a larger error than usual, as a share of 1 + |value|. Say why where you use it."""
        self.tolerance = tolerance
        return self

    def as_json(self) -> str:
        fields = {name: value for name, value in vars(self).items() if value}
        return json.dumps(fields, default=encoded, separators=(",", ":"))


def encoded(value: bytes | Array) -> object:
    """Bytes are base64. A tensor is its type, its shape and its little-endian elements."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    dtype = "bool" if value.dtype == bool else f"{value.dtype.kind}{8 * value.itemsize}"
    return [dtype, value.shape, value.astype(value.dtype.newbyteorder("<")).tobytes()]


def padded(case: Case, *bounds: dict[int, int]) -> Case:
    """With its first outputs padded, each to a length for some axes, and with their counts."""
    for outputs in [case.outputs, *(outputs for _, outputs in case.later_runs)]:
        for name, lengths in zip(list(outputs), bounds, strict=False):
            y = outputs[name]
            if lengths:
                pads = [(0, lengths.get(axis, size) - size) for axis, size in enumerate(y.shape)]
                outputs[name] = np.pad(y, pads)
                outputs[f"{name}_count"] = np.array([y.shape[axis] for axis in lengths], np.int32)
    return case


def in_turn(first: Case, *others: Case) -> Case:
    """One model on several inputs."""
    first.later_runs = [(case.inputs, case.outputs) for case in others]
    return first
