"""The command line of the scripts that write models for compare.py."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

# Writes a model into a folder, and returns its inputs.
Builder = Callable[[Path], Mapping[str, Any]]


def build(description: str | None, builders: Mapping[str, Builder]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="gets a folder for each model that it lacks")
    parser.add_argument("--only", nargs="+", choices=builders, default=list(builders))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        if not (args.folder / name).exists():
            with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
                unfinished = Path(scratch, name)
                unfinished.mkdir()
                np.savez(unfinished / "inputs.npz", **builders[name](unfinished))
                unfinished.rename(args.folder / name)
