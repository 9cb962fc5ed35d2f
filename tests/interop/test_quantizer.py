"""The quantizer's graphs, run in Arm's model and compared with onnxruntime's float results."""

import json
import re
from html.parser import HTMLParser

import float_networks
import numpy as np
import onnx
import pytest
from float_networks import NETWORKS
from onnxruntime.quantization import quantize_static
from toolchain import EXAMPLE, assert_close, check_legal, compile_with_vela, run_in_reference_model

LEAST_DECIBELS = {"int8": 25, "int16": 35}
SAMPLES = EXAMPLE.with_name("tiny_cnn_samples.npz")


def prepared(tosalize, network, width="int8"):
    """The model and the flags that quantize it."""
    onnx.save(network.model, tosalize.folder / "model.onnx")
    np.savez(tosalize.folder / "samples.npz", **network.samples(48, seed=1))
    return "model.onnx", "--quantize", width, "--calibration", "samples.npz"


def unseen(network, count=3):
    stacks = network.samples(count, seed=2)
    return [{name: stack[index] for name, stack in stacks.items()} for index in range(count)]


def decibels(found, wanted):
    found, wanted = np.float64(found), np.float64(wanted)
    noise = ((found - wanted) ** 2).sum()
    return 10 * np.log10((wanted**2).sum() / noise) if noise else np.inf


def accuracy_in_arm(graph, network):
    samples = unseen(network)
    found = [run_in_reference_model(graph, sample)["y"] for sample in samples]
    return decibels(found, [network.outputs(sample)["y"] for sample in samples])


def scales(tosalize, *command):
    ports = json.loads(tosalize("inspect", *command, "--json").stdout)["quantization"]
    return {port["name"]: port for port in ports}


@pytest.mark.parametrize("width", LEAST_DECIBELS)
@pytest.mark.parametrize("name", NETWORKS)
def test_the_integers_stay_near_the_float_model(tosalize, name, width):
    network, graph = NETWORKS[name], tosalize.folder / "model.tosa"
    notes = tosalize("legalize", *prepared(tosalize, network, width), "-o", graph).stderr
    assert "in float" not in notes
    check_legal(graph)
    measured = accuracy_in_arm(graph, network)
    assert measured > LEAST_DECIBELS[width]
    assert abs(float(re.search(r'ratio of (\S+) dB in "y"', notes)[1]) - measured) < 5


@pytest.mark.parametrize(
    ("name", "npu"),
    [("convolutional", "ethos-u55"), ("lstm", "ethos-u55"), ("transformer", "ethos-u85")],
)
def test_an_npu_takes_the_graph(tosalize, name, npu):
    network, graph = NETWORKS[name], tosalize.folder / "model.tosa"
    notes = tosalize("legalize", *prepared(tosalize, network), "--target", npu, "-o", graph).stderr
    compile_with_vela(graph, npu)
    ports = re.findall(r'"(\w+)": i8\S* .*the scale (\S+) and the zero point (\S+)', notes)
    ports = {name: (float(scale), int(zero)) for name, scale, zero in ports}
    [sample] = unseen(network, 1)
    stored = {
        name: np.clip(np.rint(x / ports[name][0]) + ports[name][1], -128, 127).astype("i1")
        for name, x in sample.items()
        if name in ports
    }
    inputs = {name: x.astype("i4") for name, x in sample.items()} | stored
    found = run_in_reference_model(graph, inputs)
    assert_close(tosalize.run(graph, inputs), found)
    real = (found["y"].astype("f4") - ports["y"][1]) * ports["y"][0]
    assert decibels(real, network.outputs(sample)["y"]) > 22


def test_uneven_channels_get_their_own_scales(tosalize):
    network = float_networks.uneven_channels()
    model, *flags = prepared(tosalize, network)
    assert accuracy_in_arm(tosalize.legalize(model, "model.tosa", *flags), network) > 15


def test_what_another_quantizer_left_is_finished(tosalize):
    network = NETWORKS["convolutional"]
    command = prepared(tosalize, network)

    class Reader:
        samples = iter(unseen(network, 32))

        def get_next(self):
            return next(self.samples, None)

    model = tosalize.folder / "model.onnx"
    quantize_static(
        model, model, Reader(), op_types_to_quantize=["Conv"], nodes_to_exclude=["stem"]
    )
    assert "stay in float" in tosalize("legalize", model, "-o", "model.tosa").stderr
    assert "in float" not in tosalize("legalize", *command, "-o", "model.tosa").stderr
    assert accuracy_in_arm(tosalize.folder / "model.tosa", network) > 22


