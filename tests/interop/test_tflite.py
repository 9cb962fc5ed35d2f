"""TFLite files beside LiteRT itself: the recorded cases with other numbers, and more of them."""

import importlib
import json
import re
from functools import cache

import numpy as np
import pytest
from recorded import data
from recorded.tflite import control_flow, operands, recorder, recurrent
from recorded.tflite.recorder import Model, codes, op, over_ten_runs, quantized, result, schema
from toolchain import assert_close, check_legal, compile_with_vela, run_in_reference_model

PARTS = range(4)
# What the U55 lacks, as docs/quantization.md lists it.
LACKING = r"the Ethos-U55 does not have it"


@cache
def cases(family, *rows, seed=1):
    data.restart(seed)
    return list(importlib.import_module(f"recorded.tflite.{family}").cases(*rows))


def saved(tosalize, case):
    path = tosalize.folder / "model.tflite"
    path.write_bytes(case.model)
    return path


def assert_within_notes(found, case, notes):
    """Integers must be equal, unless a note gives a bound."""
    bounds = re.findall(r"the result may be (one|\d+) step", notes)
    steps = max((1 if bound == "one" else int(bound) for bound in bounds), default=0)
    for name, expected in case.outputs.items():
        if expected.dtype.kind in "fb":
            assert_close({name: found[name]}, {name: expected}, atol=1e-5)
            continue
        # Its table is made with the C library's erfc and tanh, which differ between machines.
        if case.name == "GELU" and expected.dtype == np.int16:
            steps = 1
        have = found[name].astype(expected.dtype).astype(np.int64)
        assert have.shape == expected.shape, case.name
        assert np.abs(have - expected).max() <= steps, case.name


@pytest.mark.parametrize("seed", [2, 3, 4])
@pytest.mark.parametrize("family", ["quantized", "recurrent"])
def test_many_elements_have_the_bits_of_litert(tosalize, family, seed):
    for case in cases(family, 256, seed=seed):
        np.savez(tosalize.folder / "x.npz", **case.inputs)
        done = tosalize("run", saved(tosalize, case), "--inputs", "x.npz", "-o", "y.npz")
        assert_within_notes(np.load(tosalize.folder / "y.npz"), case, done.stderr)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("family", ["quantized", "recurrent", "network", "detection"])
def test_arm_agrees(tosalize, family, part):
    for case in cases(family)[part :: len(PARTS)]:
        done = tosalize("legalize", saved(tosalize, case), "-o", "model.tosa")
        graph = tosalize.folder / "model.tosa"
        check_legal(graph)
        assert_within_notes(run_in_reference_model(graph, case.inputs), case, done.stderr)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("npu", ["ethos-u55", "ethos-u85"])
def test_an_npu_takes_each_quantized_operator(tosalize, npu, part):
    refused = set()
    for case in cases("quantized", 4)[part :: len(PARTS)]:
        if any(x.dtype.kind == "f" for x in (case.inputs | case.outputs).values()):
            continue
        flags = ("--target", npu, "-o", "model.tosa")
        done = tosalize("legalize", saved(tosalize, case), *flags, check=False)
        if npu == "ethos-u55" and LACKING in done.stderr:
            refused.add(case.name)
            continue
        assert done.returncode == 0, done.stderr
        graph = tosalize.folder / "model.tosa"
        assert_within_notes(run_in_reference_model(graph, case.inputs), case, done.stderr)
        compile_with_vela(graph, npu)
    comparisons = {"EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL"}
    assert refused <= comparisons | {"BATCH_MATMUL", "REDUCE_PROD", "RESIZE_BILINEAR"}


def streaming_models():
    data.restart()
    x, initial = (quantized(codes(np.int8, rows, 2), 0.1, -7) for rows in [1, 3])
    sequence = operands.activations(np.int8, 1, 3, recurrent.INPUTS)
    lstm = recurrent.integer_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence)
    models = [control_flow.history(x, initial), recurrent.integer_svdf(1), lstm]
    return [over_ten_runs(case) for case in models]


