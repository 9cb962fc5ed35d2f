"""With --target, each operator gives onnxruntime's values in Arm's model, and compiles in Vela."""

import json

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_static
from quantized_cases import FORMULAS, Samples, parse, quantized_model, run_in_onnxruntime
from toolchain import check_legal, compile_with_vela, execute, recast, run_in_reference_model

U55, U85 = "ethos-u55", "ethos-u85"
# The U55 multiplies only 8-bit activations by each other, and 16 bits are resized only by phases.
REFUSED = {(name, U55, 16) for name in ("matmul_activations", "scaled_product", "resize_corners")}
# Rounding the argument of the table already costs three of these steps.
REFUSED.add(("sigmoid_of_a_sum", U85, 16))


@pytest.mark.parametrize(
    ("npu", "dtype"), [(U55, np.uint8), (U85, np.int8), (U55, np.int16), (U85, np.uint16)]
)
@pytest.mark.parametrize("name", FORMULAS)
def test_an_operator_runs_wholly_on_the_npu(tosalize, name, npu, dtype):
    model, inputs = quantized_model(FORMULAS[name], dtype)
    source, bits = tosalize.folder / "model.onnx", np.iinfo(dtype).bits
    onnx.save(model, source)
    if (name, npu, bits) in REFUSED:
        assert 'node "r"' in tosalize("legalize", source, "--target", npu, check=False).stderr
        return
    graph = tosalize.legalize(source, "model.tosa", "--target", npu)
    check_legal(graph)

    found = recast(run_in_reference_model(graph, inputs)["y"], np.dtype(dtype))
    np.testing.assert_array_equal(tosalize.run(source, inputs, "--target", npu)["y"], found)
    steps = np.abs(found.astype(int) - run_in_onnxruntime(model, inputs))
    assert steps.max() <= (1 if bits == 8 else 5)
    assert steps.mean() <= (0.1 if bits == 8 else 1)
    compile_with_vela(graph, npu)


def saved(tosalize, model):
    onnx.save(model, tosalize.folder / "model.onnx")
    return tosalize.folder / "model.onnx"


STORED = {
    "s": np.float32(0.05),
    "z": np.int8(-7),
    "fine": np.float32(1 / 256),
    "least": np.int8(-128),
}


def on_bytes(shape, nodes, result="int8[] y", more="", **constants):
    """A model in which `a` is the dequantized input `q`, and random values for that."""
    ports = f"(int8{list(shape)} q{more}) => ({result})"
    model = parse(ports, f"a = DequantizeLinear (q, s, z) {nodes}", STORED | constants)
    return model, {"q": np.random.default_rng(0).integers(-128, 128, shape, np.int8)}


def differences(tosalize, model, inputs, npu):
    """From onnxruntime, in Arm's model, of a graph that Vela takes."""
    graph = tosalize.legalize(saved(tosalize, model), "model.tosa", "--target", npu)
    check_legal(graph)
    compile_with_vela(graph, npu)
    expected = run_in_onnxruntime(model, inputs)
    return np.abs(
        recast(run_in_reference_model(graph, inputs)["y"], expected.dtype) - expected.astype(int)
    )


@pytest.mark.parametrize("npu", [U55, "ethos-u65", U85])
@pytest.mark.parametrize("shape", [(1, 20, 8), (2, 3, 300)])
@pytest.mark.parametrize("formula", ["y = ArgMax <axis = 2> (a)", "y = ArgMin <axis = 1> (a)"])
def test_the_first_extreme_is_found_in_integers(tosalize, formula, shape, npu):
    model, inputs = on_bytes(shape, formula, "int64[] y")
    inputs["q"][0, :2] = [[-128], [127]]
    assert not differences(tosalize, model, inputs, npu).any()


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_needs_no_floats(tosalize, k, largest):
    nodes = f"v, y = TopK <largest = {largest}> (a, k)"
    model, inputs = on_bytes((2, 50), nodes, "int64[] y", k=np.array([k]))
    assert not differences(tosalize, model, inputs, U85).any()


@pytest.mark.parametrize("length", [1000, 50_000])
def test_a_softmax_of_any_length_runs_on_the_u55(tosalize, length):
    model, inputs = on_bytes((1, length), "p = Softmax (a) y = QuantizeLinear (p, fine, least)")
    inputs["q"] = np.minimum(inputs["q"], -100)
    inputs["q"][0, :3] = 127, 110, 90
    assert differences(tosalize, model, inputs, U55).max() <= 1


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("vast", [-10_000, np.finfo("f4").min])
def test_an_attention_mask_sets_no_scale(tosalize, vast, npu):
    nodes = """f = Cast <to = 1> (mask) i = Sub (one, f) m = Mul (i, vast) t = Add (a, m)
        p = Softmax (t) y = QuantizeLinear (p, fine, least)"""
    constants = {"one": np.float32(1), "vast": np.float32(vast)}
    model, inputs = on_bytes((3, 5, 5), nodes, more=", int64[3, 1, 5] mask", **constants)
    inputs["mask"] = np.array([[[1, 1, 1, 0, 0]], [[1] * 5], [[0] * 5]])
    assert differences(tosalize, model, inputs, npu).max() <= 1
    assert "only 0 and 1" in tosalize("legalize", "model.onnx", "--target", npu).stderr


