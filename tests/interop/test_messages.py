"""A refusal names the true cause, and its advice works."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from google.protobuf import json_format, text_format
from onnx import parser
from onnx_cases import branches, case, const, noise
from toolchain import EXAMPLE, check_legal

X = noise(2, 3)
MODEL = onnx.load(EXAMPLE)


def archive(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name in names:
            file.writestr(name, "")
    return data.getvalue()


OTHER_FILES = {
    "a.keras": (archive("config.json", "model.weights.h5"), "Keras model", "Python"),
    "a.h5": (b"\x89HDF\r\n", "HDF5", "Python"),
    "a.pt2": (archive("a/archive_format"), ".pt2", "Python"),
    "checkpoint.onnx": (archive("a/data.pkl"), "PyTorch checkpoint", "Python"),
    "a.ort": (b"\0\0\0\0ORTM", ".ort format", ".onnx file"),
    "a.task": (archive("detector.tflite"), "MediaPipe bundle", "unzip it"),
    "packed.onnx": (b"\x1f\x8b", "gzip", "unpack"),
    "a.textproto": (text_format.MessageToBytes(MODEL), "ONNX model as text", "onnx.save"),
    "a.txt": (onnx.printer.to_text(MODEL).encode(), "ONNX model as text", "onnx.save"),
    "a.json": (json_format.MessageToJson(MODEL).encode(), "ONNX model as JSON", "onnx.save"),
    "a.pb": (MODEL.SerializeToString(), "an ONNX model", "end its name in .onnx"),
    "saved_model.pb": (b"\x08\x01\x12\x00", "SavedModel", "Python"),
    "wide.json": ('{"node": []}'.encode("utf-16"), "UTF-16", "UTF-8"),
    "typed.json": (b'{"node": [}', "line 1", "correct the text"),
}


def refusal(tosalize, *arguments):
    done = tosalize(*arguments, check=False)
    assert done.returncode != 0
    return done.stderr


def saved(tosalize, model):
    onnx.save(model, tosalize.folder / "model.onnx")
    return "model.onnx"


def declared(text):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> m {text}')


@pytest.mark.parametrize("name", OTHER_FILES)
def test_another_kind_of_file_is_called_what_it_is(tosalize, name):
    contents, kind, way = OTHER_FILES[name]
    (tosalize.folder / name).write_bytes(contents)
    message = refusal(tosalize, "legalize", name)
    assert kind in message
    assert way in message
    assert "download" not in message


def test_a_saved_model_folder_is_called_what_it_is(tosalize):
    (tosalize.folder / "saved_model.pb").touch()
    assert "SavedModel folder" in refusal(tosalize, "legalize", ".")


def test_a_branch_that_cannot_take_the_sizes_is_left_out_by_binding(tosalize):
    nodes = f"c = Equal(rate, k) y = {branches('r = Abs(x)', 'r = Reshape(x, s)')}"
    model, _ = case(nodes, x=X, rate=np.array(1), k=const(1), s=const([5]))
    assert "--bind rate=FILE.npy" in refusal(tosalize, "legalize", saved(tosalize, model))
    np.save(tosalize.folder / "rate.npy", 1)
    check_legal(tosalize.legalize("model.onnx", "model.tosa", "--bind", "rate=rate.npy"))


def test_advice_names_the_inputs_that_are_left_to_bind_even_inside_a_branch(tosalize):
    chain = "".join(f"s{n + 1} = Abs(s{n}) " for n in range(300))
    nodes = f"s0 = Add(a, b) {chain} y = {branches('r = Reshape(x, s300)', 'r = Flatten(x)')}"
    model, _ = case(nodes, x=X, a=np.array([1, 1]), b=np.array([1, 2]), c=np.array(True))
    np.save(tosalize.folder / "a.npy", [1, 1])
    message = refusal(tosalize, "legalize", saved(tosalize, model), "--bind", "a=a.npy")
    assert "--bind b=FILE.npy" in message
    assert "--bind a=" not in message
    assert "--bind x=" not in message


def test_binding_is_not_advised_where_it_would_not_help(tosalize):
    model, _ = case("p = Softmax(a) s = Cast<to=7>(p) y = Expand(x, s)", x=X, a=noise(2))
    message = refusal(tosalize, "legalize", saved(tosalize, model))
    assert "--bind" not in message
    assert "--output-node" in message


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [({"picture": X}, 'missing from the tensors given, ["picture"]'), ({"image": X}, "of rank 4")],
)
def test_an_unsuitable_array_is_no_missing_size(tosalize, inputs, cause):
    np.savez(tosalize.folder / "x.npz", **inputs)
    message = refusal(tosalize, "run", EXAMPLE, "--inputs", "x.npz")
    assert cause in message
    assert "--dim" not in message


def test_a_size_that_is_named_by_others_follows_from_them(tosalize):
    ports = '(float[past] a, float[new] b, float["past + new"] m) => (float[] y)'
    model = saved(tosalize, declared(ports + "{ c = Concat<axis=0>(a, b) y = Mul(c, m) }"))
    assert "add --dim past=N --dim new=N, with" in refusal(tosalize, "legalize", model)
    check_legal(tosalize.legalize(model, "model.tosa", "--dim", "past=3", "--dim", "new=2"))


def test_a_size_that_is_too_long_to_write_down_is_called_that(tosalize):
    steps = "".join(f"t{n + 1} = Mul(t{n}, t{n}) " for n in range(9))
    nodes = f"{{ s = Shape(x) t0 = ReduceSum(s) {steps} y = Expand(x, t9) }}"
    model = saved(tosalize, declared("(float[a, b, c, d] x) => (float[] y)" + nodes))
    assert "expression for an open size" in refusal(tosalize, "legalize", model, "--dynamic")


def test_an_array_of_strings_does_not_spoil_its_archive(tosalize):
    image = noise(1, 3, 16, 16)
    np.savez(tosalize.folder / "x.npz", image=image, names=["cat"], more=np.array([{}]))
    assert '"names"' in tosalize("run", EXAMPLE, "--inputs", "x.npz").stderr


def test_external_data_is_not_replaced(tosalize):
    model, inputs = case("y = Add(x, w)", x=X, w=const(X))
    path, weights = tosalize.folder / "model.onnx", tosalize.folder / "w.npz"
    onnx.save(model, path, save_as_external_data=True, location=weights.name, size_threshold=0)
    (tosalize.folder / "link.tosa").symlink_to(weights)
    np.savez(tosalize.folder / "x.npz", **inputs)
    assert "lost" in refusal(tosalize, "legalize", path, "-o", "link.tosa")
    assert "lost" in refusal(tosalize, "run", path, "--inputs", "x.npz", "-o", weights)
    assert weights.read_bytes() == X.tobytes()


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_arrays_are_written_as_numpy_writes_them(tosalize, shape):
    """Arm's model and IREE read no other spelling of the header."""
    model, inputs = case("y = Abs(x)", x=noise(*shape))
    tosalize.run(saved(tosalize, model), inputs)
    np.save(expected := io.BytesIO(), abs(inputs["x"]))
    found = zipfile.ZipFile(tosalize.folder / "outputs.npz").read("y.npy")
    assert found == expected.getvalue()
