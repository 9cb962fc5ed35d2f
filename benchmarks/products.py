"""Prints how near the largest products of some models come to the processor's measured peak.

A product's time includes the operators that are fused into it. Each model is a folder, as for
compare.py. The models with "int8" in their name are held against the peak for bytes.
"""

import argparse
import json
import math
import re
from collections import Counter
from pathlib import Path

from compare import execute, model_in

SIZES = re.compile(r"(\d+)x(\d+)x(\d+) of")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    parser.add_argument("--most", type=int, default=3, help="products of each model")
    args = parser.parse_args()

    peaks = json.loads(execute("cargo", "bench", "-q", "-p", "tosalize-interp", "--bench", "peak"))
    for kind, lanes in peaks.items():
        print(
            f"Peak for {kind}: {lanes / 1e9:.0f} billion lanes a second"
            if lanes
            else f"No peak for {kind}"
        )
    print("\n| Model | Rows, lanes, columns | Share of the run | Share of the peak |")
    print("|---|---|--:|--:|")
    for folder in args.folders:
        peak = peaks["int8" if "int8" in folder.name else "f32"] or math.nan
        flags = ("--inputs", folder / "inputs.npz", "--breakdown", "--json")
        steps = json.loads(execute(args.program, "bench", model_in(folder), *flags))["steps"]
        microseconds, lanes = Counter[str](), Counter[str]()
        for step in steps:
            sizes = SIZES.match(step["detail"])
            if sizes and step["kernel"] in ("conv2d", "matmul"):
                name = ", ".join(sizes.groups()) + " (Winograd)" * ("winograd" in step["detail"])
                microseconds[name] += round(step["ms"] * 1e3)
                lanes[name] += math.prod(map(int, sizes.groups()))
        whole = sum(step["ms"] for step in steps) * 1e3
        for name, time in microseconds.most_common(args.most):
            share = lanes[name] / time * 1e6 / peak
            print(f"| {folder.name} | {name} | {time / whole:.0%} | {share:.0%} |")


if __name__ == "__main__":
    main()
