"""Seeds for the TensorFlow and OneFlow front ends: each operator, on a few kinds of operand."""

import json
import re
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BLOCK = ROOT / "examples" / "block"
SHAPE = [1, 4, 4, 2]
DT_FLOAT, DT_INT32 = 1, 3
# `x` is an input of that shape, and the others are constants.
OPERANDS = [["x"], ["x", "x"], ["x", "one"], ["x", "sizes"], ["x", "ones", "sizes", "ones"]]
CONSTANTS = {"one": [1], "ones": [1, 1, 1, 1], "sizes": SHAPE}
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def operators(framework: str) -> list[str]:
    sections = (ROOT / "docs" / "operators.md").read_text().split("\n## ")
    section = next(text for text in sections if text.startswith(framework))
    return re.findall(r"^\| `(\w+)`", section, re.MULTILINE)


def tensorflow_cases() -> Iterator[tuple[str, list[str], bool]]:
    """The operator, its operands, and whether it slides a window."""
    for operator in operators("TensorFlow"):
        for operands in OPERANDS:
            yield operator, operands, "Conv" in operator or "Pool" in operator


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(tag: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    payload = value.encode() if isinstance(value, str) else value
    return varint(tag << 3 | 2) + varint(len(payload)) + payload


def graphdef(folder: Path) -> None:
    def shape(sizes: list[int]) -> bytes:
        return b"".join(field(2, field(1, size)) for size in sizes)

    def node(name: str, operator: str, inputs: list[str], **attributes: bytes) -> bytes:
        entries = [field(5, field(1, key) + field(2, value)) for key, value in attributes.items()]
        operands = [field(3, operand) for operand in inputs]
        return field(1, b"".join([field(1, name), field(2, operator), *operands, *entries]))

    def constant(name: str) -> bytes:
        values = CONSTANTS[name]
        content = field(4, struct.pack(f"<{len(values)}i", *values))
        tensor = field(1, DT_INT32) + field(2, shape([len(values)])) + content
        return node(name, "Const", [], value=field(8, tensor))

    x = node("x", "Placeholder", [], dtype=field(6, DT_FLOAT), shape=field(7, shape(SHAPE)))
    window = {"strides": field(1, field(3, 1) * 4), "padding": field(2, "SAME")}
    for index, (operator, operands, slides) in enumerate(tensorflow_cases()):
        constants = b"".join(constant(name) for name in CONSTANTS if name in operands)
        last = node("y", operator, operands, **(window if slides else {}))
        (folder / f"{index}.pb").write_bytes(x + constants + last)


def tensorflow(folder: Path) -> None:
    shutil.copy(BLOCK / "tensorflow.json", folder)
    x = {"name": "x", "op": "Placeholder", "attr": {"dtype": "DT_FLOAT", "shape": SHAPE}}
    for index, (operator, operands, slides) in enumerate(tensorflow_cases()):
        constants = [
            {"name": name, "op": "Const", "attr": {"dtype": "DT_INT32", "value": values}}
            for name, values in CONSTANTS.items()
            if name in operands
        ]
        last = {"name": "y", "op": operator, "input": operands, "attr": WINDOW if slides else {}}
        (folder / f"{index}.json").write_text(json.dumps({"node": [x, *constants, last]}))
    graph = json.loads((BLOCK / "tensorflow.json").read_text())
    (folder / "tfjs.json").write_text(json.dumps({"modelTopology": graph, "weightsManifest": []}))


def oneflow(folder: Path) -> None:
    """The example, with each operator in the place of its pool."""
    job = json.loads((BLOCK / "oneflow.json").read_text())
    pool = job["net"]["op"][-2]["userConf"]
    operand, window = pool["input"]["x"], pool["attr"]
    for operator in operators("OneFlow"):
        for names in (["in"], ["x"], ["x", "y"]):
            pool["opTypeName"], pool["input"] = operator, dict.fromkeys(names, operand)
            pool["attr"] = window if "pool" in operator else {}
            (folder / f"{operator}-{'-'.join(names)}.json").write_text(json.dumps(job))
