"""Recorded with OneFlow 0.9.0, which needs Python 3.10, NumPy 1.23, cuDNN 8 and cuBLAS 11."""
