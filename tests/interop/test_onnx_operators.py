"""The modes, types and extremes that ONNX's own tests leave out, against onnxruntime."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy import inf, nan
from onnx_cases import LEAST, MOST, NO, YES, branches, case, const, else_if_chain, loop, noise, of
from toolchain import Tosalize, check_legal

X, IMAGE = noise(2, 3), noise(1, 2, 7, 6)
HEADS = {"q": noise(2, 4, 2, 4), "k": noise(2, 2, 3, 4), "v": noise(2, 2, 3, 4, seed=1)}
GRU = {"x": noise(20, 2, 3), "w": const(noise(2, 9, 3)), "r": const(noise(2, 9, 3, seed=1))}
SEVENTY = [f"a{index}" for index in range(1, 71)]

NUMBERS = {
    "f16_to_bf16_before_a_reduction": case(
        "b = Cast<to=16>(x) f = Cast<to=1>(b) y = ReduceMax(f)", x=X.astype("f2")
    ),
    "bool_to_float_across_rank_7": case(
        "a = Reshape(x, s) i = Cast<to=6>(a) b = Flatten<axis=0>(i) y = Cast<to=1>(b)",
        x=X > 0,
        s=const([1, 1, 1, 1, 1, 2, 3]),
    ),
    "truncation_through_i64": case(
        "i = Cast<to=7>(x) y = Cast<to=1>(i) y2 = Reciprocal(y)", x=of("f4", 1.5, -0.5, -3e9, 1e12)
    ),
    "i32_through_f64": case("d = Cast<to=11>(x) y = Cast<to=6>(d)", x=of("i4", 2**24 + 1, MOST)),
    "f16_mean_of_two": case("y = Mean(x, x)", x=of("f2", 60000)),
    "f16_gemm_scaled_into_range": case("y = Gemm<alpha=0.01>(x, x)", x=np.full((8, 8), 200, "f2")),
    "integer_mean_whose_sum_overflows": case(
        "y = ReduceMean<axes=[1]>(x)",
        17,
        x=np.array([[MOST] * 3, [LEAST, LEAST, 5], [7, -2, 0], [-7, 2, 0], [1, 1, 2]], "i8"),
    ),
    "whole_powers_that_are_truncated": case(
        "p = Pow(b, x) y = Cast<to=6>(p)", b=const(10, "f4"), x=of("f4", *range(-1, 10), 0.5)
    ),
    "subnormal_constant_divisor": case(
        "y = Div(x, d)", x=of("f4", 0, 1e-20, 3), d=const([1e-40, 1e-40, 3e38], "f4")
    ),
    "divisor_beyond_i32": case(
        "y = Div(x, d) y2 = Mod<fmod=1>(x, d)", x=of("i8", 5, MOST, LEAST), d=const(2**40)
    ),
    "comparison_with_a_tiny_f64": case(
        "y = GreaterOrEqual(x, e) y2 = Equal(x, e)", x=of("f8", 0, 1e-30, -1), e=const(1e-300)
    ),
    "inverse_functions_at_the_extremes": case(
        "y = Asinh(x) y2 = Acosh(x) y3 = Atanh(x) y4 = Atan(x) y5 = Acos(x) y6 = Softplus(x)",
        x=of("f4", 0, 1, -1, 0.9999, 1.0001, 1e20, -3e38, inf, -inf, nan),
    ),
    "exact_float_remainder": case(
        "y = Mod<fmod=1>(x, d)", x=of("f4", 3e38, -1e20, 7.3, 5), d=of("f4", 7.3, 3, inf, 0)
    ),
}

HITS = np.array([[a * k, a * m] for a in (1, 3) for k in range(1, 40) for m in (7, 41)], "f4")
TRIES = np.array([[b * k, b * m] for b in (5, 7) for k in range(1, 40) for m in (7, 41)], "f4")
TIES = {
    name: case(f"q = Div(a, b) {nodes}", a=HITS, b=TRIES, **constants)
    for name, nodes, constants in [
        ("argmax", "y = ArgMax<axis=1>(q) y2 = ArgMin<axis=1, select_last_index=1>(q)", {}),
        ("softmax", "s = Softmax(q) y = Hardmax(s)", {}),
        ("top_k", "v, y = TopK(q, k)", {"k": const([2])}),
        ("maximum", "m = ReduceMax<keepdims=0>(q, k) y = ArgMax(m)", {"k": const([1])}),
        ("difference", "c, d = Split<axis=1, num_outputs=2>(q) e = Sub(c, d) y = Sign(e)", {}),
    ]
}

WINDOWS = {
    "long_dilated_pools": case(
        "y = AveragePool<kernel_shape=[70], dilations=[3], strides=[2], pads=[60, 9]>(x)"
        "y2 = MaxPool<kernel_shape=[100], dilations=[2], strides=[7], ceil_mode=1>(x)",
        x=noise(1, 2, 500),
    ),
    "pool_of_ten_thousand_at_every_step": case(
        "y = MaxPool<kernel_shape=[10000]>(x)", x=noise(1, 1, 70_000)
    ),
    "corners_aligned_at_the_rounded_length": case(
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", s)',
        x=IMAGE,
        s=const([1, 1, 1.5, 0.7], "f4"),
    ),
    "resize_to_the_same_shape_copies": case(
        'y = Resize<mode="cubic">(x, "", s)', x=IMAGE, s=const([1, 1, 1.1, 1.1], "f4")
    ),
    "unpooling_overlapping_windows_into_a_shape": case(
        "p, i = MaxPool<kernel_shape=[3, 3], strides=[2, 2]>(x)"
        "y = MaxUnpool<kernel_shape=[3, 3], strides=[2, 2]>(p, i, s)",
        x=IMAGE,
        s=const(IMAGE.shape),
    ),
    "pools_longer_than_the_level": case(
        "y = AveragePool<kernel_shape=[8500], strides=[300], pads=[9, 9]>(x)"
        "y2 = MaxPool<kernel_shape=[9000]>(x)",
        x=noise(1, 2, 9000),
    ),
    "convolution_longer_than_the_level": case(
        "y = Conv<strides=[1, 300], group=2, pads=[0, 5, 0, 0]>(x, w)",
        x=noise(1, 4, 2, 9000),
        w=const(noise(2, 2, 2, 8500, scale=0.01)),
    ),
    "grouped_transposed_convolution_in_3d": case(
        "y = ConvTranspose<group=2, strides=[2, 1, 3], dilations=[1, 2, 1]>(x, w)",
        x=noise(1, 4, 2, 3, 2),
        w=noise(4, 3, 2, 2, 2),
    ),
    "transposed_convolution_to_a_shape": case(
        'y = ConvTranspose<strides=[2, 3], output_shape=[14, 17], auto_pad="SAME_UPPER">(x, w)',
        x=IMAGE,
        w=const(noise(2, 3, 3, 3)),
    ),
    "u8_max_pool_with_positions": case(
        "y, y2 = MaxPool<kernel_shape=[3, 2], dilations=[1, 2], strides=[2, 2], pads=[1, 0, 1, 1],"
        " ceil_mode=1, storage_order=1>(x)",
        x=(IMAGE * 127 + 128).astype("u1"),
    ),
    "antialiased_u8_rounds": case(
        'y = Resize<mode="linear", antialias=1>(x, "", "", s)',
        x=(IMAGE * 127 + 128).astype("u1"),
        s=const([1, 2, 3, 6]),
    ),
    "resize_beyond_the_ratios_of_tosa": case(
        'y = Resize(x, "", s) y2 = Resize<mode="linear">(y, "", "", t)',
        x=IMAGE,
        s=const([1, 1, 300, 1], "f4"),
        t=const([1, 2, 5, 4]),
    ),
    "old_upsample": case('y = Upsample<mode="linear", scales=[1.0, 1.0, 1.5, 2.2]>(x)', 7, x=IMAGE),
    "cubic_grid_far_outside": case(
        'y = GridSample<mode="cubic", padding_mode="reflection">(x, g)',
        x=IMAGE,
        g=noise(1, 3, 3, 2, scale=4),
    ),
}

SCATTERS = {
    f"scatter_{reduction}_of_{width}_into_{rows}": case(
        f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)',
        x=noise(2, rows),
        i=noise(2, width, dtype="i8", scale=min(rows, width // 2)),
        u=noise(2, width, seed=1) + 1,
    )
    for reduction in ("none", "add", "mul", "min")
    for rows, width in [(6, 9), (2000, 40), (700, 300), (5, 9000)]
    if (reduction, width) != ("mul", 9000)
} | {
    "rows_that_repeat": case(
        'y = ScatterND(x, i, u) y2 = ScatterND<reduction="max">(x, i, u)',
        x=noise(500, 3),
        i=noise(200, 1, dtype="i8", scale=60),
        u=noise(200, 3),
    ),
}

MOVEMENT = {
    "long_running_totals": case(
        "y = CumSum(x, a) y2 = CumSum<exclusive=1, reverse=1>(x, a)",
        x=noise(2, 4200, 2, dtype="i4", scale=99),
        a=const(1),
    ),
    "backwards_to_the_greatest_integer": case(
        "y = Slice(x, s, e, a, a)", x=X, s=const([1]), e=const([2**63 - 1]), a=const([-1])
    ),
    "bool_scatter_with_reductions": case(
        'y = ScatterElements<reduction="add">(x, i, u)'
        'y2 = ScatterElements<reduction="mul">(x, i, u)',
        x=of("?", 0, 1, 1, 0),
        i=of("i8", 0, 0, 1, -3, 2),
        u=of("?", 1, 0, 1, 0, 1),
    ),
    "running_total_on_a_run_time_axis": case("y = CumSum<reverse=1>(x, a)", x=X, a=np.array(-1)),
    "range_from_a_run_time_start": case(
        "e = Add(n, x) y = Range(x, e, d)", x=np.array(5), n=const(7), d=const(2)
    ),
    "positions_too_many_to_fold": case(
        "r = Range(a, b, d) y = Gather(r, i)",
        a=const(0),
        b=const(1_200_000),
        d=const(1),
        i=of("i8", 0, 65536, -1),
    ),
    "top_k_by_sorting_with_ties": case(
        "y, y2 = TopK<largest=0>(x, k)", x=noise(2, 37, dtype="i4", scale=4), k=const([20])
    ),
    "wrap_further_than_the_axis": case('y = Pad<mode="wrap">(x, p)', x=X, p=const([3, 0, 0, 7])),
    "einsum_with_a_diagonal": case(
        'y = Einsum<equation="...iij,jk,k->...ki">(x, w, v)',
        x=noise(2, 3, 3, 2),
        w=X,
        v=noise(3),
    ),
    "equal_sizes_through_pending_transposes": case(
        "a = Conv(x, w) b = DepthToSpace<blocksize=2>(a) c = Reshape(b, s) d = Gather<axis=2>(c, i)"
        "e = Transpose<perm=[0, 3, 1, 2]>(d) f = Flatten(e) y = MatMul(f, m)"
        "y2 = Softmax<axis=1>(d)",
        x=noise(1, 4, 4, 4),
        w=const(noise(4, 4, 1, 1)),
        s=const([1, 4, 4, 4]),
        i=const([3, 0, -2, 1]),
        m=const(noise(64, 2)),
    ),
}

LAYERS = {
    f"attention_stage_{stage}": case(
        f'y, "", "", y2 = Attention<softcap=0.7, qk_matmul_output_mode={stage}>(q, k, v, m)',
        23,
        m=noise(2, 3),
        **HEADS,
    )
    for stage in range(4)
} | {
    "softcap_keeps_keys_hidden": case(
        "y = Attention<softcap=2.0, is_causal=1>(q, k, v)", 23, **HEADS
    ),
    "query_that_sees_no_key": case(
        "y = Attention(q, k, v, m)", 23, m=np.array([[0, 0, 0], [1, 0, 1]], "?"), **HEADS
    ),
    "causal_attention_on_an_outer_cache": case(
        'y = Attention<is_causal=1>(q, k, v, "", "", "", n)', 24, n=of("i8", 3, 2), **HEADS
    ),
    "long_gru_with_lengths": case(
        'y, y2 = GRU<hidden_size=3, direction="bidirectional", clip=0.8>(x, w, r, "", n)',
        n=of("i4", 13, 0),
        **GRU,
    ),
    "norms_as_onnxruntime_writes_them": case(
        "y = LayerNormalization(x, g) y2 = SimplifiedLayerNormalization(x, g)", 14, x=X, g=noise(3)
    ),
    "image_scaler": case("y = ImageScaler<scale=0.5, bias=[1.0, 2.0]>(x)", 8, x=IMAGE),
}

CONTROL_FLOW = {
    "counter_declared_as_a_vector": case(
        "y, y2 = Loop<body = b (int64[1] i, bool[1] go) => (bool[1] on, t, u) {"
        " on = Identity(go) t = Cast<to=1>(i) u = Not(go) }>(n, c)",
        n=const([20]),
        c=const([True]),
    ),
    "body_ends_a_loop_without_a_condition": case(
        "y = Loop<body = b (int64 i, bool go, float[2,3] s) => (bool on, t) {"
        ' on = Less(i, k) t = Add(s, x) }>(n, "", x)',
        x=X,
        k=np.array(2),
        n=const(9),
    ),
    "empty_result_of_a_branch": case(
        f"e, v = {branches('r = Abs(z) s = Abs(x)', 'r = Neg(z) s = Neg(x)', 'r, s')}"
        "y = Concat<axis=0>(e, v)",
        x=X,
        z=noise(0, 3),
        c=NO,
    ),
    "rank_7_captured": case(
        f"z = Reshape(x, s) y = {branches('n = Neg(z) r = Flatten<axis=6>(n)', 'r = Abs(x)')}",
        x=X,
        s=const([1, 1, 1, 1, 1, 2, 3]),
        c=YES,
    ),
    "seventy_captures": case(
        "".join(f"a{index + 1} = Add(a{index}, a0) " for index in range(70))
        + "y = "
        + branches(f"r = Concat<axis=0>({', '.join(SEVENTY)})", "r = Tile(a0, n)"),
        a0=X,
        n=const([70, 1]),
        c=YES,
    ),
    "eight_nested_branches": case(f"y = {else_if_chain(8)}", x=X, c=NO),
    "list_from_a_branch": case(
        f"s = {branches('r = SequenceConstruct(x, x)', 'n = Neg(x) r = SequenceConstruct(x, n)')}"
        "y = ConcatFromSequence<axis=1>(s)",
        x=X,
        c=NO,
    ),
    "empty_state": case(
        f"y, e = {loop('t = Add(s, x) u = Neg(r)', 'float[2,3] s, float[0] r', 't, u')}"
        "(n, c, x, z)",
        x=X,
        z=noise(0),
        n=np.array(3),
        c=YES,
    ),
    "loop_that_never_starts": case(
        f"y, all = {loop('t = Add(s, x) u = Neg(t)', results='t, u')}(n, c, x)",
        x=X,
        n=const(5),
        c=const(False),
    ),
    "long_loop_with_scan_outputs": case(
        f"y, y2 = {loop('r = Gather(w, i) t = Add(s, r) u = Neg(t)', results='t, u')}(n, c, x)",
        x=X,
        w=noise(40, 3),
        n=const(40),
        c=const(True),
    ),
}

CASES = NUMBERS | TIES | WINDOWS | SCATTERS | MOVEMENT | LAYERS | CONTROL_FLOW

REFUSALS = {
    "does not fit f32": case("a = Max(x, e) y = Log(a)", x=of("f8", 0, 1), e=const(1e-300)),
    "constant 1e-300": case("y = Clip(x, e)", x=of("f8", 0, 1), e=const(1e-300)),
    "does not broadcast": case("y = Gemm(x, w, c)", x=noise(1, 2), w=X, c=noise(4, 3)),
    "to the shape of f32[2, 1]": case("y = PRelu(x, s)", x=noise(2, 1), s=noise(5)),
    "the sizes 2 and 3": case('y = Einsum<equation="ab,ab->">(x, w)', x=X, w=noise(3, 2)),
    "the updates are": case("y = ScatterND(x, i, u)", x=X, i=const([[0], [1]]), u=noise(3, 2)),
    "takes floats": case("y = LeakyRelu(x)", x=of("i4", -100)),
    "divided by zero": case("y = Div(x, d)", x=of("i4", 1, 2), d=const([1, 0], "i4")),
    "the nesting depth": case(
        f"y = {else_if_chain(6).replace('Neg(x)', 'Gather(x, i)')}", x=X, i=of("i4", 1, 0), c=NO
    ),
    "is not a matrix": case("y = EyeLike(x)", x=IMAGE),
    "does not suit": case("y = NegativeLogLikelihoodLoss(x, t)", x=X, t=of("i8", 1)),
    "both branches": case(
        f"s = {branches('r = SequenceConstruct(x)', 'r = SequenceConstruct(x, x)')}"
        "y = SequenceLength(s)",
        x=X,
        c=NO,
    ),
}


def refusal(tosalize: Tosalize, model: bytes) -> str:
    (tosalize.folder / "model.onnx").write_bytes(model)
    done = tosalize("legalize", "model.onnx", check=False)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("name", CASES)
def test_matches_onnxruntime(check_onnx: Callable[..., Path], name: str) -> None:
    check_onnx(*CASES[name])


@pytest.mark.parametrize("name", [*NUMBERS, "equal_sizes_through_pending_transposes"])
def test_literal_form_matches_onnxruntime(check_onnx: Callable[..., Path], name: str) -> None:
    check_onnx(*CASES[name], "--no-optimize")


@pytest.mark.parametrize("cause", REFUSALS)
def test_refuses_rather_than_guesses(tosalize: Tosalize, cause: str) -> None:
    assert cause in refusal(tosalize, REFUSALS[cause][0].SerializeToString())


def test_a_scalar_has_a_last_axis_to_reduce(tosalize: Tosalize) -> None:
    """PyTorch's exporter writes this, for what it computes as the scalar itself."""
    model, inputs = case("y = ReduceMax(x, a)", x=np.array(3, "f4"), a=const([-1]))
    onnx.save(model, tosalize.folder / "model.onnx")
    assert tosalize.run(tosalize.folder / "model.onnx", inputs)["y"].tolist() == 3


