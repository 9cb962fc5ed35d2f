"""Exports the tiny, untrained decoders of this folder, each with its real exporter.

    python export.py optimum   # with optimum-onnx 0.1.0 and transformers 4.57
    python export.py torch     # with torch 2.13, onnxscript and transformers 5.27
    python export.py genai     # with those and onnxruntime-genai 0.18

The exporters need different versions of transformers, and so an environment each.
"""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import onnx
import tokenizers
import torch
import transformers

HERE = Path(__file__).parent
WORDS = {"vocab_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 16,
    "tie_word_embeddings": True,
}
GEMMA = LLAMA | {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
FAMILIES = {
    "llama": ("LlamaForCausalLM", LLAMA),
    "gemma2": ("Gemma2ForCausalLM", GEMMA | {"sliding_window": 3, "query_pre_attn_scalar": 1}),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 16}),
    "bloom": ("BloomForCausalLM", {"hidden_size": 8, "n_layer": 1, "n_head": 2}),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2},
    ),
}


def untrained(family):
    """The weights are large, so that attention is far from uniform."""
    name, sizes = FAMILIES[family]
    architecture = getattr(transformers, name)
    model = architecture(architecture.config_class(**WORDS, **sizes))
    torch.manual_seed(1)
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, -0.6, 0.9 if parameter.ndim == 1 else 0.6)
    return model.eval()


def checkpoint(family, folder):
    untrained(family).save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{index}": index for index in range(32)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(folder)
    return folder


def save(model, name):
    """Without what only describes it, some of which has the paths of the machine."""

    def strip(graph):
        del graph.value_info[:], graph.metadata_props[:]
        for port in [*graph.input, *graph.output, *graph.initializer, *graph.node]:
            del port.metadata_props[:]
            port.doc_string = ""
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("g"):
                strip(attribute.g)

    strip(model.graph)
    onnx.save(model, HERE / f"{name}.onnx")


def by_optimum(scratch):
    exports = [(family, "text-generation", "model") for family in ("llama", "gpt2", "bloom")]
    for family, task, file in [*exports, ("t5", "text2text-generation", "decoder_model_merged")]:
        source, folder = checkpoint(family, scratch / family), scratch / f"{family} exported"
        command = [sys.executable, "-m", "optimum.commands.optimum_cli", "export", "onnx"]
        subprocess.run([*command, "-m", source, "--task", f"{task}-with-past", folder], check=True)
        save(onnx.load(folder / f"{file}.onnx"), f"optimum_{family}")


def by_genai(scratch):
    builder = Path(find_spec("onnxruntime_genai").origin).parent / "models" / "builder.py"
    folders = ["-i", checkpoint("llama", scratch / "in"), "-o", scratch, "-c", scratch / "cache"]
    options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false", "accuracy_level=0"]
    subprocess.run([sys.executable, builder, *folders, *options], check=True)
    save(onnx.load(scratch / "model.onnx"), "genai_llama")


class WithFlatCache(torch.nn.Module):
    def __init__(self, decoder):
        super().__init__()
        self.decoder = decoder

    def forward(self, tokens, mask, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.decoder(tokens, attention_mask=mask, past_key_values=cache).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))


def by_torch(_scratch):
    for family, opset in [("llama", 23), ("gemma2", 18)]:
        layers = FAMILIES[family][1]["num_hidden_layers"]
        caches = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
        tokens, mask = (torch.ones(2, length, dtype=torch.int64) for length in (4, 9))
        pasts = [{0: "batch", 2: "past"}] * len(caches)
        program = torch.onnx.export(
            WithFlatCache(untrained(family)).eval(),
            (tokens, mask, [torch.zeros(2, 1, 5, 16) for _ in caches]),
            input_names=["input_ids", "attention_mask", *(f"past_key_values.{c}" for c in caches)],
            output_names=["logits", *(f"present.{cache}" for cache in caches)],
            dynamic_shapes=({0: "batch", 1: "tokens"}, {0: "batch", 1: "all"}, pasts),
            opset_version=opset,
        )
        save(program.model_proto, f"torch_{family}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"optimum": by_optimum, "torch": by_torch, "genai": by_genai}[sys.argv[1]](Path(folder))
