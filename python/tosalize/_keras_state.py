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
    """Takes back the tensors of a trace, which are of no use outside it, and what calls count."""
    tf = sys.modules["tensorflow"]
    before = {id(layer): dict(vars(layer)) for layer in model._flatten_layers()}
    try:
        yield
    finally:
        model._clear_losses()
        for layer in model._flatten_layers():
            saved = before.get(id(layer), {})
            for name, value in list(vars(layer).items()):
                parts = value if isinstance(value, tuple | list) else [value]
                # What building a layer sets has to stay.
                is_count = saved.get("built") and name in saved and type(value) in (int, float)
                if is_count or any(map(tf.is_symbolic_tensor, parts)):
                    vars(layer)[name] = saved.get(name)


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
