"""Finds what a PyTorch module keeps from call to call, and leaves the module as it was."""

import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any

import numpy as np

from ._arrays import Named
from ._errors import refusal

STATE_REMEDY = "export it in eval mode, and make any state an argument and a result"


@contextmanager
def restoring(module: Any) -> Iterator[None]:
    """Afterwards the module has the attributes, modes and weights that it has now."""
    values = [value for _, value in _attributes(module)]
    containers = [
        (each, dict(each) if isinstance(each, dict) else list(each))
        for each in values
        if isinstance(each, dict | list | deque)
    ]
    arrays = [
        (each, each.copy())
        for each in values
        if isinstance(each, np.ndarray) and each.flags.writeable
    ]
    tensors = [(each, each.data, each.data.clone()) for each in values if _is_dense(each)]
    try:
        yield
    finally:
        for container, contents in containers:
            if _identities(container) != _identities(contents):
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(contents)
        for array, saved in arrays:
            array[...] = saved
        for tensor, storage, elements in tensors:
            tensor.data = storage
            if not storage.equal(elements):
                storage.copy_(elements)


def refuse_state(module: Any, call: Callable[[Named], list[Any]], inputs: list[Named]) -> None:
    """Tracing sees one call, so neither results nor attributes may depend on an earlier one.

    That allows a cache, and an attribute that is only written.
    """

    def after(*calls: Named) -> dict[str, object]:
        with restoring(module):
            results = [call(each) for each in calls][-1]
            state = {name: _fingerprint(value) for name, value in _attributes(module)}
            return state | {"": [each.tobytes() for each in results]}

    for earlier, last in zip(reversed(inputs), inputs, strict=True):
        alone, second = after(last), after(earlier, last)
        differing = [name for name in alone | second if alone.get(name) != second.get(name)]
        if named := next(filter(None, differing), None):
            message = f"the module's attribute {named!r} depends on earlier calls"
            raise refusal("unsupported", message, STATE_REMEDY)
        if differing:
            message = "the module has state or is random, since a second call gives other results"
            raise refusal("unsupported", message, STATE_REMEDY)


def _attributes(module: Any) -> Iterator[tuple[str, Any]]:
    """Of each submodule, with the containers that hold them and all within those.

    A helper object is searched too, but not those that it holds, which may lead anywhere.
    """
    seen = set[int]()

    def within(name: str, value: Any, is_in_helper: bool = False) -> Iterator[tuple[str, Any]]:
        if not is_in_helper and _is_helper(value):
            value, is_in_helper = vars(value), True
        yield name, value
        if isinstance(value, dict | list | tuple | deque) and id(value) not in seen:
            seen.add(id(value))
            for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                is_registry = isinstance(key, str) and key in ("_buffers", "_parameters")
                path = name if is_registry else f"{name}.{key}".lstrip(".")
                yield from within(path, each, is_in_helper)

    for name, part in module.named_modules():
        yield from within(name, vars(part))


def _is_helper(value: Any) -> bool:
    others = (dict, list, tuple, deque, np.ndarray, ModuleType, sys.modules["torch"].Tensor)
    return hasattr(value, "__dict__") and not callable(value) and not isinstance(value, others)


def _identities(container: Any) -> list[int]:
    values = container.values() if isinstance(container, dict) else ()
    return [id(each) for each in (*container, *values)]


def _is_dense(value: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and value.layout == torch.strided and not (value.is_quantized or value.is_meta)


def _fingerprint(value: Any) -> object:
    if _is_dense(value):
        with suppress(RuntimeError):
            value = value.detach().cpu().flatten().view(sys.modules["torch"].uint8).numpy()
    if isinstance(value, np.ndarray | np.generic):
        return zlib.crc32(value.tobytes())
    return repr(value) if isinstance(value, int | float | str) else type(value)
