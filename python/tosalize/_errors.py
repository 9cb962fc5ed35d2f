"""One exception for each broad cause of a refusal."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One cause of a refusal, with the source node and a way forward where they are known."""

    message: str
    node: str | None
    operator: str | None
    remedy: str | None


class Error(Exception):
    """Something was refused. `problems` lists every cause."""

    problems: Sequence[Problem] = ()


class FileError(Error, OSError):
    """A file could not be read or written."""


class InvalidModelError(Error):
    """The file is damaged, or the graph breaks a rule of its own format."""


class UnsupportedError(Error):
    """The model is valid, but has no TOSA form, or none for the chosen target."""


class NotStaticError(Error):
    """A size or a value that TOSA needs when compiling is known only at run time."""


class LimitError(Error):
    """The model is past a documented limit."""


class ArgumentError(Error, ValueError):
    """An option or an input array does not suit the model."""


class UndefinedResultError(Error):
    """A run reached a state for which there is no right result."""


class MismatchError(Error):
    """`check` found an output that differs from its expected value."""


def exception(
    kind: type[Error], message: str, problems: list[tuple[str, str | None, str | None, str | None]]
) -> Error:
    """Called by the native module."""
    error = kind(message)
    error.problems = tuple(Problem(*fields) for fields in problems)
    return error
