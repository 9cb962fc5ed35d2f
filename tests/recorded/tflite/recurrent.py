"""Recurrent layers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..case import Case
from ..data import floats, ints
from .network import F32, real
from .operands import I8, I16, U8, activations, bias, out, signed_fraction, weights
from .recorder import (
    RELU,
    TANH,
    Model,
    Operand,
    Tensor,
    codes,
    constant,
    op,
    over_ten_runs,
    quantized,
    result,
    variable,
)

INPUTS, CELLS = 3, 4


def cases(rows: int = 2) -> Iterator[Case]:
    for case in layers(rows):
        is_small = sum(x.size for x in case.inputs.values()) <= 3 * rows * INPUTS
        yield over_ten_runs(case) if is_small else case
    yield over_ten_runs(integer_svdf(rows), suits_npu=True)
    yield from states_that_are_read(rows)


def layers(rows: int) -> Iterator[Case]:
    yield op("RNN", floats(rows, INPUTS), *rnn(rows), activation=TANH)
    yield op("UNIDIRECTIONAL_SEQUENCE_RNN", floats(rows, 3, INPUTS), *rnn(rows), activation=RELU)
    x, other = floats(3, rows, INPUTS), floats(3, rows, INPUTS)
    both: dict[str, Any] = {"activation": TANH, "time_major": True}
    auxiliaries: list[list[Operand]] = [
        [other, None, None],
        [other, real(CELLS, INPUTS), real(CELLS, INPUTS)],
    ]
    for auxiliary in auxiliaries:
        operands = [x, *rnn(rows), *rnn(rows), *auxiliary]
        yield op("BIDIRECTIONAL_SEQUENCE_RNN", *operands, **both, merge_outputs=True)
    auxiliaries = [[None] * 9, [other, *(real(CELLS, INPUTS) for _ in range(8))]]
    for auxiliary in auxiliaries:
        states = [variable(F32, rows, CELLS) for _ in range(4)]
        operands = [x, *lstm(rows)[:17], *lstm(rows)[:17], *states, *auxiliary]
        yield op("BIDIRECTIONAL_SEQUENCE_LSTM", *operands, to=[F32, F32], **both)
    clips: dict[str, Any] = {"activation": TANH, "cell_clip": 0.5, "proj_clip": 0.2}
    yield op("LSTM", floats(rows, INPUTS), *lstm(rows, is_full=True), **clips)
    for steps, flags in [(3, {}), (3, {"is_full": True}), (18, {"has_input_gate": False})]:
        name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
        # A norm magnifies the rounding before it.
        yield op(name, floats(rows, steps, INPUTS), *lstm(rows, **flags), **clips).within(1e-5)
        yield integer_lstm(name, activations(I8, rows, steps, INPUTS), **flags)
    yield integer_lstm("LSTM", activations(I8, rows, INPUTS), is_full=True)
    yield from basic_lstms(rows)
    operands = [real(4, INPUTS), real(4, 3), real(2), variable(F32, rows, 12)]
    yield op("SVDF", floats(rows, INPUTS), *operands, rank=2, activation=RELU)


def states_that_are_read(rows: int) -> Iterator[Case]:
    """After the layer has changed it, its state is an output, or an input that is read again."""
    model, (*operands, state) = Model(), rnn(rows)
    y = model.main.op("RNN", floats(rows, INPUTS), *operands, state)
    assert isinstance(state, Tensor)
    yield over_ten_runs(model.case("RNN", y, state))
    model, given = Model(), replace(state, data=floats(rows, CELLS))
    model.main.op("RNN", floats(rows, INPUTS), *operands, given)
    yield model.case("RNN", model.main.op("NEG", given, to=F32))


def rnn(rows: int) -> list[Operand]:
    return [real(CELLS, INPUTS), real(CELLS, CELLS), real(CELLS), variable(F32, rows, CELLS)]


def laid_out(
    matrix: Callable[[int, int], Tensor],
    vector: Callable[[str, int], Tensor],
    states: Callable[[int], list[Tensor]],
    is_full: bool = False,
    has_input_gate: bool = True,
) -> list[Operand]:
    """An LSTM's operands after its input. A full one has peepholes, a projection and norms."""
    outputs = 2 if is_full else CELLS

    def gates(make: Callable[[], Tensor], count: int = 4, exist: bool = True) -> list[Operand]:
        return [make() if exist and (gate or has_input_gate) else None for gate in range(count)]

    return [
        *gates(lambda: matrix(CELLS, INPUTS)),
        *gates(lambda: matrix(CELLS, outputs)),
        *gates(lambda: vector("peephole", CELLS), 3, is_full),
        *gates(lambda: vector("bias", CELLS)),
        *([matrix(outputs, CELLS), vector("bias", outputs)] if is_full else [None, None]),
        *states(outputs),
        *gates(lambda: vector("norm", CELLS), 4, is_full),
    ]


def lstm(rows: int, **flags: bool) -> list[Operand]:
    def states(outputs: int) -> list[Tensor]:
        return [variable(F32, rows, outputs), variable(F32, rows, CELLS)]

    return laid_out(real, lambda _, size: real(size), states, **flags)


def integer_lstm(name: str, x: Tensor, **flags: bool) -> Case:
    rows, y = x.shape[0], out(I8, 0.7)

    def vector(role: str, size: int) -> Tensor:
        if role == "bias":
            return constant(quantized(ints(size, low=-3000, high=3000), 1e-4))
        return constant(quantized(codes(I16, size), 3e-5))

    def states(outputs: int) -> list[Tensor]:
        return [variable(y, rows, outputs), variable(result(I16, 2**-13), rows, CELLS)]

    operands = laid_out(lambda *shape: weights(I8, *shape, axis=None), vector, states, **flags)
    hidden = out(I8, 0.7) if flags.get("is_full") else replace(y)
    intermediates = [*(result(I16, 1.5e-4) for _ in range(4)), hidden]
    clips = {"cell_clip": 1.1, "proj_clip": 0.4}
    return op(name, x, *operands, to=y, intermediates=intermediates, activation=TANH, **clips)


def basic_lstms(rows: int) -> Iterator[Case]:
    options = {"activation": TANH, "kernel_type": 1}
    shape = (4 * CELLS, INPUTS + CELLS)
    operands = [
        variable(F32, rows, CELLS),
        real(*shape),
        real(shape[0]),
        variable(F32, rows, CELLS),
    ]
    yield op("LSTM", floats(rows, INPUTS), *operands, to=[F32] * 4, **options)
    byte, cell = signed_fraction(U8), result(I16, 2**-11)
    x, filters = quantized(codes(np.uint8, rows, INPUTS), 2**-7, 128), weights(U8, *shape)
    given = [replace(byte, shape=(rows, CELLS), data=codes(U8, rows, CELLS))]
    given += [filters, bias(x, filters, shape[0]), quantized(codes(I16, rows, CELLS), 2**-11)]
    yield op("LSTM", x, *given, to=[byte, cell, byte, result(I16, 2**-12)], **options)


def integer_svdf(rows: int) -> Case:
    x, state = activations(I8, rows, INPUTS), variable(out(I16, 2), rows, 12)
    over_time = constant(quantized(ints(4, 3, low=-9999, high=9999, dtype=I16), 1e-4))
    operands = [
        weights(I8, 4, INPUTS, axis=None),
        over_time,
        bias(state, over_time, 2, "i4"),
        state,
    ]
    return op("SVDF", x, *operands, to=out(I8), rank=2, activation=RELU)
