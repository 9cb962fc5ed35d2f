"""The functions that take a model."""

from typing import Unpack

from . import _native
from ._arrays import Arrays, packed
from ._errors import refusal
from ._graph import Graph
from ._options import (
    FilePath,
    Options,
    TargetOptions,
    refuse_unknown,
    settings,
    target_settings,
)
from ._reports import CheckReport, Inspection, VerifyReport, inspection, verify_report
from ._samples import by_input, without_labels
from ._sources import Source, is_live, source_of


def legalize(model: object, example_inputs: object = None, **options: Unpack[Options]) -> Graph:
    """Turns a model into TOSA, or reads a TOSA graph. A refusal raises `Error`.

    `model` is a path, the bytes of a file, a protobuf message, a PyTorch module or exported
    program, a Keras model or a `tf.function`. `example_inputs` are the arguments of one call: an
    array, a tuple, or a dict by name. They give the sizes that nothing else does.
    """
    source = _source(model, example_inputs, options)
    with settings(source, options, _examples(source, example_inputs)) as native:
        return Graph(_native.legalize(source, native), _notes(source))


def check(
    model: object,
    inputs: object = None,
    expected: Arrays | None = None,
    *,
    example_inputs: object = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    min_snr: float | None = None,
    reference: bool = False,
    threads: int | None = None,
    **options: Unpack[Options],
) -> CheckReport:
    """Compares the legalized model with `expected`, or else with another engine.

    That is the live model itself, or onnxruntime, LiteRT or TensorFlow where installed, or tract.
    Without `inputs` and `expected`, valid inputs are made up from `seed`. A difference raises
    `MismatchError`, which names the first source node that diverges.

    With `quantize`, the inputs are samples as for `calibration`, and each output's ratio of signal
    to noise against the float model must reach `min_snr` decibels, or 20.
    """
    # The inputs can serve as the example, as long as they have the form of the model's arguments.
    is_quantized = bool(options.get("quantize"))
    is_example = example_inputs is None and not is_quantized and not _changes_ports(options)
    if is_example and is_live(model):
        example_inputs = inputs
    source = _source(model, example_inputs, options)
    if inputs is None:
        named: Arrays = {}
    elif is_example and source.exported is not None:
        named = source.exported.examples
    else:
        named = without_labels(inputs, source) if is_quantized else by_input(inputs, source)
    arrays = packed(named), None if expected is None else packed(expected)
    with settings(source, options, _examples(source, example_inputs)) as native:
        running, limits = (seed, (reference, threads)), (rtol, atol, min_snr)
        outputs, notes, engine = _native.check(source, native, *arrays, running, limits)
    errors = {name: error for name, error, _ in outputs}
    ratios = {name: ratio for name, _, ratio in outputs if ratio is not None}
    return CheckReport(errors, _notes(source) + notes, ratios, engine)


def inspect(
    model: object,
    example_inputs: object = None,
    *,
    tensors: bool = False,
    **options: Unpack[Options],
) -> Inspection:
    """Describes a model, and what keeps it from being legalized. `tensors` lists every tensor."""
    source = _source(model, example_inputs, options)
    with settings(source, options, _examples(source, example_inputs)) as native:
        return inspection(_native.inspect(source, native, tensors), _notes(source))


def verify(file: FilePath | bytes, /, **options: Unpack[TargetOptions]) -> VerifyReport:
    """Lists every rule that a TOSA file breaks, and the target that it needs."""
    refuse_unknown(options, TargetOptions)
    return verify_report(_native.verify(source_of(file), target_settings(options)))


def _source(model: object, example: object, options: Options) -> Source:
    source = source_of(model, example, options.get("signature"))
    if options.get("dynamic") and source.exported and source.exported.has_sizes_of_example:
        message = "dynamic=True: tracing has fixed every size to that of the example"
        remedy = "open them with the dynamic_shapes of torch.export, or an input_signature"
        raise refusal("argument", message, remedy)
    if source.exported and (guards := source.exported.size_guards):
        guards.refuse_broken(options.get("shapes", {}), options.get("dims", {}))
        if options.get("dynamic") and (conditions := guards.conditions()):
            source.exported.notes.append(
                f"the graph is right only for sizes with {' and '.join(conditions)}, "
                "and does not check that"
            )
    return source


def _changes_ports(options: Options) -> bool:
    has_integers = options.get("quantized_io") or options.get("target")
    return bool(has_integers) or options.get("io_layout", "source") != "source"


def _examples(source: Source, example: object) -> Arrays:
    """In the source's layout."""
    if source.exported is not None:
        return source.exported.examples
    return {} if example is None else by_input(example, source)


def _notes(source: Source) -> list[str]:
    return [] if source.exported is None else source.exported.notes
