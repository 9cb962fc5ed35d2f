"""Exports PyTorch models to ONNX, through torch.export."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Named, as_array
from ._engines import Engine
from ._errors import refusal
from ._exported import Exported, distinct, output_name, refusing, required
from ._parameters import Input, Parameters

# Protobuf's limit on a message.
_MOST_BYTES = 2**31 - 1
_STATE_REMEDY = "export it in eval mode, and make any state an argument and a result"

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
    is_program = isinstance(model, torch.export.ExportedProgram)
    if is_program:
        program, module = model, model.module()
    else:
        # torch.compile wraps a module in one whose arguments have no names.
        module = getattr(model, "_orig_mod", model)
        if any(part.training for part in module.modules()):
            notes.append("the module is in training mode, and was exported as if after eval()")
        program = _program_of(module, example)

    parameters, examples = _parameters(program)
    if is_program and example is not None:
        examples |= parameters.arrays_in(example)
    outputs = distinct(_output_names(program), set(examples))
    data = _as_onnx(program, parameters.input_names, outputs)

    def run(inputs: Named) -> Named:
        with _evaluating(module), torch.no_grad():
            # An input that the graph does not read keeps the example's value.
            return dict(zip(outputs, _call(module, program, examples | inputs), strict=True))

    if not is_program:
        _refuse_hidden_state(run)
    live = Engine("PyTorch", "ONNX", "torch", lambda request: run(request.inputs), is_live=True)
    return Exported(data, live, parameters, examples, not is_program, notes)


def _arguments(example: object) -> Arguments:
    """A tuple or a list has the positional arguments, and a mapping the keyword ones."""
    torch = sys.modules["torch"]

    # Tracing would take one tensor that is given twice for one input.
    def own_copy(x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return torch.from_numpy(x.astype(x.dtype.newbyteorder("=")))
        return x.detach().clone() if torch.is_tensor(x) else x

    given = torch.utils._pytree.tree_map(
        own_copy, dict(example) if isinstance(example, Mapping) else example
    )
    if isinstance(given, dict):
        return (), given
    return (tuple(given) if isinstance(given, tuple | list) else (given,)), {}


def _parameters(program: Any) -> tuple[Parameters, Named]:
    """With the program's own example, in the order of its inputs."""
    torch = sys.modules["torch"]
    if program.example_inputs is None:
        raise refusal("invalid", "the program has lost its example inputs", "export it again")
    trees, (positional, keywords) = torch.utils._pytree, program.example_inputs
    names = program.module_call_graph[0].signature.forward_arg_names[: len(positional)]
    leaves, structure = trees.tree_flatten_with_path(
        dict(zip(names, positional, strict=True)) | keywords
    )
    tensors = {index: leaf for index, (_, leaf) in enumerate(leaves) if torch.is_tensor(leaf)}
    if len(set(map(id, tensors.values()))) < len(tensors):
        message = (
            "the program was traced with one tensor for two inputs, and reads only one of them"
        )
        raise refusal("invalid", message, "export it with a tensor for each")
    wanted = ["_".join(str(_key_of(step)) for step in leaves[index][0]) for index in tensors]
    inputs = dict(zip(tensors, distinct(wanted, set()), strict=True))
    declared = [
        Input(inputs[index]) if index in inputs else leaf for index, (_, leaf) in enumerate(leaves)
    ]
    examples = {inputs[index]: as_array(tensor) for index, tensor in tensors.items()}
    return Parameters(structure.unflatten(declared), list(examples)), examples


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Puts every part into eval mode, and afterwards back."""
    modes = [(part, part.training) for part in module.modules()]
    try:
        # The module of an exported program has no modes.
        with suppress(NotImplementedError):
            module.eval()
        yield
    finally:
        for part, was_training in modes:
            part.training = was_training


def _program_of(module: Any, example: object) -> Any:
    torch = sys.modules["torch"]
    if example is None:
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
        return torch.export.export(module, *_arguments(example))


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


def _as_onnx(program: Any, inputs: list[str], outputs: list[str]) -> bytes:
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
        exported = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, verbose=False
        )
    # The exporter drops such writes, so only the first run would be right.
    signature = exported.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise refusal(
            "unsupported", f"the model changes {changed[0]!r} when it runs", _STATE_REMEDY
        )
    return bytes(exported.model_proto.SerializeToString())


def _refuse_hidden_state(run: Callable[[Named], Named]) -> None:
    """Tracing does not see state that a module keeps in plain attributes."""
    with refusing(
        "argument", "the module does not run on the example", "give the arguments of one call"
    ):
        first, second = run({}), run({})
    if any(first[name].tobytes() != second[name].tobytes() for name in first):
        message = (
            "the module gives other results when it is called again, so it has state or is random"
        )
        raise refusal("unsupported", message, _STATE_REMEDY)


def _call(module: Any, program: Any, inputs: Named) -> list[Any]:
    """`inputs` start with those of the program, in order."""
    torch, arrays = sys.modules["torch"], iter(inputs.values())

    def like(example: Any) -> Any:
        array = next(arrays).copy()
        is_raw = array.dtype.kind == "V"
        tensor = (
            torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            if is_raw
            else torch.from_numpy(array)
        )
        return tensor.to(example.device, example.dtype)

    trees = torch.utils._pytree
    positional, keywords = trees.tree_map_only(torch.Tensor, like, program.example_inputs)
    results = trees.tree_leaves(module(*positional, **keywords))
    return [as_array(result).copy() for result in results if torch.is_tensor(result)]
