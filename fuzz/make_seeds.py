"""Writes the seeds of a fuzz target: make_seeds.py TARGET FOLDER"""

import base64
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from framework_seeds import graphdef, oneflow, tensorflow
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny_cnn.onnx"
RECORDED = Path(__file__).resolve().parents[1] / "tests" / "recorded"
MOST_BYTES = 2048


def models(folder: Path) -> None:
    """Our example, and the small operator tests that the onnx package computes."""
    shutil.copy(EXAMPLE, folder)
    for case in collect_testcases(None):
        if case.model is not None and case.model.ByteSize() <= MOST_BYTES:
            onnx.save(case.model, folder / case.name)


def tflite(folder: Path) -> None:
    for family in (RECORDED / "tflite").glob("*.jsonl"):
        for index, line in enumerate(family.read_text().splitlines()):
            model = base64.b64decode(json.loads(line)["model"])
            (folder / f"{family.stem}{index}").write_bytes(model)


def arrays(folder: Path) -> None:
    for index, code in enumerate(["?", "i1", "<u2", ">i4", "<i8", "<f2", ">f4", "<f8"]):
        array = np.arange(6).astype(code).reshape(2, 3, order="F" if index % 2 else "C")
        np.save(folder / f"{index}.npy", array)
        np.savez(folder / f"{index}.npz", x=array, y=array[0, 0])
        np.savez_compressed(folder / f"compressed{index}.npz", x=array)
        raw = numpy_helper.from_array(array.astype(array.dtype.newbyteorder("=")), "x")
        typed = helper.make_tensor("x", raw.data_type, array.shape, array.flatten().tolist())
        onnx.save_tensor(raw, folder / f"raw{index}.pb")
        onnx.save_tensor(typed, folder / f"typed{index}.pb")


if __name__ == "__main__":
    makers = {
        "onnx": models,
        "arrays": arrays,
        "graphdef": graphdef,
        "tensorflow": tensorflow,
        "tflite": tflite,
        "oneflow": oneflow,
    }
    makers[sys.argv[1]](Path(sys.argv[2]))
