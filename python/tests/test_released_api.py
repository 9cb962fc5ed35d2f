"""The Python API of version 0.1.0 (commit 4c91766). It may grow, but none of this may change."""

import dataclasses
import inspect
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tosalize

MODEL = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
g (float[n] x, float[n] k) => (float[n] y) { y = Add (x, k) }""")
ONES = np.ones(2, "f4")

SIGNATURES = {
    tosalize.legalize: lambda model: None,
    tosalize.check: lambda model, inputs=None, expected=None, *, seed=0, rtol=None, atol=None: None,
    tosalize.Graph.run: lambda self, inputs, *, reference=False, threads=None: None,
    tosalize.Graph.save: lambda self, path: None,
    tosalize.Graph.to_flatbuffer: lambda self: None,
    tosalize.Graph.to_json: lambda self: None,
    tosalize.Graph.to_mlir: lambda self: None,
    tosalize.CheckReport: lambda max_errors, notes: None,
    tosalize.Port: lambda name, dtype, tosa_dtype, shape, quantization=None: None,
    tosalize.Problem: lambda message, node, operator, remedy: None,
    tosalize.Quantization: lambda scale, zero_point: None,
}
RECORDS = [tosalize.CheckReport, tosalize.Port, tosalize.Problem, tosalize.Quantization]
BASES = {
    "Error": [Exception],
    "ArgumentError": [tosalize.Error, ValueError],
    "FileError": [tosalize.Error, OSError],
    "InvalidModelError": [tosalize.Error],
    "LimitError": [tosalize.Error],
    "MismatchError": [tosalize.Error],
    "NotStaticError": [tosalize.Error],
    "UndefinedResultError": [tosalize.Error],
    "UnsupportedError": [tosalize.Error],
}
EXTENSIONS = [
    *("int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "variable", "controlflow"),
    *("dynamic", "doubleround", "inexactround", "shape"),
]
OPTIONS = {
    "dims": [{"n": 2}],
    "shapes": [{"x": (2,)}, {"x": [2]}],
    "bind": [{"k": ONES}],
    "outputs": [["y"], ("y",)],
    "weights": [None],
    "dynamic": [False, True],
    "optimize": [False, True],
    "io_layout": ["source", "nhwc"],
    "quantized_io": [False],
    "profiles": [["pro-int", "pro-fp"]],
    "extensions": [EXTENSIONS],
    "level": ["8k", "none"],
}


def test_every_name_is_exported():
    others = {"CheckReport", "Graph", "Options", "Port", "Problem", "Quantization"}
    assert {"check", "legalize", *others, *BASES} <= set(tosalize.__all__) <= set(dir(tosalize))
    assert isinstance(tosalize.__version__, str)


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__qualname__)
def test_a_signature_gains_only_optional_parameters(function):
    today = dict(inspect.signature(function).parameters)
    places = list(today)
    for place, old in enumerate(inspect.signature(SIGNATURES[function]).parameters.values()):
        new = today.pop(old.name)
        assert new.kind in (old.kind, new.POSITIONAL_OR_KEYWORD), old.name
        assert old.kind is old.KEYWORD_ONLY or places[place] == old.name
        assert old.default is old.empty or new.default == old.default, old.name
    for added in today.values():
        assert added.kind is added.VAR_KEYWORD or added.default is not added.empty, added.name


@pytest.mark.parametrize("record", RECORDS)
def test_a_record_is_a_hashable_dataclass_with_its_fields(record):
    fields = {name: name for name in inspect.signature(SIGNATURES[record]).parameters}
    assert dataclasses.asdict(record(**fields)).items() >= fields.items()
    assert record(**fields) in {record(**fields)}


@pytest.mark.parametrize("name", BASES)
def test_an_exception_keeps_its_bases(name):
    error = getattr(tosalize, name)("message")
    assert all(isinstance(error, base) for base in BASES[name])
    assert list(error.problems) == []


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_keeps_its_values(name):
    assert name in tosalize.Options.__optional_keys__
    for value in OPTIONS[name]:
        options = {"dims": {"n": 2}, name: value}
        assert tosalize.legalize(MODEL, **options).outputs[0].shape == (2,)
        inputs = {"x": ONES} if name == "bind" else {"x": ONES, "k": ONES}
        report = tosalize.check(MODEL, inputs, {"y": 2 * ONES}, **options)
        assert (report.max_errors, report.notes) == ({"y": 0}, [])


def test_options_keep_their_defaults():
    """A default that changed would give another graph, or refuse one."""
    image = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) {
        p = MaxPool <kernel_shape = [2, 2]> (x)
        y = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 1, 1]> (p)
    }""")
    defaults = {"dynamic": False, "optimize": True, "io_layout": "source", "quantized_io": False}
    assert tosalize.legalize(image).to_json() == tosalize.legalize(image, **defaults).to_json()
    with pytest.raises(tosalize.Error, match=r"(?i)level 8k"):
        tosalize.legalize(MODEL, dims={"n": 1 << 30})


def test_a_graph_keeps_its_attributes():
    graph = tosalize.legalize(MODEL, dynamic=True)
    assert isinstance(graph, tosalize.Graph)
    x, k, y = (tosalize.Port(name, "f32", "f32", ("n",)) for name in "xky")
    assert (graph.inputs, graph.outputs, graph.notes, graph.assumptions) == ([x, k], [y], [], [])
    written = graph.to_flatbuffer(), graph.to_json(), graph.to_mlir()
    assert [type(each) for each in written] == [bytes, str, str]


def test_the_package_runs_as_a_module():
    command = [sys.executable, "-m", "tosalize", "--version"]
    assert subprocess.check_output(command, text=True) == f"tosalize {tosalize.__version__}\n"
