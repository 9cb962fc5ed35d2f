"""A sample from Arm's test generator: integers are exact, floats pass tosa_verify, and a graph that
breaks an ERROR_IF rule is refused for that rule. Every case that is generated is judged."""

import json
import re
import shutil

import numpy as np
import pytest
from toolchain import ARM, SCHEMA, execute

# One of each kind of kernel, and the operators with the most rules. The numbers are those of the
# valid cases, and of the cases that break a rule.
SAMPLED = {
    "argmax": (31, 7),
    "avg_pool2d": (11, 11),
    "cast": (92, 2),
    "clamp": (28, 3),
    "concat": (40, 3),
    "cond_if": (35, 6),
    "conv2d": (64, 11),
    # With these settings the generator selects no valid case of either transform.
    "fft2d": (0, 7),
    "rfft2d": (0, 6),
    "gather": (13, 3),
    "matmul": (6, 4),
    "max_pool2d": (21, 9),
    "mul": (33, 6),
    "pad": (32, 6),
    "reduce_max": (26, 4),
    "rescale": (13, 16),
    "resize": (14, 15),
    "rsqrt": (13, 2),
    "scatter": (13, 3),
    "table": (8, 2),
    "tanh": (15, 2),
    "transpose": (33, 5),
    "while_loop": (24, 6),
}
# The operators that are left out, by the reason.
LEFT_OUT = {
    "The generator has no cases for them": "custom variable variable_read variable_write",
    "They are the operands of other cases": "const const_shape",
    "To save time, conv2d stands for them": "conv3d depthwise_conv2d transpose_conv2d",
    "To save time, rsqrt and tanh stand for them": """abs bitwise_not ceil clz cos erf exp floor log
        logical_not negate reciprocal sigmoid sin""",
    "To save time, mul stands for them": """add arithmetic_right_shift bitwise_and bitwise_or
        bitwise_xor equal greater greater_equal intdiv logical_and logical_left_shift logical_or
        logical_right_shift logical_xor maximum minimum pow select sub""",
    "To save time, reduce_max stands for them": """reduce_all reduce_any reduce_min reduce_product
        reduce_sum""",
    "To save time, pad and transpose stand for them": "identity reshape reverse slice tile",
}
# No case needs inexactround, whose integers are not exact, or variable or dynamic.
EXTENSIONS = ["int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft", "controlflow", "doubleround"]

# The generator's names of rules, and what the refusal must say. Both are regular expressions.
CAUSES = {
    "WrongInputList": r'"eiDummyInput" is not declared|there are \d+ inputs',
    "WrongOutputList": r'"eiDummyOutput" is not declared|nothing produces the tensor',
    "WrongRank|InputRank1WrongRank": "must have rank|the rank is 7",
    "RankMismatch": "the ranks of .* differ|must have the shape",
    r"\w+Output(Shape|Rank)Mismatch|(Batch|Channel|Dimension)Mismatch": "must have the shape",
    "ShapeOfAxisNotOne": "must have the shape",
    "BroadcastShapesMismatch": "do not broadcast",
    "AxisLargerRank|AxisSmallerZero": "is not an axis",
    "IndexUsedTwice": "is no permutation",
    "MaxSmallerMin": "min_val .* max_val",
    "InputZeroPointNotZero": "(input|A)_zp .* must be 0",
    "WeightZeroPointNotZero": "weight_zp .* must be 0",
    "OutputZeroPointNotZero": "output_zp .* must be 0",
    "KernelSmallerOne": "kernel .* below 1",
    "StrideSmallerOne": "stride .* below 1",
    "DilationSmallerOne": "dilation .* below 1",
    "PadSmallerZero": "pad .* below 0|a pad is negative",
    "PadLargerEqualKernel": "not smaller than the kernel",
    "(Conv|Pooling)OutputShapeNonInteger": "no multiple of the stride",
    "ConvBiasShapeMismatch": "the bias has",
    "FFTInputShapeMismatch": "differ in shape",
    "KernelNotPowerOfTwo": "not a power of two",
    r"RescaleI(32|48)\w+Unsigned": "an unsigned flag is not allowed",
    "RescaleInputUnsignedOutputUnsigned": "are both set",
    "RescalePerChannelRank0": "per_channel needs",
    "ScaleNotTrue": "DOUBLE_ROUND needs scale32",
    "ScaleTrue": "scale32 is not allowed",
    "U16InputZeroPointNotValid": "input_zp .* 0 or 32768",
    "U16OutputZeroPointNotValid": "output_zp .* 0 or 32768",
    "Border(LargerEqualMax|SmallerMin)": "the border .* is outside",
    "Offset(LargerEqualMax|SmallerMin)": "the offset .* is outside",
    "ScaleNLargerMax|ScaleSmallerEqualZero": "the scale numerator .* is outside",
    "ScaleDLargerMax": "is not above 1/16",
    "MaxDimExceeded": "16384 or more",
    "ResizeOutputShapeNonInteger": "the output size is not whole",
    "CondIfCondNotMatchingBool": "must have the type bool",
    r"CondIfCondShapeNotSizeOne|CondGraphOutput\w+": "must be one bool",
    "CondIfOutputList(Then|Else)GraphMismatch": "the results of the .* branch",
    "InputListBodyGraphOutputMismatch": "the results of the loop's body",
    "InputListCondGraphMismatch": "a region's inputs are",
    "InputListOutputListMismatch": "the outputs are",
}
# These cases also declare an impossible size, so they are refused before their rule is reached.
REFUSED_EARLIER = {
    ("cond_if", "CondIfInputListElseGraphMismatch"): "has a size of -1",
    ("cond_if", "CondIfInputListThenGraphMismatch"): "has a size of -1",
    ("conv2d", "StrideSmallerOne"): "has a size below 1",
    ("while_loop", "InputListBodyGraphInputMismatch"): "has a size of -1",
}


