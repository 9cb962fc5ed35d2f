"""Exports PyTorch models to ONNX, through torch.export."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Named, as_array
from ._engines import Engine, Request
from ._errors import refusal
from ._exported import Exported, distinct, output_name, refusing, required

# Protobuf's limit on a message.
_MOST_BYTES = 2**31 - 1

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def is_model(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def load(path: Path) -> object:
    torch = required("torch", "torch")
    with refusing("invalid", f"{path}: PyTorch cannot load it", "write it with torch.export.save"):
        return torch.export.load(path)


def export(model: Any, example: object) -> Exported:
    torch, notes = required("torch", "torch"), []
    required("onnxscript", "torch")
    if isinstance(model, torch.export.ExportedProgram):
        arguments = model.example_inputs if example is None else _arguments(example)
        program, module = model, model.module()
    else:
        if any(part.training for part in model.modules()):
            notes.append("the module is in training mode, and was exported as if after eval()")
        arguments = None if example is None else _arguments(example)
        program, module = _program_of(model, arguments), model
    if arguments is None:
        raise refusal(
            "argument", "the program has no example inputs", "give some with example_inputs="
        )

    trees = torch.utils._pytree
    names = program.graph_signature.user_inputs
    leaves = trees.tree_leaves(_in_order_of(program, arguments))
    if len(leaves) != len(names):
        message = f"the program takes {len(names)} inputs, and the example has {len(leaves)}"
        raise refusal("argument", message, "give the arguments of one call")
    tensors = {
        name: leaf for name, leaf in zip(names, leaves, strict=True) if torch.is_tensor(leaf)
    }
    outputs = distinct(_output_names(program), set(tensors))
    run = partial(_run, module, _in_order_of(program, arguments), names, outputs)
    examples = {name: as_array(tensor) for name, tensor in tensors.items()}
    live = Engine("PyTorch", "ONNX", "torch", run)
    return Exported(_as_onnx(program, outputs), live, list(tensors), examples, notes)


def _arguments(example: object) -> Arguments:
    """A tuple or a list has the positional arguments, and a mapping the keyword ones."""
    torch = sys.modules["torch"]
    given = dict(example) if isinstance(example, Mapping) else example
    given = torch.utils._pytree.tree_map_only(
        np.ndarray, lambda x: torch.from_numpy(x.copy()), given
    )
    if isinstance(given, dict):
        return (), given
    return (tuple(given) if isinstance(given, tuple | list) else (given,)), {}


def _in_order_of(program: Any, arguments: Arguments) -> Arguments:
    """The arguments as the program was traced with them, if they are given by name."""
    positional, keywords = arguments
    nested = sys.modules["torch"].utils._pytree.tree_unflatten(
        program.graph_signature.user_inputs, program.call_spec.in_spec
    )
    moved = [
        name for name in nested[0][len(positional) :] if isinstance(name, str) and name in keywords
    ]
    ordered = {name: keywords[name] for name in nested[1] if name in keywords}
    return (*positional, *(keywords[name] for name in moved)), ordered


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Puts every part into eval mode, and afterwards back. A program's module has no modes."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        if not isinstance(module, sys.modules["torch"].fx.GraphModule):
            module.eval()
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def _program_of(module: Any, arguments: Arguments | None) -> Any:
    torch = sys.modules["torch"]
    if arguments is None:
        remedy = (
            "give the arguments of one call, as in legalize(model, torch.randn(1, 3, 224, 224))"
        )
        raise refusal(
            "argument", "a PyTorch module is exported by running it on an example", remedy
        )
    if isinstance(module, torch.jit.ScriptModule):
        remedy = "give the module that it was made from, or its export to ONNX"
        raise refusal("unsupported", "torch.export does not take TorchScript", remedy)
    remedy = "check that the module runs on the example, and write a branch on data with torch.cond"
    with (
        refusing("unsupported", "torch.export cannot trace the module", remedy),
        _evaluating(module),
    ):
        return torch.export.export(module, *arguments)


def _output_names(program: Any) -> list[str]:
    trees, results = sys.modules["torch"].utils._pytree, program.graph_signature.user_outputs
    nested = trees.tree_unflatten(range(len(results)), program.call_spec.out_spec)
    names = []
    for path, index in trees.tree_leaves_with_path(nested):
        if isinstance(results[index], str):
            names.append(output_name(tuple(_key_of(step) for step in path)))
        elif results[index] is not None:
            raise refusal(
                "unsupported",
                f"the model returns {results[index]!r}, which is no tensor",
                "return only tensors",
            )
    return names


def _key_of(step: object) -> object:
    """Of a step into a mapping, a sequence or a named tuple."""
    return next(getattr(step, name) for name in ("key", "idx", "name") if hasattr(step, name))


def _as_onnx(program: Any, outputs: list[str]) -> bytes:
    torch = sys.modules["torch"]
    size = sum(tensor.nbytes for tensor in program.state_dict.values())
    if size > _MOST_BYTES:
        remedy = 'write it with torch.onnx.export(model, example, "model.onnx"), and give that file'
        raise refusal(
            "limit", "the weights take over 2 GiB, which one ONNX message cannot hold", remedy
        )
    with refusing(
        "unsupported", "torch.onnx.export fails on the model", "replace the operator that it names"
    ):
        exported = torch.onnx.export(program, output_names=outputs, verbose=False)
    # The exporter drops such writes, so only the first run would be right.
    if changed := exported.exported_program.graph_signature.buffers_to_mutate.values():
        message = f"the model changes its buffer {next(iter(changed))!r} when it runs"
        raise refusal(
            "unsupported",
            message,
            "export it in eval mode, and make any state an argument and a result",
        )
    return bytes(exported.model_proto.SerializeToString())


def _run(
    module: Any,
    arguments: Arguments,
    names: tuple[object, ...],
    outputs: list[str],
    request: Request,
) -> Named:
    torch = sys.modules["torch"]
    leaves, structure = torch.utils._pytree.tree_flatten(arguments)
    for index, (name, leaf) in enumerate(zip(names, leaves, strict=True)):
        # An input that the graph does not read keeps the example's value.
        if torch.is_tensor(leaf) and isinstance(name, str) and name in request.inputs:
            array = request.inputs[name]
            bits = torch.from_numpy(array.view(np.int16) if leaf.dtype == torch.bfloat16 else array)
            leaves[index] = bits.view(leaf.dtype).to(leaf.device)
    positional, keywords = structure.unflatten(leaves)
    with _evaluating(module), torch.no_grad():
        results = torch.utils._pytree.tree_leaves(module(*positional, **keywords))
    return dict(zip(outputs, map(as_array, filter(torch.is_tensor, results)), strict=True))
