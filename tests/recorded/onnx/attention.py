"""The attention operators of onnxruntime, and its rotary embedding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..case import Case
from ..data import Array, f32, floats, i32, i64, ints, positive
from .fused import fused
from .quantization import i8, u8, unsigned, weights
from .recorder import Const, Operand, graph, like, with_float_outputs


def cases() -> Iterator[Case]:
    yield from rotary()
    yield from projected()
    yield from multi_head()
    yield from grouped()


def small(*shape: int) -> Array:
    return floats(*shape, low=-1, high=1)


def tables(pairs: int, base: float = 50) -> list[Const]:
    angles = np.outer(np.arange(10), base ** -(np.arange(pairs) / pairs))
    return [Const(f32(np.cos(angles))), Const(f32(np.sin(angles)))]


def rotary() -> Iterator[Case]:
    name, positions = "RotaryEmbedding", i64([[4, 5, 6], [0, 0, 9]])
    yield fused(name, floats(2, 3, 8), positions, *tables(2))
    yield fused(name, floats(2, 2, 3, 4), i64([3]), *tables(2), interleaved=1, scale=0.5)
    yield fused(name, floats(2, 3, 12), positions, *tables(2), num_heads=2, rotary_embedding_dim=4)
    yield fused(name, floats(2, 3, 8), positions, *tables(2), num_heads=2, rotary_embedding_dim=2)


def projected() -> Iterator[Case]:
    def attention(*extras: Operand, width: int = 12, **settings: Any) -> Case:
        operands: list[Operand] = [small(2, 3, 4), Const(small(4, width)), Const(small(width))]
        return fused("Attention", *operands, *extras, num_heads=2, **settings)

    yield attention(scale=0.9)
    yield attention(i32([3, 2]), width=14, qkv_hidden_sizes=[4, 4, 6])
    yield attention(i32([3, 2, 1, 0]), mask_filter_value=-2.0)
    yield attention(i32([[0], [1]]))
    yield attention(ints(2, 3, 3, low=0, high=1), None, small(1, 2, 3, 3), mask_filter_value=-3.0)
    padded = i32([[1] * 5, [0, 0, 0, 1, 1]])
    yield attention(
        padded, small(2, 2, 2, 2, 2), results=2, unidirectional=1, mask_filter_value=-9.0
    )

    # No kernel for the CPU rotates, but one for GPUs does so as RotaryEmbedding does.
    x, matrix, bias = small(1, 3, 4), small(4, 24), small(24)
    cos, sin = (table.values for table in tables(1, base=10_000))
    turn = "com.microsoft.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 2>"
    twin = graph(
        "rotated attention",
        "y0",
        f"""p = MatMul(x, matrix) all = Add(p, bias) q, k, v = Split<axis = 2, num_outputs = 3>(all)
        tq = {turn}(q, start, cos, sin) tk = {turn}(k, start, cos, sin)
        y0 = com.microsoft.MultiHeadAttention<num_heads = 2>(tq, tk, v)""",
        x=x,
        matrix=matrix,
        bias=bias,
        start=i64([0]),
        cos=cos,
        sin=sin,
    )
    settings: dict[str, Any] = {"num_heads": 2, "do_rotary": 1, "rotary_embedding_dim": 2}
    yield fused("Attention", x, matrix, bias, by=like(twin), **settings)

    quantized: list[Operand] = [unsigned(2, 3, 4), weights(4, 12), Const(small(12)), 0.01]
    yield fused("QAttention", *quantized, 0.01, num_heads=2)
    by_column = [Const(positive(12) / 200), None, u8(121), i8(ints(12))]
    past = small(2, 2, 2, 1, 2)
    yield fused(
        "QAttention", *quantized, *by_column, past, num_heads=2, unidirectional=1, results=2
    )


def multi_head() -> Iterator[Case]:
    def attention(*operands: Operand, **settings: Any) -> Case:
        return fused("MultiHeadAttention", *operands, num_heads=2, **settings)

    query, key, value = small(2, 3, 4), small(2, 3, 4), small(2, 3, 4)
    yield attention(query, small(2, 5, 4), small(2, 5, 6), small(14), i32([5, 2]), scale=0.9)
    yield attention(query, small(2, 2, 5, 2), small(2, 2, 5, 2), small(12), None, small(2, 1, 3, 5))
    yield attention(query, key, value, None, ints(2, 3, 3, low=0, high=1), mask_filter_value=-2.0)
    yield attention(query, key, value, unidirectional=1, results=3)
    yield attention(small(2, 1, 4), key, value, unidirectional=1)
    yield attention(small(2, 2, 4), small(2, 4, 4), small(2, 4, 4), unidirectional=1)
    with_scores: dict[str, Any] = {"results": 4, "by": with_float_outputs}
    past, mask = [small(2, 2, 2, 2), small(2, 2, 2, 2)], i32([[1] * 5, [0, 1, 1, 1, 1]])
    yield attention(query, key, value, small(12), mask, small(1, 2, 3, 5), *past, **with_scores)
    yield attention(query, key, value, None, None, None, *past, unidirectional=1, **with_scores)

    # Only kernels for GPUs take packed operands.
    twin = attention(query, key, value)
    parts = [x.reshape(2, 3, 2, 2) for x in (query, key, value)]
    yield attention(np.stack(parts, axis=3), by=like(twin))
    yield attention(query, np.stack(parts[1:], axis=3), by=like(twin))

    # A buffer of five with three entries, some of which are another beam's.
    buffers, beams = (
        [small(2, 2, 5, 2), small(2, 2, 5, 2)],
        i32([[[1, 0, 1, 0, 0], [0, 0, 1, 0, 0]]]),
    )
    new = [small(2, 1, 4) for _ in range(3)]
    chosen = [np.stack([x[beams[0, :, at], :, at] for at in range(3)], axis=2) for x in buffers]
    twin = attention(*new, None, None, None, *chosen, results=3)
    twin.outputs = {"y0": twin.outputs["y0"]}
    yield attention(*new, None, None, None, *buffers, i32([3]), beams, by=like(twin))


def group_query(
    new: int,
    past: int,
    lengths: Sequence[int],
    *extras: Operand,
    total: int = 0,
    is_packed: bool = False,
    **settings: Any,
) -> Case:
    """Two heads share one of keys. The past is zero beyond what is filled, as the present is."""
    batch, ends = len(lengths), i32(lengths)
    size = 16 if settings.get("do_rotary") else 8
    operands: list[Operand] = [small(batch, new, heads * size) for heads in (2, 1, 1)]
    if is_packed:
        operands = [small(batch, new, 4 * size), None, None]
    filled = (np.arange(past) < ends[:, None] - new)[:, None, :, None]
    operands += [small(batch, 1, past, size) * filled if past else None for _ in range(2)]
    operands += [ends - 1, Const(i32(total or max(lengths))), *extras]
    settings = {"num_heads": 2, "kv_num_heads": 1, "results": 3} | settings
    return fused("GroupQueryAttention", *operands, **settings)


def grouped() -> Iterator[Case]:
    no_rotary: list[Operand] = [None] * 3
    yield group_query(3, 0, [3], *tables(8), is_packed=True, do_rotary=1)
    yield group_query(1, 3, [4, 2], *tables(8), do_rotary=1, rotary_interleaved=1, scale=0.4)
    yield group_query(2, 0, [2], *tables(8), i64([[3, 9]]), do_rotary=1)
    yield group_query(2, 1, [3], *tables(8), i64([[3, 9]]), do_rotary=1)
    yield group_query(2, 6, [5], local_window_size=2, softcap=0.5)
    yield group_query(1, 5, [2, 5], total=5, smooth_softmax=1)
    yield group_query(3, 0, [3], causal=0)
    for stage in (1, 2):
        bias, sinks = small(1, 2, 2, 4), floats(2)
        yield group_query(2, 2, [4], *no_rotary, bias, sinks, qk_output=stage, results=4)
    # The cache is full after these, so that all of it is defined.
    windowed: dict[str, Any] = {"sliding_window_cache": 1, "local_window_size": 3}
    yield group_query(1, 4, [6, 8], *no_rotary, small(1, 1, 1, 8), **windowed)
    yield group_query(5, 4, [10], **windowed)
    yield group_query(2, 4, [4], *[None] * 9, i32([2]), total=6, **windowed)

    # The first sequence's second token is padding, whose results are left open.
    step: list[Operand] = [small(2, 2, 16), small(2, 2, 8), small(2, 2, 8)]
    cache: list[Operand] = [small(2, 1, 4, 8), small(2, 1, 4, 8), i32([2, 3]), Const(i32(4))]
    heads: dict[str, Any] = {"num_heads": 2, "kv_num_heads": 1}
    yield graph(
        "padded chunk",
        "y",
        """total = Constant<value = int32 {4}>()
        all, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
            q, k, v, pk, pv, last, total, "", "", "", "", "", "", "", "", "", counts)
        first = Constant<value_int = 0>() y = Gather<axis = 1>(all, first)""",
        **dict[str, Any](
            zip(["q", "k", "v", "pk", "pv", "last"], map(np.asarray, step + cache), strict=False)
        ),
        counts=i32([1, 2]),
    )
    # A layer that reads another's cache has no keys of its own.
    shared: list[Operand] = [small(2, 1, 16), small(2, 0, 8), small(2, 0, 8)]
    yield fused(
        "GroupQueryAttention", *shared, *cache[:2], i32([3, 3]), cache[3], results=3, **heads
    )

    for bits, kind, scale in [(8, "PER_TENSOR", f32([0.007])), (4, "PER_CHANNEL", positive(8) / 9)]:
        stored = [ints(1, 1, 2, 8, low=-127, high=127, dtype=np.int8) for _ in range(2)]
        stored = stored if bits == 8 else [unsigned(1, 1, 2, 4) for _ in range(2)]
        step_and_cache = [small(1, 1, 16), small(1, 1, 8), small(1, 1, 8), *stored, i32([2])]
        yield fused(
            "GroupQueryAttention",
            *step_and_cache,
            Const(i32(3)),
            *(*[None] * 5, scale, scale * 2),
            **{
                "k_quant_type": kind,
                "v_quant_type": kind,
                "kv_cache_bit_width": bits,
                "results": 3,
            },
            **heads,
        )

    # Only kernels for GPUs normalize each head.
    q, k, v, gains = small(1, 2, 2, 8), small(1, 2, 1, 8), small(1, 2, 8), [floats(8), floats(8)]
    normal = [
        f32(x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain).reshape(1, 2, -1)
        for x, gain, epsilon in zip([q, k], gains, [0.25, 0.5], strict=True)
    ]
    rest: list[Operand] = [v, None, None, i32([1]), Const(i32(2))]
    twin = fused("GroupQueryAttention", *normal, *rest, results=3, **heads)
    yield fused(
        "GroupQueryAttention",
        *(q.reshape(1, 2, 16), k.reshape(1, 2, 8), *rest, *[None] * 7, *gains),
        **{"qk_norm_epsilon": 0.25, "k_norm_epsilon": 0.5, "results": 3, "by": like(twin)},
        **heads,
    )