@pytest.mark.parametrize(("least", "has_extension"), [(-7, True), (-8, False)])
def test_weights_of_4_bits_use_the_extension_if_they_fit(tosalize, least, has_extension):
    nodes = "w = DequantizeLinear (k, s) c = Conv (a, w) y = QuantizeLinear (c, s, z)"
    model, inputs = on_bytes((1, 2, 4, 4), nodes)
    weights = [least, 7, 0, 1, -3, 5]
    model.graph.initializer.append(
        onnx.helper.make_tensor("k", onnx.TensorProto.INT4, (3, 2, 1, 1), weights)
    )
    assert differences(tosalize, model, inputs, U55).max() <= 1
    assert ("int4" in tosalize("verify", "model.tosa").stdout) == has_extension


TRANSFORMER = """
    p = Conv <strides = [4, 4]> (image, patch)   f = Reshape (p, tokens)
    t = Transpose <perm = [0, 2, 1]> (f)   n = LayerNormalization (t, gain, bias)
    e = MatMul (n, project)   h = Reshape (e, heads)   g = Transpose <perm = [2, 0, 3, 1, 4]> (h)
    q, k, v = Split <num_outputs = 3> (g)   kt = Transpose <perm = [0, 1, 2, 4, 3]> (k)
    qk = MatMul (q, kt)   w = Softmax (qk)   o = MatMul (w, v)
    ot = Transpose <perm = [0, 1, 3, 2, 4]> (o)   m = Reshape (ot, rows)   r = Add (m, t)
    u = MatMul (r, dense)   y = Gelu (u)
"""


def transformer(tosalize, **settings):
    """The paths of the float model and of the quantized one, and an input."""
    random = np.random.default_rng(3)
    shapes = {
        "patch": (16, 3, 4, 4),
        "gain": (16,),
        "bias": (16,),
        "project": (16, 48),
        "dense": (16, 8),
    }
    constants = {name: random.normal(0, 0.3, shape).astype("f4") for name, shape in shapes.items()}
    constants |= {"tokens": [1, 16, 20], "heads": [1, 20, 3, 2, 8], "rows": [1, 20, 16]}
    model = parse("(float[1, 3, 16, 20] image) => (float[1, 20, 8] y)", TRANSFORMER, constants)
    images = random.normal(0, 1, (8, 1, 3, 16, 20)).astype("f4")
    source = saved(tosalize, model)
    quantize_static(source, tosalize.folder / "quantized.onnx", Samples(images), **settings)
    return source, tosalize.folder / "quantized.onnx", images[0]


EVERY_OPERATOR = ["Conv", "MatMul", "Add", "Softmax", "LayerNormalization", "Gelu"]


@pytest.mark.parametrize(
    ("npu", "activations"),
    [(U55, QuantType.QInt8), (U85, QuantType.QUInt8), (U85, QuantType.QUInt16)],
)
def test_a_transformer_from_the_quantizer_is_integer_only(tosalize, npu, activations):
    _, source, image = transformer(
        tosalize, activation_type=activations, op_types_to_quantize=EVERY_OPERATOR
    )
    compile_with_vela(tosalize.legalize(source, "model.tosa", "--target", npu), npu)
    first, last = json.loads(tosalize("inspect", source, "--target", npu, "--json").stdout)[
        "quantization"
    ]
    dtype = np.dtype({"i8": "i1", "u8": "u1", "u16": "u2"}[first["dtype"]])
    steps = np.rint(image / np.float32(first["scale"])) + first["zero_point"]
    inputs = {"image": steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)}
    found = recast(run_in_reference_model(tosalize.folder / "model.tosa", inputs)["y"], dtype)
    expected = run_in_onnxruntime(onnx.load(source), {"image": image})
    errors = np.abs((found.astype(int) - last["zero_point"]) * last["scale"] - expected)
    assert errors.max() <= (0.03 if dtype.itemsize == 1 else 0.001) * np.abs(expected).max()