@pytest.mark.parametrize("index", range(3))
def test_without_variables_the_caller_carries_the_state(tosalize, index):
    case = streaming_models()[index]
    flags = ("--profile", "pro-int", "--extension", "int16", "--extension", "doubleround")
    notes = tosalize("legalize", saved(tosalize, case), *flags, "-o", "model.tosa").stderr
    graph = tosalize.folder / "model.tosa"
    ports = json.loads(tosalize("inspect", graph, "--json").stdout)["inputs"]
    names = [port["name"] for port in ports if port["name"] not in case.inputs]
    state = {}
    for port in ports[len(case.inputs) :]:
        first = re.search(rf'give all (-?\d+) [^\n]*"{port["name"]}_next"', notes)
        dtype = {"i8": np.int8, "i16": np.int16}[port["dtype"]]
        state[port["name"]] = np.full(port["shape"], first[1] if first else 0).astype(dtype)
    constants = run_in_reference_model(graph, case.inputs | state)
    state = {name: constants.get(f"{name}_initial", state[name]) for name in names}
    assert state
    for inputs, expected in [(case.inputs, case.outputs), *case.later_runs]:
        found = run_in_reference_model(graph, inputs | state)
        assert_close({name: found[name] for name in expected}, expected)
        state = {name: found[f"{name}_next"] for name in names}


@pytest.mark.parametrize("npu", ["ethos-u55", "ethos-u85"])
def test_vela_takes_the_variables(tosalize, npu):
    for case in streaming_models():
        graph = tosalize.legalize(saved(tosalize, case), "model.tosa", "--target", npu)
        compile_with_vela(graph, npu)


def test_without_double_rounding_a_note_gives_the_bound(tosalize):
    data.restart()
    case = op("QUANTIZE", quantized(codes(np.int8, 256), 1), to=result(np.int8, 8))
    done = tosalize("legalize", saved(tosalize, case), "--profile", "pro-int", "-o", "model.tosa")
    assert re.search('"t1".*one step.*doubleround|one step.*doubleround.*"t1"', done.stderr)
    found = run_in_reference_model(tosalize.folder / "model.tosa", case.inputs)
    assert np.abs(found["t1"] - case.outputs["t1"]).max() == 1


def with_signatures():
    model = Model()
    model.main.returns(model.main.op("NEG", data.floats(1, 3)))
    model.function(lambda graph, x: [graph.op("ABS", x)], data.floats(1, 3))
    model.file.subgraphs[0].tensors[0].shapeSignature = [-1, 3]
    for index, name in enumerate(["negate", "size"]):
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = name, index
        signature.inputs, signature.outputs = [schema.TensorMapT()], [schema.TensorMapT()]
        signature.inputs[0].name = "x"
        signature.outputs[0].name, signature.outputs[0].tensorIndex = f"{name}d", 1
        model.file.signatureDefs.append(signature)
    return recorder.Case("", model.serialized())


def test_a_signature_chooses_the_graph_and_names_its_ports(tosalize):
    model, x = saved(tosalize, with_signatures()), data.floats(1, 3)
    assert_close(tosalize.run(model, {"x": x}), {"negated": -x})
    assert_close(tosalize.run(model, {"x": x}, "--signature", "size"), {"sized": abs(x)})
    refusal = tosalize("legalize", model, "--signature", "other", check=False).stderr
    assert '"negate", "size"' in refusal


def test_an_open_size_has_its_default_unless_it_is_kept(tosalize):
    model, x = saved(tosalize, with_signatures()), data.floats(5, 3)

    def shape(*flags):
        graph = tosalize.legalize(model, "model.tosa", *flags)
        return json.loads(tosalize("inspect", graph, "--json").stdout)["inputs"][0]["shape"]

    assert shape() == [1, 3]
    assert shape("--shape", "x=4x3") == [4, 3]
    assert isinstance(shape("--dynamic")[0], str)
    assert_close(tosalize.run(tosalize.folder / "model.tosa", {"x": x}), {"negated": -x})


