"""The verifier and strict tosa-opt agree on each operator's types, profiles and extensions."""

import itertools
import json
import os
import re
from dataclasses import dataclass

import pytest
from toolchain import ARM, EXTENSIONS, PROFILES, VALIDATE, attach_target, execute

TYPES = ["bool", "i4", "i8", "i16", "i32", "i48", "f8e4m3", "f8e5m2", "f16", "bf16", "f32"]
MLIR_TYPES = {"bool": "i1", "f8e4m3": "f8E4M3FN", "f8e5m2": "f8E5M2"}
WINDOW = {"stride": [1, 1], "pad": [0] * 4}
CONV = WINDOW | {"dilation": [1, 1], "acc_type": "A"}
CONV3D = {"stride": [1] * 3, "pad": [0] * 6, "dilation": [1] * 3, "acc_type": "A"}
POOL = WINDOW | {"kernel": [1, 1]}
AXIS = {"axis": 0}
RESCALE = dict.fromkeys(["scale32", "per_channel", "input_unsigned", "output_unsigned"], False)
FILTER = "I1111 W1111 O1 I1 W1 -> O1111"

# Each operand is a type and one digit for each size. I, O, W and A range over all types. Operands
# of size [1] are constant zeros, and `#` starts the entries of a shape.
OPERATORS = [
    ("abs bitwise_not ceil clz cos erf exp floor identity log logical_not", "I2 -> I2", {}),
    ("reciprocal rsqrt sigmoid sin tanh", "I2 -> I2", {}),
    ("add sub pow maximum minimum intdiv bitwise_and bitwise_or bitwise_xor", "I2 I2 -> I2", {}),
    ("logical_and logical_or logical_xor", "I2 I2 -> I2", {}),
    ("logical_left_shift logical_right_shift", "I2 I2 -> I2", {}),
    ("arithmetic_right_shift", "I2 I2 -> I2", {"round": False}),
    ("equal greater greater_equal", "I2 I2 -> bool:2", {}),
    ("reduce_all reduce_any reduce_max reduce_min reduce_product reduce_sum", "I2 -> I1", AXIS),
    ("argmax", "I22 -> i32:2", AXIS),
    ("avg_pool2d", "I1111 I1 I1 -> I1111", POOL | {"acc_type": "A"}),
    ("max_pool2d", "I1111 -> I1111", POOL),
    ("conv2d depthwise_conv2d", FILTER, CONV),
    ("conv3d", "I11111 W11111 O1 I1 W1 -> O11111", CONV3D),
    ("transpose_conv2d", FILTER, {"out_pad": [0] * 4, "stride": [1, 1], "acc_type": "A"}),
    ("matmul", "I111 I111 I1 I1 -> O111", {}),
    ("fft2d", "I122 I122 -> I122 I122", {"inverse": False}),
    ("rfft2d", "I122 -> I122 I122", {}),
    ("clamp", "I2 -> I2", {"min_val": "0", "max_val": "0"}),
    ("mul", "I2 I2 i8:1 -> O2", {}),
    ("negate", "I2 I1 I1 -> I2", {}),
    ("select", "bool:2 I2 I2 -> I2", {}),
    ("concat", "I2 I2 -> I4", AXIS),
    ("pad", "I2 #11 I1 -> I4", {}),
    ("reshape", "I22 #4 -> I4", {}),
    ("reverse", "I2 -> I2", AXIS),
    ("slice", "I4 #1 #2 -> I2", {}),
    ("tile", "I2 #2 -> I4", {}),
    ("transpose", "I2 -> I2", {"perms": [0]}),
    ("gather", "I122 i32:12 -> I122", {}),
    ("scatter", "I122 i32:11 I112 -> I122", {}),
    ("resize", "I1221 #1111 #00 #00 -> I1221", {"mode": "NEAREST"}),
    ("resize", "I1221 #1111 #00 #00 -> O1221", {"mode": "BILINEAR"}),
    ("cast", "I2 -> O2", {}),
    ("rescale", "I2 i16:1 i8:1 I1 O1 -> O2", RESCALE | {"rounding_mode": "SINGLE_ROUND"}),
]

# The specification ties an integer RESIZE's output type to its mode.
ONLY_TOSA_OPT_TAKES = {"resize i8 i8 BILINEAR", "resize i16 i16 BILINEAR"}
# Arm's own test generator makes these.
ONLY_TOSA_OPT_REFUSES = {"concat i16 ", "gather bool ", "scatter bool "}


@dataclass(frozen=True)
class Case:
    operator: str
    signature: str
    attributes: dict
    types: dict

    @property
    def name(self):
        return " ".join([self.operator, *self.types.values(), self.attributes.get("mode", "")])

    def side(self, index):
        """The type and the digits of each operand, or of each result."""
        words = self.signature.split("->")[index].split()
        pairs = [word.split(":") if ":" in word else (word[0], word[1:]) for word in words]
        return [(self.types.get(kind, kind), list(map(int, digits))) for kind, digits in pairs]


def cases():
    for operators, signature, attributes in OPERATORS:
        slots = [slot for slot in "IOWA" if slot in signature or slot in attributes.values()]
        for operator in operators.split():
            for chosen in itertools.product(TYPES, repeat=len(slots)):
                types = dict(zip(slots, chosen, strict=True))
                # All 11^4 convolutions would take minutes, so the far-fetched ones are left out.
                near = "W" not in types or (
                    types["W"] in (types["I"], "i4", "i8")
                    and {types["O"], types["A"]} <= {types["I"], "i32", "i48", "f16", "f32"}
                )
                if near:
                    yield Case(operator, signature, attributes, types)