def test_external_data_as_other_writers_name_it(tosalize: Tosalize) -> None:
    model, inputs = case("y = Add(x, w)", x=X, w=const(X))
    (tosalize.folder / "w.bin").write_bytes(X.tobytes())
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "a/../w.bin", 0, 0)
    model.graph.initializer[0].ClearField("raw_data")
    (tosalize.folder / "model.onnx").write_bytes(model.SerializeToString())
    assert (tosalize.run(tosalize.folder / "model.onnx", inputs)["y"] == 2 * X).all()


def test_vast_integer_product_stays_within_the_level(tosalize: Tosalize) -> None:
    model, _ = case("y = MatMul(x, x)", x=np.zeros((900, 900), "i4"))
    onnx.save(model, tosalize.folder / "model.onnx")
    check_legal(tosalize.legalize(tosalize.folder / "model.onnx", "model.tosa"))


def test_refuses_a_tensor_that_is_declared_twice(tosalize: Tosalize) -> None:
    for field in ("input", "initializer"):
        model, _ = case("y = Add(x, k)", x=X, k=const(X))
        declarations = getattr(model.graph, field)
        declarations.append(declarations[0])
        assert "more than once" in refusal(tosalize, model.SerializeToString())


def test_refuses_a_model_that_ends_before_its_opsets(tosalize: Tosalize) -> None:
    model, _ = case("y = Softmax(x)", x=IMAGE)
    del model.opset_import[:]
    assert "no opset" in refusal(tosalize, model.SerializeToString())
