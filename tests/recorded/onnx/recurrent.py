"""Recurrent layers and attention."""

from collections.abc import Iterator

from ..case import Case
from ..data import Array, bools, floats, i32, i64
from .recorder import graph, like, node

STEPS, BATCH, FEATURES, HIDDEN = 3, 2, 1, 2


def cases() -> Iterator[Case]:
    yield from layers()
    yield from attention()


def small(*shape: int) -> Array:
    """So that no gate saturates."""
    return floats(*shape, low=-1, high=1)


def layer(gates: int, directions: int = 1) -> list[Array]:
    """The sequence, both weights and the biases."""
    return [
        floats(STEPS, BATCH, FEATURES),
        small(directions, gates * HIDDEN, FEATURES),
        small(directions, gates * HIDDEN, HIDDEN),
        small(directions, 2 * gates * HIDDEN),
    ]


def state(directions: int = 1) -> Array:
    return small(directions, BATCH, HIDDEN)


def layers() -> Iterator[Case]:
    lengths = i32([2, 3])
    yield node("RNN", *layer(1), hidden_size=HIDDEN, results=2)
    yield node(
        "RNN",
        *layer(1, 2),
        lengths,
        state(2),
        hidden_size=HIDDEN,
        direction="bidirectional",
        activations=["LeakyRelu", "HardSigmoid"],
        activation_alpha=[0.3, 0.4],
        activation_beta=[0.45],
        results=2,
    )
    yield node("GRU", *layer(3), None, state(), hidden_size=HIDDEN, results=2)
    yield node(
        "GRU",
        *layer(3),
        lengths,
        hidden_size=HIDDEN,
        linear_before_reset=1,
        direction="reverse",
        results=2,
    )
    peepholes = small(1, 3 * HIDDEN)
    yield node(
        "LSTM", *layer(4), lengths, state(), state(), peepholes, hidden_size=HIDDEN, results=3
    )
    yield node("LSTM", *layer(4), hidden_size=HIDDEN, input_forget=1, clip=0.8, results=3)
    yield with_the_batch_first()


def with_the_batch_first() -> Case:
    """onnxruntime lacks this layout."""
    x, w, r, b = layer(4)
    nodes = f"""
        steps = Transpose<perm = [1, 0, 2]>(x)
        all, last = LSTM<hidden_size = {HIDDEN}>(steps, w, r, b)
        y = Transpose<perm = [2, 0, 1, 3]>(all)
        h = Transpose<perm = [1, 0, 2]>(last)"""
    twin = graph("LSTM between transposes", "y, h", nodes, x=x, w=w, r=r, b=b)
    return node("LSTM", x, w, r, b, hidden_size=HIDDEN, layout=1, results=2, by=like(twin))


def attention() -> Iterator[Case]:
    def heads(*counts: int) -> list[Array]:
        return [small(1, count, 2, 2) for count in counts]

    yield node("Attention", *heads(4, 2, 2), floats(2, 2), opset=23, scale=1.5, softcap=2.0)
    yield node("Attention", *heads(1, 1, 1), None, *heads(1, 1), opset=23, is_causal=1, results=3)
    yield node(
        "Attention",
        small(1, 2, 4),
        small(1, 3, 4),
        small(1, 3, 2),
        bools(2, 3) | [True, False, False],
        opset=23,
        q_num_heads=2,
        kv_num_heads=2,
    )
    yield node(
        "Attention",
        small(1, 1, 2, 2),
        small(1, 1, 4, 2),
        small(1, 1, 4, 2),
        None,
        None,
        None,
        i64([3]),
        opset=24,
    )
    yield node(
        "RotaryEmbedding", floats(1, 2, 2, 4), small(3, 2), small(3, 2), i64([[2, 0]]), opset=23
    )
    yield node(
        "RotaryEmbedding",
        floats(1, 2, 12),
        small(1, 2, 2),
        small(1, 2, 2),
        opset=23,
        num_heads=2,
        interleaved=1,
        rotary_embedding_dim=4,
    )
