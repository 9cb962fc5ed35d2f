"""Loops and lists whose cost once grew faster than their size. A run that does so again meets
the limit on nodes or on time."""

import numpy as np
import onnx
import pytest
from onnx_cases import case, const, loop, noise
from toolchain import assert_close

X = noise(3)


def nested(depth, trips="n"):
    """Loops that add `x` to their state in the innermost body."""
    inner = f"{nested(depth - 1, trips)}({trips}, c, s{depth})" if depth > 1 else "Add(s1, x)"
    ports = f"(int64 i{depth}, bool go{depth}, float[3] s{depth}) => (bool on{depth}, t{depth})"
    return f"Loop<body = b {ports} {{ on{depth} = Identity(go{depth}) t{depth} = {inner} }}>"


def saved(tosalize, model):
    onnx.save(model, tosalize.folder / "model.onnx")
    return tosalize.folder / "model.onnx"


def test_deeply_nested_loops_of_run_time_length(tosalize):
    model, inputs = case(f"y = {nested(25)}(n, c, x)", x=X, n=np.array(1), c=const(True))
    found = tosalize.run(saved(tosalize, model), inputs, "--level", "none")
    assert_close(found, {"y": 2 * X})


def test_nested_short_loops_are_not_all_written_out(check_onnx):
    check_onnx(*case(f"y = {nested(9)}(n, c, x)", x=X.round(), n=const(2), c=const(True)))


def test_six_loops_of_sixteen_keep_their_output(tosalize):
    model, _ = case(f"y = {nested(6)}(n, c, x)", x=X, n=const(16), c=const(True))
    text = tosalize("legalize", saved(tosalize, model), "--format", "outline").stdout
    assert "tosa.while_loop" in text
    assert text.rstrip("\n}").endswith('"y"')


@pytest.mark.parametrize("output", ["Neg(t)", "Less(t, x)"])
def test_outputs_of_each_turn_are_written_in_place(check_onnx, tosalize, output):
    body = f"b (s, e) => (t, u) {{ t = Add(s, e) u = {output} }}"
    nodes = f"y, y2 = Scan<num_scan_inputs=1, body={body}>(x, rows)"
    graph = check_onnx(*case(nodes, x=X, rows=noise(40, 3)))
    assert "1 scattered in place" in tosalize("inspect", graph, "--plan").stdout


def test_a_state_that_is_scattered_into_and_also_kept(check_onnx):
    """`old` shares its memory with the state of the turn before, which must not change under it."""
    body = (
        "b (int64 i, bool go, float[40] s, float[40] p) => (bool on, t, old) { on = Identity(go)"
        " at = Reshape(i, one) v = ReduceSum(s) w = Add(v, k) t = ScatterElements(s, at, w)"
        " old = Identity(s) }"
    )
    tensors = {"x": noise(40), "n": const(20), "c": const(True), "one": const([1])}
    check_onnx(*case(f"y, y2 = Loop<body={body}>(n, c, x, x)", k=noise(1), **tensors))


def test_a_long_chain_of_insertions(tosalize):
    steps = "".join(f"s{n + 1} = SequenceInsert(s{n}, x{', z' * (n % 2)}) " for n in range(8000))
    nodes = f"a = Neg(x) s0 = SequenceConstruct(a) {steps} y = ConcatFromSequence<axis=0>(s8000)"
    model, inputs = case(nodes, x=X, z=const(0))
    expected = np.concatenate([*[X] * 4000, -X, *[X] * 4000])
    assert_close(tosalize.run(saved(tosalize, model), inputs), {"y": expected})


def test_integer_outputs_of_each_turn_are_written_in_place(check_onnx, tosalize):
    """The sum is two words, since it is divided. Its outputs are one."""
    body = "b (s, e) => (t, u, v) { t = Add(s, e) u = Identity(t) v = Div(t, k) }"
    nodes = f"y, y2, y3 = Scan<num_scan_inputs=1, body={body}>(x, rows)"
    rows = noise(40, 3, dtype="i8", scale=1000)
    graph = check_onnx(*case(nodes, x=rows[0], rows=rows, k=const(7)))
    assert "2 scattered in place" in tosalize("inspect", graph, "--plan").stdout


@pytest.mark.parametrize(("start", "step"), [("one", "Add(s, x)"), ("x", "Concat<axis=0>(s, s)")])
def test_a_state_whose_open_size_changes_is_not_assumed_to_keep_it(tosalize, start, step):
    nodes = f"y = {loop(f't = {step}', 's')}(n, c, {start})"
    model, _ = case(nodes, x=X, one=const([1], "f4"), n=np.array(2), c=const(True))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "length"
    done = tosalize("legalize", saved(tosalize, model), "--dynamic", check=False)
    assert done.returncode == 1
    assert "(Loop)" in done.stderr


@pytest.mark.parametrize("steps", [16, 17, 100])
def test_a_target_without_control_flow_gets_a_layer_written_out(check_onnx, steps):
    weights = {"w": const(noise(1, 8, 3)), "r": const(noise(1, 8, 2))}
    model, inputs = case("y = LSTM<hidden_size=2>(x, w, r)", x=noise(steps, 1, 3), **weights)
    check_onnx(model, inputs, "--profile", "pro-fp,pro-int")
