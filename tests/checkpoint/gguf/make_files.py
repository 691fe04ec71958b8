#!/usr/bin/env python3
"""Writes the tests' GGUF files with the `gguf` package.

model FOLDER          Reads a model from FOLDER: model.json has its config.json and its tensors' Hugging
                      Face names, and weights.f32 their values. Writes a file for each variant in
                      model.json; files.h describes the variants.
blocks FILE           A tensor of random bytes for each type.
dequantize FROM TO    A copy in which the package has turned every tensor into F32.
"""

import functools
import json
import sys
from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
TYPES = (
    "F32 F16 BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q4_K Q5_K Q6_K MXFP4 Q2_K Q3_K IQ4_NL IQ4_XS"
    " NVFP4"
)
names_of = functools.cache(gguf.get_tensor_name_map)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def architecture_of(c):
    renamed = {
        "mistral": "llama",
        "mixtral": "llama",
        "qwen3_moe": "qwen3moe",
        "qwen3_5": "qwen35",
        "qwen3_5_moe": "qwen35moe",
        "qwen3_next": "qwen3next",
        "gpt_oss": "gpt-oss",
    }
    return renamed.get(c["model_type"], c["model_type"].removesuffix("_text"))


def rope_scaling_of(c, rope_type):
    scaling = c["rope_scaling"]
    return scaling if scaling and scaling["rope_type"] == rope_type else None


def add_gemma4_settings(writer, c):
    """Some of these replace the usual keys."""
    slides = [kind == "sliding_attention" for kind in c["layer_types"]]
    shared = c["num_kv_shared_layers"]
    size = c["intermediate_size"]
    writer.add_sliding_window_pattern(slides)
    writer.add_shared_kv_layers(shared)
    writer.add_embedding_length_per_layer_input(c["hidden_size_per_layer_input"])
    writer.add_final_logit_softcapping(c["final_logit_softcapping"])
    writer.add_rope_freq_base_swa(c["rope_local_base_freq"])
    writer.add_key_length(c["global_head_dim"])
    writer.add_value_length(c["global_head_dim"])
    writer.add_rope_dimension_count(c["global_head_dim"])
    writer.add_key_length_swa(c["head_dim"])
    writer.add_value_length_swa(c["head_dim"])
    writer.add_rope_dimension_count_swa(c["head_dim"])
    heads = c["num_global_key_value_heads"], c["num_key_value_heads"]
    writer.add_head_count_kv([heads[each] for each in slides])
    if c["use_double_wide_mlp"]:
        writer.add_feed_forward_length(
            [size] * (len(slides) - shared) + [2 * size] * shared
        )
    if "moe_intermediate_size" in c:
        writer.add_expert_feed_forward_length(c["moe_intermediate_size"])


def add_settings(writer, c):
    """Writes the metadata for `c`, the contents of a config.json."""
    writer.add_block_count(c["num_hidden_layers"])
    writer.add_context_length(c["max_position_embeddings"])
    writer.add_embedding_length(c["hidden_size"])
    writer.add_feed_forward_length(c["intermediate_size"])
    writer.add_head_count(c["num_attention_heads"])
    writer.add_head_count_kv(c["num_key_value_heads"])
    writer.add_key_length(c["head_dim"])
    writer.add_value_length(c["head_dim"])
    writer.add_rope_dimension_count(c["head_dim"])
    writer.add_rope_freq_base(c["rope_theta"])
    writer.add_layer_norm_rms_eps(c["rms_norm_eps"])
    if c["sliding_window"]:
        writer.add_sliding_window(c["sliding_window"])
    if "num_local_experts" in c:
        writer.add_expert_count(c["num_local_experts"])
        writer.add_expert_used_count(c["num_experts_per_tok"])
    if c["model_type"] == "qwen3_moe":
        writer.add_expert_feed_forward_length(c["moe_intermediate_size"])
    if c["model_type"] == "granitemoe":
        writer.add_attention_scale(c["attention_multiplier"])
        writer.add_embedding_scale(c["embedding_multiplier"])
        writer.add_logit_scale(c["logits_scaling"])
        writer.add_residual_scale(c["residual_multiplier"])
    if c["model_type"] == "gemma4_text":
        add_gemma4_settings(writer, c)
    if linear := rope_scaling_of(c, "linear"):
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(linear["factor"])
    if yarn := rope_scaling_of(c, "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(yarn["factor"])
        writer.add_rope_scaling_orig_ctx_len(yarn["original_max_position_embeddings"])


def add_vocabulary(writer, size, rows):
    """SentencePiece, with three special tokens, the space and then ASCII from "?" on."""
    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL)]
    tokens += [("<|eot_id|>", kind.CONTROL), ("\u2581", kind.NORMAL)]
    tokens += [(chr(ord("?") + i), kind.NORMAL) for i in range(size - len(tokens))]
    tokens += [(f"[PAD{i}]", kind.UNUSED) for i in range(size, rows)]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([name for name, _ in tokens])
    writer.add_token_types([int(kind) for _, kind in tokens])
    writer.add_token_scores([0.0] * rows)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template("{{ bos_token }}Q{{ messages[0].content }}A")


