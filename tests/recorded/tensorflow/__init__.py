"""Recorded with TensorFlow 2.22."""

import os

# Before TensorFlow is loaded. oneDNN picks its kernels, and so its rounding, by the processor.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
