"""One exception for each broad cause of a refusal."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "file", "invalid", "unsupported", "not-static", "limit", "argument", "undefined", "mismatch"
]


@dataclass(frozen=True)
class Problem:
    """One cause of a refusal, with the source node and a way forward where they are known."""

    message: str
    node: str | None
    operator: str | None
    remedy: str | None
    kind: Kind = "invalid"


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


_CLASSES: dict[Kind, type[Error]] = {
    "file": FileError,
    "invalid": InvalidModelError,
    "unsupported": UnsupportedError,
    "not-static": NotStaticError,
    "limit": LimitError,
    "argument": ArgumentError,
    "undefined": UndefinedResultError,
    "mismatch": MismatchError,
}


def exception(message: str, problems: list[str]) -> Error:
    """Called by the native module, with the JSON of each problem."""
    return _with_problems(message, [Problem(**json.loads(problem)) for problem in problems])


def refusal(kind: Kind, message: str, remedy: str) -> Error:
    return _with_problems(
        f"{message}\n  help: {remedy}", [Problem(message, None, None, remedy, kind)]
    )


def _with_problems(message: str, problems: list[Problem]) -> Error:
    error = _CLASSES[problems[0].kind](message) if problems else Error(message)
    error.problems = tuple(problems)
    return error
