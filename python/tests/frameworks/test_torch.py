"""Live PyTorch models, and their files."""

import re
import subprocess
import sys
import sysconfig
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
import tosalize
from torch import nn
from torch.export import Dim

SCRIPTS = Path(sysconfig.get_path("scripts"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small_cnn():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5), nn.Conv2d(8, 4, 1)]
    return nn.Sequential(*layers)


class Gated(nn.Module):
    def forward(self, x, gate, *, scale=2.0, bias=None):
        return {"sum": x * scale + bias, "parts": (x - gate, None, x * gate)}


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected.detach(), rtol=1e-4, atol=1e-5)


def test_mobilenet_is_checked_and_then_goes_wholly_to_a_u55(tmp_path):
    model, images = torchvision.models.mobilenet_v2(), torch.randn(8, 3, 96, 96)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model(images)  # Without statistics, the activations would fade to nothing.
    assert tosalize.check(model.eval(), images[:1]).compared_with == "PyTorch"

    graph = tosalize.legalize(
        model, images[:1], quantize="int8", calibration=images, target="ethos-u55"
    )
    graph.save(tmp_path / "model.tosa")
    command = [SCRIPTS / "vela", "model.tosa", "--accelerator-config", "ethos-u55-128"]
    summary = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert re.search(r"CPU operators = 0 ", summary), summary


def test_a_module_in_training_mode_is_exported_for_inference_and_left_as_it_was():
    model, x = small_cnn(), torch.randn(2, 3, 8, 8)
    model[2].eval()
    graph = tosalize.legalize(model, x)
    tosalize.check(model, x)
    assert "training mode" in graph.notes[0]
    assert [layer.training for layer in model] == [True, True, False, True, True]
    assert model[1].num_batches_tracked == 0
    assert_near(graph.run({"input": x})["output"], model.eval()(x))


def test_ports_are_named_after_arguments_and_results():
    example = {"bias": torch.ones(3), "gate": torch.randn(3), "scale": 5.0, "x": torch.randn(3)}
    graph = tosalize.legalize(Gated(), example)
    outputs, expected = (
        graph.run({key: example[key] for key in ("x", "gate", "bias")}),
        Gated()(**example),
    )
    assert list(outputs) == ["sum", "parts_0", "parts_2"]
    assert_near(outputs["sum"], expected["sum"])
    assert_near(outputs["parts_0"], expected["parts"][0])
    assert tosalize.check(Gated(), example).compared_with == "PyTorch"


def test_a_recurrent_module_with_dropout_and_nested_arguments():
    model, state = (
        nn.LSTM(4, 6, num_layers=2, dropout=0.5),
        (torch.randn(2, 1, 6), torch.randn(2, 1, 6)),
    )
    report = tosalize.check(model, (torch.randn(20, 1, 4), state))
    assert (report.compared_with, list(report.max_errors)) == (
        "PyTorch",
        ["output_0", "output_1_0", "output_1_1"],
    )


def test_a_program_keeps_its_open_sizes_or_takes_those_of_the_example():
    model, batch = small_cnn().eval(), torch.export.Dim("batch")
    program = torch.export.export(model, (torch.randn(2, 3, 8, 8),), dynamic_shapes=({0: batch},))
    x = torch.randn(5, 3, 8, 8)
    assert tosalize.legalize(program).inputs[0].shape == (2, 3, 8, 8)
    assert tosalize.legalize(program, x, io_layout="nhwc").inputs[0].shape == (5, 8, 8, 3)
    assert_near(tosalize.legalize(program, dynamic=True).run({"input": x})["output"], model(x))
    assert tosalize.check(program, {"input": x}).compared_with == "PyTorch"
    assert tosalize.check(program, example_inputs=x, io_layout="nhwc").compared_with == "PyTorch"


def test_the_command_takes_a_pt2_file(tmp_path):
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(small_cnn().eval(), (torch.randn(1, 3, 8, 8),)), path)

    def run(*arguments):
        return subprocess.run([SCRIPTS / "tosalize", *arguments], capture_output=True, text=True)

    assert run("legalize", path).stdout == tosalize.legalize(path).to_json()
    assert "against PyTorch: no mismatch" in run("check", path).stderr
    assert "would be lost" in run("legalize", path, "--format", "json", "-o", path).stderr
    path.write_bytes(b"no archive")
    with pytest.raises(tosalize.InvalidModelError, match="PyTorch cannot load it"):
        tosalize.legalize(path)