def test_an_output_that_is_fed_back_shares_the_scale_of_its_input(tosalize):
    command = (*prepared(tosalize, float_networks.step()), "--quantized-io")
    apart, shared = (
        scales(tosalize, *command),
        scales(tosalize, *command, "--feedback", "next=state"),
    )
    assert apart["next"]["scale"] > apart["state"]["scale"]
    assert shared["next"] | {"name": "state"} == shared["state"]
    assert shared["state"]["scale"] > apart["state"]["scale"]
    assert (
        'no input "h"' in tosalize("inspect", *command, "--feedback", "next=h", check=False).stderr
    )


def quantized_example(tosalize, samples, *flags, check=True):
    flags = ("--quantize", "int8", "--calibration", samples, *flags)
    return tosalize("legalize", EXAMPLE, *flags, check=check)


def test_every_form_of_the_samples_gives_one_graph(tosalize):
    images, folder = np.load(SAMPLES)["image"], tosalize.folder
    np.savez_compressed(folder / "stacked.npz", image=images[:, None].astype(">f8"), label=["a"])
    np.savez(folder / "columns.npz", image=np.asfortranarray(images))
    for name in ["single", "named"]:
        (folder / name).mkdir()
        (folder / name / "._0.npy").write_text("hidden")
    for index, image in enumerate(images):
        np.save(folder / "single" / f"{index}.npy", image)
        np.savez(folder / "named" / f"{index}.npz", image=image[None])
    forms = [SAMPLES, "stacked.npz", "columns.npz", "single", "named"]
    assert len({quantized_example(tosalize, form).stdout for form in forms}) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"input": x}, 'no array for "image", only ["input"]'),
        (lambda x: {"image": x.transpose(0, 2, 3, 1)}, "its array has the shape [32, 16, 16, 3]"),
        (lambda x: {"image": np.where(x == x[5, 0, 0, 0], np.nan, x)}, "is NaN"),
        (lambda x: {"image": 0 * abs(x)}, 'all 32 samples have the same "image"'),
        (lambda x: {"image": x[:1]}, "one sample is too few"),
        (lambda x: {"image": x[:0]}, "there are no samples"),
        (lambda x: {"image": x.astype("u1")}, "its array is u8, and the model takes f32"),
        (lambda x: {"image": x.astype("f4") * 3e38}, "is not finite"),
    ],
)
def test_bad_samples_are_refused_with_the_cause(tosalize, change, message):
    np.savez(tosalize.folder / "bad.npz", **change(np.load(SAMPLES)["image"]))
    done = quantized_example(tosalize, "bad.npz", "--dim", "batch=1", check=False)
    assert done.returncode == 1
    assert message in done.stderr


def test_few_samples_get_a_note(tosalize):
    np.savez(tosalize.folder / "few.npz", image=np.load(SAMPLES)["image"][:4])
    assert "4 samples are too few" in quantized_example(tosalize, "few.npz").stderr


