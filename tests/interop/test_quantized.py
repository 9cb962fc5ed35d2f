"""Quantized models become integer-only TOSA with onnxruntime's results, and Vela takes them."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from toolchain import check_legal, execute, recast, run_in_reference_model

SHAPE = (2, 4, 6, 6)
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'

# Each formula takes the dequantized `a` and `b`, and gives `r`. `w_2x3` is a quantized weight with
# a scale for each index of its first axis, `t_2x3` one for each of its second; `c_2x3` is float.
FORMULAS = {
    "conv": "r = Conv <pads = [1, 0, 1, 2], strides = [2, 1]> (a, w_3x4x3x3, c_3)",
    "conv_relu6": "s = Conv (a, w_3x4x1x1) r = Clip (s, zero, six)",
    "depthwise": "r = Conv <group = 4, dilations = [2, 2], pads = [2, 2, 2, 2]> (a, w_8x1x3x3)",
    "grouped": "r = Conv <group = 2, pads = [1, 1, 1, 1]> (a, w_6x2x3x3, c_6)",
    "conv_1d": "s = Reshape (a, rows) r = Conv <pads = [2, 0]> (s, w_5x4x3)",
    "transposed": "r = ConvTranspose <strides = [2, 2], pads = [1, 0, 0, 1]> (a, t_4x3x3x3, c_3)",
    "transposed_dilated": "r = ConvTranspose <strides = [2, 1], dilations = [2, 2]> (a, t_4x3x2x2)",
    "gemm": "s = Flatten (a) r = Gemm <transB = 1> (s, w_5x144, c_5)",
    "matmul_weights": "s = MatMul (a, t_6x7) r = Add (s, c_7)",
    "matmul_activations": "s = Transpose <perm = [0, 1, 3, 2]> (b) r = MatMul (a, s)",
    "add_relu": "s = Add (a, b) r = Relu (s)",
    "sub": "r = Sub (a, b)",
    "mul": "r = Mul (a, b)",
    "max": "r = Max (a, b)",
    "scale_and_shift": "s = Mul (a, c_4x1x1) r = Sub (s, c_6)",
    "prelu": "r = PRelu (a, c_4x1x1)",
    "concat": "r = Concat <axis = 1> (a, b)",
    "concat_relu": "s = Concat <axis = 2> (a, b) r = Relu (s)",
    "max_pool": "r = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]> (a)",
    "average_pool": "r = AveragePool <kernel_shape = [3, 2], pads = [1, 1, 1, 0]> (a)",
    "average_counting_pads": """r = AveragePool
        <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (a)""",
    "whole_image": "r = AveragePool <kernel_shape = [6, 6]> (a)",
    "global_pool": "r = GlobalAveragePool (a)",
    "mean_of_all": "r = ReduceMean (a)",
    "pad": "r = Pad (a, pads)",
    "pad_with_value": "r = Pad (a, pads, half)",
    "resize_nearest": "r = Resize (a, , twice)",
    "resize_linear": 'r = Resize <mode = "linear"> (a, , twice)',
    "resize_cubic": 'r = Resize <mode = "cubic"> (a, , twice)',
    "movement": "s = Transpose <perm = [3, 0, 2, 1]> (a) r = Gather <axis = 1> (s, picks)",
    "gelu": "r = Gelu (a)",
    "swish": "s = Sigmoid (a) r = Mul (a, s)",
    "softmax": "r = Softmax <axis = 1> (a)",
    "long_softmax": "s = Flatten <axis = 0> (a) r = Softmax (s)",
    "hard_swish_mean": "s = HardSwish (a) r = GlobalAveragePool (s)",
    "conv_batch_norm": "s = Conv (a, w_3x4x5x5) m = Mul (s, c_3x1x1) r = Add (m, c_3x1x1)",
    "conv_leaky_relu": "s = Conv (a, w_3x4x3x3) r = LeakyRelu <alpha = 0.1> (s)",
    "conv_prelu": "s = Conv (a, w_3x4x3x3) r = PRelu (s, c_3x1x1)",
    "relu_conv": "s = Relu (a) r = Conv (s, w_3x4x3x3)",
    "relu_average": "s = Relu (a) r = AveragePool <kernel_shape = [3, 3]> (s)",
    "scaled_product": "s = Mul (a, half) r = MatMul (s, b)",
    "nested_concat": "s = Concat <axis = 1> (a, b) r = Concat <axis = 0> (s, s)",
    "quantized_constant": "k = DequantizeLinear (za, sb) s = Div (a, k) r = Erf (s)",
    "gate": "s = HardSwish (a) g = HardSigmoid (b) r = Mul (s, g)",
}
# Tables round as the float operators do, so these must be exact.
EXACT = {"concat", "max_pool", "pad", "resize_nearest", "movement", "gelu", "swish"}
CONSTANTS = {
    "zero": np.float32(0),
    "half": np.float32(0.5),
    "six": np.float32(6),
    "rows": np.array([2, 4, 36]),
    "pads": np.array([0, 0, 1, 2, 0, 1, 0, 1]),
    "twice": np.array([1, 1, 2, 2], np.float32),
    "picks": np.array([1, 0, 1]),
    "vast": np.array([-(2**31) + 5, 100], np.int32),
    "tiny": np.array([4.7e-10, 4.7e-4], np.float32),
}


def run_in_onnxruntime(model, inputs):
    """As the operators are written, without onnxruntime's own integer kernels."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if any(node.op_type == "QLinearConv" for node in model.graph.node):
        # Without VNNI, products of u8 and i8 saturate at 16 bits unless it may rewrite them.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)[0]


