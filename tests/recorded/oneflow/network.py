"""Reductions, matrix products and normalizations, and the variables of a whole module."""

from collections.abc import Iterator
from typing import Any

import oneflow as flow
from oneflow import nn

from ..case import Case
from ..data import bools, f32, floats, ints, unusual
from .recorder import case, user_ops


class Stateful(nn.Module):
    """Holds tensors in each way that makes one a variable of the job."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.tied = nn.Linear(3, 3), nn.Linear(3, 3)
        self.tied.weight = self.first.weight
        self.register_buffer("saved", flow.zeros(3))
        self.register_buffer("unsaved", flow.zeros(3), persistent=False)
        self.plain = flow.tensor(floats(3))

    def forward(self, x: Any) -> Any:
        y = self.tied(self.first(x).tanh()) * self.saved - self.unsaved
        return y * self.plain + flow.tensor([1.0, -2.0, 0.5])


def cases() -> Iterator[Case]:
    yield from reductions()
    yield from products()
    yield from normalizations()
    yield from norms_without_cpu_kernels()
    yield case("variables", Stateful(), floats(2, 3))


def reductions() -> Iterator[Case]:
    yield case("argmax", lambda x: (x.argmax(-1), x.argmax(0, keepdim=True)), floats(3, 4))
    yield case("argmax with a tie", lambda x: x.argmax(0), f32([1, 3, -4, 3]))
    yield case("reduce_all", lambda x: x.all(1), f32([[1, 0], [-2, 0.5], [0, 0]]))
    yield case("reduce_any", lambda x: x.any(1, keepdim=True), f32([[-1, 0], [2, 0.5], [0, 0]]))
    yield case("reduce_max", lambda x: x.amax([0, 2]), floats(2, 3, 2))
    yield case("reduce_min", lambda x: x.amin(1, keepdim=True), floats(2, 3, 2))
    yield case("reduce_prod", lambda x: x.prod(1), floats(2, 3, 2))
    yield case("reduce_sum", lambda x: (x.sum([0, -1], keepdim=True), x.sum()), floats(2, 3, 2))
    yield case("reduce_sum of bools", lambda x: (x > 0).sum(1), ints(2, 5))
    yield case("reduce_nansum", lambda x: flow.nansum(x, 1), unusual().reshape(3, 2))
    yield case("sqrt_square_sum", flow.linalg.norm, floats(2, 3))
    for x in [floats(2, 5), ints(2, 5), bools(2, 5)]:
        yield case("running totals", lambda x: (flow.cumsum(x, -1), flow.cumprod(x, 0)), x)
    yield case("var", lambda x: (x.var(1), x.var([0, 2], False, True), x.var()), floats(2, 3, 2))
    # OneFlow's CPU kernels of these two are a few millionths off.
    yield case("softmax", lambda x: (x.softmax(-1), x.softmax(0)), floats(2, 3)).within(1e-5)
    yield case("log_softmax", nn.LogSoftmax(1), floats(2, 3)).within(1e-5)


def products() -> Iterator[Case]:
    def scaled(a: Any, b: Any) -> Any:
        return flow._C.matmul(a, b, transpose_a=True, alpha=-1.5)

    yield case("matmul", nn.Linear(3, 3), floats(2, 3))
    yield case("matmul", scaled, floats(3, 3), floats(3, 2))
    yield case("dot", flow.dot, floats(3), floats(3))
    yield case("matrix_vector_product", flow.matmul, floats(2, 3), floats(3))
    yield case("vector_matrix_product", flow.matmul, floats(3), floats(3, 2))
    yield case("batch_matmul", flow.bmm, floats(2, 2, 3), floats(2, 3, 2))
    yield case("broadcast_matmul", flow.matmul, floats(2, 1, 2, 3), floats(2, 3, 2))
    yield case("broadcast_matmul", nn.Linear(3, 3), floats(2, 2, 3))


def normalizations() -> Iterator[Case]:
    yield case("normalization", nn.BatchNorm2d(2, eps=0.1), floats(2, 2, 1, 2))
    batch = nn.BatchNorm1d(2, eps=0.1, track_running_stats=False)
    yield case("normalization by the batch", batch, floats(3, 2, 2))
    yield case("normalization", nn.BatchNorm1d(3, affine=False), floats(2, 3))
    rows = f32([[0, 0], [0.5, -0.25], [3, -4]])
    yield case("l2_normalize", lambda x: nn.functional.normalize(x, dim=1, eps=2.0), rows)
    yield case("l2_normalize", lambda x: nn.functional.normalize(x, dim=0), floats(3, 2, 2))
    # For inference OneFlow writes the three steps apart.
    yield case(
        "normalization_add_relu",
        lambda x, addend, gamma, beta: flow._C.normalization_add_relu(
            x, addend, gamma=gamma, beta=beta, axis=1, epsilon=0.1, is_training=True
        ),
        floats(2, 2, 3),
        floats(2, 2, 3),
        floats(2),
        floats(2),
    )
    yield case(
        "layer_norm",
        lambda x, gamma, beta: flow._C.layer_norm_affine(x, gamma, beta, 1, 1, 0.1),
        floats(2, 2, 3),
        floats(2, 3),
        floats(2, 3),
        twin=lambda x, gamma, beta: nn.functional.layer_norm(x, (2, 3), gamma, beta, 0.1),
    )
    yield case(
        "layer_norm without weights",
        lambda x: flow._C.layer_norm(x, 2, 2, 0.1),
        floats(2, 2, 3),
        twin=nn.LayerNorm(3, eps=0.1, elementwise_affine=False),
    )


def norms_without_cpu_kernels() -> Iterator[Case]:
    groups = nn.GroupNorm(2, 4, eps=0.1, affine=False)

    def by_steps(x: Any, gamma: Any, beta: Any) -> Any:
        return groups(x) * gamma.unsqueeze(1) + beta.unsqueeze(1)

    def fused(x: Any, gamma: Any, beta: Any) -> Any:
        return flow._C.group_norm(x, gamma, beta, True, 2, 0.1)

    def with_silu(x: Any, gamma: Any, beta: Any) -> Any:
        return nn.functional.silu(by_steps(x.transpose(1, 2), gamma, beta)).transpose(1, 2)

    yield case("group_norm", fused, floats(2, 4, 3), floats(4), floats(4), twin=by_steps)
    yield case(
        "group_norm without weights",
        lambda x: flow._C.group_norm(x, None, None, False, 2, 0.1),
        floats(1, 4, 2, 2),
        twin=groups,
    )
    # OneFlow's own optimizer writes this form, and Python has no function for it.
    last = case("group_norm", fused, floats(1, 4, 4), floats(4), floats(4), twin=with_silu)
    for op in user_ops(last, "group_norm"):
        op["attr"]["data_format"] = {"atString": "channels_last"}
        op["attr"]["activation"] = {"atString": "silu"}
    yield last
    yield case(
        "rms_norm",
        lambda x, weight: flow._C.rms_norm(x, weight, [2, 3], 0.1),
        floats(2, 2, 3),
        floats(2, 3),
        twin=lambda x, weight: x * (x.square().mean([1, 2], keepdim=True) + 0.1).rsqrt() * weight,
    )