def test_check_measures_other_inputs(tosalize):
    network = NETWORKS["convolutional"]
    command = prepared(tosalize, network)
    np.savez(tosalize.folder / "x.npz", **network.samples(3, seed=2))
    np.savez(tosalize.folder / "y.npz", y=[network.outputs(x)["y"] for x in unseen(network)])
    graph = tosalize.legalize(command[0], "model.tosa", *command[1:])
    measured = accuracy_in_arm(graph, network)
    for flags in [(), ("--expected", "y.npz"), ("--reference",), ("--threads", 1)]:
        found = tosalize("check", *command, "--inputs", "x.npz", *flags).stdout
        assert float(re.search(r"noise (\S+) dB", found)[1]) == pytest.approx(measured, abs=0.2)
    done = tosalize("check", *command, "--inputs", "x.npz", "--min-snr", measured + 1, check=False)
    assert done.returncode == 1
    assert "which is under" in done.stderr


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_has_each_layer_under_its_own_name(tosalize):
    network, name = float_networks.convolutional(), '<script>alert("&amp;")</script>'
    network.model.graph.node[0].name = name
    tosalize("legalize", *prepared(tosalize, network), "-o", "model.tosa", "--report", "page.html")
    page = Page((tosalize.folder / "page.html").read_text())
    assert "script" not in page.tags
    assert page.tags.count("circle") > 6
    layers = page.texts[page.texts.index("All layers") :]
    first = layers.index(f"{name} (Conv)")
    assert [layers[first + offset] for offset in (1, 4, 5)] == ["8", "216", "7776"]
    assert {"expand (Conv)", "depthwise (Conv)", "classify (Gemm)"} <= set(layers)


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo("f4").min])
@pytest.mark.parametrize("masking", ["Add (scores, mask)", "Where (kept, scores, fill)"])
@pytest.mark.parametrize(
    "ending",
    [
        "scaled = Mul (masked, half) y = Softmax (scaled)",
        "logarithms = LogSoftmax (masked) y = Exp (logarithms)",
        "y = Identity (masked)",
    ],
)
def test_a_mask_sets_no_range_wherever_it_is(tosalize, fill, masking, ending):
    kept = np.tri(4, 8, 2, dtype=bool)
    network = float_networks.network(
        f"""(float[4, 8] x) => (float[4, 8] y) {{
            scores = MatMul (x, w)
            masked = {masking}
            {ending}
        }}""",
        {"x": float_networks.normal(4, 8)},
        w=(8, 8),
        kept=kept,
        fill=np.float32(fill),
        mask=np.where(kept, 0, fill).astype("f4"),
        half=np.float32(0.5),
    )
    notes = tosalize("legalize", *prepared(tosalize, network), "-o", "model.tosa").stderr
    assert "in float" not in notes
    assert ("saturates" in notes) == ("Identity" in ending)
    [sample] = unseen(network, 1)
    found = run_in_reference_model(tosalize.folder / "model.tosa", sample)["y"]
    assert decibels(found[kept], network.outputs(sample)["y"][kept]) > 28
    assert np.all(found[~kept] < (-200 if "Identity" in ending else 1e-3))
    assert float(re.search(r"ratio of (\S+) dB", notes)[1]) < 60


@pytest.mark.parametrize(("deviation", "mean"), [(0.01, 0), (1, 0), (1e3, -7e3), (1e4, -1e5)])
@pytest.mark.parametrize("fill", [-1e9, -np.inf])
@pytest.mark.parametrize("masking", ["Where (kept, scores, fill)", "Add (scores, mask)"])
def test_masked_pooling_keeps_real_numbers_of_any_size(tosalize, masking, fill, deviation, mean):
    kept = np.tri(4, 8, 2, dtype=bool)
    network = float_networks.network(
        f"""(float[4, 8] x) => (float[4, 1] y) {{
            product = MatMul (x, w)
            scaled = Mul (product, deviation)
            scores = Add (scaled, mean)
            masked = {masking}
            y = ReduceMax (masked, last)
        }}""",
        {"x": float_networks.normal(4, 8)},
        w=(8, 8),
        kept=kept,
        fill=np.float32(fill),
        mask=np.where(kept, 0, fill).astype("f4"),
        deviation=np.float32(deviation),
        mean=np.float32(mean),
        last=np.array([-1]),
    )
    notes = tosalize("legalize", *prepared(tosalize, network), "-o", "model.tosa").stderr
    assert "in float" not in notes
    assert "saturates" not in notes
    assert accuracy_in_arm(tosalize.folder / "model.tosa", network) > 28
    assert float(re.search(r"ratio of (\S+) dB", notes)[1]) < 100


@pytest.mark.parametrize("fill", [-1e4, -1e9])
@pytest.mark.parametrize(
    "masking",
    [
        "both = Add (pad, causal)  masked = Add (scores, both)",
        "padded = Add (scores, pad)  masked = Add (padded, causal)",
    ],
)
@pytest.mark.parametrize(
    "ending", ["halved = Mul (masked, half)  y = Softmax (halved)", "y = ReduceMax (masked, last)"]
)
def test_a_mask_that_comes_in_as_floats_joins_a_constant_one(tosalize, fill, masking, ending):
    def padding(random):
        return np.where(np.arange(8) < random.integers(2, 9, (1, 1)), 0, fill).astype("f4")

    network = float_networks.network(
        f"""(float[4, 8] x, float[1, 8] pad) => (float[4, n] y) {{
            scores = MatMul (x, w)
            {masking}
            {ending}
        }}""",
        {"x": float_networks.normal(4, 8), "pad": padding},
        w=(8, 8),
        causal=np.where(np.tri(4, 8, 2), 0, fill).astype("f4"),
        half=np.float32(0.5),
        last=np.array([-1]),
    )
    tosalize("legalize", *prepared(tosalize, network), "-o", "model.tosa")
    assert accuracy_in_arm(tosalize.folder / "model.tosa", network) > 28


