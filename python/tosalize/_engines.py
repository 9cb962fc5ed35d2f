"""The engines that `check` asks for a second opinion, where they are installed."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Named, Packed, Results, packed, unpacked


@dataclass(frozen=True)
class Request:
    inputs: Named
    names: tuple[str, ...]
    """Outputs, or tensors inside the model."""
    signature: str | None


@dataclass
class Engine:
    name: str
    format: str
    """The front end whose models it reads."""
    package: str
    run: Callable[[Request], Named]
    is_live: bool = False
    """Whether it is the model that was exported."""
    interruption: KeyboardInterrupt | None = None

    def answer(
        self, format: str, signature: str | None, inputs: Results, names: list[str]
    ) -> Packed | None:
        """Called by the native module, which takes any exception for the engine's failure."""
        if format != self.format or not (sys.modules.get(self.package) or find_spec(self.package)):
            return None
        try:
            return packed(self.run(Request(unpacked(inputs), tuple(names), signature)))
        except KeyboardInterrupt as interruption:
            self.interruption = interruption
            raise


def installed_engines(model: Path | bytes) -> list[Engine]:
    session = cache(partial(_onnx_session, model))
    return [
        Engine("onnxruntime", "ONNX", "onnxruntime", partial(_onnxruntime, session)),
        Engine("LiteRT", "TFLite", "ai_edge_litert", partial(_litert, model)),
        Engine("TensorFlow", "TensorFlow", "tensorflow", partial(_tensorflow, model)),
    ]


def _contents(model: Path | bytes) -> bytes:
    return model if isinstance(model, bytes) else model.read_bytes()


def _onnx_session(model: Path | bytes, more_outputs: tuple[str, ...]) -> Any:
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    # Its fused operators round otherwise than the model says.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if more_outputs:
        onnx = import_module("onnx")
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in more_outputs)
        model = proto.SerializeToString()
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _onnxruntime(session_with: Callable[[tuple[str, ...]], Any], request: Request) -> Named:
    outputs = {output.name for output in session_with(()).get_outputs()}
    session = session_with(tuple(name for name in request.names if name not in outputs))
    taken = {port.name for port in session.get_inputs() + session.get_overridable_initializers()}
    feed = {name: array for name, array in request.inputs.items() if name in taken}
    return dict(zip(request.names, session.run(request.names, feed), strict=True))


def _litert(model: Path | bytes, request: Request) -> Named:
    """With its reference kernels, whose integers are the ones that tosalize gives."""
    library = import_module("ai_edge_litert.interpreter")
    interpreter = library.Interpreter(
        model_content=_contents(model),
        experimental_op_resolver_type=library.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    signatures = {
        name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()
    }
    first = next((name for name, runner in signatures.items() if runner._subgraph_index == 0), None)
    chosen = request.signature or first
    if chosen is None:
        subgraph, found = 0, _invoke_without_signature(interpreter, request.inputs)
    else:
        runner = signatures[chosen]
        feed = {name: request.inputs[name] for name in runner.get_input_details()}
        subgraph, found = runner._subgraph_index, runner(**feed)
    inner = {
        _litert_name(tensor): tensor["index"] for tensor in interpreter.get_tensor_details(subgraph)
    }
    return {
        name: found[name] if name in found else interpreter.get_tensor(inner[name], subgraph)
        for name in request.names
    }


def _litert_name(tensor: dict[str, Any]) -> str:
    return str(tensor["name"] or f"tensor{tensor['index']}")


def _invoke_without_signature(interpreter: Any, inputs: Named) -> Named:
    arrays = {port["index"]: inputs[_litert_name(port)] for port in interpreter.get_input_details()}
    for index, array in arrays.items():
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in arrays.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return {
        _litert_name(port): interpreter.get_tensor(port["index"])
        for port in interpreter.get_output_details()
    }


def _tensorflow(model: Path | bytes, request: Request) -> Named:
    tf = import_module("tensorflow").compat.v1
    definition, contents = tf.GraphDef(), _contents(model)
    if contents.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
        import_module("google.protobuf.json_format").ParseDict(json.loads(contents), definition)
    else:
        definition.ParseFromString(contents)

    def tensor(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    nodes = {node.name for node in definition.node}
    feed = {tensor(name): x for name, x in request.inputs.items() if name in nodes}
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(definition, name="")
        values = session.run([tensor(name) for name in request.names], feed)
    return dict(zip(request.names, map(np.asarray, values), strict=True))
