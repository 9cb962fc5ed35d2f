"""Finds what a Keras model keeps in plain attributes, and leaves those as they were."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._errors import refusal
from ._exported import refusing
from ._freezing import nodes_of

_REMEDY = "make any state an argument and a result"


@contextmanager
def restoring(model: Any) -> Iterator[None]:
    """Takes back the tensors of a trace, which are of no use outside it, and what its calls set."""
    is_symbolic = sys.modules["tensorflow"].is_symbolic_tensor
    before = {id(layer): dict(vars(layer)) for layer in model._flatten_layers()}
    values = [value for saved in before.values() for value in saved.values()]
    lengths = [(value, len(value)) for value in values if isinstance(value, list)]
    try:
        yield
    finally:
        for items, length in lengths:
            if any(map(is_symbolic, items[length:])):
                del items[length:]
        for layer in model._flatten_layers():
            saved, attributes = before.get(id(layer), {}), vars(layer)
            for name, value in list(attributes.items()):
                # What Keras keeps for itself has to stay, and so does what building a layer sets.
                is_from_call = saved.get("built") and not name.startswith("_")
                parts = value if isinstance(value, tuple | list) else [value]
                if is_from_call or any(map(is_symbolic, parts)):
                    del attributes[name]
                    attributes.update({name: saved[name]} if name in saved else {})
        model._clear_losses()


def refuse_state(function: Any, trace: Callable[[], Any]) -> None:
    """With state, a second trace reads a tensor of the first, or has other constants."""
    message = "the model has state or is random, since a second call computes something else"
    with refusing("unsupported", message, _REMEDY):
        second = trace()
    reads_first = any(map(sys.modules["tensorflow"].is_symbolic_tensor, second.captured_inputs))
    if reads_first or _operations(function) != _operations(second):
        raise refusal("unsupported", message, _REMEDY)


def _operations(function: Any) -> Counter[tuple[str, bytes]]:
    """With the values of constants, and without names, which each trace numbers anew."""
    return Counter(
        (node.op, node.attr["value"].SerializeToString() if node.op == "Const" else b"")
        for node in nodes_of(function)
    )
