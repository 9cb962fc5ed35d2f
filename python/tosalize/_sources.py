"""Makes whatever a caller has into something that the native module reads."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from . import _tensorflow, _torch
from ._engines import Engine, installed_engines
from ._errors import refusal
from ._exported import Exported


@runtime_checkable
class _Message(Protocol):
    """A protobuf message, such as an onnx.ModelProto."""

    def SerializeToString(self) -> bytes: ...


@dataclass
class Source:
    path: str
    """The file, or what messages call `data`."""
    data: bytes | None
    engines: list[Engine] = field(default_factory=list)
    exported: Exported | None = None


def is_live(model: object) -> bool:
    """Whether a framework has to export it. No framework is imported to find out."""
    if isinstance(model, str | os.PathLike):
        path = Path(os.fsdecode(model))
        return (path.is_file() and path.suffix.lower() in (".pt2", ".keras")) or (
            path / "saved_model.pb"
        ).is_file()
    return _tensorflow.is_model(model) or _torch.is_model(model)


def source_of(model: object, example: object = None, signature: str | None = None) -> Source:
    if is_live(model):
        return _exported(model, example, signature)
    if isinstance(model, str | os.PathLike):
        path = os.fsdecode(model)
        return Source(path, None, installed_engines(Path(path)))
    data = model.SerializeToString() if isinstance(model, _Message) else model
    if not isinstance(data, bytes):
        raise TypeError(
            f"a {type(model).__name__} is no path, bytes, message, PyTorch or TensorFlow model"
        )
    return Source("<bytes>", data, installed_engines(data))


def _exported(model: object, example: object, signature: str | None) -> Source:
    name = f"<{type(model).__name__}>"
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        model = (_torch if name.lower().endswith(".pt2") else _tensorflow).load(Path(name))
    if signature is not None and not hasattr(model, "signatures"):
        raise refusal("argument", f"{name} has no signatures", "leave the option out")
    # On PyTorch, a Keras model is a module too.
    if _tensorflow.is_model(model):
        exported = _tensorflow.export(model, example, signature)
    else:
        exported = _torch.export(model, example)
    return Source(name, exported.data, [exported.live, *installed_engines(exported.data)], exported)