def test_buffers_may_follow_the_flatbuffer_and_an_archive_may_follow_them(tosalize):
    model, x, addend = Model(), data.floats(3), data.floats(3)
    model.main.returns(model.main.op("ADD", x, recorder.constant(addend)))
    buffer = model.file.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 1001, addend.nbytes
    contents = model.serialized().ljust(1001, b"\0") + addend.tobytes()
    path = saved(tosalize, recorder.Case("", contents + b"PK\5\6" + bytes(18)))
    assert_close(tosalize.run(path, {"t0": x}), {"t2": x + addend})
    path.write_bytes(contents[:-1])
    assert "cut off" in tosalize("legalize", path, check=False).stderr


def test_the_ports_show_their_scales_and_check_compares(tosalize):
    data.restart()
    case = op("RELU", quantized(codes(np.uint8, 4), 0.5, 100), to=result(np.uint8, 0.25, 3))
    model = saved(tosalize, case)
    assert json.loads(tosalize("inspect", model, "--json").stdout)["quantization"] == [
        {"name": "t0", "dtype": "u8", "scale": 0.5, "zero_point": 100},
        {"name": "t1", "dtype": "u8", "scale": 0.25, "zero_point": 3},
    ]
    np.savez(tosalize.folder / "x.npz", **case.inputs)
    for change, status in [(0, 0), (1, 1)]:
        np.savez(tosalize.folder / "y.npz", t1=case.outputs["t1"] ^ change)
        flags = ("--inputs", "x.npz", "--expected", "y.npz")
        assert tosalize("check", model, *flags, check=False).returncode == status


def test_a_variable_that_another_signature_assigns_stays_one(tosalize):
    def assign(graph, x):
        graph.many("ASSIGN_VARIABLE", [control_flow.handle(graph, "v"), x], [])
        return [x]

    model, x = Model(), data.floats(2)
    value = model.main.op("READ_VARIABLE", control_flow.handle(model.main, "v"), to=result("f4"))
    model.main.returns(model.main.op("ADD", x, value))
    model.function(assign, x)
    path = saved(tosalize, recorder.Case("", model.serialized()))
    assert "another signature" in tosalize("legalize", path).stderr
    found = tosalize.run(path, {"t2": x, "v": data.f32(3)}, "--profile", "pro-fp")
    assert_close(found, {"t3": x + 3, "v_next": data.f32(3)})


def test_a_variable_that_is_used_before_its_first_value_is_refused(tosalize):
    data.restart()
    case = control_flow.history(data.floats(1, 2), data.floats(3, 2))
    model = Model()
    model.file = schema.ModelT.InitFromPackedBuf(case.model, 0)
    operators = model.file.subgraphs[0].operators
    operators.append(operators.pop(0))
    path = saved(tosalize, recorder.Case("", model.serialized()))
    assert "before CALL_ONCE" in tosalize("legalize", path, check=False).stderr


def test_a_float_state_is_quantized_and_carried(tosalize):
    data.restart()
    case = over_ten_runs(control_flow.history(data.floats(1, 2), data.floats(3, 2)))
    runs = [(case.inputs, case.outputs), *case.later_runs]
    np.savez(
        tosalize.folder / "samples.npz", **{name: data.floats(40, 1, 2) for name in case.inputs}
    )
    flags = ("--quantize", "int16", "--calibration", "samples.npz")
    graph = tosalize.legalize(saved(tosalize, case), "model.tosa", *flags, "--target", "ethos-u55")
    compile_with_vela(graph, "ethos-u55")
    for name, side in [("x.npz", 0), ("y.npz", 1)]:
        np.savez(
            tosalize.folder / name,
            **{key: [run[side][key] for run in runs] for key in runs[0][side]},
        )
    files = ("--inputs", "x.npz", "--expected", "y.npz")
    tosalize("check", "model.tflite", *flags, "--target", "ethos-u55", *files, "--min-snr", 60)