def test_a_data_loader_calibrates_and_the_module_judges_the_result():
    model, images = small_cnn().eval(), torch.randn(32, 3, 8, 8)
    loader = torch.utils.data.DataLoader(list(zip(images, range(32), strict=True)), batch_size=8)
    options = {"quantize": "int8", "calibration": loader}
    report = tosalize.check(model, torch.randn(4, 3, 8, 8), example_inputs=images[:1], **options)
    assert report.compared_with == "PyTorch"
    assert 25 < report.signal_to_noise["output"] < 60


def test_an_export_that_differs_from_the_module_is_a_mismatch():
    # PyTorch gives zeros for a row that is wholly masked, and its exporter does not.
    model = Calling(lambda x, mask: nn.functional.scaled_dot_product_attention(x, x, x, mask))
    inputs = torch.randn(1, 1, 2, 4), torch.tensor([[False, False], [True, False]])
    with pytest.raises(tosalize.MismatchError, match=r"(?s)onnxruntime agrees.*of PyTorch"):
        tosalize.check(model, inputs)


def test_what_an_export_would_get_wrong_is_refused():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            return self.total.add_(x) * 2

    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(tosalize.UnsupportedError, match="changes 'total'"):
        tosalize.legalize(Counting(), torch.ones(3))
    with pytest.raises(tosalize.UnsupportedError, match=r"torch\.cond"):
        tosalize.legalize(Branching(), torch.ones(3))
    with pytest.raises(tosalize.ArgumentError, match="example"):
        tosalize.legalize(Branching())


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_one_tensor_given_twice_is_two_inputs():
    model, (x, a, b) = (
        Calling(lambda Left, inputIds: (Left, Left - 2 * inputIds)),
        torch.randn(3, 4),
    )
    assert_near(
        tosalize.legalize(model, (x, x)).run({"Left": a, "inputIds": b})["output_1"], a - 2 * b
    )
    assert tosalize.check(model, (x, x)).compared_with == "PyTorch"
    with pytest.raises(tosalize.InvalidModelError, match="one tensor for two inputs"):
        tosalize.legalize(torch.export.export(model, (x, x)))


def test_a_program_takes_arguments_in_any_order_but_no_other_constants():
    model, (a, b) = Calling(lambda parts, k: parts["a"] - k * parts["b"]), torch.randn(2, 4)
    program = torch.export.export(model, ({"a": a, "b": b}, 2))
    report = tosalize.check(program, {"k": 2, "parts": {"b": a, "a": b}}, {"output": b - 2 * a})
    assert report.max_errors["output"] < 1e-6
    with pytest.raises(tosalize.ArgumentError, match="do not suit"):
        tosalize.legalize(program, ({"a": a, "b": b}, 3))


