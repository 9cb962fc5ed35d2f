"""A model that is legalized once with --dynamic runs at any size, here and in Arm's tools."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser
from toolchain import assert_close, check_legal, run_in_reference_model, with_shapes_resolved

CONSTANTS = """<
    int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64 origin = {0}, int64 step = {1}, int64[2] heads = {2, -1}, int64[2] ends = {1, 2},
    int64[1] end = {9223372036854775807}, float[4] twice = {1, 1, 2, 2},
    int64[1] first = {-9223372036854775807}, int64[1] three = {3},
    float[1, 2, 4] mix = {0.1, 0.2, -0.3, 0.4, -0.5, 0.6, 0.7, 0.8},
    float[1, 2, 2] recurrence = {0.5, -0.2, 0.3, 0.1}, float[1, 1, 2] state = {0.5, -1},
    float[2, 2, 3, 1] filter = {1, 2, -3, 4, -5, 6, 7, 8, 9, -10, 11, 12}
>"""
SEQUENCES = "float[batch, length, 4]", [(1, 2, 4), (2, 5, 4), (3, 8, 4)]
IMAGES = "float[batch, 2, height, width]", [(1, 2, 5, 4), (2, 2, 6, 7), (3, 2, 9, 8)]
LONG = "float[batch, length, 4]", [(1, 41, 4), (2, 64, 4), (3, 4200, 4)]
LARGE = "float[batch, 2, height, width]", [(1, 2, 200, 3), (2, 2, 257, 2), (1, 2, 511, 4)]


def repeated(count, nodes):
    """`nodes` leads from `{x}` to `{y}`, and may number its other tensors with `{n}`."""
    names = ["x", *(f"t{index}" for index in range(1, count)), "y"]
    return " ".join(nodes.format(x=names[n], y=names[n + 1], n=n) for n in range(count))


MODELS = {
    "position_of_the_greatest_integer": (
        SEQUENCES,
        "ids = Cast <to = 7> (x)   best = ArgMax <axis = 1> (ids)   y = Cast <to = 1> (best)",
    ),
    "flip_after_a_convolution": (
        IMAGES,
        "c = Conv (x, filter)  y = Slice (c, last, first, two, last)",
    ),
    "twenty_crops": (LONG, repeated(20, "{y} = Slice ({x}, one, last, one)")),
    "long_running_sum": (LONG, "ids = Round (x)   y = CumSum (ids, step)"),
    "scatter_with_repeats": (
        LONG,
        'ids = Cast <to = 7> (x)   y = ScatterElements <axis = 1, reduction = "max"> (x, ids, x)',
    ),
    "strided_blocks": (
        LARGE,
        repeated(
            7,
            """a{n} = MaxPool <auto_pad="SAME_UPPER", kernel_shape=[3, 1], strides=[2, 1]> ({x})
               b{n} = AveragePool <kernel_shape = [2, 1], strides = [2, 1], ceil_mode = 1> ({x})
               c{n} = Slice ({x}, zero, end, two, two)   {y} = Sum (a{n}, b{n}, c{n})""",
        ),
    ),
    "recurrence_over_every_other_step": (
        SEQUENCES,
        """half = Slice (x, zero, end, one, two)   steps = Transpose <perm = [1, 0, 2]> (half)
           y = RNN <hidden_size = 2> (steps, mix, recurrence)""",
    ),
    "state_with_a_batch_of_its_own": (
        ("float[length, batch, 4]", [(2, 1, 4), (30, 1, 4)]),
        "y = RNN <hidden_size = 2> (x, mix, recurrence, , , state)",
    ),
    "squeezed_if_one": (
        SEQUENCES,
        """shape = Shape (x)   length = Gather (shape, one)   single = Equal (length, one)
           y = If <then_branch = a () => (r) { r = Squeeze (x, one) },
                   else_branch = b () => (r) { r = Identity (x) }> (single)""",
    ),
    "heads": (
        SEQUENCES,
        """front = Shape <end = 2> (x)   shape = Concat <axis = 0> (front, heads)
           split = Reshape (x, shape)    y = Transpose <perm = [0, 2, 1, 3]> (split)""",
    ),
    "causal_attention": (
        SEQUENCES,
        """keys = Transpose <perm = [0, 2, 1]> (x)   scores = MatMul (x, keys)
           seen = Trilu <upper = 0> (scores)   shares = Softmax (seen)   y = MatMul (shares, x)""",
    ),
    "positions": (
        SEQUENCES,
        """shape = Shape (x)   length = Gather (shape, step)   range = Range (origin, length, step)
           row = Unsqueeze (range, last)   place = Cast <to = 1> (row)   y = Mul (x, place)""",
    ),
    "mean": (SEQUENCES, "y = ReduceMean <axes = [0, 1]> (x)"),
    "running_sum": (SEQUENCES, "y = CumSum (x, step)"),
    "slices": (
        SEQUENCES,
        "odd = Slice (x, one, end, one, two)   y = Concat <axis = 1> (odd, x)",
    ),
    "only_its_shape": (SEQUENCES, "shape = Shape (x)   y = Cast <to = 1> (shape)"),
    "same_padding": (IMAGES, 'y = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, filter)'),
    "pools": (
        IMAGES,
        """most = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)
           y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (most)""",
    ),
    "scaled_in_floats": (
        IMAGES,
        """shape = Shape (x)   sizes = Cast <to = 1> (shape)   scaled = Mul (sizes, twice)
           floor = Floor (scaled)   to = Cast <to = 7> (floor)   y = Resize (x, , , to)""",
    ),
    "upsampling": (IMAGES, 'y = Resize <mode = "linear"> (x, , twice)'),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_file_runs_at_three_sizes(tosalize, name):
    (declared, shapes), nodes = MODELS[name]
    head = f'<ir_version: 8, opset_import: ["" : 17]> m ({declared} x) => (float[] y)'
    source = tosalize.folder / "model.onnx"
    onnx.save(parser.parse_model(f"{head} {CONSTANTS} {{ {nodes} }}"), source)
    graph = tosalize.legalize(source, "model.tosa", "--dynamic")
    check_legal(graph, draft=True)
    for shape in shapes:
        inputs = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        expected = {"y": onnxruntime.InferenceSession(source).run(None, inputs)[0]}
        assert_close(tosalize.run(graph, inputs), expected)
        assert_close(run_in_reference_model(with_shapes_resolved(graph, inputs), inputs), expected)


def test_a_size_that_needs_64_bits_is_refused(tosalize):
    head = '<ir_version: 8, opset_import: ["" : 17]> m (float[n] x) => (float[1] y)'
    nodes = "{ shape = Shape (x) square = Mul (shape, shape) y = Cast <to = 1> (square) }"
    onnx.save(parser.parse_model(head + nodes), tosalize.folder / "model.onnx")
    graph = tosalize.legalize(tosalize.folder / "model.onnx", "model.tosa", "--dynamic")
    assert tosalize.run(graph, {"x": np.zeros(300, np.float32)})["y"] == 90_000
    np.savez(tosalize.folder / "long.npz", x=np.zeros(50_000, np.float32))
    assert tosalize("run", graph, "--inputs", "long.npz", check=False).returncode == 1
