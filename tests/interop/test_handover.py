"""Other people's tools read what we write, and we read what they write."""

import numpy as np
import pytest
from toolchain import (
    ARM,
    GRAPHS,
    SCHEMA,
    assert_close,
    check_legal,
    execute,
    random_inputs,
    run_in_iree,
    run_in_reference_model,
    with_shapes_resolved,
)

RUNNABLE = ["convolution", "integer", "small_floats", "control_flow", "variables"]
STATIC = [*RUNNABLE, "custom"]


@pytest.mark.parametrize("name", STATIC)
@pytest.mark.parametrize("suffix", ["tosa", "mlir"])
def test_tosa_opt_finds_it_legal(tosalize, name, suffix):
    check_legal(tosalize.legalize(GRAPHS / f"{name}.txt", f"graph.{suffix}"))


@pytest.mark.parametrize("name", RUNNABLE)
@pytest.mark.parametrize("suffix", ["tosa", "json"])
def test_the_reference_model_computes_the_same(tosalize, name, suffix):
    graph = tosalize.legalize(GRAPHS / f"{name}.txt", f"graph.{suffix}")
    inputs = random_inputs(graph)
    expected = run_in_reference_model(graph, inputs)
    assert_close(tosalize.run(graph, inputs), expected)
    assert_close(tosalize.run(graph, inputs, "--reference"), expected)


@pytest.mark.parametrize("name", [*STATIC, "dynamic"])
def test_flatc_converts_both_ways_without_loss(tosalize, name):
    own = tosalize.legalize(GRAPHS / f"{name}.txt", "own.tosa")
    text = tosalize.legalize(own, "text.json")
    execute(ARM / "flatc", "--binary", "--strict-json", SCHEMA, text, cwd=tosalize.folder)
    # Without --strict-json, flatc leaves names unquoted.
    execute(ARM / "flatc", "--json", SCHEMA, "--", own, cwd=tosalize.folder)
    for theirs in ("text.tosa", "own.json"):
        assert tosalize.legalize(theirs, "back.tosa").read_bytes() == own.read_bytes()


@pytest.mark.parametrize("name", RUNNABLE)
def test_our_mlir_keeps_its_meaning_through_arms_serializer(tosalize, name):
    own = tosalize.legalize(GRAPHS / f"{name}.txt", "own.tosa")
    theirs = tosalize.folder / "theirs.tosa"
    execute(ARM / "tosa-translate", "--serialize", tosalize.legalize(own, "g.mlir"), "-o", theirs)
    # The seed is the same, and the serializer renames the ports but keeps their order.
    found, expected = (tosalize.run(graph, random_inputs(graph)) for graph in (theirs, own))
    pairs = zip(found.values(), expected.values(), strict=True)
    assert all(np.array_equal(have, want) for have, want in pairs)


@pytest.mark.parametrize("name", ["convolution", "control_flow"])
def test_iree_computes_the_same(tosalize, name):
    graph = tosalize.legalize(GRAPHS / f"{name}.txt", "graph.tosa")
    inputs = random_inputs(graph)
    expected = tosalize.run(graph, inputs)
    found = run_in_iree(tosalize.legalize(graph, "graph.mlir"), inputs, list(expected))
    assert_close(found, expected)


@pytest.mark.parametrize("suffix", ["tosa", "mlir"])
def test_the_model_converter_takes_it(tosalize, suffix):
    graph = tosalize.legalize(GRAPHS / "convolution.txt", f"graph.{suffix}")
    execute("model-converter", "-i", graph, "-o", tosalize.folder / "graph.vgf")
    assert (tosalize.folder / "graph.vgf").stat().st_size > 0


@pytest.mark.parametrize("suffix", ["tosa", "mlir"])
def test_tosa_opt_finds_a_dynamic_graph_legal_in_the_draft(tosalize, suffix):
    check_legal(tosalize.legalize(GRAPHS / "dynamic.txt", f"graph.{suffix}"), draft=True)


@pytest.mark.parametrize("rows", [2, 6])
def test_the_reference_model_computes_the_same_at_any_size(tosalize, rows):
    graph = tosalize.legalize(GRAPHS / "dynamic.txt", "graph.tosa")
    inputs = dict(zip("xy", np.random.default_rng(0).random((2, rows, 6), "f4"), strict=True))
    resolved = with_shapes_resolved(graph, inputs)
    assert_close(tosalize.run(graph, inputs), run_in_reference_model(resolved, inputs))
    check_legal(tosalize.legalize(resolved, "folded.tosa"))
