"""The example model reaches each consumer, as docs/interop.md describes."""

import numpy as np
import onnxruntime
import pytest
from toolchain import (
    EXAMPLE,
    assert_close,
    check_legal,
    execute,
    run_in_iree,
    run_in_reference_model,
    with_shapes_resolved,
)

ONE = ("--dim", "batch=1")


def case(batch):
    inputs = {"image": np.random.default_rng(batch).random((batch, 3, 16, 16), "f4")}
    return inputs, {"scores": onnxruntime.InferenceSession(EXAMPLE).run(None, inputs)[0]}


@pytest.mark.parametrize("suffix", ["tosa", "json"])
def test_the_reference_model_runs_it(tosalize, suffix):
    inputs, expected = case(1)
    graph = tosalize.legalize(EXAMPLE, f"graph.{suffix}", *ONE)
    assert_close(run_in_reference_model(graph, inputs), expected)


def test_iree_runs_it(tosalize):
    inputs, expected = case(1)
    mlir = tosalize.legalize(EXAMPLE, "graph.mlir", *ONE)
    assert_close(run_in_iree(mlir, inputs, ["scores"]), expected)


def test_the_model_converter_takes_it(tosalize):
    graph = tosalize.legalize(EXAMPLE, "graph.tosa", *ONE)
    execute("model-converter", "-i", graph, "-o", tosalize.folder / "graph.vgf")
    assert (tosalize.folder / "graph.vgf").stat().st_size > 0


def test_one_dynamic_file_serves_every_batch_size(tosalize):
    graph = tosalize.legalize(EXAMPLE, "graph.tosa", "--dynamic")
    check_legal(graph, draft=True)
    for inputs, expected in map(case, [1, 2, 5]):
        assert_close(tosalize.run(graph, inputs), expected)
        assert_close(tosalize.run(EXAMPLE, inputs, "--dynamic"), expected)
        assert_close(run_in_reference_model(with_shapes_resolved(graph, inputs), inputs), expected)
