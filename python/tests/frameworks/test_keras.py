"""Live Keras models and TensorFlow functions, and their files."""

import subprocess
import sysconfig
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tosalize
from keras import layers

COMMAND = Path(sysconfig.get_path("scripts")) / "tosalize"
CLIP = np.random.default_rng(0).normal(size=(2, 24, 6, 1)).astype("f4")


@pytest.fixture
def model():
    keras.utils.set_random_seed(0)
    stack = [
        keras.Input(CLIP.shape[1:], name="clip"),
        layers.Conv2D(4, 3, padding="same", activation="relu"),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.Reshape((24, 24)),
        layers.LSTM(8, dropout=0.2, recurrent_dropout=0.2, name="memory"),
        layers.Dense(3, activation="softmax"),
    ]
    return keras.Sequential(stack)


def assert_near(graph, model):
    (found,) = graph.run({graph.inputs[0].name: CLIP}).values()
    np.testing.assert_allclose(found, model(CLIP), rtol=1e-4, atol=1e-6)


def test_a_cnn_with_an_lstm_is_checked_against_itself(model):
    graph = tosalize.legalize(model, CLIP)
    assert [port.name for port in graph.inputs + graph.outputs] == ["clip", "output"]
    assert graph.operators["WHILE_LOOP"] == 1
    assert_near(graph, model)
    assert tosalize.check(model, CLIP).compared_with == "Keras"
    assert model.get_layer("memory").cell.recurrent_dropout == 0.2


def test_an_open_batch_is_1_unless_something_says_otherwise(model):
    assert tosalize.legalize(model).inputs[0].shape == (1, 24, 6, 1)
    assert tosalize.legalize(model, shapes={"clip": CLIP.shape}).inputs[0].shape == CLIP.shape
    assert tosalize.check(model).compared_with == "Keras"
    assert_near(tosalize.legalize(model, dynamic=True), model)


def test_files_and_folders(model, tmp_path):
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved")
    for name, engine in [("model.keras", "Keras"), ("saved", "TensorFlow")]:
        assert_near(tosalize.legalize(tmp_path / name, CLIP), model)
        done = subprocess.run([COMMAND, "check", tmp_path / name], capture_output=True, text=True)
        assert f"against {engine}: no mismatch" in done.stderr
    assert_near(tosalize.legalize(tmp_path / "saved", CLIP, signature="serve"), model)
    with pytest.raises(tosalize.ArgumentError, match="serving_default"):
        tosalize.legalize(tmp_path / "saved", signature="other")


def test_named_inputs_and_outputs():
    left, right = keras.Input((3,), name="b"), keras.Input((3,), name="a")
    model = keras.Model([left, right], {"gap": left - right, "dense": layers.Dense(2)(left)})
    x = np.arange(6, dtype="f4").reshape(2, 1, 3)
    outputs = tosalize.legalize(model, (x[0], x[1])).run({"b": x[0], "a": x[1]})
    assert list(outputs) == ["dense", "gap"]
    np.testing.assert_array_equal(outputs["gap"], [[-3, -3, -3]])
    assert tosalize.check(model, {"a": x[0], "b": x[1]}).compared_with == "Keras"


def test_a_function_keeps_its_branches_and_loops():
    factor = tf.Variable(1.5)

    @tf.function
    def grow(x, choice):
        while tf.reduce_sum(x) < 100:
            x *= factor
        return tf.switch_case(choice, [lambda: x, lambda: -x, lambda: x * x])

    for choice in range(3):
        assert (
            tosalize.check(grow, (np.ones(3, "f4"), np.int32(choice))).compared_with == "TensorFlow"
        )


def test_state_that_freezing_would_lose_is_refused():
    stateful = keras.Sequential([keras.Input(batch_shape=(1, 4, 2)), layers.GRU(3, stateful=True)])
    with pytest.raises(tosalize.UnsupportedError, match="changes a variable"):
        tosalize.legalize(stateful)


def test_a_keras_model_is_quantized_for_an_npu():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(CLIP.shape[1:]), layers.Conv2D(4, 3, activation="relu")])
    options = {"quantize": "int8", "calibration": CLIP, "target": "ethos-u55"}
    assert tosalize.legalize(model, **options).inputs[0].dtype == "i8"
    assert tosalize.check(model, CLIP, **options).compared_with == "Keras"


def test_tensorflow_judges_a_graph_def():
    function = tf.function(lambda x: tf.nn.softmax(x * 3))
    definition = function.get_concrete_function(tf.TensorSpec([1, 2, 3, 4])).graph.as_graph_def()
    assert tosalize.check(definition, io_layout="nhwc").compared_with == "TensorFlow"
    with pytest.raises(tosalize.MismatchError, match="TensorFlow agrees"):
        tosalize.check(
            definition,
            {"x": np.ones((1, 2, 3, 4), "f4")},
            {"Identity": np.ones((1, 2, 3, 4), "f4")},
        )


