"""Compares Vela's estimates for tosalize's output and for a .tflite, as a Markdown table.

Each network is a folder with a `model.tflite`. If it also has the same network as a quantized
`model.onnx`, tosalize starts from that.
"""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

# Vela's names for the accelerator and for the system around it.
CONFIGURATIONS = {
    "ethos-u55": ("ethos-u55-128", "Ethos_U55_High_End_Embedded"),
    "ethos-u85": ("ethos-u85-256", "Ethos_U85_SYS_Flash_High"),
}


def estimate(model: Path, npu: str) -> tuple[float, float] | None:
    """Cycles and KiB of SRAM, unless they leave out operators that fall to the CPU."""
    accelerator, system = CONFIGURATIONS[npu]
    with tempfile.TemporaryDirectory() as scratch:
        command = ["vela", str(model), "--output-dir", scratch, "--config", "Arm/vela.ini"]
        command += ["--accelerator-config", accelerator, "--system-config", system]
        command += ["--memory-mode", "Shared_Sram"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if "CPU operators = 0 " not in report:
            return None
        with next(Path(scratch).glob("*summary*.csv")).open() as summary:
            row = next(csv.DictReader(summary))
    return float(row["cycles_total"]), float(row["sram_memory_used"])


def cells(program: Path, network: Path, npu: str) -> list[str]:
    """Thousands of cycles and KiB of SRAM, each followed by its ratio to the .tflite's."""
    with tempfile.TemporaryDirectory() as scratch:
        graph = Path(scratch, "model.tosa")
        source = next(network.glob("model.onnx"), network / "model.tflite")
        command = [str(program), "legalize", str(source), "-o", str(graph)]
        subprocess.run([*command, "--target", npu, "--io-layout", "nhwc", "--quiet"], check=True)
        own = estimate(graph, npu)
    if own is None:
        raise SystemExit(f"Vela leaves part of {network} on the CPU")
    cycles, sram = own
    peer = estimate(network / "model.tflite", npu)
    ratios = [f"{cycles / peer[0]:.2f}", f"{sram / peer[1]:.2f}"] if peer else ["CPU", "CPU"]
    return [f"{cycles / 1000:,.0f}", ratios[0], f"{sram:,.0f}", ratios[1]]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("networks", nargs="+", type=Path)
    arguments.add_argument("--program", type=Path, default=Path("target/release/tosalize"))
    args = arguments.parse_args()

    heads = (f"{npu}, 1,000 cycles | Ratio | KiB | Ratio" for npu in CONFIGURATIONS)
    print(f"| Network | {' | '.join(heads)} |")
    print("|---|" + "--:|" * 4 * len(CONFIGURATIONS))
    for network in args.networks:
        row = [cell for npu in CONFIGURATIONS for cell in cells(args.program, network, npu)]
        print(f"| {network.name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
