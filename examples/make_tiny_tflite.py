"""Writes tiny_cnn.tflite, an int8 network with random weights."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

keras.utils.set_random_seed(0)
image = keras.Input(batch_shape=(1, 16, 16, 3), name="image")
features = layers.Conv2D(8, 3, padding="same", activation="relu")(image)
features = layers.DepthwiseConv2D(3, strides=2, activation="relu")(features)
scores = layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(features))

samples = np.random.default_rng(0).uniform(-1, 1, (16, 1, 16, 16, 3)).astype(np.float32)
converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, scores))
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([sample] for sample in samples)
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
converter.inference_input_type = converter.inference_output_type = tf.int8
Path(__file__).with_name("tiny_cnn.tflite").write_bytes(converter.convert())
