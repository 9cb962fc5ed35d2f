"""Recorded with LiteRT 2.4's reference kernels."""
