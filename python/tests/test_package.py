"""Tests of the installed wheel. They use no file of the checkout."""

import json
import pickle
import subprocess
import sys
import sysconfig
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tosalize

HEADER = '<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]>'
SCALED = onnx.parser.parse_model(f"""{HEADER}
scaled (float[batch, 2] x, int64[batch] n) => (float[batch, 2] y, int64[batch] m)
<float[2] factors = {{2, -1}}> {{
    [scale] product = Mul (x, factors)
    [relu] y = Relu (product)
    [negate] m = Neg (n)
}}""")
INPUTS = {"x": np.array([[1, 2], [-3, -4]], "f4"), "n": np.array([5, -6])}
EXPECTED = {"y": np.array([[2, 0], [0, 4]], "f4"), "m": np.array([-5, 6])}
TWO = {"batch": 2}


@pytest.fixture
def path(tmp_path):
    onnx.save(SCALED, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def assert_expected(outputs):
    assert list(outputs) == list(EXPECTED)
    for name, array in outputs.items():
        np.testing.assert_array_equal(array, EXPECTED[name], strict=True)


def test_a_model_is_a_path_or_bytes_or_a_message(path):
    for model in (path, str(path), path.read_bytes(), SCALED):
        assert_expected(tosalize.legalize(model, dims=TWO).run(INPUTS))


def test_the_graph_outlives_its_file(path):
    graph = tosalize.legalize(path, dims=TWO)
    path.write_bytes(bytes(path.stat().st_size))
    assert_expected(graph.run(INPUTS, reference=True))


def test_saving_gives_what_the_methods_return(tmp_path):
    graph = tosalize.legalize(SCALED, dims=TWO)
    contents = {
        "g.tosa": graph.to_flatbuffer(),
        "g.json": graph.to_json().encode(),
        "g.mlir": graph.to_mlir().encode(),
    }
    for name, content in contents.items():
        graph.save(tmp_path / name)
        assert (tmp_path / name).read_bytes() == content
    assert json.loads(graph.to_json())["regions"][0]["blocks"][0]["inputs"] == ["x", "n"]
    assert tosalize.legalize(tmp_path / "g.tosa").run(INPUTS)["m"].dtype == np.int32


def test_a_dynamic_graph_runs_at_any_size_from_several_threads():
    graph = tosalize.legalize(SCALED, dynamic=True)
    assert graph.outputs[1] == tosalize.Port("m", "i64", "i32", ("batch",))
    assert "64-bit" in graph.notes[0]

    def negated(rows):
        return graph.run({"x": np.ones((rows, 2), "f4"), "n": np.arange(rows)})["m"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negated, range(1, 9))) == [list(range(0, -n, -1)) for n in range(1, 9)]


def test_a_dynamic_graph_tells_what_it_assumes():
    text = "g (float[m] a, float[n] b) => (float[m] y) { y = Add (a, b) }"
    graph = tosalize.legalize(onnx.parser.parse_model(HEADER + text), dynamic=True)
    assert graph.assumptions == ["m == n"]


def test_arrays_may_have_any_order_and_results_are_writable():
    graph = tosalize.legalize(SCALED, dims=TWO)
    with pytest.warns(UserWarning, match="'x' was rounded to f32"):
        outputs = graph.run({"x": np.asfortranarray(INPUTS["x"].astype(">f8")), "n": [5, -6]})
    assert_expected(outputs)
    assert outputs["y"].flags.writeable


def test_options_reach_the_compiler():
    graph = tosalize.legalize(SCALED, shapes={"x": (2, 2)}, bind={"n": INPUTS["n"]}, outputs=["m"])
    assert graph.run({"x": INPUTS["x"]})["m"].tolist() == [-5, 6]
    with pytest.raises(tosalize.UnsupportedError, match="only integers"):
        tosalize.legalize(SCALED, dims=TWO, profiles=["pro-int"])
    with pytest.raises(ValueError, match="no profile"):
        tosalize.legalize(SCALED, dims=TWO, profiles=["int16"])
    with pytest.raises(TypeError, match="'dim'"):
        tosalize.legalize(SCALED, dim=TWO)


def test_each_cause_has_its_exception(tmp_path):
    with pytest.raises(OSError, match=r"absent\.onnx"):
        tosalize.legalize(tmp_path / "absent.onnx")
    with pytest.raises(tosalize.InvalidModelError, match="web page"):
        tosalize.legalize(b"<html></html>")
    with pytest.raises(tosalize.NotStaticError, match=r'add dims={"batch": N}.*dynamic=True'):
        tosalize.legalize(SCALED)
    graph = tosalize.legalize(SCALED, dims=TWO)
    with pytest.raises(tosalize.ArgumentError, match="does not fit"):
        graph.run(INPUTS | {"n": np.array([1 << 40, 0])})
    with pytest.raises(ValueError, match="no tensor"):
        graph.run(INPUTS | {"n": np.array(["a", "b"])})