@pytest.mark.parametrize("is_parameter", [False, True])
def test_state_outside_buffers_is_refused(is_parameter):
    class Accumulating(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Parameter(torch.zeros(3), False) if is_parameter else torch.zeros(3)

        def forward(self, x):
            if is_parameter:
                return self.total.add_(x) * 2
            self.total = self.total + x
            return self.total

    with pytest.raises(tosalize.UnsupportedError, match="make any state an argument"):
        tosalize.legalize(Accumulating(), torch.ones(3))


def with_attributes(forward, **attributes):
    module = type("Module", (nn.Module,), {"forward": forward})()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def streaming(self, x):
    joined = torch.cat([self.kept, x])
    self.kept = x[-1:]
    return joined[1:] - joined[:-1]


def first_mean(self, x):
    self.kept = x.mean() if self.kept is None else self.kept
    return x - self.kept


def behind_argmax(self, x):
    self.kept = self.kept + x.sum() + 1e-6
    return (x + self.kept * torch.tensor([0, 1e-9, 0])).argmax()


def counting(self, x):
    self.kept += 1
    return x * (1 if self.kept < 100 else 2)


def counting_in_a_helper(self, x):
    self.kept.calls["all"] += 1
    return x * (1 if self.kept.calls["all"] < 100 else 2)


def appending(self, x):
    self.kept.append(x)
    return sum(self.kept[-2:])


@pytest.mark.parametrize(
    ("forward", "kept"),
    [
        (streaming, torch.zeros(1)),
        (first_mean, None),
        (behind_argmax, torch.zeros(())),
        (counting, 0),
        (counting, np.zeros(1)),
        (counting_in_a_helper, SimpleNamespace(calls=OrderedDict(all=0))),
        (appending, []),
    ],
)
def test_an_example_of_zeros_hides_no_state_and_the_module_keeps_its_own(forward, kept):
    model, before = with_attributes(forward, kept=kept), repr(kept)
    with pytest.raises(tosalize.UnsupportedError, match="make any state an argument"):
        tosalize.legalize(model, torch.zeros(3))
    assert repr(model.kept) == before


def test_a_cache_and_an_attribute_that_is_only_written_are_no_state():
    def forward(self, x):
        self.table = torch.arange(3.0) if self.table is None else self.table
        self.last = x * self.table
        return self.last + 1

    model = with_attributes(forward, table=None, last=None)
    assert tosalize.check(model, torch.randn(3)).compared_with == "PyTorch"
    assert model.last is None


def test_an_assignment_that_tracing_drops_is_refused_and_undone():
    def forward(self, x):
        self.weight.data = self.weight.clamp(max=0.1)
        return x * self.weight

    model = with_attributes(forward, weight=nn.Parameter(torch.ones(3)))
    with pytest.raises(tosalize.MismatchError, match=r"\.data"):
        tosalize.legalize(model, torch.zeros(3))
    assert model.weight.tolist() == [1, 1, 1]


def test_weights_that_eval_merges_are_apart_again_afterwards():
    class Adapted(nn.Linear):
        def train(self, mode=True):
            if self.training and not mode:
                self.weight.data += 1
            return super().train(mode)

    model, x = Adapted(3, 2), torch.randn(1, 3)
    before = model.weight.clone()
    graph = tosalize.legalize(model, x)
    assert model.training
    assert model.weight.equal(before)
    assert_near(graph.run({"input": x})["output"], model.eval()(x))


def test_a_program_is_held_to_the_sizes_that_it_was_exported_for():
    model = Calling(lambda x: x * 2 if x.shape[0] % 2 == 0 else x * 3)
    program = torch.export.export(model, (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}])
    assert tosalize.check(program, torch.ones(8)).compared_with == "PyTorch"
    [size] = tosalize.legalize(program, dynamic=True).inputs[0].shape
    for options in [{"example_inputs": torch.ones(5)}, {"shapes": {"x": [5]}}, {"dims": {size: 5}}]:
        with pytest.raises(tosalize.ArgumentError, match="% 2 == 0"):
            tosalize.legalize(program, **options)
    assert "% 2" in tosalize.legalize(program, dynamic=True).notes[0]

    program = torch.export.export(nn.ReLU(), (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}])
    assert tosalize.check(program, torch.ones(1)).compared_with == "PyTorch"
    assert tosalize.legalize(program, dynamic=True).notes == []


def test_a_result_may_have_the_name_of_an_operator():
    model, x = Calling(lambda x: {"mean": x.mean(1) * 2}), torch.randn(2, 3)
    assert_near(tosalize.legalize(model, x).run({"x": x})["mean"], x.mean(1) * 2)


def test_a_hook_on_a_compiled_module_counts():
    model, x = torch.compile(nn.Linear(3, 3), backend="eager"), torch.randn(1, 3)
    model.register_forward_hook(lambda module, inputs, y: y * 10)
    graph = tosalize.legalize(model, x)
    assert_near(graph.run({graph.inputs[0].name: x})["output"], model(x))


def test_labels_in_a_tuple_are_no_samples():
    model, images = nn.Linear(3, 3), torch.randn(40, 3)

    def quantized(calibration):
        options = {"quantize": "int8", "calibration": calibration}
        return tosalize.legalize(model, images[:1], **options).to_flatbuffer()

    assert quantized((images, torch.arange(40))) == quantized(images)
    assert quantized(lambda: iter(images)) == quantized(images)
    with pytest.raises(tosalize.ArgumentError, match="labels or more samples"):
        quantized((images, images * 100))


def test_ports_that_tosa_lacks_are_refused():
    with pytest.raises(tosalize.UnsupportedError, match="view_as_real"):
        tosalize.legalize(Calling(lambda x: torch.fft.rfft(x)), torch.randn(8))
    with pytest.raises(tosalize.InvalidModelError, match="no values yet"):
        tosalize.legalize(nn.LazyLinear(3), torch.randn(1, 8))


def test_an_example_gives_a_check_only_its_sizes():
    class WrongBelowZero(nn.Module):
        def forward(self, x):
            return x.abs() if torch.compiler.is_exporting() else x * 1

    with pytest.raises(tosalize.MismatchError, match="onnxruntime agrees"):
        tosalize.check(WrongBelowZero(), example_inputs=torch.zeros(30))


def test_sizes_that_tracing_has_fixed_cannot_stay_open():
    with pytest.raises(tosalize.ArgumentError, match="dynamic_shapes"):
        tosalize.legalize(nn.ReLU(), torch.ones(3), dynamic=True)


def test_no_framework_is_imported_until_a_model_needs_it():
    script = (
        "import sys, tosalize; assert not {'torch', 'tensorflow', 'onnxruntime'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
