"""What a framework's exporter makes of a live model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

from ._arrays import Named
from ._engines import Engine
from ._errors import Error, Kind, refusal
from ._parameters import Parameters


class Guards(Protocol):
    """What a model needs of its open sizes, and its export does not say."""

    def conditions(self) -> list[str]: ...

    def refuse_broken(
        self, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]
    ) -> None: ...


@dataclass
class Exported:
    data: bytes
    """An ONNX model or a GraphDef."""
    live: Engine
    """The model itself."""
    parameters: Parameters
    examples: Named
    """They give the sizes that the export leaves open."""
    has_sizes_of_example: bool
    """Whether tracing has fixed them all, so that none can stay open."""
    notes: list[str] = field(default_factory=list)
    size_guards: Guards | None = None


def required(package: str, extra: str) -> Any:
    try:
        return import_module(package)
    except ImportError as error:
        message = f"this model is exported with {package}, which cannot be imported: {error}"
        raise refusal(
            "unsupported",
            message,
            f"install the extra `{extra}`, as in `pip install 'tosalize[{extra}]'`",
        ) from error


@contextmanager
def refusing(kind: Kind, failure: str, remedy: str) -> Iterator[None]:
    """Turns whatever a framework raises into a refusal, with that as its cause."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        root: BaseException = error
        while root.__cause__ is not None:
            root = root.__cause__
        # TensorFlow puts a traceback before its reason, and PyTorch puts advice after it.
        paragraphs = str(root).strip().split("\n\n")
        summary = paragraphs[-1 if paragraphs[0] == "in user code:" else 0].strip()[:400]
        raise refusal(kind, f"{failure}: {type(root).__name__}: {summary}", remedy) from error


def distinct(wanted: list[str], taken: set[str]) -> list[str]:
    """The names, with underscores after any that is taken."""
    names, taken = [], set(taken)
    for name in wanted:
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def output_name(path: tuple[object, ...]) -> str:
    """For a tensor that a model returns under these keys and indices."""
    parts = path if path and isinstance(path[0], str) else ("output", *path)
    return "_".join(map(str, parts))