def test_an_error_names_its_nodes_and_can_cross_processes():
    text = "g (float[1] x) => (float[1] y) { [odd] y = com.example.Fancy (x) }"
    with pytest.raises(tosalize.UnsupportedError) as caught:
        tosalize.legalize(onnx.parser.parse_model(HEADER + text))
    assert [problem.node for problem in pickle.loads(pickle.dumps(caught.value)).problems] == [
        "odd"
    ]


def test_check_raises_on_a_mismatch():
    assert tosalize.check(SCALED, dims=TWO).max_errors == {"y": 0, "m": 0}
    assert "64-bit" in tosalize.check(SCALED, INPUTS, EXPECTED).notes[0]
    with pytest.raises(tosalize.MismatchError, match=r'output "m".*\[1\] is 6'):
        tosalize.check(SCALED, INPUTS, EXPECTED | {"m": np.array([-5, 7])})


def test_the_command_is_installed(path):
    command = [Path(sysconfig.get_path("scripts")) / "tosalize", "legalize", path]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 1
    done = subprocess.run([*command, "--dim", "batch=2"], capture_output=True, check=True)
    assert done.stdout.decode() == tosalize.legalize(path, dims=TWO).to_json()


def test_the_stub_matches_the_native_module():
    command = [sys.executable, "-m", "mypy.stubtest", "tosalize._native"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout


def test_a_target_gives_integer_ports_and_a_header():
    model = onnx.parser.parse_model(f"""{HEADER}
    rectified (float[3] x) => (float[3] y) <float s = {{0.5}}, int8 z = {{1}}> {{
        q = QuantizeLinear (x, s, z)   a = DequantizeLinear (q, s, z)   r = Relu (a)
        p = QuantizeLinear (r, s, z)   y = DequantizeLinear (p, s, z)
    }}""")
    graph = tosalize.legalize(model, target="ethos-u55")
    inputs = {"x": np.array([-9, 0, 7], "i1")}
    np.testing.assert_array_equal(graph.run(inputs)["y"], np.array([1, 1, 7], "i1"), strict=True)
    header = graph.to_c_header("net", inputs)
    assert "#define NET_OUTPUT_0_ZERO_POINT (1)" in header
    assert "1, 1, 7" in header
    with pytest.raises(tosalize.UnsupportedError, match="quantize"):
        tosalize.legalize(SCALED, dims=TWO, target="ethos-u55")


def samples(count, seed):
    random = np.random.default_rng(seed)
    for _ in range(count):
        yield {"x": random.normal(size=(2, 2)).astype("f4"), "n": np.array([5, -6])}


def test_any_iterable_calibrates():
    graph = tosalize.legalize(SCALED, quantize="int8", calibration=samples(40, seed=0))
    np.testing.assert_allclose(graph.run(INPUTS)["y"], EXPECTED["y"], atol=0.05)
    assert 30 < graph.signal_to_noise["y"] < 60
    assert "<svg" in graph.quantization_report()
    options = {"quantize": "int16", "calibration": list(samples(40, seed=0))}
    assert tosalize.check(SCALED, next(samples(1, seed=1)), **options).signal_to_noise["y"] > 60
    with pytest.raises(tosalize.MismatchError, match="min_snr="):
        tosalize.check(SCALED, next(samples(1, seed=1)), min_snr=150, **options)


def test_what_the_samples_raise_comes_out_as_itself():
    def failing():
        yield from samples(3, seed=0)
        raise KeyError("image")

    with pytest.raises(KeyError, match="image"):
        tosalize.legalize(SCALED, quantize="int8", calibration=failing())
    with pytest.raises(TypeError, match="not a dict"):
        tosalize.legalize(SCALED, quantize="int8", calibration=["a.png"])
    with pytest.raises(ValueError, match="calibration="):
        tosalize.legalize(SCALED, quantize="int8")


def test_onnxruntime_gives_the_second_opinion_and_else_tract(monkeypatch):
    assert tosalize.check(SCALED, dims=TWO).compared_with == "onnxruntime"
    assert tosalize.check(SCALED, INPUTS, EXPECTED).compared_with is None
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert tosalize.check(SCALED, dims=TWO).compared_with == "tract-onnx"


def test_onnxruntime_finds_the_node_that_diverges():
    # A sum of three f64 numbers loses the small one in f32.
    model = onnx.parser.parse_model(f"""{HEADER}
    lossy (double[1] x, double[1] big) => (double[1] y) {{
        [raise] raised = Add (x, big)   [lower] lowered = Sub (raised, big)
        [end] y = Abs (lowered)
    }}""")
    with pytest.raises(tosalize.MismatchError, match="diverge from onnxruntime") as caught:
        tosalize.check(model, {"x": np.array([1.0]), "big": np.array([2.0**30])})
    assert [(each.kind, each.node) for each in caught.value.problems][-1] == ("mismatch", "lower")


def test_litert_judges_a_tflite_file():
    report = tosalize.check("tiny_cnn.tflite")
    assert (report.compared_with, report.max_errors) == ("LiteRT", {"output_0": 0})
    assert tosalize.check("tiny_cnn.tflite", target="ethos-u55").compared_with == "LiteRT"


@pytest.mark.parametrize(("name", "extra"), [("m.pt2", "torch"), ("m.keras", "keras")])
def test_a_missing_framework_names_its_extra(tmp_path, monkeypatch, name, extra):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    (tmp_path / name).write_bytes(b"PK")
    with pytest.raises(tosalize.UnsupportedError, match=rf"tosalize\[{extra}\]"):
        tosalize.legalize(tmp_path / name)


def test_inspect_describes_a_model_and_what_stands_in_its_way():
    found = tosalize.inspect(SCALED, tensors=True)
    assert found.inputs[0] == tosalize.TensorInfo(name="x", dtype="f32", shape=("batch", 2))
    assert (found.legalizable, found.open_sizes, found.operators["Relu"]) == (True, ["batch"], 1)
    assert "product" in [tensor.name for tensor in found.tensors]
    text = "g (float[1] x) => (float[1] y) { [odd] y = com.example.Odd (x) }"
    (problem,) = tosalize.inspect(onnx.parser.parse_model(HEADER + text)).problems
    assert (problem.kind, problem.node) == ("unsupported", "odd")


def test_verify_holds_a_graph_or_a_file_to_a_target():
    graph = tosalize.legalize(SCALED, INPUTS)
    assert graph.verify() == tosalize.verify(graph.to_flatbuffer())
    assert graph.verify().legal
    assert "pro-fp" in graph.verify().profiles
    report = tosalize.verify(graph.to_flatbuffer(), profiles=["pro-int"])
    assert (bool(report), report.violations[0].kind) == (False, "unsupported")
    with pytest.raises(TypeError, match="dims"):
        graph.verify(dims=TWO)


def test_bench_times_runs_and_their_steps():
    timing = tosalize.legalize(SCALED, INPUTS).bench(INPUTS, breakdown=True, threads=1)
    assert 0 < timing.min_ms <= timing.median_ms <= timing.max_ms
    assert {step.node for step in timing.steps} >= {"negate"}
    assert tosalize.legalize(SCALED, dims=TWO).bench().steps == []


def test_a_graph_shows_itself(tmp_path):
    model = onnx.parser.parse_model(HEADER + "g (float[1] x) => (float[1] y) { y = Relu (x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "<b>&"
    graph = tosalize.legalize(model, dump_passes=tmp_path / "passes")
    assert "<td>&lt;b&gt;&amp;</td>" in graph._repr_html_()
    assert "<td>CLAMP</td><td>1</td>" in graph._repr_html_()
    assert "clamp" in graph.plan()
    graph.save(tmp_path / "drawing", format="dot")
    assert (tmp_path / "drawing").read_text() == graph.to_dot()
    assert (tmp_path / "passes/00-import.txt").exists()


def test_a_run_does_not_copy_its_input():
    text = "g (float[1000000] x) => (float y) { y = ReduceMax <keepdims = 0> (x) }"
    graph, x = tosalize.legalize(onnx.parser.parse_model(HEADER + text)), np.ones(10**6, "f4")
    tracemalloc.start()
    assert graph.run({"x": x})["y"] == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_changing_an_array_afterwards_changes_no_result_and_no_variable():
    graph = tosalize.legalize(b"""graph(%x "x": f32[2]) {
        %zeros = const [0, 0] : f32[2]
        tosa.variable(%zeros) name="last" var_shape=[2] type="f32"
        %before = tosa.variable_read() name="last" : f32[2]
        tosa.variable_write(%x) name="last"
        return %before "before", %x "same"
    }""")
    x = np.array([1, 2], "f4")
    first = graph.run({"x": x})
    x[:] = 7
    assert first["same"].tolist() == [1, 2]
    first["same"][:] = 9
    assert graph.run({"x": x})["before"].tolist() == [1, 2]


def test_agreeing_with_tract_is_enough_where_onnxruntime_rounds_otherwise():
    text = "g (float16[2] x, float16[2] b) => (float16[2] y) { s = Add (x, b)  y = Sub (s, b) }"
    inputs = {"x": np.array([0.3, 0.7], "f2"), "b": np.full(2, 2048, "f2")}
    report = tosalize.check(onnx.parser.parse_model(HEADER + text), inputs)
    assert report.compared_with == "tract-onnx"
    assert "onnxruntime" in report.notes[-1]


def test_a_file_takes_its_arrays_by_name():
    with pytest.raises(TypeError, match="by name"):
        tosalize.legalize(SCALED, tuple(INPUTS.values()))
    with pytest.raises(TypeError, match="by name"):
        tosalize.legalize(SCALED, INPUTS).run(tuple(INPUTS.values()))
