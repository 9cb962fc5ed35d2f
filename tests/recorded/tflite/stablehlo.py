"""The operators of StableHLO that LiteRT can run."""

from collections.abc import Iterator
from typing import Any

from ..case import Case
from ..data import floats, i32, i64, ints, truth_table
from .recorder import Graph, Model, Operand, Tensor, constant, op


def cases() -> Iterator[Case]:
    for name in ["ADD", "MAXIMUM", "MINIMUM", "MULTIPLY"]:
        yield op(f"STABLEHLO_{name}", floats(2, 3), floats(2, 3))
    yield op("STABLEHLO_AND", ints(6), ints(6))
    yield op("STABLEHLO_ADD", truth_table()[1], truth_table()[1])
    yield op("STABLEHLO_SHIFT_LEFT", ints(6), ints(6, low=0))
    yield op("DILATE", floats(2, 3), [3, 2], 0.5)
    pads: dict[str, Any] = {
        "edge_padding_low": [1, -1],
        "edge_padding_high": [2, 0],
        "interior_padding": [0, 2],
    }
    yield op("STABLEHLO_PAD", floats(2, 3), floats(), **pads)
    sizes = [constant(i64(each)) for each in [[2, 3], [2, 1], [1, 2]]]
    yield op("REDUCE_WINDOW", floats(4, 6), floats(), *sizes, reduce_function=1)
    window = {"window_dimensions": [2, 3], "window_strides": [2, 1], "padding": [1, 0, -1, 2]}
    window |= {"base_dilations": [1, 2], "window_dilations": [2, 1]}
    for name in ["ADD", "MAXIMUM"]:
        operands: list[Operand] = [floats(4, 3), 0.25]
        yield with_body("STABLEHLO_REDUCE_WINDOW", "body", name, operands, window)
    gather: dict[str, Any] = {
        "offset_dims": [0, 2],
        "collapsed_slice_dims": [0],
        "start_index_map": [2, 0],
    }
    gather |= {"slice_sizes": [1, 2, 3], "index_vector_dim": 0}
    starts = i32([[1, 5, 0], [2, 0, 7]])
    yield op("STABLEHLO_GATHER", floats(3, 3, 4), starts, to=Tensor("f4", [2, 3, 3]), **gather)
    scatter = {"update_window_dims": [0, 2], "inserted_window_dims": [0], "index_vector_dim": 1}
    scatter |= {"scatter_dims_to_operand_dims": [2, 0]}
    operands = [floats(3, 2, 4), i32([[1, 2], [3, 0], [0, 2]]), floats(2, 3, 2)]
    for name in ["ADD", "MINIMUM", ""]:
        yield with_body("STABLEHLO_SCATTER", "update_computation", name, operands, scatter)


def with_body(
    operator: str, field: str, name: str, operands: list[Operand], options: dict[str, Any]
) -> Case:
    """Without a name, the body gives its second argument."""

    def body(graph: Graph, a: Tensor, b: Tensor) -> list[Tensor]:
        return [graph.op(f"STABLEHLO_{name}", a, b) if name else b]

    model = Model()
    options = options | {f"{field}_subgraph_index": model.function(body, 0.0, 0.0)}
    return model.case(operator, model.main.op(operator, *operands, **options))
