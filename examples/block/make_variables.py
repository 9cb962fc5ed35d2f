"""Writes variables.npz beside this script: the weights that oneflow.json names."""

from pathlib import Path

import numpy as np

VARIABLES = {
    "filter": np.reshape([1, 2, -3, 4, -5, 6, 7, 8, 9, -10, 11, 12], (2, 2, 3, 1)),
    "gamma": np.array([0.5, 2]),
    "beta": np.array([1, -1]),
    "mean": np.array([0.25, 3]),
    "variance": np.array([4, 9]),
}

if __name__ == "__main__":
    arrays = {name: values.astype(np.float32) for name, values in VARIABLES.items()}
    np.savez(Path(__file__).with_name("variables.npz"), allow_pickle=False, **arrays)
