"""Small quantized models: one formula between integer inputs and an integer output."""

import re

import numpy as np
import onnxruntime
from onnx import numpy_helper, parser
from onnxruntime.quantization import CalibrationDataReader

SHAPE = (2, 4, 6, 6)
HEADER = '<ir_version: 10, opset_import: ["" : 21]>'

# Each formula takes the dequantized `a` and `b`, and gives `r`. `w_2x3` is a quantized weight with
# a scale for each index of its first axis, `t_2x3` one for each of its second; `c_2x3` is float.
FORMULAS = {
    "conv": "r = Conv <pads = [1, 0, 1, 2], strides = [2, 1]> (a, w_3x4x3x3, c_3)",
    "conv_relu6": "s = Conv (a, w_3x4x1x1) r = Clip (s, zero, six)",
    "conv_skipping": "r = Conv <pads = [1, 0, 0, 0], strides = [4, 5]> (a, w_3x4x2x1, c_3)",
    "depthwise": "r = Conv <group = 4, dilations = [2, 2], pads = [2, 2, 2, 2]> (a, w_8x1x3x3)",
    "depthwise_far": "r = Conv <group = 4, pads = [1, 0, 1, 1], strides = [4, 5]> (a, w_4x1x2x2)",
    "dilated_far": """r = Conv
        <dilations = [2, 3], pads = [1, 2, 1, 2], strides = [4, 6]> (a, w_3x4x2x2)""",
    "max_pool_far": """r = MaxPool
        <kernel_shape = [2, 3], pads = [1, 1, 0, 1], strides = [4, 4]> (a)""",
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
    "quantized_constant": "k = DequantizeLinear (qk, sa) s = Div (a, k) r = Erf (s)",
    "gate": "s = HardSwish (a) g = HardSigmoid (b) r = Mul (s, g)",
    "hard_swish": "r = HardSwish (a)",
    "add": "r = Add (a, b)",
    "two_scales": """s = Conv (a, w_3x4x1x1) k = QuantizeLinear (s, sb, zb)
        d = DequantizeLinear (k, sb, zb) r = Concat <axis = 1> (s, d)""",
    "add_bias": "r = Add (a, c_4x1x1)",
    "steep_prelu": "k = Mul (c_4x1x1, six) r = PRelu (a, k)",
    "dilated": "r = Conv <dilations = [3, 4], pads = [3, 4, 3, 4]> (a, w_3x4x3x3, c_3)",
    "patches": "s = Reshape (a, image) r = Conv <strides = [4, 4]> (s, w_5x2x4x4, c_5)",
    "long_stride": """s = Reshape (a, image)
        r = Conv <strides = [5, 4], pads = [3, 2, 1, 0]> (s, w_3x2x7x3)""",
    "transposed_by_4": "r = ConvTranspose <strides = [4, 3], pads = [1, 2, 2, 0]> (a, t_4x2x5x2)",
    "shuffle": 's = Reshape (a, deep) r = DepthToSpace <blocksize = 2, mode = "CRD"> (s)',
    "unshuffle": "s = Reshape (a, image) r = SpaceToDepth <blocksize = 2> (s)",
    "resize_by_3": 'r = Resize <mode = "linear"> (a, , thrice)',
    "resize_nearest_by_3": "r = Resize (a, , thrice)",
    "resize_corners": """r = Resize
        <mode = "linear", coordinate_transformation_mode = "align_corners"> (a, , twice)""",
    "resize_one_pixel": 's = Reshape (a, pixel) r = Resize <mode = "linear"> (s, , thrice)',
    "layer_norm": "r = LayerNormalization (a, c_6, c_6)",
    "long_layer_norm": "r = LayerNormalization <axis = 1, epsilon = 1e-12> (a, c_4x6x6)",
    "layer_norm_of_a_sum": "s = Add (a, b) r = LayerNormalization (s, c_6, c_6)",
    "layer_norm_written_out": """m = ReduceMean (a, last) d = Sub (a, m) p = Pow (d, two)
        v = ReduceMean (p, last) e = Add (v, small) s = Sqrt (e) n = Div (d, s) r = Mul (n, c_6)""",
    "layer_norm_of_keras": """m = ReduceMean (a, last) d = Sub (a, m) p = Mul (d, d)
        v = ReduceMean (p, last) e = Add (v, small) s = Sqrt (e) i = Reciprocal (s)
        f = Mul (i, c_6) u = Mul (a, f) g = Mul (m, f) h = Sub (c_1x6, g) r = Add (u, h)""",
    "rms_norm": """p = Mul (a, a) v = ReduceMean (p, last) e = Add (v, small) s = Sqrt (e)
        i = Reciprocal (s) n = Mul (a, i) r = Mul (c_6, n)""",
    "instance_norm": "r = InstanceNormalization (a, c_4, c_4)",
    "group_norm": "r = GroupNormalization <num_groups = 2> (a, c_4, c_4)",
    "l2_norm": "r = LpNormalization <axis = 1> (a)",
    "l2_norm_written_out": "l = ReduceL2 (a, last) s = Clip (l, small) r = Div (a, s)",
    "log_softmax": "r = LogSoftmax (a)",
    "softmax_of_a_sum": "s = Add (a, b) r = Softmax (s)",
    "masked_softmax": "s = Mul (a, half) m = Add (s, causal) r = Softmax (m)",
    "filled_softmax": "m = Where (visible, a, lowest) r = Softmax (m)",
    "div": "q = Div (a, b) n = Min (q, six) r = Max (n, zero)",
    "sigmoid_of_a_sum": "s = Add (a, b) r = Sigmoid (s)",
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
    "thrice": np.array([1, 1, 3, 3], np.float32),
    "image": np.array([1, 2, 12, 12]),
    "deep": np.array([1, 8, 9, 4]),
    "pixel": np.array([1, 288, 1, 1]),
    "last": np.array([-1]),
    "two": np.float32(2),
    "small": np.float32(1e-5),
    "lowest": np.finfo("f4").min,
    # The first row is wholly masked.
    "visible": np.tri(6, k=-1, dtype=bool),
    "causal": np.where(np.tri(6, k=-1), 0, np.finfo("f4").min).astype("f4"),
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
    """The scale and the zero point that cover the values. For int16 they are symmetric."""
    low, high, limits = min(np.nanmin(values), 0), max(np.nanmax(values), 0), np.iinfo(dtype)
    if dtype == np.int16:
        return np.float32(max(high, -low) / limits.max), dtype(0)
    scale = np.float32((high - low) / (limits.max - limits.min))
    return scale, dtype(limits.min - round(low / scale))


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
    # Rows that are flat, nearly so, or at the ends of the range try the norms and the softmax.
    inputs["qa"][0, 0, :3] = np.array([[limits.min], [limits.max], [7]], dtype)
    inputs["qa"][0, 0, [1, 2], 0] = limits.min, 8
    finer = 256 ** (limits.bits // 8 - 1)
    constants = CONSTANTS | {
        "sa": np.float32(0.047 / finer),
        "sb": np.float32(0.021 / finer),
        "qk": dtype(70 * finer),
        "za": dtype(0 if dtype == np.int16 else limits.min + 100 * finer),
        "zb": dtype(0 if dtype == np.int16 else limits.min + 170 * finer),
    }
    weights = np.iinfo(np.int8 if limits.min else np.uint8)
    nodes = "a = DequantizeLinear (qa, sa, za) b = DequantizeLinear (qb, sb, zb) "
    for weight, kind, sizes in sorted(set(re.findall(r"\b(([wtc])_([\dx]+))", formula))):
        shape, axis = tuple(map(int, sizes.split("x"))), int(kind == "t")
        if kind == "c":
            constants[weight] = random.uniform(-1, 1, shape).astype(np.float32)
            continue
        constants[f"q{weight}"] = random.integers(
            weights.min, weights.max + 1, shape, weights.dtype
        )
        constants[f"s{weight}"] = random.uniform(0.001, 0.01, shape[axis]).astype(np.float32)
        # Unsigned weights are not symmetric, so each channel has its own zero point.
        zeros = random.integers(100, 150, shape[axis]) * (weights.min == 0)
        constants[f"z{weight}"] = zeros.astype(weights.dtype)
        nodes += f"{weight} = DequantizeLinear <axis = {axis}> (q{weight}, s{weight}, z{weight}) "
    ports = f"({name}{list(SHAPE)} qa, {name}{list(SHAPE)} qb) => "
    reals = run_in_onnxruntime(parse(ports + "(float[] r)", nodes + formula, constants), inputs)
    constants["sr"], constants["zr"] = range_of(reals, dtype)
    nodes += formula + " y = QuantizeLinear (r, sr, zr)"
    return parse(ports + f"({name}[] y)", nodes, constants), inputs


class Samples(CalibrationDataReader):
    def __init__(self, images):
        self.images = iter(images)

    def get_next(self):
        return next(({"image": image} for image in self.images), None)
