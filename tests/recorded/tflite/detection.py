"""Non-maximum suppression."""

from collections.abc import Iterator

import numpy as np
from flatbuffers import flexbuffers

from ..case import Case
from ..data import Array, floats
from .operands import U8, activations, fraction
from .recorder import Model, Operand, codes, constant, op, quantized, result

F32, I32 = result("f4"), result("i4")


def cases(rows: int = 2) -> Iterator[Case]:
    count = 6 * rows
    corners = floats(count, 2, low=0, high=1)
    boxes = np.concatenate([corners + floats(count, 2, low=0.3, high=0.9), corners], axis=1)
    scores = floats(count, low=0, high=1)
    yield op("NON_MAX_SUPPRESSION_V4", boxes, scores, 8, 0.3, 0.4, to=[I32, I32])
    for sigma in [0.0, 0.5]:
        yield op("NON_MAX_SUPPRESSION_V5", boxes, scores, 18, 0.5, 0.2, sigma, to=[I32, F32, I32])
    anchors = np.concatenate([corners, floats(count, 2, low=0.3, high=0.9)], axis=1)
    operands: list[Operand] = [
        floats(1, count, 4),
        floats(1, count, 4, low=0, high=1),
        constant(anchors),
    ]
    yield post_process(operands, max_classes_per_detection=2)
    yield post_process(operands, max_classes_per_detection=1, use_regular_nms=True)
    in_bytes: Array = np.round(anchors * 255).astype(U8)
    shares = quantized(codes(U8, 1, count, 3) & 0xF0, fraction(U8).scale)
    operands = [activations(U8, 1, count, 4), shares, constant(quantized(in_bytes, 1 / 255))]
    yield post_process(operands, max_classes_per_detection=1)


def post_process(operands: list[Operand], **options: int) -> Case:
    """There are enough boxes to fill the results, whose other places LiteRT does not set."""
    scales = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    thresholds = {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    counts = {"max_detections": 3, "num_classes": 3, "detections_per_class": 2}
    custom, model = flexbuffers.Dumps(scales | thresholds | counts | options), Model()
    outputs = model.main.many("TFLite_Detection_PostProcess", operands, [F32] * 4, custom=custom)
    return model.case("TFLite_Detection_PostProcess", *outputs)
