"""Legalizes neural network graphs to standard TOSA 1.0, and runs them.

>>> graph = tosalize.legalize("model.onnx", dims={"batch": 1})
>>> graph.save("model.tosa")
>>> outputs = graph.run({"image": array})
"""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict, Unpack, runtime_checkable

from numpy.typing import NDArray

from . import _native
from ._arrays import Arrays, packed, unpacked, unstacked
from ._errors import (
    ArgumentError,
    Error,
    FileError,
    InvalidModelError,
    LimitError,
    MismatchError,
    NotStaticError,
    Problem,
    UndefinedResultError,
    UnsupportedError,
)

__version__ = _native.VERSION
__all__ = [
    "ArgumentError",
    "CheckReport",
    "Error",
    "FileError",
    "Graph",
    "InvalidModelError",
    "LimitError",
    "MismatchError",
    "NotStaticError",
    "Options",
    "Port",
    "Problem",
    "Quantization",
    "UndefinedResultError",
    "UnsupportedError",
    "check",
    "legalize",
]


@runtime_checkable
class _Message(Protocol):
    """A protobuf message, such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


_Path = str | os.PathLike[str]
_Model = _Path | bytes | _Message


class Options(TypedDict, total=False):
    """The keyword arguments of `legalize` and `check`. Each is like the flag with its name."""

    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    bind: Arrays
    outputs: Sequence[str]
    input_nodes: Sequence[str] | Mapping[str, str | None]
    kv_cache: int | None
    kv_cache_variables: bool
    pad_outputs: bool
    weights: _Path | None
    signature: str | None
    dynamic: bool
    optimize: bool
    io_layout: Literal["source", "nhwc", "channels-last"]
    quantized_io: bool
    quantize: Literal["int8", "int16"] | None
    calibration: _Path | Arrays | Iterable[Arrays] | None
    feedback: Mapping[str, str]
    profiles: Sequence[str]
    extensions: Sequence[str]
    level: Literal["8k", "none"]
    target: Literal["ethos-u55", "ethos-u65", "ethos-u85"] | None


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
    """Present where `quantized_io` has made the port an integer one."""


@dataclass(frozen=True)
class CheckReport:
    """What a check that passed has found."""

    max_errors: dict[str, float]
    """The largest absolute difference in each output."""
    notes: list[str]
    signal_to_noise: dict[str, float] = field(default_factory=dict, hash=False)
    """With `quantize`, each float output's ratio in decibels."""


class Graph:
    """A verified TOSA graph, made by `legalize`."""

    def __init__(self, native: _native.Graph) -> None:
        self._native = native

    @property
    def inputs(self) -> list[Port]:
        """The inputs, in the source's order."""
        return [_port(*port) for port in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        """The outputs, in the source's order."""
        return [_port(*port) for port in self._native.outputs()]

    @property
    def notes(self) -> list[str]:
        """What a user of the TOSA graph should know, such as that 64-bit inputs became 32-bit."""
        return self._native.notes()

    @property
    def assumptions(self) -> list[str]:
        """What a dynamic graph needs of its sizes. A run checks each one."""
        return self._native.assumptions()

    @property
    def signal_to_noise(self) -> dict[str, float]:
        """With `quantize`, each float output's ratio in decibels, on the first few samples."""
        return self._native.signal_to_noise()

    def quantization_report(self) -> str | None:
        """With `quantize`, one HTML page that shows where the error arises."""
        return self._native.quantization_report()

    def save(self, path: _Path) -> None:
        """Writes a .tosa, .json, .mlir, .txt or .dot file, whole or not at all."""
        self._native.save(os.fspath(path))

    def to_json(self) -> str:
        """The graph in the JSON form of the TOSA schema."""
        return self._native.to_json().decode()

    def to_mlir(self) -> str:
        """The graph in MLIR's TOSA dialect."""
        return self._native.to_mlir().decode()

    def to_flatbuffer(self) -> bytes:
        """The contents of a .tosa file."""
        return self._native.to_flatbuffer()

    def to_c_header(self, prefix: str = "model", inputs: Arrays | None = None) -> str:
        """Each port's shape, type, scale and zero point, in macros that start with `prefix`.

        With `inputs`, it also holds those and the graph's outputs on them.
        """
        return self._native.to_c_header(prefix, None if inputs is None else packed(inputs))

    def run(
        self, inputs: Arrays, *, reference: bool = False, threads: int | None = None
    ) -> dict[str, NDArray[Any]]:
        """Computes the outputs. Arrays have the source model's types.

        `reference` selects the slow kernels that follow the specification literally.
        """
        arrays = packed(inputs)
        results = self._native.run(arrays, (reference, threads))
        for port in self.inputs:
            if (arrays[port.name][0], port.dtype) == ("f64", "f32"):
                warnings.warn(f"the f64 data for {port.name!r} was rounded to f32", stacklevel=2)
        return {name: unpacked(dtype, shape, data) for name, dtype, shape, data in results}

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in side] for side in (self.inputs, self.outputs))
        return f"<tosalize.Graph {inputs} -> {outputs}>"


