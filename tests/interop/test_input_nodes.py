"""`--input-node` cuts a graph at its start."""

import numpy as np
import onnx
import pytest
from onnx_cases import case, const, noise
from toolchain import assert_close, check_legal, interface, run_in_reference_model

X, Z = noise(2, 3), noise(2, 3, seed=1)


def check_part(tosalize, model, flags, inputs, expected):
    onnx.save(model, tosalize.folder / "model.onnx")
    graph = tosalize.legalize(tosalize.folder / "model.onnx", "part.tosa", *flags)
    check_legal(graph)
    assert [port.name for port in interface(graph)[0]] == list(inputs)
    assert_close(run_in_reference_model(graph, inputs), {"y": expected})
    assert_close(tosalize.run(tosalize.folder / "model.onnx", inputs, *flags), {"y": expected})


def test_a_cut_takes_the_type_of_what_it_replaces(tosalize):
    model, _ = case("a = Exp(x)  b = Cast<to = 6>(a)  c = Cast<to = 1>(b)  y = Neg(c)", x=X)
    given = np.arange(6, dtype="i4").reshape(2, 3)
    check_part(tosalize, model, ["--input-node", "b"], {"b": given}, -given.astype("f4"))


def test_the_other_result_of_a_node_is_still_computed(tosalize):
    model, _ = case("a, b = Split<num_outputs = 2>(x)  y = Sub(a, b)", x=X)
    check_part(tosalize, model, ["--input-node", "b"], {"x": X, "b": Z[:1]}, X[:1] - Z[:1])


def test_a_weight_can_become_an_input(tosalize):
    model, _ = case("y = Mul(x, w)", x=X, w=const(X))
    check_part(tosalize, model, ["--input-node", "w"], {"x": X, "w": Z}, X * Z)


@pytest.mark.parametrize(
    "random", ["RandomNormalLike(x)", "RandomUniform<shape = [2, 3]>()", "Bernoulli(x)"]
)
def test_a_random_operator_becomes_an_input(tosalize, random):
    model, _ = case(f"r = {random}  y = Add(x, r)", x=X)
    check_part(tosalize, model, ["--input-node", "r"], {"x": X, "r": Z}, X + Z)
    refusal = tosalize("legalize", "model.onnx", check=False).stderr
    assert 'make "r" an input with --input-node' in refusal


def test_after_a_shape_that_depends_on_data_the_options_tell_the_type(tosalize):
    nodes = "at = Unique(x)  f = Cast<to = 1>(at)  r = RandomNormalLike(f)  y = Add(f, r)"
    model, _ = case(nodes, x=X)
    flags = ["--input-node", "r", "--input-node", "at=i64", "--shape", "at=2x3"]
    at = np.arange(6).reshape(2, 3)
    check_part(tosalize, model, flags, {"r": Z, "at": at}, at.astype("f4") + Z)

    assert "--shape" in tosalize("legalize", "model.onnx", *flags[:4], check=False).stderr
    guessed = tosalize("legalize", "model.onnx", *flags[:3], "f", "--shape", "f=2x3")
    assert "f32 is taken" in guessed.stderr
    unknown = tosalize("legalize", "model.onnx", "--input-node", "nothing", check=False)
    assert 'has no tensor "nothing"' in unknown.stderr
