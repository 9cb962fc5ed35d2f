"""The shell commands of the README and the manual run as they are written."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnxruntime import quantization
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed
from toolchain import ARM, EXAMPLE, ROOT, SCHEMA, SCRIPTS

# These two pages describe the tests and the benchmarks themselves.
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [page for page in PAGES if page.stem not in ("testing", "performance")]
# They build, install, download a model, or wait for a browser.
NOT_RUN = ("cargo install", "./test.sh", "pip ", "python examples/generate.py", "model-explorer")

# The files that a page leaves to its reader.
STAND_INS = {
    "model.onnx": EXAMPLE,
    "model.tflite": ROOT / "examples/tiny_cnn.tflite",
    "samples.npz": ROOT / "examples/tiny_cnn_samples.npz",
    "others.npz": ROOT / "examples/tiny_cnn_samples.npz",
    "decoder_model_merged.onnx": ROOT / "tests/decoders/optimum_t5.onnx",
    "tosa.fbs": SCHEMA,
}
IMAGE = np.random.default_rng(0).uniform(-1, 1, (1, 3, 16, 16)).astype("f4")
DETECTOR = """<ir_version: 8, opset_import: ["" : 17]>
detector (float[1, 6, 4] boxes, float[1, 2, 6] scores) => (int64[?, 3] kept) <int64 most = {3}> {
    kept = NonMaxSuppression (boxes, scores, most)
}"""
PLACEHOLDER = {"dtype": "DT_FLOAT", "shape": {"shape": {"unknownRank": True}}}
GRAPH_DEF = {
    "node": [
        {"name": "x", "op": "Placeholder", "attr": PLACEHOLDER},
        {"name": "y", "op": "Relu", "input": ["x"]},
    ]
}


class OneImage(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter([{"image": IMAGE}])

    def get_next(self):
        return next(self.samples, None)


def script_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = [line for line in "".join(blocks).splitlines() if not line.startswith(NOT_RUN)]
    return re.sub(r"cargo run .*-- ", "tosalize ", "\n".join(lines))


def add_stand_ins(folder, page):
    for name, source in STAND_INS.items():
        shutil.copy(source, folder / name)
    if page.stem == "language-models":
        shutil.copy(ROOT / "tests/decoders/optimum_llama.onnx", folder / "model.onnx")
    np.save(folder / "image.npy", IMAGE)
    np.savez(folder / "batch_of_seven.npz", image=IMAGE.repeat(7, axis=0))
    (folder / "model.json").write_text(json.dumps(GRAPH_DEF))
    onnx.save(onnx.parser.parse_model(DETECTOR), folder / "detector.onnx")

    fixed = onnx.load(EXAMPLE)
    make_dim_param_fixed(fixed.graph, "batch", 1)
    quantization.quantize_static(fixed, folder / "quantized.onnx", OneImage())

    resolver = OpResolverType.BUILTIN_REF
    litert = Interpreter(str(folder / "model.tflite"), experimental_op_resolver_type=resolver)
    pixels = (IMAGE.transpose(0, 2, 3, 1) * 100).astype("i1")
    np.savez(folder / "x.npz", image=pixels)
    np.savez(folder / "y.npz", **litert.get_signature_runner()(image=pixels))


@pytest.mark.parametrize("page", list(filter(script_of, PAGES)), ids=lambda page: page.stem)
def test_the_commands_of_a_page_succeed(page, program, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    add_stand_ins(tmp_path, page)
    path = os.pathsep.join(map(str, [program.parent, SCRIPTS, ARM, os.environ["PATH"]]))
    command = ["bash", "-euxc", script_of(page)]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.stem
)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ]
