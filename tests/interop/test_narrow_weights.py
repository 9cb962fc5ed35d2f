"""Narrow and tied weights take no more room than in their source, and are not unpacked to run."""

import numpy as np
import pytest
from ml_dtypes import int4
from onnx_cases import case, const, noise
from toolchain import check_legal

SIZE, BLOCKS = 256, 8
RANDOM = np.random.default_rng(0)


def octets(*shape):
    return const(RANDOM.integers(0, 256, shape), "u1")


def nibbles(*shape):
    return const(RANDOM.integers(-8, 8, shape).astype(int4))


def scales(*shape, dtype="f4"):
    return const(noise(*shape, scale=0.01, dtype=dtype))


def nbits(bits, *, dtype="f4", **zero_points):
    sizes = f"K = {SIZE}, N = {SIZE}, bits = {bits}, block_size = 32"
    operands = ", ".join(["x", "b", "s", *zero_points])
    return case(
        f"y = com.microsoft.MatMulNBits<{sizes}>({operands})",
        x=noise(1, 3, SIZE, dtype=dtype),
        b=octets(SIZE, BLOCKS, 4 * bits),
        s=scales(SIZE, BLOCKS, dtype=dtype),
        **zero_points,
    )


def dequantized(attributes, weights, steps):
    nodes = f"w = DequantizeLinear<{attributes}>(q, s)  y = MatMul(x, w)"
    return case(nodes, x=noise(1, SIZE), q=weights, s=steps)


PRODUCTS = {
    "2 bits": nbits(2),
    "4 bits": nbits(4),
    "8 bits": nbits(8),
    "f16": nbits(4, dtype="f2"),
    "zero points": nbits(4, z=octets(SIZE, BLOCKS // 2)),
    "nf4": case(
        f"""y = com.microsoft.MatMulBnb4<K = {SIZE}, N = {SIZE}, block_size = 64, quant_type = 1>
        (x, b, s)""",
        x=noise(1, SIZE),
        b=octets(SIZE * SIZE // 2),
        s=scales(SIZE * SIZE // 64),
    ),
    "int4 in blocks": dequantized(
        "axis = 0, block_size = 32", nibbles(SIZE, SIZE), scales(BLOCKS, SIZE)
    ),
    "int4 by column": dequantized("axis = 1", nibbles(SIZE, SIZE), scales(SIZE)),
    "uint8 in blocks": dequantized(
        "axis = 0, block_size = 32", octets(SIZE, SIZE), scales(BLOCKS, SIZE)
    ),
    "tied": case(
        f"""table = Reshape(b, rows)
        e = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, s)
        y = com.microsoft.MatMulNBits<K = {SIZE}, N = {SIZE}, block_size = 32>(e, b, s)""",
        ids=np.array([[3, 255]]),
        b=octets(SIZE, BLOCKS, 16),
        s=scales(SIZE, BLOCKS),
        rows=const([SIZE, SIZE // 2]),
    ),
}


def assert_as_small(graph, model):
    assert graph.stat().st_size < model.ByteSize() + 8192


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_file_keeps_its_weights_packed_and_the_plan_reads_them_so(tosalize, check_onnx, name):
    model, inputs = PRODUCTS[name]
    # onnxruntime may round the activations to 8 bits beside a DequantizeLinear.
    tolerance = 0.3 if "uint8" in name else 0.02 if "int4" in name or name == "f16" else 1e-4
    graph = check_onnx(model, inputs, atol=tolerance)
    assert_as_small(graph, model)
    plan = tosalize("inspect", graph, "--plan").stdout
    assert "-bit codes" in plan
    assert f"f32[{SIZE}, {BLOCKS}, 32]" not in plan


def test_a_target_without_integers_gets_floats(tosalize, check_onnx):
    check_onnx(*PRODUCTS["4 bits"], "--profile", "pro-fp", atol=1e-4)


@pytest.mark.parametrize("is_stored_twice", [False, True])
def test_a_tied_table_of_floats_is_written_once(check_onnx, is_stored_twice):
    table, ids = noise(200, 24), np.array([[7, 199]])
    lookup = "e = Gather(table, ids)"
    tied, _ = case(f"{lookup} w = Transpose(table) y = MatMul(e, w)", ids=ids, table=const(table))
    twice, inputs = case(
        f"{lookup} y = MatMul(e, w)", ids=ids, table=const(table), w=const(table.T)
    )
    assert_as_small(check_onnx(twice if is_stored_twice else tied, inputs), tied)


def test_a_matrix_that_is_nearly_the_table_stays_itself(check_onnx):
    table = noise(200, 24)
    other = table.T.copy()
    other[3, 5] += 1
    nodes = "e = Gather(table, ids) y = MatMul(e, w)"
    check_onnx(*case(nodes, ids=np.array([[7, 5]]), table=const(table), w=const(other)))


def test_packed_weights_can_be_quantized_for_an_npu(tosalize, check_onnx):
    model, inputs = PRODUCTS["4 bits"]
    check_onnx(model, inputs, atol=1e-4)
    np.savez(tosalize.folder / "samples.npz", x=noise(32, 1, 3, SIZE))
    flags = ["--quantize", "int8", "--calibration", "samples.npz"]
    source = tosalize.folder / "model.onnx"
    check_legal(tosalize.legalize(source, "npu.tosa", *flags, "--target", "ethos-u55"))
    tosalize("check", source, *flags, "--inputs", "inputs.npz", "--min-snr", 30)


def test_an_output_layer_reads_the_table_without_transposing_it(tosalize, check_onnx):
    text = "e = Gather(table, ids)\n turned = Transpose(table)\n y = MatMul(e, turned)"
    model, inputs = case(text, ids=np.array([[3, 9, 0], [1, 1, 299]]), table=const(noise(300, 40)))
    graph = check_onnx(model, inputs)
    assert_as_small(graph, model)
    assert "TRANSPOSE" not in tosalize("inspect", graph).stdout
