"""Quantized models become integer-only TOSA with onnxruntime's results, and Vela takes them."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from quantized_cases import (
    EXACT,
    FORMULAS,
    HEADER,
    Samples,
    parse,
    quantized_model,
    run_in_onnxruntime,
)
from toolchain import check_legal, execute, recast, run_in_reference_model


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_operator_fuses_to_integers(tosalize, name, dtype):
    model, inputs = quantized_model(FORMULAS[name], dtype)
    source = tosalize.folder / "model.onnx"
    onnx.save(model, source)
    # A smooth function of more than 8 bits needs the table that interpolates.
    target = ["--profile", "pro-int", *["--extension", "int16"] * (name == "sigmoid_of_a_sum")]
    graph = tosalize.legalize(source, "model.tosa", *target)
    check_legal(graph)

    found = recast(run_in_reference_model(graph, inputs)["y"], np.dtype(dtype))
    np.testing.assert_array_equal(tosalize.run(source, inputs, *target)["y"], found)
    steps = np.abs(found.astype(int) - run_in_onnxruntime(model, inputs))
    assert steps.max() <= (0 if name in EXACT else 1)
    assert np.count_nonzero(steps) <= max(1, 0.03 * steps.size)


def test_what_fixed_point_cannot_hold_stays_in_float_with_a_note(tosalize):
    formula = "s = Mul (a, six) [steep] e = Exp (s) m = Mul (e, b) r = Clip (m, zero, half)"
    model, inputs = quantized_model(formula, np.int8)
    source = tosalize.folder / "model.onnx"
    onnx.save(model, source)

    assert re.search('stay in float.*"steep"', tosalize("legalize", source).stderr)
    refusal = tosalize("legalize", source, "--profile", "pro-int", check=False)
    assert refusal.returncode == 1
    assert '"steep"' in refusal.stderr
    steps = tosalize.run(source, inputs)["y"].astype(int) - run_in_onnxruntime(model, inputs)
    assert np.abs(steps).max() <= 1


def test_the_bias_of_a_dead_channel_does_not_overflow(tosalize):
    formula = "bias = DequantizeLinear <axis = 0> (vast, tiny) r = Conv (a, w_2x4x3x3, bias)"
    model, inputs = quantized_model(formula, np.int8)
    scales = next(tensor for tensor in model.graph.initializer if tensor.name == "sw_2x4x3x3")
    scales.CopyFrom(numpy_helper.from_array(np.array([1e-8, 1e-2], np.float32), scales.name))
    onnx.save(model, tosalize.folder / "model.onnx")

    graph = tosalize.legalize(tosalize.folder / "model.onnx", "model.tosa", "--profile", "pro-int")
    found = run_in_reference_model(graph, inputs)["y"].astype(int)
    assert np.abs(found - run_in_onnxruntime(model, inputs)).max() <= 1


NETWORK = """
    c = Conv <pads = [1, 1, 1, 1]> (image, stem, stem_bias)   h = HardSwish (c)
    d = Conv <group = 8, pads = [1, 1, 1, 1]> (h, depthwise)  e = Relu (d)
    g = GlobalAveragePool (e)   k = Conv (g, excite)   s = Sigmoid (k)   m = Mul (e, s)
    sum = Add (m, h)   p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
    f = Flatten (p)   logits = Gemm <transB = 1> (f, dense, dense_bias)   scores = Softmax (logits)
"""
WEIGHTS = {
    "stem": (8, 3, 3, 3),
    "stem_bias": (8,),
    "depthwise": (8, 1, 3, 3),
    "excite": (8, 8, 1, 1),
    "dense": (10, 128),
    "dense_bias": (10,),
}


@pytest.mark.parametrize(
    ("form", "activations"),
    [(QuantFormat.QDQ, QuantType.QInt8), (QuantFormat.QOperator, QuantType.QUInt8)],
)
def test_a_network_from_the_quantizer_runs_wholly_on_the_npu(tosalize, form, activations):
    random, source = np.random.default_rng(2), tosalize.folder / "quantized.onnx"
    weights = {name: random.normal(0, 0.15, shape).astype("f4") for name, shape in WEIGHTS.items()}
    ports = "(float[1, 3, 8, 8] image) => (float[1, 10] logits, float[1, 10] scores)"
    network = parse(ports, NETWORK, weights)
    images = random.normal(0, 1, (8, 1, 3, 8, 8)).astype(np.float32)
    settings = {"quant_format": form, "activation_type": activations, "per_channel": True}
    quantize_static(network, source, Samples(images), **settings)

    graph = tosalize.legalize(source, "model.tosa", "--quantized-io", "--profile", "pro-int")
    report = execute("vela", graph, "--accelerator-config", "ethos-u85-256", cwd=tosalize.folder)
    assert "CPU operators = 0 " in report.stdout

    summary = json.loads(tosalize("inspect", source, "--quantized-io", "--json").stdout)
    first, last, _ = summary["quantization"]
    dtype = np.dtype({"i8": np.int8, "u8": np.uint8}[first["dtype"]])
    steps = np.rint(images[0] / np.float32(first["scale"])) + first["zero_point"]
    image = steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    found = recast(run_in_reference_model(graph, {"image": image})["logits"], dtype)
    expected = run_in_onnxruntime(onnx.load(source), {"image": images[0]})
    logits = (found.astype(int) - last["zero_point"]) * last["scale"]
    np.testing.assert_allclose(logits, expected, atol=1.01 * last["scale"])


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("magnitude", [1e-30, 1e-3, 1, 1e4, 1e36])
def test_quantizing_rounds_as_a_true_division_does_around_every_tie(
    check_onnx, magnitude, is_constant
):
    scales = (np.random.default_rng(0).uniform(0.5, 1, 16) * magnitude).astype("f4")
    ties = (np.arange(-140, 140) + 0.5).astype("f4") * scales[:, None]
    neighbours = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    extremes = np.tile(np.float32([0, 3e38, -3e38, np.inf, -np.inf]), (16, 1))
    inputs = {"x": np.concatenate([ties, *neighbours, extremes], axis=1), "scale": scales}
    model = parser.parse_model(f"""{HEADER}
        g (float[16, 845] x, float[16] scale) => (int8[16, 845] y) {{
            y = QuantizeLinear <axis = 0> (x, scale, zero)
        }}""")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(16, dtype="i1"), "zero"))
    if is_constant:
        model.graph.initializer.append(numpy_helper.from_array(inputs.pop("scale"), "scale"))
        model.graph.input.pop()
    check_onnx(model, inputs)
