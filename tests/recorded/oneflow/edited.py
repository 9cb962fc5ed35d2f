"""Forms that OneFlow 0.9 cannot be made to write. Each is its job and its values for the same
function, with the ops edited to be as 0.8.0 exports them, or as OneFlowUserOps.td and
OneFlowBase.td define them.
"""

import operator
from collections.abc import Iterator

import oneflow as flow
from oneflow import nn

from ..case import Case
from ..data import floats
from .recorder import case, user_ops


def cases() -> Iterator[Case]:
    yield from of_release_0_8()
    yield from of_release_1_0()
    yield from by_tensors()
    yield from of_other_devices()


def of_release_0_8() -> Iterator[Case]:
    sigmoid = case("sigmoid_v2 of 0.8", flow.sigmoid, floats(2, 3))
    for op in user_ops(sigmoid, "sigmoid"):
        op["opTypeName"] = "sigmoid_v2"
    yield sigmoid

    for start, end in [(1, 2), (2, -1)]:
        flatten = case("flatten of 0.8", nn.Flatten(start, end), floats(2, 2, 3, 2))
        for op in user_ops(flatten, "reshape"):
            op["opTypeName"] = "flatten"
            op["attr"] = {"start_dim": {"atInt32": start}, "end_dim": {"atInt32": end}}
        yield flatten


def of_release_1_0() -> Iterator[Case]:
    cat = case("cat of 1.0", lambda *parts: flow.cat(parts, 1), floats(2, 3), floats(2, 1))
    for op in user_ops(cat, "concat"):
        op["opTypeName"] = "cat"
    yield cat

    constant = case("constant of 1.0", lambda x: x * flow.full((2, 1), -2.5), floats(3))
    for op in user_ops(constant, "constant"):
        op["attr"]["complex_value"] = {"atComplexDouble": {"real": 0.0, "imag": 0.0}}
        op["attr"]["is_complex_value"] = {"atBool": False}
    yield constant

    for rank, layer in enumerate([nn.Conv1d, nn.Conv2d, nn.Conv3d], start=1):
        name = f"conv{rank}d"
        convolution = case(f"{name} of 1.0", layer(1, 2, 2), floats(1, 1, *[2] * (rank - 1), 3))
        for op in user_ops(convolution, name):
            op["attr"]["tuning_cache"] = {"atString": ""}
        yield convolution

    # No rule reads an attribute of this kind, which must not stop the other outputs.
    unneeded = case("memory format of 1.0", lambda x: (x.exp(), x.sin()), floats(3))
    for op in user_ops(unneeded, "sin"):
        op["opTypeName"] = "convert_memory_format"
        op["attr"] = {"memory_format": {"atMemoryFormat": "kChannelsLast"}}
    unneeded.outputs.popitem()
    yield unneeded


def by_tensors() -> Iterator[Case]:
    """Both releases define these, and Python has no function for them."""
    functions = {
        "add": operator.add,
        "div": operator.truediv,
        "mul": operator.mul,
        "sub": operator.sub,
    }
    for name, function in functions.items():
        recorded = case(f"scalar_{name}_by_tensor", function, floats(2, 3), floats(1, low=1.5))
        for op in user_ops(recorded, f"broadcast_{name}"):
            op["opTypeName"] = recorded.name
            op["input"]["scalar"], op["output"]["y"] = op["input"].pop("y"), op["output"].pop("z")
            op["inputOrder"], op["outputOrder"] = ["x", "scalar"], ["y"]
        yield recorded


def of_other_devices() -> Iterator[Case]:
    copy = case("copy", flow._C.identity, floats(3))
    for op in user_ops(copy, "identity"):
        op["opTypeName"] = "copy"
        op["attr"] = {
            "device_type": {"atString": "cuda"},
            "device_id": {"atInt64": "0"},
            "pin_memory": {"atBool": False},
        }
    yield copy
