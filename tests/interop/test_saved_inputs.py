"""Inputs as people save them give the same result as a plain .npy file."""

import numpy as np
import onnx
import pytest
from toolchain import EXAMPLE, GRAPHS

X = np.array([[0.5, -1, 2], [1, 1.5, -0.25]], "f4")
VARIANTS = {
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f4"),
    "f64": X.astype("f8"),
    "all at once": np.asfortranarray(X.astype(">f8")),
}


def printed(tosalize, *flags):
    return tosalize("run", GRAPHS / "small_floats.txt", *flags).stdout


@pytest.fixture
def expected(tosalize):
    np.save(tosalize.folder / "plain.npy", X)
    return printed(tosalize, "--input", "x=plain.npy")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(tosalize, expected, variant, save):
    save(tosalize.folder / "x.npz", x=VARIANTS[variant])
    assert printed(tosalize, "--inputs", "x.npz") == expected


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_npy(tosalize, expected, version):
    with open(tosalize.folder / "x.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    assert printed(tosalize, "--input", "x=x.npy") == expected


@pytest.mark.parametrize("raw", [True, False])
def test_an_onnx_tensor(tosalize, expected, raw):
    values = X.tobytes() if raw else X.flatten()
    tensor = onnx.helper.make_tensor("any name", onnx.TensorProto.FLOAT, X.shape, values, raw)
    onnx.save_tensor(tensor, tosalize.folder / "x.pb")
    assert printed(tosalize, "--input", "x=x.pb") == expected


def test_a_pickled_dictionary_is_refused(tosalize):
    np.save(tosalize.folder / "x.npy", {"x": X})
    done = tosalize("run", GRAPHS / "small_floats.txt", "--input", "x=x.npy", check=False)
    assert done.returncode == 1
    assert "no tensor type" in done.stderr


@pytest.mark.parametrize(
    ("start", "remedy"),
    [("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), ("<html>", "raw file")],
)
def test_a_failed_download_is_not_read_as_weights(tosalize, start, remedy):
    onnx.save(
        onnx.load(EXAMPLE), tosalize.folder / "m.onnx", save_as_external_data=True, location="data"
    )
    (tosalize.folder / "data").write_text(start + "text " * 10_000)
    done = tosalize("legalize", "m.onnx", "--dim", "batch=1", check=False)
    assert done.returncode == 1
    assert '"data"' in done.stderr
    assert remedy in done.stderr
