"""Small untrained networks in float, with inputs for them, on which the quantizer is tested."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser


@dataclass
class Network:
    model: onnx.ModelProto
    # By input, a function from a generator to one sample.
    inputs: dict

    def samples(self, count, seed):
        random = np.random.default_rng(seed)
        return {
            name: np.stack([make(random) for _ in range(count)])
            for name, make in self.inputs.items()
        }

    def outputs(self, sample):
        session = onnxruntime.InferenceSession(self.model.SerializeToString())
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, sample), strict=True))


def network(text, inputs, **weights):
    """A weight is an array, or the shape of random numbers that keep the size of the input."""
    model = parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> network {text}')
    random = np.random.default_rng(0)
    for name, given in weights.items():
        if isinstance(given, tuple):
            terms = given[0] if len(given) <= 2 else np.prod(given[1:])
            given = (random.normal(size=given) / np.sqrt(terms)).astype("f4")
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
    return Network(model, inputs)


def normal(*shape):
    return lambda random: random.normal(size=shape).astype("f4")


def convolutional():
    return network(
        """(float[1, 3, 12, 12] x) => (float[1, 5] y) {
            [stem] a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w1, b1)
            b = HardSwish (a)
            [expand] c = Conv (b, w2)
            d = Clip (c, zero, six)
            [depthwise] e = Conv <group = 16, pads = [1, 1, 1, 1]> (d, w3)
            pooled = GlobalAveragePool (e)
            [excite] logits = Conv (pooled, w4)
            gate = Sigmoid (logits)
            f = Mul (e, gate)
            [project] g = Conv (f, w5)
            h = Add (g, b)
            i = Relu (h)
            j = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (i)
            k = Flatten (j)
            [classify] y = Gemm (k, w6, b6)
        }""",
        {"x": normal(1, 3, 12, 12)},
        w1=(8, 3, 3, 3), b1=(8,), w2=(16, 8, 1, 1), w3=(16, 1, 3, 3), w4=(16, 16, 1, 1),
        w5=(8, 16, 1, 1), w6=(72, 5), b6=(5,), zero=np.float32(0), six=np.float32(6),
    )  # fmt: skip


def decoder():
    return network(
        """(float[1, 4, 5, 5] x) => (float[1, 2, 10, 10] y) {
            a = ConvTranspose <strides = [2, 2]> (x, w1)
            b = PRelu (a, slopes)
            c = Resize <mode = "linear"> (x, "", twice)
            d = Concat <axis = 1> (b, c)
            e = Conv <pads = [1, 1, 1, 1]> (d, w2)
            y = Tanh (e)
        }""",
        {"x": normal(1, 4, 5, 5)},
        w1=(4, 3, 2, 2), slopes=(3, 1, 1), w2=(2, 7, 3, 3), twice=np.float32([1, 1, 2, 2]),
    )  # fmt: skip


def transformer():
    return network(
        """(int64[1, 6] ids, int64[1, 6] attention_mask) => (float[1, 6, 16] y) {
            x = Gather (table, ids)
            n = LayerNormalization (x, gain, shift)
            q = MatMul (n, wq)
            k = MatMul (n, wk)
            v = MatMul (n, wv)
            keys = Transpose <perm = [0, 2, 1]> (k)
            products = MatMul (q, keys)
            scores = Mul (products, quarter)
            kept = Cast <to = 1> (attention_mask)
            dropped = Sub (one, kept)
            mask = Mul (dropped, least)
            masked = Add (scores, mask)
            shares = Softmax (masked)
            mixed = MatMul (shares, v)
            r = Add (n, mixed)
            wide = MatMul (r, w1)
            active = Gelu (wide)
            back = MatMul (active, w2)
            s = Add (r, back)
            y = LayerNormalization (s, gain, shift)
        }""",
        {
            "ids": lambda random: random.integers(300, size=(1, 6)),
            "attention_mask": lambda random: (np.arange(6) < random.integers(2, 7))[None] * 1,
        },
        table=(300, 16), gain=np.linspace(0.5, 2, 16, dtype="f4"), shift=(16,), wq=(16, 16),
        wk=(16, 16), wv=(16, 16), w1=(16, 32), w2=(32, 16), quarter=np.float32(0.25),
        one=np.float32(1), least=np.finfo("f4").min,
    )  # fmt: skip


def recurrent(operator, gates, steps):
    return network(
        f"""(float[{steps}, 1, 4] x) => (float[{steps}, 1, 1, 6] y) {{
            y = {operator} <hidden_size = 6> (x, w, r, b)
        }}""",
        {"x": normal(steps, 1, 4)},
        w=np.random.default_rng(1).normal(0, 0.4, (1, 6 * gates, 4)).astype("f4"),
        r=np.random.default_rng(2).normal(0, 0.25, (1, 6 * gates, 6)).astype("f4"),
        b=np.full((1, 12 * gates), 0.1, "f4"),
    )


def uneven_channels():
    """Its hidden channels span three orders of magnitude, which the next layer undoes."""
    sizes, random = np.logspace(-3, 0, 16, dtype="f4"), np.random.default_rng(3)
    first, second = random.normal(size=(2, 16, 16)).astype("f4")
    return network(
        """(float[20, 16] x) => (float[20, 16] y) {
            hidden = MatMul (x, w1)
            y = MatMul (hidden, w2)
        }""",
        {"x": normal(20, 16)},
        w1=first * sizes,
        w2=second / sizes[:, None],
    )


def step():
    return network(
        """(float[1, 8] x, float[1, 8] state) => (float[1, 8] next) {
            a = MatMul (x, w)
            next = Add (a, state)
        }""",
        {"x": normal(1, 8), "state": normal(1, 8)},
        w=(8, 8),
    )


NETWORKS = {
    "convolutional": convolutional(),
    "decoder": decoder(),
    "transformer": transformer(),
    "rnn": recurrent("RNN", 1, 18),
    "gru": recurrent("GRU", 3, 2),
    "lstm": recurrent("LSTM", 4, 2),
}