def test_a_refusal_counts_the_nodes_and_tells_a_float_model_to_quantize(tosalize):
    model, source, _ = transformer(tosalize, op_types_to_quantize=["Conv"])
    message = tosalize("legalize", source, "--target", U85, check=False).stderr
    assert "4 MatMul nodes have no integer form for this target" in message
    assert len(message) < 4000
    assert "quantize it" in tosalize("legalize", model, "--target", U85, check=False).stderr


def test_a_cut_at_a_tensor_that_is_then_quantized_gives_its_integers(tosalize):
    _, source, _ = transformer(tosalize, op_types_to_quantize=EVERY_OPERATOR)
    flags = ("--target", U55, "--output-node", "n", "--json")
    _, output = json.loads(tosalize("inspect", source, *flags).stdout)["quantization"]
    assert (output["name"], output["dtype"]) == ("n", "i8")


def test_a_sequence_can_have_its_channels_last(tosalize):
    nodes = "w = DequantizeLinear (k, s) c = Conv (a, w) y = QuantizeLinear (c, s, z)"
    model, inputs = on_bytes((1, 2, 9), nodes, k=np.arange(-9, 9, dtype="i1").reshape(3, 2, 3))
    flags = ("--target", U55, "--io-layout", "channels-last")
    found = tosalize.run(saved(tosalize, model), {"q": inputs["q"].transpose(0, 2, 1)}, *flags)["y"]
    assert (
        np.abs(found.transpose(0, 2, 1).astype(int) - run_in_onnxruntime(model, inputs)).max() <= 1
    )
    assert "transpose" not in tosalize("legalize", "model.onnx", *flags, "--format", "text").stdout


SELF_TEST = """
#include <stdio.h>
#include "2-net.h"
int main(void) {
    const int shape[] = MODEL_2_NET_OUTPUT_0_SHAPE;
    long sum = 0;
    for (int i = 0; i < MODEL_2_NET_OUTPUT_0_ELEMENTS; i++)
        sum += (i + 1) * model_2_net_output_0_golden[i];
    printf("%d %d %d %g %ld\\n%s", shape[1], MODEL_2_NET_INPUT_0_ZERO_POINT,
           model_2_net_input_0_golden[0], (double)MODEL_2_NET_OUTPUT_0_SCALE, sum,
           MODEL_2_NET_OUTPUT_0_NAME);
    return 0;
}
"""


def test_the_c_header_compiles_and_holds_a_golden_run(tosalize):
    name = 'y*/ "é\\??/\n#error'
    model, _ = on_bytes((2, 5), "p = Softmax (a) y = QuantizeLinear (p, fine, least)")
    model.graph.node[-1].output[0] = model.graph.output[0].name = name
    reals = np.linspace(-1, 1, 10, dtype="f4").reshape(2, 5)
    np.savez(tosalize.folder / "reals.npz", q=reals)
    flags = ("--target", U55, "--c-header", "2-net.h", "--inputs", "reals.npz")
    graph = tosalize.legalize(saved(tosalize, model), "model.tosa", *flags)
    (tosalize.folder / "main.c").write_text(SELF_TEST)
    execute(
        "cc",
        "-std=c99",
        "-pedantic",
        "-Wall",
        "-Werror",
        "main.c",
        "-o",
        "main",
        cwd=tosalize.folder,
    )

    integers = (np.rint(reals / STORED["s"]) + STORED["z"]).astype("i1")
    outputs = tosalize.run(graph, {"q": integers})[name].ravel()
    total = int(np.arange(1, 11) @ outputs.astype(int))
    assert execute(tosalize.folder / "main").stdout == f"5 -7 -27 0.00390625 {total}\n{name}"


SHARES = " p = Softmax (t) y = QuantizeLinear (p, fine, least)"
CORNER_CONSTANTS = {
    "one": np.float32(1),
    "zero": np.float32(0),
    "small": np.float32(1e-7),
    "fill": np.float32(-1e4),
    "large": np.float32(-1.1e8),
    "places": np.arange(4, dtype="f4"),
    "causal": np.array([True, False, False, False]),
    "axes": np.array([1]),
}
# The nodes, the values of `q` and of `k`, and what a user who asks for integers is told.
CORNERS = {
    "norm of small values": (
        "d = Add (a, a) e = Exp (d) p = LpNormalization (e) y = QuantizeLinear (p, fine, least)",
        [-37, -27, -47, -32],
        [0, 0, 0, 0],
        "no integer form",
    ),
    "mask from a length": (
        "f = Cast <to = 1> (k) c = Less (places, f) t = Where (c, a, fill)" + SHARES,
        [10, -10, 20, 0],
        [3, 3, 3, 3],
        "no integer form",
    ),
    "causal fill beside padding": (
        "w = Where (causal, a, fill) f = Cast <to = 1> (k) i = Sub (one, f) m = Mul (i, fill)"
        " t = Add (w, m)" + SHARES,
        [10, -10, 20, 0],
        [0, 1, 1, 1],
        None,
    ),
    "guard of a divisor": (
        "r = Relu (a) g = Add (r, small) u = ReduceSum (g, axes) p = Div (g, u)"
        " y = QuantizeLinear (p, fine, least)",
        [-30, -20, -40, -25],
        [0, 0, 0, 0],
        "no integer form",
    ),
    "wholly masked row": (
        "f = Cast <to = 1> (k) m = Mul (f, large) t = Add (a, m)" + SHARES,
        [120, -120, 0, 0],
        [1, 1, 1, 1],
        "wholly masked",
    ),
}


