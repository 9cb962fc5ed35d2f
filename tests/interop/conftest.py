"""Fixtures. TOSALIZE names the program; the default is the debug build."""

import os
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import pytest

pytest.register_assert_rewrite("toolchain")

from toolchain import (  # noqa: E402
    ROOT,
    Arrays,
    Tosalize,
    assert_close,
    check_legal,
    run_in_reference_model,
)


@pytest.fixture(scope="session")
def program() -> Path:
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    path = Path(os.environ.get("TOSALIZE", target / "debug" / "tosalize")).resolve()
    assert path.is_file(), f"{path} is missing: run cargo build"
    return path


@pytest.fixture
def tosalize(program: Path, tmp_path: Path) -> Tosalize:
    return Tosalize(program, tmp_path)


@pytest.fixture
def check_onnx(tosalize: Tosalize) -> Callable[..., Path]:
    """Legalizes a model, has tosa-opt judge it, and compares Arm's model and `tosalize run` with
    onnxruntime. Returns the .tosa file."""

    def check(model: onnx.ModelProto, inputs: Arrays, *flags: str, **tolerances: float) -> Path:
        source = tosalize.folder / "model.onnx"
        onnx.save(model, source)
        session = onnxruntime.InferenceSession(source)
        names = [output.name for output in session.get_outputs()]
        expected = dict(zip(names, session.run(names, inputs), strict=True))

        graph = tosalize.legalize(source, "model.tosa", *flags)
        check_legal(graph)
        assert_close(run_in_reference_model(graph, inputs), expected, **tolerances)
        own = tosalize.run(source, inputs, *flags)
        assert all(own[name].dtype == expected[name].dtype for name in names)
        assert_close(own, expected, **tolerances)
        return graph

    return check
