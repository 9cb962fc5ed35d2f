"""Reductions, orders, running totals, losses and matrix operators."""

from collections.abc import Iterator

from ..case import Case
from ..data import f32, floats, i64, ints, positive
from .recorder import evaluator, node


def cases() -> Iterator[Case]:
    yield from reductions()
    yield from orders()
    yield from along_rows()
    yield from matrices()


def reductions() -> Iterator[Case]:
    for kind in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]:
        values = positive if kind == "LogSum" else floats
        yield node(f"Reduce{kind}", values(2, 3, 2), [0, -1], keepdims=0)
    yield node("ReduceMean", floats(2, 3, 2), opset=11, axes=[1])
    yield node("ReduceMax", floats(2, 3))
    yield node("ReduceSum", floats(2, 3), noop_with_empty_axes=1)
    yield node("ReduceSum", ints(2, 3), [1])
    yield node("CumSum", floats(2, 4), 1)
    yield node("CumSum", floats(3, 2), i64(-2), exclusive=1, reverse=1)
    yield node("CumProd", floats(2, 4), 1, opset=26)
    yield node("CumProd", floats(3, 2), 0, opset=26, exclusive=1, reverse=1)


def orders() -> Iterator[Case]:
    ties = f32([[1, 3, -4, 3, -4], [-2, -2, 0, -1, 0]])
    for name in ["ArgMax", "ArgMin"]:
        yield node(name, floats(3, 4))
        yield node(name, ties, axis=1, keepdims=0)
        yield node(name, ties, axis=-1, select_last_index=1)
    yield node("TopK", ties, [3], results=2)
    yield node("TopK", floats(4, 2), [2], axis=0, largest=0, results=2)
    yield node("TopK", floats(2, 4), opset=9, k=2, results=2)


def along_rows() -> Iterator[Case]:
    for name in ["Hardmax", "LogSoftmax", "Softmax"]:
        yield node(name, floats(2, 3, 2), axis=1)
        yield node(name, floats(2, 3, 2))
        yield node(name, floats(2, 3, 2), opset=11)
    target = i64([[0, 2], [1, 2]])
    for kind in ["mean", "none", "sum"]:
        scores, weights = floats(2, 3, 2), positive(3)
        yield node(
            "NegativeLogLikelihoodLoss", scores, target, weights, ignore_index=1, reduction=kind
        )
    yield node("SoftmaxCrossEntropyLoss", floats(2, 3, 2), target, positive(3), results=2)


def matrices() -> Iterator[Case]:
    yield node("Det", floats(2, 3, 3))
    yield node("Einsum", floats(2, 3, 2), floats(2, 3), equation="...ij,ki->k...j")
    yield node("Einsum", floats(3, 3), equation="ii")
    yield node("Gemm", floats(3, 3), floats(3, 2), floats(2), transA=1, alpha=0.5, beta=-2.0)
    yield node("Gemm", floats(2, 3), floats(3, 3), transB=1)
    # onnxruntime lacks this opset.
    yield node("Gemm", floats(2, 3), floats(3, 2), floats(2), opset=6, broadcast=1, by=evaluator)
    yield node("MatMul", floats(2, 1, 2, 3), floats(2, 3, 2))
    yield node("MatMul", floats(3), floats(3, 2))