def llama3_divisors(c):
    """Llama 3's RoPE scaling in GGUF's form: a divisor for each frequency."""
    s = c["rope_scaling"]
    low, high = s["low_freq_factor"], s["high_freq_factor"]
    frequencies = c["rope_theta"] ** (-np.arange(0, c["head_dim"], 2) / c["head_dim"])
    turns = s["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / s["factor"])).astype(np.float32)


def interleave(values, head):
    """Each head's first half goes to its even rows, and its second half to the odd ones."""
    halves = np.arange(head).reshape(2, -1).T.ravel()
    return values[(np.arange(0, len(values), head)[:, None] + halves).ravel()]


def proportional_divisors(c):
    """A pair that is not rotated gets a huge divisor."""
    pairs = c["global_head_dim"] // 2
    rotated = pairs * c["rope_scaling"]["partial_rotary_factor"]
    return np.where(np.arange(pairs) < rotated, 1, 1e30).astype(np.float32)


def stored_name(c, name):
    """The package's name for a tensor, after the converter's own renaming."""
    if name.endswith("router.scale"):
        return stored_name(c, name.replace("router.scale", "mlp.gate.weight")).replace(
            "weight", "scale"
        )
    if name.endswith("per_expert_scale"):
        down = name.replace("router.per_expert_scale", "mlp.experts.down_proj.weight")
        return stored_name(c, down).replace("weight", "scale")
    if name.endswith(("sinks", "layer_scalar")):
        name += ".weight"
    (own,) = (
        a for a, text in gguf.MODEL_ARCH_NAMES.items() if text == architecture_of(c)
    )
    # Llama's names cover the dense layers and the experts that a family's own may lack.
    for architecture in (own, gguf.MODEL_ARCH.LLAMA):
        if stored := names_of(architecture, c["num_hidden_layers"]).get_name(
            name, (".weight", ".bias")
        ):
            return stored
    raise KeyError(name)


def joined_shares(tensors):
    """Gemma 4's two matrices that Reprise's layers each have a share of."""
    for whole, axis in (
        ("embed_tokens_per_layer", 1),
        ("per_layer_model_projection", 0),
    ):
        names = sorted(
            (n for n in tensors if whole in n), key=lambda n: int(n.split(".")[2])
        )
        if shares := [tensors.pop(name) for name in names]:
            values = np.concatenate([values for values, _ in shares], axis)
            tensors[f"model.{whole}.weight"] = values, shares[0][1]
    return tensors


def stored_tensors(model, weights):
    """By GGUF name: the values, and the type to store them in."""
    c = model["config"]
    interleaves = architecture_of(c) in ("llama", "granitemoe")
    named = {}
    for name, shape, type_name in model["tensors"]:
        values, weights = np.split(weights, [np.prod(shape)])
        is_matrix = shape[0] > 1
        values = values.reshape(shape) if is_matrix else values
        if ".experts." in name:
            values = values.reshape(c["num_local_experts"], -1, *values.shape[1:])
        if interleaves and ("q_proj" in name or "k_proj" in name):
            values = interleave(values, c["head_dim"])
        named[name] = values, Type[type_name.upper()] if is_matrix else Type.F32
    tensors = {}
    if rope_scaling_of(c, "llama3"):
        tensors["rope_freqs.weight"] = llama3_divisors(c), Type.F32
    if rope_scaling_of(c, "proportional"):
        tensors["rope_freqs.weight"] = proportional_divisors(c), Type.F32
    return tensors | {
        stored_name(c, name): tensor for name, tensor in joined_shares(named).items()
    }


def set_key(writer, key, value):
    writer.kv_data[0].pop(key, None)
    if value is not None:
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))


def write_model(folder):
    folder = Path(folder)
    model = json.loads((folder / "model.json").read_text())
    c = model["config"]
    original = stored_tensors(model, np.fromfile(folder / "weights.f32", np.float32))
    for file, variant in model["variants"].items():
        writer = gguf.GGUFWriter(
            folder / file, architecture_of(c), split_max_tensors=variant.get("split", 0)
        )
        add_settings(writer, c)
        add_vocabulary(writer, model["vocabulary"], c["vocab_size"])
        for key, value in variant.get("keys", {}).items():
            set_key(writer, key, value)
        if "alignment" in variant:
            writer.add_custom_alignment(variant["alignment"])
        tensors = dict(original)
        for name, shape in variant.get("tensors", {}).items():
            tensors[name] = shape and (np.zeros(shape, np.float32), Type.F32)
        for name, tensor in tensors.items():
            if tensor:
                writer.add_tensor(name, gguf.quantize(*tensor), raw_dtype=tensor[1])
        finish(writer)


def write_blocks(path):
    writer = gguf.GGUFWriter(path, "none")
    generator = np.random.default_rng(1)
    for name in TYPES.split():
        shape = gguf.quant_shape_to_byte_shape((256, 1024), Type[name])
        data = generator.integers(0, 256, shape, np.uint8)
        if name == "NVFP4":  # Reprise refuses the scale 0xff, which is NaN.
            scales = data.reshape(-1, 36)[:, :4]
            scales[scales == 0xFF] = 0x7F
        writer.add_tensor(name, data, raw_dtype=Type[name])
    finish(writer)


def dequantize(source, target):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.")):
            writer.add_key_value(key, field.contents(), field.types[0])
    with np.errstate(all="ignore"):
        for tensor in reader.tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            writer.add_tensor(tensor.name, values)
    finish(writer)


if __name__ == "__main__":
    commands = {"model": write_model, "blocks": write_blocks, "dequantize": dequantize}
    commands[sys.argv[1]](*sys.argv[2:])
