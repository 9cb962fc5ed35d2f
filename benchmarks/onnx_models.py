"""Exports the ONNX models of the benchmark from PyTorch.

They have random weights, on which speed does not depend. The int8 ones come from onnxruntime's
quantizer.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from folders import Builder, build
from onnxruntime import quantization
from torch import nn
from torchvision import models


class FirstResult(nn.Module):
    """An exported graph needs tensors, where these models return collections."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        result = self.model(x)
        return next(iter(result.values())) if isinstance(result, dict) else result[0]


class UNet(nn.Module):
    """It goes up once by a transposed convolution, and once by resizing."""

    def __init__(self) -> None:
        super().__init__()
        widths = [(3, 16), (16, 32), (32, 64), (64, 32), (48, 16)]
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.Conv2d(b, b, 3, padding=1), nn.ReLU()
            )
            for a, b in widths
        )
        self.pool, self.transposed = nn.MaxPool2d(2), nn.ConvTranspose2d(64, 32, 2, stride=2)
        self.resize, self.classes = (
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Conv2d(16, 2, 1),
        )

    def forward(self, x: torch.Tensor) -> Any:
        full = self.blocks[0](x)
        half = self.blocks[1](self.pool(full))
        quarter = self.blocks[2](self.pool(half))
        half = self.blocks[3](torch.cat([half, self.transposed(quarter)], 1))
        return self.classes(self.blocks[4](torch.cat([full, self.resize(half)], 1)))


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, inputs: dict[str, Any]) -> None:
        self.samples = iter([inputs])

    def get_next(self) -> dict[str, Any] | None:
        return next(self.samples, None)


def exported(
    make: Callable[[], nn.Module], *shape: int, tokens: bool = False, dynamo: bool = False
) -> Builder:
    def write(folder: Path) -> dict[str, Any]:
        torch.manual_seed(0)
        x = torch.randint(1000, shape) if tokens else torch.randn(shape)
        torch.onnx.export(
            make().eval(),
            (x,),
            folder / "model.onnx",
            input_names=["x"],
            dynamo=dynamo,
            external_data=False,
        )
        return {"x": x.numpy()}

    return write


def quantized(source: Builder, form: str | None) -> Builder:
    """Without a form, the activations are quantized at run time."""

    def write(folder: Path) -> dict[str, Any]:
        inputs, model = dict(source(folder)), folder / "model.onnx"
        if form is None:
            quantization.quantize_dynamic(model, model)
            return inputs
        # Equal biases are exported as copies of one, which the quantizer cannot follow.
        quantization.quant_pre_process(model, model, skip_symbolic_shape=True)
        # onnxruntime's fast kernels for x86 take unsigned activations.
        activations = quantization.QuantType.QUInt8
        form_of_nodes = quantization.QuantFormat[form]
        quantization.quantize_static(
            model, model, OneSample(inputs), form_of_nodes, activation_type=activations
        )
        return inputs

    return write


def transformer(kind: str, head: str = "AutoModel", **sizes: int) -> nn.Module:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **sizes)
    model = getattr(transformers, head).from_config(config, attn_implementation="eager")
    return FirstResult(model.encoder if kind == "whisper" else model)


def classifier(name: str) -> Builder:
    return exported(partial(models.get_model, name), 1, 3, 224, 224)


MINILM = partial(transformer, "bert", hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
DISTILGPT2 = partial(transformer, "gpt2", "AutoModelForCausalLM", n_layer=6)
DEEPLAB = partial(models.get_model, "deeplabv3_mobilenet_v3_large", weights_backbone=None)

BUILDERS = {
    "resnet18": classifier("resnet18"),
    "resnet50": classifier("resnet50"),
    "mobilenet_v2": classifier("mobilenet_v2"),
    "mobilenet_v3_small": classifier("mobilenet_v3_small"),
    "efficientnet_b0": classifier("efficientnet_b0"),
    "convnext_tiny": classifier("convnext_tiny"),
    "swin_t": classifier("swin_t"),
    "vit_base": exported(partial(transformer, "vit"), 1, 3, 224, 224),
    "unet": exported(UNet, 1, 3, 128, 128),
    "deeplab_v3": exported(lambda: FirstResult(DEEPLAB()), 1, 3, 224, 224),
    "lstm": exported(lambda: FirstResult(nn.LSTM(128, 128, num_layers=2)), 64, 1, 128),
    "minilm": exported(MINILM, 1, 128, tokens=True),
    "distilgpt2": exported(DISTILGPT2, 1, 32, tokens=True, dynamo=True),
    "whisper_tiny_encoder": exported(partial(transformer, "whisper"), 1, 80, 3000),
    "resnet18_int8_qdq": quantized(classifier("resnet18"), "QDQ"),
    "resnet18_int8_operators": quantized(classifier("resnet18"), "QOperator"),
    "minilm_int8_dynamic": quantized(exported(MINILM, 1, 128, tokens=True), None),
}

if __name__ == "__main__":
    build(__doc__, BUILDERS)
