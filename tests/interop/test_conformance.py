"""A sample from Arm's test generator: integers are exact, floats pass tosa_verify, and graphs that
break an ERROR_IF rule are refused."""

import json
import shutil

import numpy as np
import pytest
from toolchain import ARM, execute

# One of each kind of kernel, and the operators with the most rules.
OPERATORS = """argmax avg_pool2d cast clamp concat cond_if conv2d gather matmul max_pool2d mul pad
reduce_max rescale resize rsqrt scatter table tanh transpose while_loop""".split()  # noqa: SIM905
EXTENSIONS = ["int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "controlflow", "doubleround"]


def generate(operator, folder):
    execute(
        *("tosa_verif_build_tests", "-o", folder, "--seed", 7, "--filter", f"{operator}$"),
        *("--tosa-version", "1.0.2", "--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS)),
        *("--tensor-dim-range", "1,8", "--max-resize-output-dim", 32, "--test-type", "both"),
        *("--test-selection-criteria", "default", "--maximum-tests", 1),
        # It stops on a few of its own ERROR_IF cases.
        check=False,
    )
    return sorted(path.parent for path in folder.glob("*/*/desc.json"))


def reference_model(case, *flags):
    flags = ("--test_desc", "desc.json", "--tosa_level", "EIGHTK", *flags)
    return execute(ARM / "tosa_reference_model", *flags, cwd=case, check=False).returncode


def assert_within_bounds(case, name, file, found):
    """`file` holds the model's own result."""
    # Its header is reused, since NumPy cannot spell bf16 and fp8 as Arm's tools do.
    (case / "own.npy").write_bytes((case / file).read_bytes()[: -found.nbytes] + found.tobytes())
    bounds = case / f"bounds_{file}"
    execute(
        *(ARM / "tosa_verify", "--test_desc", "desc.json", "--ofm_name", name),
        *("--imp_result_file", "own.npy", "--ref_result_file", f"precise_{file}"),
        *(("--bnd_result_file", bounds) if bounds.exists() else ()),
        cwd=case,
    )


def check(tosalize, case):
    """Returns whether the case was one that Arm's model itself passes."""
    description = json.loads((case / "desc.json").read_text())
    feeds = zip(description["ifm_name"], description["ifm_file"], strict=True)
    inputs = [f"--input={name}={case / file}" for name, file in feeds]
    run = ("run", case / "test.tosa", *inputs, "-o", "own.npz")
    if description["expected_failure"]:
        is_refused = reference_model(case) == 2
        assert not is_refused or tosalize(*run, check=False).returncode == 1, case.name
        return is_refused

    outputs = list(zip(description["ofm_name"], description["ofm_file"], strict=True))
    rules = description.get("meta", {}).get("compliance", {}).get("tensors", {}).values()
    has_floats = any(rule["data_type"].startswith(("FP", "BF")) for rule in rules)
    if has_floats:
        if reference_model(case, "--precise_mode=1") != 0:
            return False
        for _, file in outputs:
            shutil.move(case / file, case / f"precise_{file}")
    if reference_model(case) != 0:
        return False
    for engine in ([], ["--reference"]):
        tosalize(*run, *engine)
        results = np.load(tosalize.folder / "own.npz")
        for name, file in outputs:
            if has_floats:
                assert_within_bounds(case, name, file, results[name])
            else:
                assert (case / file).read_bytes().endswith(results[name].tobytes()), case.name
    return True


@pytest.mark.parametrize("operator", OPERATORS)
def test_generated_cases(tosalize, operator):
    usable = [check(tosalize, case) for case in generate(operator, tosalize.folder / "cases")]
    assert sum(usable) > len(usable) / 2
