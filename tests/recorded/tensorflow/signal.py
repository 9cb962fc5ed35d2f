"""Complex numbers and Fourier transforms."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from ..case import Case
from ..data import f32, floats
from .control_flow import SCALAR, callee
from .recorder import Function, function, raw, refused

# A transform adds up all its points, and TensorFlow adds them in another order.
OF_SUMS = 1e-5


def cases() -> Iterator[Case]:
    yield from arithmetic()
    yield from movement()
    yield from transforms()
    yield from loops()


def on_complex(name: str, body: Function, *shape: int) -> Case:
    """What `body` makes of a complex tensor, with each complex result as its parts."""

    def parts(z: Any) -> Any:
        return [raw("Real", z), raw("Imag", z)] if z.dtype.is_complex else z

    def whole(real: Any, imaginary: Any) -> Any:
        return [parts(z) for z in tf.nest.flatten(body(tf.complex(real, imaginary)))]

    return function(name, whole, floats(*shape), floats(*shape))


def arithmetic() -> Iterator[Case]:
    def polar(real: Any, imaginary: Any) -> Any:
        z = tf.complex(real, imaginary)
        return tf.abs(z), tf.math.angle(z)

    def casts(z: Any) -> Any:
        real = tf.math.real(z)
        wide = tf.cast(z, tf.complex128) * tf.constant(2 - 1j, tf.complex128)
        return (
            raw("Cast", z, DstT=tf.int32),
            raw("Cast", z - tf.cast(real, z.dtype), DstT=tf.bool),
            tf.cast(wide, tf.complex64),
            tf.complex(real, 2.0),
        )

    yield function("polar", polar, f32([0, -2, 0, 3e30, -1, 1]), f32([0, 0, -2, 4e30, -3, 2]))
    yield on_complex("functions", lambda z: [tf.math.conj(z), tf.exp(z), tf.square(z), -z], 3)
    yield on_complex("products", lambda z: [z * z[::-1], z / z[0], z * 1e25 / (1e25 + 2e25j)], 3)
    yield on_complex("sums", lambda z: [z + 1j, raw("Add", z, z[0]), tf.add_n([z, z * z])], 3)
    yield on_complex("totals", lambda z: [tf.reduce_sum(z, 0), tf.reduce_mean(z, 1)], 2, 3)
    yield on_complex("constants", lambda z: z - tf.constant([1 + 2j, 3 - 4j], tf.complex64), 2)
    yield on_complex("casts", casts, 3)


def movement() -> Iterator[Case]:
    def sizes(z: Any) -> Any:
        return raw("Rank", z), raw("Shape", z), raw("Size", z)

    def shapes(z: Any) -> Any:
        z = tf.squeeze(tf.expand_dims(tf.transpose(tf.identity(z)), 0))
        return tf.broadcast_to(tf.tile(tf.reshape(tf.stop_gradient(z), [1, 6]), [1, 2]), [2, 12])

    def pieces(z: Any) -> Any:
        (first, second), (left, right) = tf.split(z, 2), tf.split(z, [1, 2], 1)
        joined = tf.concat([second, first], 0), tf.stack(tf.unstack(right), 1)
        return joined, left, tf.slice(z, [1, 1], [1, 2]), tf.gather(z, [2, 0], axis=1)

    def borders(z: Any) -> Any:
        padded = tf.pad(z, [[1, 0]]), tf.pad(z, [[0, 1]], constant_values=2 - 1j)
        return padded, tf.reverse(z, [0]), tf.signal.fftshift(z)

    def choices(z: Any) -> Any:
        return tf.where([True, False, True], raw("ZerosLike", z), z), raw("Fill", [2], z[1])

    for body in [sizes, shapes, pieces]:
        yield on_complex(body.__name__, body, 2, 3)
    for body in [borders, choices]:
        yield on_complex(body.__name__, body, 3)


def transforms() -> Iterator[Case]:
    def whole(name: str, *shape: int) -> Case:
        return on_complex(name, lambda z: raw(name, z), *shape).within(OF_SUMS)

    def to_real(name: str, lengths: list[int], *shape: int) -> Case:
        return on_complex(name, lambda z: raw(name, z, lengths), *shape).within(OF_SUMS)

    def from_real(name: str, lengths: list[int], *shape: int) -> Case:
        case = on_complex(name, lambda z: raw(name, tf.abs(z), lengths), *shape)
        return case.within(OF_SUMS)

    def round_trip(x: Any) -> Any:
        bins = tf.signal.stft(x, frame_length=6, frame_step=3, fft_length=8)
        return tf.abs(bins), tf.signal.inverse_stft(bins * 0.5, 6, 3, 8)

    for direction in ["", "I"]:
        yield whole(f"{direction}FFT", 2, 5)
        yield whole(f"{direction}FFT2D", 2, 3, 2)
        yield whole(f"{direction}FFT3D", 3, 1, 4)
    yield from_real("RFFT", [6], 2, 6)
    yield from_real("RFFT", [3], 5)
    yield from_real("RFFT2D", [3, 4], 4, 4)
    yield from_real("RFFT3D", [2, 3, 3], 2, 3, 3)
    yield to_real("IRFFT", [6], 2, 4)
    yield to_real("IRFFT", [5], 4)
    yield to_real("IRFFT2D", [3, 4], 4, 3)
    yield to_real("IRFFT3D", [2, 3, 3], 2, 3, 2)
    yield function("a spectrogram and back", round_trip, floats(12)).within(OF_SUMS)
    yield function("a cosine transform", tf.signal.dct, floats(2, 5)).within(OF_SUMS)


def loops() -> Iterator[Case]:
    def turned(z: Any) -> Any:
        return tf.while_loop(lambda i, _: i < 41, lambda i, z: (i + 1, z * 1j), (0, z))[1]

    yield on_complex("a loop", turned, 2)
    state = SCALAR, tf.TensorSpec([], tf.complex64)
    more, turn = callee(lambda i, _: i < 3, *state), callee(lambda i, z: (i + 1, z * z), *state)
    start = f32(0), lambda: tf.constant(1j, tf.complex64)
    yield refused("StatelessWhile", "complex numbers", start, cond=more, body=turn)