def range_of(values, dtype):
    """The scale and the zero point that cover the values."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = np.float32((high - low) / 255)
    return scale, dtype(np.iinfo(dtype).min - round(low / scale))


def parse(signature, nodes, constants):
    model = parser.parse_model(f"{HEADER} model {signature} {{ {nodes} }}")
    used = set(re.findall(r"\w+", nodes)) & constants.keys()
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(constants[name]), name) for name in sorted(used)
    )
    return model


def quantized_model(formula, dtype):
    """The formula between integer inputs and an integer output, and inputs for it."""
    random, limits, name = np.random.default_rng(1), np.iinfo(dtype), np.dtype(dtype).name
    inputs = {q: random.integers(limits.min, limits.max + 1, SHAPE, dtype) for q in ("qa", "qb")}
    constants = CONSTANTS | {
        "sa": np.float32(0.047),
        "sb": np.float32(0.021),
        "za": dtype(limits.min + 100),
        "zb": dtype(limits.min + 170),
    }
    nodes = "a = DequantizeLinear (qa, sa, za) b = DequantizeLinear (qb, sb, zb) "
    for weight, kind, sizes in set(re.findall(r"\b(([wtc])_([\dx]+))", formula)):
        shape, axis = tuple(map(int, sizes.split("x"))), int(kind == "t")
        if kind == "c":
            constants[weight] = random.uniform(-1, 1, shape).astype(np.float32)
            continue
        constants[f"q{weight}"] = random.integers(limits.min, limits.max + 1, shape, dtype)
        constants[f"s{weight}"] = random.uniform(0.001, 0.01, shape[axis]).astype(np.float32)
        # Unsigned weights are not symmetric, so each channel has its own zero point.
        zeros = random.integers(100, 150, shape[axis]) * (dtype == np.uint8)
        constants[f"z{weight}"] = zeros.astype(dtype)
        nodes += f"{weight} = DequantizeLinear <axis = {axis}> (q{weight}, s{weight}, z{weight}) "
    ports = f"({name}{list(SHAPE)} qa, {name}{list(SHAPE)} qb) => "
    reals = run_in_onnxruntime(parse(ports + "(float[] r)", nodes + formula, constants), inputs)
    constants["sr"], constants["zr"] = range_of(reals, dtype)
    nodes += formula + " y = QuantizeLinear (r, sr, zr)"
    return parse(ports + f"({name}[] y)", nodes, constants), inputs


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_operator_fuses_to_integers(tosalize, name, dtype):
    model, inputs = quantized_model(FORMULAS[name], dtype)
    source = tosalize.folder / "model.onnx"
    onnx.save(model, source)
    graph = tosalize.legalize(source, "model.tosa", "--profile", "pro-int")
    check_legal(graph)

    found = recast(run_in_reference_model(graph, inputs)["y"], np.dtype(dtype))
    np.testing.assert_array_equal(tosalize.run(source, inputs)["y"], found)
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


class Samples(CalibrationDataReader):
    def __init__(self, images):
        self.images = iter(images)

    def get_next(self):
        return next(({"image": image} for image in self.images), None)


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