A, B = np.random.default_rng(1).normal(size=(2, 2, 3)).astype("f4")


def test_arguments_are_paired_by_name_and_never_sorted(tmp_path):
    function = tf.function(lambda Y, x, k: Y - k * x)
    tosalize.check(function, {"x": B, "k": 2.0, "Y": A}, {"output": A - 2 * B})
    assert [port.name for port in tosalize.legalize(function, (A, B, 2.0)).inputs] == ["Y", "x"]

    keywords_only = tf.function(lambda *, y, x: y - 2 * x).get_concrete_function(
        y=tf.TensorSpec(A.shape), x=tf.TensorSpec(A.shape)
    )
    tosalize.check(keywords_only, {"y": A, "x": B}, {"output": A - 2 * B})

    first, second = keras.Input((3,), name="v"), keras.Input((3,), name="u")
    model = keras.Model({"u": first, "v": second}, first - 2 * second)
    tosalize.check(model, {"u": A, "v": B}, {"output": A - 2 * B})
    with pytest.raises(tosalize.ArgumentError, match="do not suit"):
        tosalize.check(model, {"u": A, "w": B})

    keras.Model([first, second], first - 2 * second).export(tmp_path / "saved")
    tosalize.check(tmp_path / "saved", {"v": A, "u": B}, {"output_0": A - 2 * B})
    with pytest.raises(tosalize.ArgumentError, match="give a dict"):
        tosalize.legalize(tmp_path / "saved", (A, B))


def test_a_subclass_with_two_arguments_calibrates_on_a_dataset_with_labels():
    class Gap(keras.Model):
        def call(self, x, y):
            return x - 2 * y

    assert tosalize.check(Gap(), (A, B)).compared_with == "Keras"
    data = tf.data.Dataset.from_tensor_slices(({"x": A, "y": B}, [0, 1])).batch(1)
    graph = tosalize.legalize(Gap(), (A[:1], B[:1]), quantize="int8", calibration=data)
    np.testing.assert_allclose(
        graph.run({"x": A[:1], "y": B[:1]})["output"], (A - 2 * B)[:1], atol=0.1
    )


def test_a_mask_is_an_argument_like_any_other():
    function = tf.function(lambda x, mask=None: x if mask is None else x + mask)
    tosalize.check(function, (A, B), {"output": A + B})
    tosalize.check(layers.Subtract(), [A, B], {"output": A - B})


def accumulating(self, x):
    self.kept = self.kept + tf.reduce_sum(x)
    return self.kept


def counting(self, x):
    self.kept += 1
    return x * self.kept


def first_call_apart(self, x):
    is_first, self.kept = self.kept, False
    return x if is_first else -x


def appending(self, x):
    self.kept.append(x)
    return sum(self.kept)


@pytest.mark.parametrize(
    ("call", "kept"),
    [
        (accumulating, tf.zeros(3)),
        (accumulating, tf.zeros(1000)),
        (counting, 0.0),
        (first_call_apart, True),
        (appending, []),
    ],
)
def test_state_in_attributes_is_refused_and_the_model_keeps_its_own(call, kept):
    model = type("Model", (keras.Model,), {"call": call})()
    model.kept, model.built = kept, True
    before = repr(model.kept)
    with pytest.raises(tosalize.UnsupportedError, match="has state"):
        tosalize.legalize(model, A)
    assert repr(model.kept) == before


def test_an_attribute_that_is_only_written_is_no_state():
    class Remembering(keras.Model):
        def call(self, x):
            self.last = x * 2
            return self.last

    model = Remembering()
    tosalize.check(model, A, {"output": A * 2})
    assert not hasattr(model, "last")


def test_recurrent_dropout_that_is_asked_for_is_not_dropped():
    x = keras.Input((4, 6))
    with pytest.raises(tosalize.UnsupportedError, match="Random"):
        tosalize.legalize(keras.Model(x, layers.LSTM(3, dropout=0.5)(x, training=True)))


def test_a_sequential_model_without_an_input_takes_the_example():
    model, ids = keras.Sequential([layers.Embedding(5, 2)]), np.ones((3, 7), "i4")
    model(ids[:2, :4])
    [port] = tosalize.legalize(model, ids).inputs
    assert (port.dtype, port.shape) == ("i32", (3, 7))
    assert tosalize.check(model, ids).compared_with == "Keras"


def test_refusals_name_their_cause():
    with pytest.raises(tosalize.UnsupportedError, match="ragged"):
        tosalize.legalize(tf.function(lambda x: (tf.RaggedTensor.from_tensor(x), x)), A)
    with pytest.raises(tosalize.UnsupportedError, match="Dimensions must be equal"):
        tosalize.legalize(tf.function(lambda x: tf.matmul(x, x)), A)
