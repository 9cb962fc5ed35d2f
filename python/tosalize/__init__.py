"""Legalizes neural network graphs to standard TOSA 1.0, and runs them.

>>> graph = tosalize.legalize("model.onnx", dims={"batch": 1})
>>> graph.save("model.tosa")
>>> outputs = graph.run({"image": array})
"""

from . import _native
from ._commands import check, inspect, legalize, verify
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
from ._graph import Graph
from ._options import Options, TargetOptions
from ._reports import (
    CheckReport,
    Inspection,
    Port,
    Quantization,
    TensorInfo,
    TimedStep,
    Timing,
    VerifyReport,
)

__version__ = _native.VERSION
__all__ = [
    "ArgumentError",
    "CheckReport",
    "Error",
    "FileError",
    "Graph",
    "Inspection",
    "InvalidModelError",
    "LimitError",
    "MismatchError",
    "NotStaticError",
    "Options",
    "Port",
    "Problem",
    "Quantization",
    "TargetOptions",
    "TensorInfo",
    "TimedStep",
    "Timing",
    "UndefinedResultError",
    "UnsupportedError",
    "VerifyReport",
    "check",
    "inspect",
    "legalize",
    "verify",
]