def as_text(case, prefix):
    lines = []
    for index, (dtype, digits) in enumerate(case.side(0)):
        value = (
            f"dims {digits} : shape[{len(digits)}]"
            if dtype == "#"
            else f"const [0] : {dtype}{digits}"
        )
        lines.append(f'%{prefix}_{index} = {value} @ "{case.name}"')
    operands = ", ".join(f"%{prefix}_{index}" for index in range(len(lines)))
    results = ", ".join(f"%{prefix}_r{index}" for index in range(len(case.side(1))))
    attributes = " ".join(
        f"{key}={json.dumps(case.types['A'] if value == 'A' else value)}"
        for key, value in case.attributes.items()
    )
    types = ", ".join(f"{dtype}{digits}" for dtype, digits in case.side(1))
    call = f'{results} = tosa.{case.operator}({operands}) {attributes} : {types} @ "{case.name}"'
    return "\n".join([*lines, call])


def mlir_type(dtype, digits):
    if dtype == "#":
        return f"!tosa.shape<{len(digits)}>"
    return f"tensor<{'x'.join(map(str, digits))}x{MLIR_TYPES.get(dtype, dtype)}>"


def mlir_zero(dtype):
    return "false" if dtype == "bool" else "0.0" if "f" in dtype else "0"


def mlir_attribute(case, key, value):
    match key, value:
        case "acc_type", _:
            return MLIR_TYPES.get(case.types["A"], case.types["A"])
        case "min_val" | "max_val", _:
            dtype = case.types["I"]
            return f"{'0.0' if 'f' in dtype else '0'} : {MLIR_TYPES.get(dtype, dtype)}"
        case "mode", _:
            return f"#tosa.resize_mode<{value.replace('NEAREST', 'NEAREST_NEIGHBOR')}>"
        case "rounding_mode", _:
            return f"#tosa.rounding_mode<{value}>"
        case "axis", _:
            return f"{value} : i32"
        case _, list():
            return f"array<i{32 if key == 'perms' else 64}: {', '.join(map(str, value))}>"
    return json.dumps(value)


def as_mlir(case):
    """One line, so that the line of an error tells its case."""
    body = []
    for index, (dtype, digits) in enumerate(case.side(0)):
        ty = mlir_type(dtype, digits)
        operator, values = "const", f"dense<{mlir_zero(dtype)}> : {ty}"
        if dtype == "#":
            operator, values = "const_shape", f"dense<{digits}> : tensor<{len(digits)}xindex>"
        body.append(f'%{index} = "tosa.{operator}"() <{{values = {values}}}> : () -> {ty}')
    operands = ", ".join(f"%{index}" for index in range(len(body)))
    takes, gives = (", ".join(mlir_type(*each) for each in case.side(side)) for side in (0, 1))
    attributes = ", ".join(
        f"{k} = {mlir_attribute(case, k, v)}" for k, v in case.attributes.items()
    )
    properties = f"<{{{attributes}}}>" if attributes else ""
    body.append(f'"tosa.{case.operator}"({operands}) {properties} : ({takes}) -> ({gives})')
    return f"func.func @main() {{ {' '.join(body)} return }}"


def legal_for_tosa_opt(folder, all_cases, features):
    source = folder / "cases.mlir"
    source.write_text("\n// -----\n".join(map(as_mlir, all_cases)))
    flags = ("--split-input-file", "-o", os.devnull, attach_target(features), VALIDATE)
    done = execute(ARM / "tosa-opt", source, *flags, check=False)
    assert done.returncode in (0, 1), done.stderr[-2000:]
    lines = re.findall(r"cases\.mlir:(\d+)\D.*error:", done.stderr)
    refused = {int(line) // 2 for line in lines}
    return {case.name for index, case in enumerate(all_cases) if index not in refused}


def legal_for_tosalize(tosalize, all_cases, features):
    body = "\n".join(as_text(case, f"c{index}") for index, case in enumerate(all_cases))
    (tosalize.folder / "cases.txt").write_text(f"graph() {{\n{body}\nreturn\n}}")
    flags = [f"--{'profile' if name in PROFILES else 'extension'}={name}" for name in features]
    report = json.loads(tosalize("verify", "cases.txt", "--json", *flags, check=False).stdout)
    return {case.name for case in all_cases} - {each["node"] for each in report["violations"]}


@pytest.fixture(scope="module")
def arm_legal(tmp_path_factory):
    all_cases = list(cases())
    legal = legal_for_tosa_opt(tmp_path_factory.mktemp("types"), all_cases, PROFILES + EXTENSIONS)
    return [case for case in all_cases if case.name in legal - ONLY_TOSA_OPT_TAKES]


def test_the_same_types_are_legal(tosalize, arm_legal):
    own = legal_for_tosalize(tosalize, list(cases()), PROFILES + EXTENSIONS)
    assert len(own) > 300
    assert own == {case.name for case in arm_legal} | ONLY_TOSA_OPT_REFUSES


@pytest.mark.parametrize(
    "lacking", [*PROFILES, "int16", "int4", "bf16", "fp8e4m3", "fp8e5m2", "fft"]
)
def test_the_same_types_need_a_feature(tosalize, arm_legal, lacking):
    # tosa-opt refuses a target with an extension of a profile that it lacks.
    dependents = {
        "pro_int": ["int16", "int4", "doubleround", "inexactround"],
        "pro_fp": ["bf16", "fp8e4m3", "fp8e5m2", "fft"],
    }
    absent = [lacking, *dependents.get(lacking, [])]
    features = [name for name in PROFILES + EXTENSIONS if name not in absent]
    own = legal_for_tosalize(tosalize, arm_legal, features)
    assert 0 < len(own) < len(arm_legal)
    assert own == legal_for_tosa_opt(tosalize.folder, arm_legal, features)