@pytest.mark.parametrize("name", CORNERS)
def test_no_assumption_about_the_data_is_silent(tosalize, name):
    nodes, q, k, told = CORNERS[name]
    model, _ = on_bytes((1, 4), nodes, more=", int64[1, 4] k", **CORNER_CONSTANTS)
    source, inputs = saved(tosalize, model), {"q": np.array([q], "i1"), "k": np.array([k])}
    expected = run_in_onnxruntime(model, inputs)
    assert np.abs(tosalize.run(source, inputs)["y"].astype(int) - expected).max() <= 1
    if told:
        assert told in tosalize("legalize", source, "--target", U85, check=False).stderr
    else:
        assert differences(tosalize, model, inputs, U55).max() <= 1


def test_a_model_of_8_bits_needs_no_extension_unless_integers_are_asked_for(tosalize):
    model, _ = quantized_model(FORMULAS["sigmoid_of_a_sum"], np.int8)
    summary = json.loads(tosalize("inspect", saved(tosalize, model), "--json").stdout)
    assert summary["extensions"] == []


@pytest.mark.parametrize(
    "steps",
    [
        "c = Cast <to = 9> (i) m = Where (c, vast, i) t = Add (a, m)",
        "k = QuantizeLinear (i, fine, least) d = DequantizeLinear (k, fine, least)"
        " v = Mul (d, vast) w = QuantizeLinear (v, coarse, most)"
        " m = DequantizeLinear (w, coarse, most) u = Add (a, m)"
        " j = QuantizeLinear (u, coarse, most) t = DequantizeLinear (j, coarse, most)",
    ],
)
def test_a_mask_may_be_compared_or_quantized_on_the_way(tosalize, steps):
    nodes = f"f = Cast <to = 1> (mask) i = Sub (one, f) {steps} {SHARES}"
    constants = {"one": 1, "vast": -1e12, "coarse": 4e9}
    constants = {name: np.float32(x) for name, x in constants.items()} | {"most": np.int8(127)}
    model, inputs = on_bytes((2, 4), nodes, more=", int64[1, 4] mask", **constants)
    inputs["mask"] = np.array([[1, 0, 1, 1]])
    assert differences(tosalize, model, inputs, U55).max() <= 1


def test_the_u55_averages_a_map_of_more_than_65536_pixels(tosalize):
    model, inputs = on_bytes(
        (1, 2, 260, 260), "r = GlobalAveragePool (a) y = QuantizeLinear (r, s)"
    )
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    assert differences(tosalize, model, inputs, U55).max() <= 1


@pytest.mark.parametrize(
    ("shape", "formula", "kernel", "cause"),
    [
        ((70_000, 3), "r = Transpose (a)", (1,), "an axis over 65536"),
        ((1, 2, 3, 3, 3), "r = Conv (a, w)", (2, 2, 2, 2, 2), "CONV3D"),
        ((1, 2, 2, 2), "r = ConvTranspose <strides = [40, 40]> (a, w)", (2, 2, 2, 2), "stride"),
    ],
)
def test_what_vela_would_refuse_is_refused_first(tosalize, shape, formula, kernel, cause):
    nodes = f"w = DequantizeLinear (k, s) {formula} y = QuantizeLinear (r, s, z)"
    model, _ = on_bytes(shape, nodes, k=np.ones(kernel, "i1"))
    assert (
        cause in tosalize("legalize", saved(tosalize, model), "--target", U55, check=False).stderr
    )


def test_check_does_not_blame_a_quantized_softmax(tosalize):
    nodes = """r = QuantizeLinear (x, s, z) a = DequantizeLinear (r, s, z) p = Softmax (a)
        k = QuantizeLinear (p, fine, least) y = DequantizeLinear (k, fine, least)"""
    model = parse("(float[1, 12] x) => (float[1, 12] y)", nodes, STORED)
    tosalize("check", saved(tosalize, model))
