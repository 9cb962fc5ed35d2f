"""Tells which input of an exported graph each array in a call's arguments belongs to."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Named, as_array
from ._errors import refusal


@dataclass(frozen=True)
class Input:
    """Stands for a tensor among a model's parameters."""

    name: str
    dtype: Any = None
    """What a Python number becomes."""

    def __repr__(self) -> str:
        return f"<tensor {self.name}>"


class _Unfit(Exception):
    pass


@dataclass
class Parameters:
    by_name: dict[str, Any]
    """Each is an `Input`, a value that the export has fixed, or a dict or a sequence of those."""
    input_names: list[str]
    have_an_order: bool = True

    def arrays_in(self, arguments: object) -> Named:
        """By input. The arguments are one value, a tuple or a dict, which may leave some out."""
        readings: list[tuple[object, object]] = []
        if isinstance(arguments, Mapping):
            readings.append((self.by_name, arguments))
        elif self.have_an_order and isinstance(arguments, tuple | list):
            readings.append((list(self.by_name.values())[: len(arguments)], arguments))
        if len(self.by_name) == 1 or len(self.input_names) == 1:
            readings.append((next(iter(self.by_name.values())), arguments))
        readings.append(({name: Input(name) for name in self.input_names}, arguments))
        for declared, given in readings:
            try:
                return dict(_paired(declared, given))
            except _Unfit:
                continue
        message = f"the arguments do not suit the model's parameters, {self.by_name}"
        raise refusal("argument", message, f"give a dict of arrays for {self.input_names}")


def _paired(declared: Any, given: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(declared, Input) and hasattr(given, "shape"):
        yield declared.name, as_array(given)
    elif isinstance(declared, Input) and isinstance(given, int | float):
        yield declared.name, np.asarray(given, declared.dtype)
    elif (
        isinstance(declared, Mapping)
        and isinstance(given, Mapping)
        and given.keys() <= declared.keys()
    ):
        for key in given:
            yield from _paired(declared[key], given[key])
    elif (
        isinstance(declared, tuple | list)
        and isinstance(given, tuple | list)
        and len(declared) == len(given)
    ):
        for pair in zip(declared, given, strict=True):
            yield from _paired(*pair)
    elif not (isinstance(given, int | float | str | None) and given == declared):
        raise _Unfit
