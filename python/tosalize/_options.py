"""The keyword arguments, and their form for the native module."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike

from ._arrays import Arrays, Packed, packed
from ._errors import Error
from ._samples import samples
from ._sources import Source

FilePath = str | os.PathLike[str]


class TargetOptions(TypedDict, total=False):
    """The keyword arguments of `verify`. Each is like the flag with its name."""

    profiles: Sequence[str]
    extensions: Sequence[str]
    level: Literal["8k", "none"]
    target: Literal["ethos-u55", "ethos-u65", "ethos-u85"] | None


class Options(TargetOptions, total=False):
    """The keyword arguments for a model. Each is like the flag with its name."""

    dims: Mapping[str, int]
    shapes: Mapping[str, Sequence[int]]
    bind: Arrays
    outputs: Sequence[str]
    input_nodes: Sequence[str] | Mapping[str, str | None]
    kv_cache: int | None
    kv_cache_variables: bool
    pad_outputs: bool
    weights: FilePath | None
    signature: str | None
    dynamic: bool
    optimize: bool
    io_layout: Literal["source", "nhwc", "channels-last"]
    quantized_io: bool
    quantize: Literal["int8", "int16"] | None
    calibration: FilePath | Arrays | ArrayLike | Iterable[Any] | None
    feedback: Mapping[str, str]
    dump_passes: FilePath | None


@contextmanager
def settings(source: Source, options: Options, examples: Arrays) -> Iterator[dict[str, object]]:
    """What the caller's samples raise comes out as itself, as does Ctrl-C within an engine."""
    refuse_unknown(options, Options)
    given: Any = options.get("calibration")
    raised = list[BaseException]()

    def packed_samples() -> Iterator[Packed]:
        try:
            yield from map(packed, samples(given, source))
        except (Exception, KeyboardInterrupt) as error:
            raised.append(error)
            raise

    calibration = (
        given if given is None or isinstance(given, str | os.PathLike) else packed_samples()
    )
    try:
        yield _plain_settings(options) | {
            "calibration": calibration,
            "examples": packed(examples),
            # A SavedModel's has been chosen by now.
            "signature": options.get("signature") if source.exported is None else None,
        }
    except Error:
        if raised:
            raise raised[0] from None
        raise
    finally:
        for engine in source.engines:
            if engine.interruption is not None:
                raise engine.interruption


def refuse_unknown(options: Mapping[str, object], known: Any) -> None:
    if unknown := sorted(options.keys() - known.__optional_keys__):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")


def target_settings(options: TargetOptions) -> dict[str, object]:
    return {
        "profiles": options.get("profiles", []),
        "extensions": options.get("extensions"),
        "target": options.get("target"),
        "level": options.get("level", "8k"),
    }


def _typed_names(names: Sequence[str] | Mapping[str, str | None]) -> list[tuple[str, str | None]]:
    if isinstance(names, str):
        raise TypeError("input_nodes= takes a list of names, not one name")
    return list((names if isinstance(names, Mapping) else dict.fromkeys(names)).items())


def _plain_settings(options: Options) -> dict[str, object]:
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
        "dynamic": options.get("dynamic", False),
        "optimize": options.get("optimize", True),
        "io_layout": options.get("io_layout", "source"),
        "quantized_io": options.get("quantized_io", False),
        "quantize": options.get("quantize"),
        "feedback": dict(options.get("feedback", {})),
        "dump_passes": options.get("dump_passes"),
        "target": target_settings(options),
    }