def legalize(model: _Model, **options: Unpack[Options]) -> Graph:
    """Turns a model into TOSA, or reads a TOSA graph.

    `model` is a path, the bytes of a file, or an onnx.ModelProto. A refusal raises `Error`.
    """
    with _calibration(options) as samples:
        return Graph(_native.legalize(_source(model), _settings(options, samples)))


def check(
    model: _Model,
    inputs: Arrays | None = None,
    expected: Arrays | None = None,
    *,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    min_snr: float | None = None,
    **options: Unpack[Options],
) -> CheckReport:
    """Compares the legalized model with `expected`, or else with tract-onnx.

    Without `inputs` and `expected`, valid inputs are made up from `seed`. A difference raises
    `MismatchError`, which names the first source node that diverges.

    With `quantize`, the inputs are samples as for `calibration`, and each output's ratio of signal
    to noise against the float model must reach `min_snr` decibels, or 20.
    """
    arrays = packed(inputs or {}), None if expected is None else packed(expected)
    with _calibration(options) as samples:
        settings, limits = _settings(options, samples), (rtol, atol, min_snr)
        outputs, notes = _native.check(_source(model), settings, *arrays, seed, limits)
    ratios = {name: ratio for name, _, ratio in outputs if ratio is not None}
    return CheckReport({name: error for name, error, _ in outputs}, notes, ratios)


@contextmanager
def _calibration(options: Options) -> Iterator[object]:
    """A path, or packed samples. What the caller's iterable raises comes out as itself."""
    given, raised = options.get("calibration"), list[BaseException]()

    def each(samples: Iterable[Arrays]) -> Iterator[object]:
        try:
            for sample in samples:
                if not isinstance(sample, Mapping):
                    kind = type(sample).__name__
                    raise TypeError(
                        f"a calibration sample is a {kind}, not a dict of arrays by name"
                    )
                yield packed(sample)
        except (Exception, KeyboardInterrupt) as error:
            raised.append(error)
            raise

    try:
        if given is None or isinstance(given, str | os.PathLike):
            yield given
        else:
            yield each(unstacked(given) if isinstance(given, Mapping) else given)
    except Error:
        if raised:
            raise raised[0] from None
        raise


def _port(
    name: str,
    dtype: str,
    tosa_dtype: str,
    shape: list[int | str],
    quantization: tuple[float, int] | None,
) -> Port:
    stored = None if quantization is None else Quantization(*quantization)
    return Port(name, dtype, tosa_dtype, tuple(shape), stored)


def _source(model: _Model) -> bytes | str:
    return model.SerializeToString() if isinstance(model, _Message) else os.fspath(model)


def _typed_names(names: Sequence[str] | Mapping[str, str | None]) -> list[tuple[str, str | None]]:
    if isinstance(names, str):
        raise TypeError("input_nodes= takes a list of names, not one name")
    return list((names if isinstance(names, Mapping) else dict.fromkeys(names)).items())


def _settings(options: Options, calibration: object) -> dict[str, object]:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    return {
        "dims": dict(options.get("dims", {})),
        "shapes": dict(options.get("shapes", {})),
        "bind": packed(options.get("bind", {})),
        "outputs": options.get("outputs", []),
        "input_nodes": _typed_names(options.get("input_nodes", [])),
        "kv_cache": options.get("kv_cache"),
        "kv_cache_variables": options.get("kv_cache_variables", False),
        "pad_outputs": options.get("pad_outputs", False),
        "weights": options.get("weights"),
        "signature": options.get("signature"),
        "dynamic": options.get("dynamic", False),
        "optimize": options.get("optimize", True),
        "io_layout": options.get("io_layout", "source"),
        "quantized_io": options.get("quantized_io", False),
        "quantize": options.get("quantize"),
        "calibration": calibration,
        "feedback": dict(options.get("feedback", {})),
        "profiles": options.get("profiles", []),
        "extensions": options.get("extensions"),
        "target": options.get("target"),
        "level": options.get("level", "8k"),
    }
