"""The integer operators of `nn` that no front end makes yet. The file tests of the passes compare
them with their folds, and these compare their TOSA forms with Arm's model."""

import numpy as np
import pytest
from toolchain import (
    NUMPY_TYPES,
    ROOT,
    assert_close,
    check_legal,
    interface,
    run_in_reference_model,
)

CASES = ROOT / "legalize" / "tests" / "filetests"
NAMES = [
    "fit_integers/average",
    "fit_integers/i16_convolution",
    "fit_integers/i16_matmul",
    "fit_integers/rescale",
    "fit_integers/unsigned_convolution",
    "lower/i16_table_and_average",
    "lower/integers",
    "widen/shifts",
]


def any_values(port, random):
    dtype = np.dtype(NUMPY_TYPES[port.dtype])
    # Larger i32 values break the rules of RESCALE, and say nothing about shifts.
    most = 40 if port.name == "by" else min(np.iinfo(dtype).max, 500 if dtype == "i4" else 2**15)
    return random.integers(-most, most, port.shape, endpoint=True).astype(dtype)


@pytest.mark.parametrize("name", NAMES)
def test_arms_model_gives_the_same_bits(tosalize, name):
    text = (CASES / f"{name}.txt").read_text()
    source = tosalize.folder / "source.txt"
    source.write_text(text[text.index("\ngraph(") :])
    graph = tosalize.legalize(source, "graph.tosa")
    check_legal(graph)
    random = np.random.default_rng(0)
    for _ in range(4):
        inputs = {port.name: any_values(port, random) for port in interface(graph)[0]}
        assert_close(tosalize.run(graph, inputs), run_in_reference_model(graph, inputs))