def generate(operator, folder):
    execute(
        *("tosa_verif_build_tests", "-o", folder, "--seed", 7, "--filter", f"{operator}$"),
        *("--tosa-version", "1.0.2", "--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS)),
        *("--tensor-dim-range", "1,8", "--max-resize-output-dim", 32, "--test-type", "both"),
        *("--test-selection-criteria", "default", "--maximum-tests", 1),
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


def described(case):
    return json.loads((case / "desc.json").read_text())


def run_command(case):
    description = described(case)
    feeds = zip(description["ifm_name"], description["ifm_file"], strict=True)
    inputs = [f"--input={name}={case / file}" for name, file in feeds]
    return ("run", case / "test.tosa", *inputs, "-o", "own.npz")


def assert_refused(tosalize, operator, case):
    assert reference_model(case) == 2, f"Arm's model does not refuse {case.name}"
    rule = case.name.partition("_ERRORIF_")[2].partition("_")[0]
    cause = REFUSED_EARLIER.get((operator, rule))
    if cause is None:
        [cause] = [words for rules, words in CAUSES.items() if re.fullmatch(rules, rule)]
    done = tosalize(*run_command(case), check=False)
    assert done.returncode == 1, case.name
    assert re.search(cause, done.stderr), case.name


def assert_computed(tosalize, case):
    description = described(case)
    outputs = list(zip(description["ofm_name"], description["ofm_file"], strict=True))
    rules = description.get("meta", {}).get("compliance", {}).get("tensors", {}).values()
    has_floats = any(rule["data_type"].startswith(("FP", "BF")) for rule in rules)
    if has_floats:
        assert reference_model(case, "--precise_mode=1") == 0, f"Arm's model fails {case.name}"
        for _, file in outputs:
            shutil.move(case / file, case / f"precise_{file}")
    assert reference_model(case) == 0, f"Arm's model fails {case.name}"
    for engine in ([], ["--reference"]):
        tosalize(*run_command(case), *engine)
        results = np.load(tosalize.folder / "own.npz")
        for name, file in outputs:
            if has_floats:
                assert_within_bounds(case, name, file, results[name])
            else:
                assert (case / file).read_bytes().endswith(results[name].tobytes()), case.name


def test_every_operator_is_sampled_or_left_out():
    # The operators after CONST_SHAPE are the draft's.
    listed = re.search(r"enum Op:.*?UNKNOWN = 0,(.*?CONST_SHAPE)", SCHEMA.read_text(), re.DOTALL)
    operators = re.findall(r"\w+", listed[1].lower())
    assert sorted([*SAMPLED, *" ".join(LEFT_OUT.values()).split()]) == sorted(operators)


@pytest.mark.parametrize("operator", SAMPLED)
def test_generated_cases(tosalize, operator):
    cases = generate(operator, tosalize.folder / "cases")
    invalid = [case for case in cases if described(case)["expected_failure"]]
    assert (len(cases) - len(invalid), len(invalid)) == SAMPLED[operator]
    for case in cases:
        if case in invalid:
            assert_refused(tosalize, operator, case)
        else:
            assert_computed(tosalize, case)
