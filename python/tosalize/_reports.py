"""What `check`, `verify`, `inspect` and `bench` return."""

import json
from dataclasses import dataclass, field
from typing import Any

from ._errors import Problem


@dataclass(frozen=True)
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Port:
    """An input or an output. In a dynamic graph, a size may be an expression such as "batch"."""

    name: str
    dtype: str
    tosa_dtype: str
    shape: tuple[int | str, ...]
    quantization: Quantization | None = None
    """Present where the port's integers stand for real numbers."""


@dataclass(frozen=True)
class CheckReport:
    """What a check that passed has found."""

    max_errors: dict[str, float]
    """The largest absolute difference in each output."""
    notes: list[str]
    signal_to_noise: dict[str, float] = field(default_factory=dict, hash=False)
    """With `quantize`, each float output's ratio in decibels."""
    compared_with: str | None = None
    """The engine that gave the expected values, unless the caller did."""


@dataclass(frozen=True, kw_only=True)
class VerifyReport:
    """The rules that a TOSA graph breaks, and the least target that it needs."""

    legal: bool
    violations: list[Problem]
    profiles: list[str]
    """Without any, either will do."""
    extensions: list[str]
    level: str

    def __bool__(self) -> bool:
        return self.legal


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    """A tensor of a source model. Its type is unknown after a node that is refused."""

    name: str
    dtype: str | None
    shape: tuple[int | str, ...] | None


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What can be said about a model. The fields are the keys of `inspect --json`."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    weight_bytes: int
    multiply_accumulates: int | str | None
    open_sizes: list[str]
    assumptions: list[str]
    legalizable: bool
    problems: list[Problem]
    tensors: list[TensorInfo] = field(default_factory=list)
    tosa_operators: dict[str, int] = field(default_factory=dict)
    profiles: list[str] = field(default_factory=list)
    extensions: list[str] = field(default_factory=list)
    level: str | None = None
    quantization: dict[str, Quantization] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class TimedStep:
    """One step of a run. The names of kernels may change in any release."""

    kernel: str
    detail: str
    node: str | None
    ms: float


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The time of one inference, after warm-up."""

    median_ms: float
    min_ms: float
    max_ms: float
    runs: int
    steps: list[TimedStep] = field(default_factory=list)
    """With `breakdown`, the slowest first."""


def verify_report(text: str) -> VerifyReport:
    fields = json.loads(text)
    return VerifyReport(
        **fields | {"violations": [Problem(**each) for each in fields["violations"]]}
    )


def inspection(text: str, more_notes: list[str]) -> Inspection:
    fields = json.loads(text)
    for key in ("inputs", "outputs", "tensors"):
        fields[key] = [_tensor_info(**each) for each in fields.get(key, [])]
    fields["problems"] = [Problem(**each) for each in fields["problems"]]
    ports = fields.get("quantization", [])
    fields["quantization"] = {
        port["name"]: Quantization(port["scale"], port["zero_point"]) for port in ports
    }
    return Inspection(**fields | {"notes": more_notes + fields.get("notes", [])})


def _tensor_info(name: str, dtype: str | None, shape: Any) -> TensorInfo:
    return TensorInfo(name=name, dtype=dtype, shape=None if shape is None else tuple(shape))


def timing(text: str) -> Timing:
    fields = json.loads(text)
    return Timing(**fields | {"steps": [TimedStep(**each) for each in fields.get("steps", [])]})
