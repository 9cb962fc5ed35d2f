"""Brings the arrays that a caller has into the form of a graph's inputs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ._arrays import Arrays, unstacked
from ._errors import ArgumentError, refusal
from ._sources import Source


def by_input(arguments: Any, source: Source) -> Arrays:
    """A live model takes them in any form that it can be called with, and a file as a dict."""
    if source.exported is not None:
        return source.exported.parameters.arrays_in(arguments)
    if not isinstance(arguments, Mapping):
        raise TypeError(f"a {type(arguments).__name__} is not a dict of arrays by name")
    return arguments


def samples(calibration: Any, source: Source) -> Iterator[Arrays]:
    # TensorFlow Lite's converter takes a function that yields them.
    if callable(calibration) and not isinstance(calibration, Iterable):
        calibration = calibration()
    if (
        _is_one_call(calibration, source)
        or isinstance(calibration, Mapping)
        or hasattr(calibration, "shape")
    ):
        yield from unstacked(without_labels(calibration, source))
    else:
        yield from (without_labels(sample, source) for sample in calibration)


def _is_one_call(calibration: Any, source: Source) -> bool:
    """Whether it is a tuple of arguments and perhaps labels, and not one of samples."""
    input_count = 1 if source.exported is None else len(source.exported.parameters.input_names)
    if not isinstance(calibration, tuple) or not 0 < len(calibration) <= input_count + 1:
        return False

    def kind(x: Any) -> object:
        return (x.dtype, tuple(x.shape[1:])) if hasattr(x, "shape") else type(x)

    has_arrays = input_count > 1 and hasattr(calibration[0], "shape")
    if len(calibration) > 1 and len(set(map(kind, calibration))) == 1 and not has_arrays:
        message = "calibration=: what follows the tuple's first item may be labels or more samples"
        raise refusal("argument", message, "give samples as a list, and leave such labels out")
    return True


def without_labels(sample: Any, source: Source) -> Arrays:
    """Labels may follow the arguments in a tuple, or have keys of their own in a dict."""
    if source.exported is None:
        first = sample[0] if isinstance(sample, tuple | list) and sample else sample
        # The native module gives an array without a name to a model's only input.
        return {"": first} if hasattr(first, "shape") else by_input(first, source)
    readings = [sample]
    if isinstance(sample, tuple | list) and len(sample) > 1:
        readings += [sample[:-1], sample[0]]
    elif isinstance(sample, Mapping):
        names = source.exported.parameters.input_names
        readings += [{name: sample[name] for name in names if name in sample}]
    for reading in readings:
        with suppress(ArgumentError):
            if arrays := by_input(reading, source):
                return arrays
    return by_input(sample, source)
