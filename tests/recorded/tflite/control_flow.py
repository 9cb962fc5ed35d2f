"""Subgraphs and variables."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..case import Case
from ..data import floats, i32
from .recorder import (
    Graph,
    Model,
    Operand,
    Tensor,
    codes,
    constant,
    like,
    over_ten_runs,
    quantized,
    result,
)


def cases() -> Iterator[Case]:
    for truth in [False, True]:
        model, x = Model(), floats(3)
        branches = {"then_subgraph_index": unary(model, "EXP", x)}
        branches["else_subgraph_index"] = unary(model, "NEG", x)
        yield model.case("IF", model.main.op("IF", np.array([truth]), x, to=like(x), **branches))
    for index in [0, 1, 5]:
        model, x = Model(), floats(3)
        functions = [unary(model, name, x) for name in ["EXP", "NEG", "ABS"]]
        options: dict[str, Any] = {"branch_subgraph_indices": functions, "to": Tensor("f4", [3])}
        y = model.main.op("STABLEHLO_CASE", i32(index), x, **options)
        yield model.case("STABLEHLO_CASE", y)
    model, x = Model(), floats(3)
    options = {"name": "some.exp", "decomposition_subgraph_index": unary(model, "EXP", x)}
    y = model.main.op("STABLEHLO_COMPOSITE", x, **options, composite_attributes=[0])
    yield model.case("STABLEHLO_COMPOSITE", y)
    yield loop()
    yield over_ten_runs(history(floats(1, 2), floats(3, 2)))
    for dtype in [np.int8, np.int16]:
        new, initial = (quantized(codes(dtype, rows, 2), 0.1) for rows in [1, 3])
        yield over_ten_runs(history(new, initial), suits_npu=True)
    yield over_ten_runs(counter())


def unary(model: Model, operator: str, x: Operand) -> int:
    return model.function(lambda graph, x: [graph.op(operator, x)], x)


def loop() -> Case:
    def body(graph: Graph, turn: Tensor, x: Tensor) -> list[Tensor]:
        return [graph.op("ADD", turn, 1), graph.op("MUL", x, 1.5)]

    def condition(graph: Graph, turn: Tensor, _: Tensor) -> list[Tensor]:
        return [graph.op("LESS", turn, 4, to=result(bool))]

    model, state = Model(), [i32(1), floats(3)]
    options = {"cond_subgraph_index": model.function(condition, *state)}
    options["body_subgraph_index"] = model.function(body, *state)
    return model.case("WHILE", *model.main.many("WHILE", state, list(map(like, state)), **options))


def handle(graph: Graph, name: str) -> Tensor:
    resource = Tensor("i4", fields={"type": 13})
    return graph.many("VAR_HANDLE", [], [resource], shared_name=name, container="")[0]


def history(x: Any, initial: Any) -> Case:
    """Gives the last four inputs, as a streaming model keeps them."""

    def initialize(graph: Graph) -> list[Tensor]:
        graph.many("ASSIGN_VARIABLE", [handle(graph, "history"), constant(initial)], [])
        return []

    model = Model()
    graph = model.main
    graph.many("CALL_ONCE", [], [], init_subgraph_index=model.function(initialize))
    variable = handle(graph, "history")
    old = graph.op("READ_VARIABLE", variable, to=like(x))
    graph.table.tensors[-1].shape = [3, 2]
    window = graph.op("CONCATENATION", old, x, axis=0)
    graph.many("ASSIGN_VARIABLE", [variable, graph.op("SLICE", window, [1, 0], [3, 2])], [])
    return model.case("CALL_ONCE READ_VARIABLE ASSIGN_VARIABLE", window)


def counter() -> Case:
    """Only one branch assigns the variable."""

    def initialize(graph: Graph) -> list[Tensor]:
        graph.many("ASSIGN_VARIABLE", [handle(graph, "count"), [-3]], [])
        return []

    def read(graph: Graph, _: Tensor) -> list[Tensor]:
        return [graph.op("READ_VARIABLE", handle(graph, "count"), to=Tensor("i4", [1]))]

    def count(graph: Graph, step: Tensor) -> list[Tensor]:
        total = graph.op("ADD", *read(graph, step), step)
        graph.many("ASSIGN_VARIABLE", [handle(graph, "count"), total], [])
        return [total]

    model, x = Model(), i32([70_000, -5, 9])
    graph = model.main
    graph.many("CALL_ONCE", [], [], init_subgraph_index=model.function(initialize))
    step = graph.op("SLICE", x, [0], [1])
    branches = {"then_subgraph_index": model.function(count, i32([0]))}
    branches["else_subgraph_index"] = model.function(read, i32([0]))
    is_positive = graph.op("GREATER", step, 0, to=result(bool))
    return model.case("IF", graph.op("IF", is_positive, step, to=like(x), **branches))
