"""Converts the .tflite models of the benchmark from Keras. They have random weights."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from folders import Builder, build
from keras import applications, layers


def keyword_spotter() -> keras.Model:
    """Depthwise separable convolutions over a second of speech."""
    stack = [keras.Input((49, 10, 1)), layers.Conv2D(64, (10, 4), 2, "same", activation="relu")]
    for _ in range(4):
        stack += [layers.DepthwiseConv2D(3, padding="same", activation="relu")]
        stack += [layers.Conv2D(64, 1, activation="relu")]
    return keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(12, "softmax")])


def classifier(application: Callable[..., keras.Model], side: int) -> Callable[[], keras.Model]:
    return partial(application, input_shape=(side, side, 3), weights=None)


def converted(make: Callable[[], keras.Model], *, is_int8: bool) -> Builder:
    def write(folder: Path) -> dict[str, Any]:
        keras.utils.set_random_seed(0)
        network = make()
        x = np.random.default_rng(0).normal(size=(1, *network.input_shape[1:])).astype(np.float32)
        # Without statistics in its batch norms, a deep network's activations fade to nothing.
        for layer in network.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        network(x, training=True)
        source = keras.Input(batch_shape=x.shape, name="x")
        converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(source, network(source)))
        if is_int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: [[x]]
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
            converter.inference_input_type = converter.inference_output_type = tf.int8
        (folder / "model.tflite").write_bytes(converter.convert())
        return {"x": (x * 30).astype(np.int8) if is_int8 else x}

    return write


BUILDERS = {
    "keywords_int8": converted(keyword_spotter, is_int8=True),
    "mobilenet_v2_96_int8": converted(classifier(applications.MobileNetV2, 96), is_int8=True),
    "mobilenet_v2_int8": converted(classifier(applications.MobileNetV2, 224), is_int8=True),
    "efficientnet_b0_int8": converted(classifier(applications.EfficientNetB0, 224), is_int8=True),
    "resnet50_int8": converted(classifier(applications.ResNet50, 224), is_int8=True),
    "mobilenet_v3_small": converted(classifier(applications.MobileNetV3Small, 224), is_int8=False),
}

if __name__ == "__main__":
    build(__doc__, BUILDERS)