@pytest.mark.parametrize("deviation", [0.01, 1])
@pytest.mark.parametrize(
    ("kept", "masked", "masking"),
    [
        (0, -1e9, "masked = Add (x, mask)"),
        (0, -np.inf, "masked = Add (x, mask)"),
        (1, 0, "gaps = Sub (one, mask)  low = Mul (gaps, fill)  masked = Add (x, low)"),
        (True, False, "masked = Where (mask, x, fill)"),
    ],
)
@pytest.mark.parametrize(
    "ending", ["ArgMax <axis = 2> (masked)", "MaxPool <kernel_shape = [8]> (masked)"]
)
def test_the_greatest_of_what_a_mask_keeps(tosalize, ending, kept, masked, masking, deviation):
    def mask(random):
        chosen = np.where(np.arange(8) < random.integers(2, 9, (1, 1, 1)), kept, masked)
        return chosen if kept is True else chosen.astype("f4")

    types = "bool" if kept is True else "float", "int64" if "Arg" in ending else "float"
    network = float_networks.network(
        f"""(float[1, 16, 8] x, {types[0]}[1, 1, 8] mask) => ({types[1]}[1, 16, 1] y) {{
            {masking}
            y = {ending}
        }}""",
        {"x": lambda random: deviation * float_networks.normal(1, 16, 8)(random), "mask": mask},
        one=np.float32(1),
        fill=np.float32(-1e9),
    )
    notes = tosalize("legalize", *prepared(tosalize, network, "int16"), "-o", "model.tosa").stderr
    assert "differ" not in notes
    assert accuracy_in_arm(tosalize.folder / "model.tosa", network) > 30


def test_indices_that_mostly_differ_get_a_note(tosalize):
    network = float_networks.network(
        "(float[16, 8] x) => (int64[16, 1] y) { y = ArgMax <axis = 1> (x) }",
        {"x": lambda random: 1000 + float_networks.normal(16, 8)(random) / 100},
    )
    notes = tosalize("legalize", *prepared(tosalize, network), "-o", "model.tosa").stderr
    assert re.search(r"[89]\d% of the elements differ .*\"y\"", notes)


def test_an_input_with_uneven_features_gets_a_note(tosalize):
    network = float_networks.uneven_channels()
    usual = network.inputs["x"]
    assert "too coarse" not in tosalize("legalize", *prepared(tosalize, network)).stderr
    network.inputs["x"] = lambda random: usual(random) * np.logspace(0, 4, 16, dtype="f4")
    assert "too coarse" in tosalize("legalize", *prepared(tosalize, network)).stderr


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ThresholdedRelu <alpha = 0.0> (s)",
        "above = Greater (s, zero) less = Mul (s, half) y = Where (above, s, less)",
        """rows = Reshape (mask, two_rows) twice = Concat <axis = 0> (rows, rows)
        kept = Cast <to = 9> (twice)
        y = Attention <q_num_heads = 2, kv_num_heads = 2> (s, s, s, kept)""",
        "y, places = TopK (s, eight)",
        """total = ReduceSum (s, last) mean = Mul (total, eighth) d = Sub (s, mean)
        squares = Mul (d, d) variance = ReduceMean (squares, last) safe = Add (variance, eighth)
        root = Sqrt (safe) y = Div (d, root)""",
        "p = Pad (s, pads, least) y = MaxPool <kernel_shape = [2]> (p)",
        """c = Cast <to = 1> (mask) d = Sub (one, c) m = Mul (d, least) b = Add (bias, m)
        t = Add (s, b) y = Softmax (t)""",
    ],
)
def test_idioms_that_need_care_become_integer(tosalize, nodes):
    network = float_networks.network(
        f"(float[1, 4, 8] x, int64[8] mask) => (float[1, 4, 8] y) {{ s = MatMul (x, w) {nodes} }}",
        {"x": float_networks.normal(1, 4, 8), "mask": lambda random: (np.arange(8) < 5) * 1},
        w=(8, 8),
        bias=(4, 8),
        eight=np.array([8]),
        last=np.array([-1]),
        eighth=np.float32(1 / 8),
        two_rows=np.array([2, 4]),
        pads=np.array([0, 0, 1, 0, 0, 0]),
        least=np.finfo("f4").min,
        **dict(zip(["zero", "half", "one"], np.float32([0, 0.5, 1]), strict=True)),
    )
    command = prepared(tosalize, network, "int16")
    assert "in float" not in tosalize("legalize", *command, "-o", "model.tosa").stderr
    assert accuracy_in_arm(tosalize.folder / "model.tosa", network) > 35
