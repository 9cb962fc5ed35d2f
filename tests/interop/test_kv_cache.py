"""`--kv-cache`: one static graph gives what onnxruntime gives with a growing past."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_cases import noise
from toolchain import ROOT, assert_close, check_legal, interface, run_in_reference_model

DECODERS = ROOT / "tests" / "decoders"
CAUSAL = sorted(path.stem for path in DECODERS.glob("*.onnx") if path.stem != "optimum_t5")
# 13 tokens of 16 numbers, in a step of the plan.
CACHE_SIZES = r"13(:\d+)?(, |x)16|16(:\d+)?(, |x)13|\b208\b"
TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def past_of(name):
    return name.replace("present", "past_key_values")


def growing(model, pieces, batch=1):
    """The position, the tokens and the outputs of each step."""
    session = onnxruntime.InferenceSession(model)
    ports, names = session.get_inputs(), [port.name for port in session.get_outputs()]
    pasts = [port for port in ports if port.name.startswith("past")]
    sizes = {port.name: port.shape[3] if isinstance(port.shape[3], int) else 16 for port in pasts}
    known = {
        port.name: np.zeros((batch, port.shape[1], 0, sizes[port.name]), "f4") for port in pasts
    }
    position, random = 0, np.random.default_rng(0)
    for count in pieces:
        known["input_ids"] = random.integers(3, 32, (batch, count))
        known["attention_mask"] = np.ones((batch, position + count), "i8")
        known["position_ids"] = np.tile(np.arange(position, position + count), (batch, 1))
        values = session.run(names, {port.name: known[port.name] for port in ports})
        outputs = dict(zip(names, values, strict=True))
        yield position, known["input_ids"], outputs
        known |= {past_of(name): value for name, value in outputs.items()}
        position += count


def check_steps(tosalize, model, pieces, batch=1):
    """The cache is just large enough, and starts with numbers that must not matter."""
    graphs = {}
    for count in set(pieces):
        flags = ["--kv-cache", sum(pieces), "--shape", f"input_ids={batch}x{count}"]
        graphs[count] = tosalize.legalize(model, f"step{count}.tosa", *flags)
        check_legal(graphs[count])
    ports, _ = interface(graphs[pieces[0]])
    assert [port.name for port in ports[:2]] == ["input_ids", "position"]
    for engine in (run_in_reference_model, tosalize.run):
        cache = {port.name: noise(*port.shape, scale=50) for port in ports[2:]}
        for position, tokens, expected in growing(model, pieces, batch):
            inputs = cache | {"input_ids": tokens, "position": np.array([position], "i4")}
            found = engine(graphs[tokens.shape[1]], inputs)
            cache = {past_of(name): found[name] for name in found if name.startswith("present")}
            end = position + tokens.shape[1]
            filled = {
                name: x[:, :, :end] if past_of(name) in cache else x for name, x in found.items()
            }
            assert_close(filled, expected, **TOLERANCE)


@pytest.mark.parametrize("name", CAUSAL)
def test_each_exporter_gives_its_logits_at_every_step(tosalize, name):
    check_steps(tosalize, DECODERS / f"{name}.onnx", [3, 1, 3, 1, 1])


# onnxruntime runs the one that is left out only on a batch of one.
@pytest.mark.parametrize("name", sorted({*CAUSAL} - {"torch_llama"}))
def test_a_batch_advances_together(tosalize, name):
    check_steps(tosalize, DECODERS / f"{name}.onnx", [1, 1, 1], batch=2)


def decoder_around(nodes, folder):
    """The nodes make `y` of `all`, which is [1, 2, tokens so far, 3], and of its `length`."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
    decoder (int64[1, new] input_ids, float[1, 2, past, 3] past_key) => (y, present_key)
    <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] minus = {{-1}},
     int64[1] least = {{-99}}, int64[1] last_two = {{-2}}, int64[1] most = {{99}},
     int64[4] column = {{1, 1, -1, 1}}, float[1, 2, 1, 3] factors = {{1, 2, 3, 5, 7, 11}}> {{
        numbers = Cast<to = 1>(input_ids)  rows = Reshape(numbers, column)
        angles = Mul(rows, factors)  keys = Sin(angles)
        all = Concat<axis = 2>(past_key, keys)  present_key = Identity(all)
        length = Shape<start = 2, end = 3>(all)
        {nodes}
    }}""")
    model.graph.input[1].name = model.graph.node[4].input[0] = "past_key_values.key"
    model.graph.output[1].name = model.graph.node[5].output[0] = "present.key"
    onnx.save(model, folder / "decoder.onnx")
    return folder / "decoder.onnx"


# Each element counts in its own way, so that one in a wrong place shows.
WEIGHED = """flat = Reshape(z, minus)  axis = Squeeze(zero)  totals = CumSum(flat, axis)
    y = ReduceSum(totals)"""
ON_A_GROWING_AXIS = {
    "mean": "y = ReduceMean(all, two)",
    "extremes": "a = ReduceMax(all, two)  b = ReduceMin(all, two)  y = Sub(a, b)",
    "product": "y = ReduceProd(all)",
    "argmax": "y = ArgMax<axis = 2>(all)",
    "log_softmax": "z = LogSoftmax<axis = 2>(all)  y = ReduceSum(z, two)",
    "undefined padding": "a = Sub(all, all)  b = Div(a, a)  n = IsNaN(b)  z = Where(n, all, b)"
    "  t = Transpose<perm = [0, 1, 3, 2]>(z)  y = MatMul(t, z)",
    "flattened": f"z = Identity(all)  {WEIGHED}",
    "reversed": f"z = Slice(all, minus, least, two, minus)  {WEIGHED}",
    "every other": f"z = Slice(all, zero, most, two, two)  {WEIGHED}",
    "the last two": f"z = Slice(all, last_two, most, two)  {WEIGHED}",
    "twice": f"z = Concat<axis = 2>(factors, all, all, factors)  {WEIGHED}",
    "tiled": f"times = Concat<axis = 0>(one, length, two, one)  z = Tile(all, times)  {WEIGHED}",
    "padded behind": f'p = Concat<axis = 0>(one, length)  z = Pad(all, p, "", two)  {WEIGHED}',
    "padded before": f'p = Concat<axis = 0>(length, one)  z = Pad(all, p, "", two)  {WEIGHED}',
    "scattered": "n = Squeeze(length)  o = Squeeze(one)  s = Squeeze(zero)  up = Range(s, n, o)"
    "  half = Div(up, two)  at = Unsqueeze(half, one)  t = Transpose<perm = [2, 0, 1, 3]>(all)"
    f'  z = ScatterND<reduction = "add">(t, at, t)  {WEIGHED}',
    "gathered": "n = Squeeze(length)  o = Squeeze(one)  m = Squeeze(minus)  s = Squeeze(zero)"
    "  down = Range(n, s, m)  at = Div(n, down)  from = Sub(at, o)"
    f"  z = Gather<axis = 2>(all, from)  {WEIGHED}",
}


@pytest.mark.parametrize("name", ON_A_GROWING_AXIS)
def test_operators_see_only_what_is_filled(tosalize, name):
    check_steps(tosalize, decoder_around(ON_A_GROWING_AXIS[name], tosalize.folder), [1, 2, 1, 1])


def refusal(tosalize, *arguments):
    done = tosalize(*arguments, check=False)
    assert done.returncode == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["optimum_llama", "genai_llama"])
@pytest.mark.parametrize("engine", [[], ["--reference"]])
@pytest.mark.parametrize("position", [-1, 3])
def test_writing_past_the_capacity_is_an_error(tosalize, name, engine, position):
    flags = ["--kv-cache", 4, "--shape", "input_ids=1x2"]
    graph = tosalize.legalize(DECODERS / f"{name}.onnx", "step.tosa", *flags)
    inputs = {port.name: np.zeros(port.shape, "f4") for port in interface(graph)[0]}
    inputs |= {"input_ids": np.array([[3, 4]]), "position": np.array([position], "i4")}
    np.savez(tosalize.folder / "x.npz", **inputs)
    assert "out of range" in refusal(tosalize, "run", graph, "--inputs", "x.npz", *engine)


@pytest.mark.parametrize("name", ["optimum_llama", "torch_llama", "genai_llama"])
def test_a_token_neither_copies_nor_packs_the_cache(tosalize, name):
    graph = tosalize.legalize(DECODERS / f"{name}.onnx", "step.tosa", "--kv-cache", 13)
    steps = json.loads(tosalize("bench", graph, "--json", "--breakdown").stdout)["steps"]
    on_the_cache = [step for step in steps if re.search(CACHE_SIZES, step["detail"])]
    assert sorted(step["kernel"] for step in on_the_cache) == ["matmul"] * 2 + ["scatter"] * 2
    assert all("update cache" in step["detail"] for step in steps if step["kernel"] == "scatter")


def test_variables_replace_the_ports_and_share_their_zeros(tosalize):
    flags = ["--kv-cache", 8192, "--kv-cache-variables", "--output-node", "logits"]
    model = DECODERS / "torch_gemma2.onnx"
    graph = tosalize.legalize(model, "step.tosa", *flags)
    check_legal(graph)
    inputs, outputs = ([port.name for port in side] for side in interface(graph))
    assert (inputs, outputs) == (["input_ids", "position"], ["logits"])
    assert graph.stat().st_size < 2 * 8192 * 16 * 4
    [(_, tokens, expected)] = growing(model, [1])
    inputs = {"input_ids": tokens, "position": np.zeros(1, "i4")}
    for engine in (run_in_reference_model, tosalize.run):
        assert_close(engine(graph, inputs), {"logits": expected["logits"]}, **TOLERANCE)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--kv-cache", 0], "from 1 to"),
        (["--kv-cache", 2, "--shape", "input_ids=1x3"], "from 1 to 2 tokens"),
        (["--kv-cache", 4, "--dynamic"], "leave out --dynamic"),
        (["--kv-cache", 4, "--kv-cache-variables", "--profile", "pro-fp"], "no variables"),
    ],
)
def test_options_that_do_not_suit_a_cache_are_refused(tosalize, flags, words):
    assert words in refusal(tosalize, "legalize", DECODERS / "optimum_llama.onnx", *flags)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Neg(all)", "changes from step to step"),
        ("z = AveragePool<kernel_shape = [1, 2]>(all)  y = ReduceSum(z)", "known only at run time"),
        (
            "t = Constant<value = float[3, 1] {1, 2, 3}>()  s = Slice(t, zero, length)"
            "  z = Mul(all, s)  y = ReduceSum(z)",
            "give at most 3 to --kv-cache",
        ),
    ],
)
def test_what_cannot_be_static_is_refused(tosalize, nodes, words):
    model = decoder_around(nodes, tosalize.folder)
    assert words in refusal(tosalize, "legalize", model, "--kv-cache", 5)


def test_a_model_without_a_past_is_refused(tosalize):
    model = ROOT / "examples" / "tiny_cnn.onnx"
    assert "no decoder with a cache" in refusal(tosalize, "legalize", model, "--kv-cache", 4)


def test_a_merged_decoder_needs_only_its_condition_bound(tosalize):
    model = DECODERS / "optimum_t5.onnx"
    session = onnxruntime.InferenceSession(model)
    names = [port.name for port in session.get_outputs()]
    pasts = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    inputs = {
        "input_ids": np.array([[5]]),
        "encoder_attention_mask": np.array([[1, 1, 0]]),
        "encoder_hidden_states": noise(1, 3, 8),
    }

    def step(use_cache, cache):
        condition = {"use_cache_branch": np.array([use_cache])}
        np.save(tosalize.folder / "branch.npy", condition["use_cache_branch"])
        return dict(zip(names, session.run(names, inputs | cache | condition), strict=True))

    bind = ["--bind", "use_cache_branch=branch.npy"]
    first = step(False, {name: np.zeros((1, 2, 0, 4), "f4") for name in pasts})
    assert_close(tosalize.run(model, inputs, *bind), first, **TOLERANCE)

    cache = {name: first[name.replace("past_key_values", "present")] for name in pasts}
    second = {name: value for name, value in step(True, cache).items() if ".encoder." not in name}
    assert_close(tosalize.run(model, inputs | cache, *bind), second, **TOLERANCE)
    notes = tosalize("run", model, *bind, "--inputs", "inputs.npz").stderr
    assert "leaves it empty" in notes
    assert "present.0.encoder.key" in notes

    room = [(0, 0), (0, 0), (0, 3), (0, 0)]
    cache |= {name: np.pad(cache[name], room) for name in pasts if ".decoder." in name}
    inputs |= {"position": np.ones(1, "i4")}
    found = tosalize.run(model, inputs | cache, *bind, "--kv-cache", 4)
    assert_close({"logits": found["logits"]}, {"logits": second["logits"]}, **TOLERANCE)
