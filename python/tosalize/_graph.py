"""A legalized graph."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Literal, Unpack

from numpy.typing import NDArray

from . import _native, _notebook
from ._arrays import Arrays, packed, unpacked
from ._options import FilePath, TargetOptions, refuse_unknown, target_settings
from ._reports import Port, Quantization, Timing, VerifyReport, timing, verify_report

Format = Literal["flatbuffer", "json", "mlir", "text", "outline", "dot"]


class Graph:
    """A verified TOSA graph, made by `legalize`."""

    def __init__(self, native: _native.Graph, notes_of_export: Sequence[str] = ()) -> None:
        self._native, self._notes_of_export = native, list(notes_of_export)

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
        return self._notes_of_export + self._native.notes()

    @property
    def assumptions(self) -> list[str]:
        """What a dynamic graph needs of its sizes. A run checks each one."""
        return self._native.assumptions()

    @property
    def signal_to_noise(self) -> dict[str, float]:
        """With `quantize`, each float output's ratio in decibels, on the first few samples."""
        return self._native.signal_to_noise()

    @property
    def operators(self) -> dict[str, int]:
        """How many it has of each TOSA operator."""
        return self._native.operators()

    def quantization_report(self) -> str | None:
        """With `quantize`, one HTML page that shows where the error arises."""
        return self._native.quantization_report()

    def save(self, path: FilePath, format: Format | None = None) -> None:
        """Writes a .tosa, .json, .mlir, .txt or .dot file, whole or not at all."""
        self._native.save(os.fspath(path), format)

    def to_json(self) -> str:
        """The graph in the JSON form of the TOSA schema."""
        return self._native.written("json").decode()

    def to_mlir(self) -> str:
        """The graph in MLIR's TOSA dialect."""
        return self._native.written("mlir").decode()

    def to_flatbuffer(self) -> bytes:
        """The contents of a .tosa file."""
        return self._native.written("flatbuffer")

    def to_dot(self) -> str:
        """A drawing, for `graphviz.Source`."""
        return self._native.written("dot").decode()

    def plan(self) -> str:
        """The loops, views and buffers with which it runs. The form may change in any release."""
        return self._native.plan()

    def verify(self, **options: Unpack[TargetOptions]) -> VerifyReport:
        """Holds it to a target, and finds the least target that it needs."""
        refuse_unknown(options, TargetOptions)
        return verify_report(self._native.verify(target_settings(options)))

    def bench(
        self,
        inputs: Arrays | None = None,
        *,
        breakdown: bool = False,
        reference: bool = False,
        threads: int | None = None,
    ) -> Timing:
        """Times one inference. Without inputs, it makes some up."""
        return timing(self._native.bench(packed(inputs or {}), (reference, threads), breakdown))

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
        doubles = {name for name, (dtype, _, _) in arrays.items() if dtype == "f64"}
        for port in self.inputs if doubles else ():
            if port.name in doubles and port.dtype == "f32":
                warnings.warn(f"the f64 data for {port.name!r} was rounded to f32", stacklevel=2)
        return unpacked(results)

    def _repr_html_(self) -> str:
        return _notebook.tables(self.inputs, self.outputs, self.operators, self.notes)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in side] for side in (self.inputs, self.outputs))
        return f"<tosalize.Graph {inputs} -> {outputs}>"


def _port(
    name: str,
    dtype: str,
    tosa_dtype: str,
    shape: list[int | str],
    quantization: tuple[float, int] | None,
) -> Port:
    stored = None if quantization is None else Quantization(*quantization)
    return Port(name, dtype, tosa_dtype, tuple(shape), stored)
