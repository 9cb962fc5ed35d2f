"""Exports PyTorch models to ONNX, through torch.export."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Named, as_array
from ._engines import Engine, Request
from ._errors import refusal
from ._exported import Exported, distinct, output_name, refusing, required
from ._parameters import Input, Parameters
from ._torch_sizes import SizeGuards
from ._torch_state import STATE_REMEDY, refuse_state, restoring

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
    torch = required("torch", "torch")
    required("onnxscript", "torch")
    _refuse_weights([*model.parameters(), *model.buffers()])
    if isinstance(model, torch.export.ExportedProgram):
        exported = _exported(model, model.module())
        if example is not None:
            exported.examples |= exported.parameters.arrays_in(example)
        exported.size_guards = SizeGuards(model, exported.examples)
        return exported

    # torch.compile wraps a module in one whose arguments have no names.
    has_hooks = model._forward_hooks or model._forward_pre_hooks
    module = model if has_hooks else getattr(model, "_orig_mod", model)
    is_training = any(part.training for part in module.modules())
    with _evaluating(module):
        with restoring(module):
            program = _program_of(module, example)
        exported = _exported(program, module)
        _refuse_unfaithful(module, program, exported.examples)
    exported.has_sizes_of_example = True
    if is_training:
        exported.notes.append("the module is in training mode, and was exported as if after eval()")
    return exported


def _exported(program: Any, module: Any) -> Exported:
    """`module` is what `check` compares with."""
    _refuse_ports(program)
    parameters, examples = _parameters(program)
    outputs = distinct(_output_names(program), set(examples))
    data = _as_onnx(program, parameters.input_names, outputs)

    def run(request: Request) -> Named:
        with _evaluating(module):
            # An input that the graph does not read keeps the example's value.
            results = _call(module, program, examples | request.inputs)
        return dict(zip(outputs, results, strict=True))

    live = Engine("PyTorch", "ONNX", "torch", run, is_live=True)
    return Exported(data, live, parameters, dict(examples), has_sizes_of_example=False)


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
    own = {id(each) for each in [*program.state_dict.values(), *program.constants.values()]}
    if len(set(map(id, tensors.values())) - own) < len(tensors):
        message = (
            "the program was traced with one tensor for two inputs, or for an input and a weight, "
            "and reads only one of them"
        )
        raise refusal("invalid", message, "export it with a tensor for each")
    wanted = ["_".join(str(_key_of(step)) for step in leaves[index][0]) for index in tensors]
    inputs = dict(zip(tensors, distinct(wanted, set()), strict=True))
    declared = [
        Input(inputs[index]) if index in inputs else leaf for index, (_, leaf) in enumerate(leaves)
    ]
    examples = {inputs[index]: as_array(tensor) for index, tensor in tensors.items()}
    return Parameters(structure.unflatten(declared), list(examples)), examples


def _refuse_weights(weights: list[Any]) -> None:
    if any(each.is_meta or sys.modules["torch"].nn.parameter.is_lazy(each) for each in weights):
        remedy = "load them, or call a lazy module once"
        raise refusal("invalid", "the module's parameters have no values yet", remedy)
    if sum(each.nbytes for each in weights) > _MOST_BYTES:
        remedy = 'write it with torch.onnx.export(model, example, "model.onnx"), and give that file'
        raise refusal(
            "limit", "the weights take over 2 GiB, which one ONNX message cannot hold", remedy
        )


def _refuse_ports(program: Any) -> None:
    torch, signature = sys.modules["torch"], program.graph_signature
    for node in program.graph.nodes:
        value = node.meta.get("val")
        if node.name in signature.user_inputs and isinstance(value, torch.SymInt):
            message = f"the argument {node.name!r} is an open int, and no tensor"
            raise refusal("unsupported", message, "give it as a tensor, or export it as fixed")
        is_port = node.name in signature.user_inputs or node.name in signature.user_outputs
        if is_port and torch.is_tensor(value) and (value.is_complex() or value.is_sparse):
            message = "an input or a result is a complex or sparse tensor, which TOSA lacks"
            raise refusal("unsupported", message, "use torch.view_as_real, or to_dense")


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """A module's own `eval` may do more than set a mode, such as merging weights."""
    with restoring(module):
        # The module of an exported program has no modes.
        with suppress(NotImplementedError):
            module.eval()
        yield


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
    with refusing("unsupported", "torch.export cannot trace the module", remedy):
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
    with refusing(
        "unsupported", "torch.onnx.export fails on the model", "replace the operator that it names"
    ):
        exported = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, verbose=False
        )
    # The exporter drops such writes, so only the first run would be right.
    signature = exported.exported_program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise refusal("unsupported", f"the model changes {changed[0]!r} when it runs", STATE_REMEDY)
    # A port may have the name of a weight, or of a value within the graph.
    import_module("onnx_ir.passes.common").NameFixPass()(exported.model)
    return bytes(exported.model_proto.SerializeToString())


def _refuse_unfaithful(module: Any, program: Any, example: Named) -> None:
    """Tracing misses state in plain attributes, and assignments to `.data`."""
    call = partial(_call, module, program)
    with refusing(
        "argument", "the module does not run on the example", "give the arguments of one call"
    ):
        probes = [example]
        # An example of zeros shows little, but a module may reject other numbers.
        with suppress(Exception), restoring(module):
            call(varied := _varied(example))
            probes.append(varied)
        refuse_state(module, call, probes)
        with restoring(module):
            wanted = call(probes[-1])
        with restoring(module):
            found = _call(program.module(), program, probes[-1])
    if not all(map(_is_near, found, wanted)):
        remedy = "look for an assignment to a tensor's .data, which it drops"
        raise refusal(
            "mismatch", "what torch.export traces gives other results than the module", remedy
        )


def _varied(example: Named) -> Named:
    """Integers stay, since they may be indices."""
    random = np.random.default_rng(0)
    return {
        name: np.asarray(x + random.random(x.shape), x.dtype) if x.dtype.kind == "f" else x
        for name, x in example.items()
    }


def _is_near(found: Any, wanted: Any) -> bool:
    """Tracing may choose other kernels. Only f32 and f64 leave room to tell that from a fault."""
    if found.shape != wanted.shape or wanted.dtype not in (np.float32, np.float64):
        return bool(found.shape == wanted.shape)
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return np.allclose(found, wanted, rtol=0, atol=0.01 * size + 1e-6, equal_nan=True)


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
