"""The example's loop, on tiny decoders. test.sh copies both beside this file."""

from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tosalize
from generate import greedy

HERE = Path(__file__).parent


def without_a_cache(model, tokens):
    session = onnxruntime.InferenceSession(model)
    known = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, len(tokens)), "i8"),
        "position_ids": np.arange(len(tokens))[None],
    }
    empty = np.zeros((1, 1, 0, 16), "f4")
    inputs = {port.name: known.get(port.name, empty) for port in session.get_inputs()}
    return session.run(["logits"], inputs)[0][0]


@pytest.mark.parametrize("exporter", ["genai", "optimum", "torch"])
def test_variables_carry_the_cache_and_position_zero_starts_again(exporter):
    model = HERE / f"{exporter}_llama.onnx"
    graph = tosalize.legalize(model, kv_cache=12, kv_cache_variables=True)
    for prompt in ([5, 9, 3], [30, 4]):
        tokens = [*prompt, *islice(greedy(graph, prompt), 8)]
        expected = without_a_cache(model, tokens)
        assert tokens[len(prompt) :] == list(expected.argmax(axis=1)[len(prompt) - 1 : -1])
        last = {"input_ids": [tokens[-1:]], "position": np.array([len(tokens) - 1], "i4")}
        np.testing.assert_allclose(graph.run(last)["logits"][0, 0], expected[-1], atol=1e-3)
    with pytest.raises(tosalize.UndefinedResultError, match="out of range"):
        list(islice(greedy(graph, [5]), 13))


def test_input_nodes_are_names_or_names_with_types():
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(f"{header} g (float[2] x) => (y) {{ a = Exp(x) y = Neg(a) }}")
    for nodes, dtype in [(["a"], "f32"), ({"a": "i32"}, "i32")]:
        [port] = tosalize.legalize(model, input_nodes=nodes).inputs
        assert (port.name, port.dtype) == ("a", dtype)
    with pytest.raises(TypeError, match="list of names"):
        tosalize.legalize(model, input_nodes="a")
