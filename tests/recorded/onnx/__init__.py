"""Recorded with the onnx and the onnxruntime that tests/requirements.txt pins."""
