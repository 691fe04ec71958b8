#!/usr/bin/env python3
"""Writes the logits that the parity tests expect, from Hugging Face transformers.

Usage: make_expected.py NAME...               expected/NAME.txt, for configs/NAME.json
       make_expected.py --all SMOLLM2_FOLDER  every file in expected/

Each .txt file in expected/ has these lines:
  stride N                        only every Nth logit is kept
  sequence TOKEN...               starts a sequence
  adapter NAME                    it runs with the adapter in adapters/NAME
  probe POSITION ERROR LOGIT...   its FP32 logits at a position, and the sum of the squares of
                                  the errors that a BF16 run makes in them

A model with recurrent layers also gets expected/NAME_long.txt, with one long sequence.
make_adapters.py and make_mtp.py write NAME_adapters.txt and NAME_mtp.txt.

expected/yarn.json has, for each of several variants of configs/qwen3_yarn.json, the frequencies and
the attention factor.
"""

import argparse
import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

EXPECTED = Path(__file__).parent / "expected"
CONFIGS = Path(__file__).parent / "configs"
DECODE_STEPS = 6  # The tests decode this many last positions of each sequence.
OTHER_PROBES = {0, 15, 16, 64, *range(255, 2048, 256)}

Config = transformers.PreTrainedConfig
Build = Callable[[torch.dtype], transformers.PreTrainedModel]


def mix_bits(x: np.ndarray) -> np.ndarray:
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def random_bytes(name: str, count: int) -> np.ndarray:
    """The draws of RandomTensor in engine/checkpoint/random.cc."""
    digest = 0xCBF29CE484222325
    for byte in name.encode():
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    seed = mix_bits(np.array([digest], dtype=np.uint64))
    return mix_bits(seed + np.arange(count // 8 + 1, dtype=np.uint64)).view(np.uint8)[
        :count
    ]


def is_hybrid(config: Config) -> bool:
    return "linear_attention" in (getattr(config, "layer_types", None) or [])


def value_range(name: str, width: int, config: Config) -> tuple[float, float]:
    """Center and reach, as RangeOf in parity_cases.cc."""
    family = config.model_type
    if is_hybrid(config):
        if "norm" in name:
            return 1.5 if "q_norm" in name or "linear_attn" in name else 0, 0.5
        if "A_log" in name:
            return -3, 3
        if "dt_bias" in name:
            return -1, 1
    if "q_norm" in name:
        return (0.2, 0.1) if family == "gemma4_text" else (3, 1.5)
    if "norm" in name or "scal" in name:
        return 1, 0.75
    if ".bias" in name:
        return 0, 0.5
    if "sinks" in name:
        return 6, 3
    if name == "model.embed_tokens.weight":
        share = 16 / width if family.startswith("gemma") else 1
        return 0, math.sqrt(config.num_hidden_layers * share)
    gain = 3.0 if "q_proj" in name or "mlp.gate." in name else 1.0
    if family == "gemma4_text" and "mlp.gate." in name:
        gain *= math.sqrt(width)
    if family == "gpt_oss" and ".experts." in name:
        gain = 0.125 if "down_proj" in name else 4
    return 0, gain * math.sqrt(3 / width)


def draw(name: str, shape: Sequence[int], config: Config) -> torch.Tensor:
    """The values that the tests draw for the weight that Reprise knows by this name."""
    center, reach = value_range(name, shape[-1], config)
    values = center + reach * (2.0 * random_bytes(name, math.prod(shape)) / 255 - 1)
    return torch.from_numpy(values).float().view(*shape)


def expert_values(name: str, shape: Sequence[int], config: Config) -> torch.Tensor:
    """A stack of experts, or its biases. gpt-oss transposes it, and alternates gate and up."""
    is_bias = name.endswith("_bias")
    alternates = config.model_type == "gpt_oss"
    is_transposed = alternates and not is_bias
    experts, rows, *width = (shape[0], shape[2], shape[1]) if is_transposed else shape
    name = name.removesuffix("_bias") + (".bias" if is_bias else ".weight")
    if "gate_up" in name:
        halves = [
            draw(name.replace("gate_up", part), (experts, rows // 2, *width), config)
            for part in ("gate", "up")
        ]
        values = torch.stack(halves, dim=2 if alternates else 1).flatten(1, 2)
    else:
        values = draw(name, (experts, rows, *width), config)
    return values.mT if is_transposed else values


def random_values(name: str, shape: Sequence[int], config: Config) -> torch.Tensor:
    """The values for a parameter of transformers."""
    name = re.sub(r"(block_sparse_moe\.|mlp\.)?experts\.", "mlp.experts.", name)
    name = re.sub(
        r"(block_sparse_moe|mlp)\.(router|gate)\.|router\.proj\.", "mlp.gate.", name
    )
    if ".experts." in name:
        return expert_values(name, shape, config)
    axes = {
        "model.embed_tokens_per_layer.weight": 1,
        "model.per_layer_model_projection.weight": 0,
    }
    if name not in axes:
        return draw(name, shape, config)
    layers = config.num_hidden_layers
    share = list(shape)
    share[axes[name]] //= layers
    names = [name.replace("model.", f"model.layers.{i}.", 1) for i in range(layers)]
    return torch.cat([draw(each, share, config) for each in names], dim=axes[name])


def random_model(config: Config, stored: torch.dtype) -> Build:
    def build(dtype: torch.dtype) -> transformers.PreTrainedModel:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        scalars = [item for item in model.named_buffers() if "layer_scalar" in item[0]]
        for name, weight in [*model.named_parameters(), *scalars]:
            weight.copy_(random_values(name, weight.shape, config).to(stored))
        return model.eval()

    return build


def random_sequences(lengths: list[int], vocabulary: int) -> list[list[int]]:
    return [(random_bytes(f"sequence {n}", n) % vocabulary).tolist() for n in lengths]


def attention_peak(model: transformers.PreTrainedModel, tokens: list[int]) -> float:
    """The mean weight that the last row's heads give to their most attended position."""
    model.set_attn_implementation("eager")
    layers = model(torch.tensor([tokens]), output_attentions=True).attentions
    return (
        torch.cat([each for each in layers if each is not None])[:, :, -1]
        .amax(-1)
        .mean()
        .item()
    )


def sequence_lines(
    tokens: list[int], exact: torch.Tensor, rounded: torch.Tensor, stride: int
) -> list[str]:
    """Takes the sequence's logits from a run in FP32 and from one in BF16."""
    lines = ["sequence " + " ".join(map(str, tokens))]
    logits = exact[:, ::stride].double()
    errors = (rounded[:, ::stride].double() - logits).square().sum(-1)
    for position, row in enumerate(logits):
        if position in OTHER_PROBES or position >= len(tokens) - DECODE_STEPS:
            values = " ".join(f"{value:.7g}" for value in row)
            lines.append(f"probe {position} {errors[position].item():.7g} {values}")
    return lines


def write_lines(name: str, stride: int, lines: list[str]) -> None:
    text = "\n".join([f"stride {stride}", *lines])
    (EXPECTED / f"{name}.txt").write_text(text + "\n")


def write(name: str, build: Build, sequences: list[list[int]], stride: int) -> None:
    models = build(torch.float32), build(torch.bfloat16)
    lines = []
    for tokens in sequences:
        exact, rounded = (model(torch.tensor([tokens])).logits[0] for model in models)
        lines += sequence_lines(tokens, exact, rounded, stride)
    write_lines(name, stride, lines)
    print(f"{name}: attention peak {attention_peak(models[0], sequences[0]):.2f}")


def load_config(name: str, **changes: object) -> Config:
    fields = json.loads((CONFIGS / f"{name}.json").read_text()) | changes
    return transformers.AutoConfig.for_model(**json.loads(json.dumps(fields)))


def write_config_case(name: str) -> None:
    config = load_config(name).get_text_config()
    build = random_model(config, torch.bfloat16)
    write(name, build, random_sequences([145, 38], 67), stride=2)
    if is_hybrid(config):
        write(f"{name}_long", build, random_sequences([2048], 67), stride=2)


def write_yarn() -> None:
    card = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    extras: list[dict[str, object]] = [
        {},
        {"factor": 2.5, "beta_fast": 16, "beta_slow": 2},
        {"factor": None, "truncate": False},
        {"beta_fast": 0, "beta_slow": None, "attention_factor": 0.9},
        {"beta_fast": 4, "beta_slow": 4, "truncate": False, "mscale": 0.7},
        {"factor": 40, "mscale": 1.0, "mscale_all_dim": 0.6},
        {"original_max_position_embeddings": 64, "beta_slow": 1e-9},
    ]
    changes: list[dict[str, object]] = [{"rope_scaling": card | e} for e in extras]
    changes += [
        {"rope_scaling": {"rope_type": "yarn", "factor": 2.0}},
        {"rope_scaling": card, "original_max_position_embeddings": 4096},
        {"rope_scaling": None, "rope_parameters": card | {"rope_theta": 5e4}},
    ]
    lines = []
    for change in changes:
        fields = {"max_position_embeddings": 40960, "rope_theta": 1e6} | change
        config = load_config("qwen3_yarn", **fields)
        frequencies, factor = ROPE_INIT_FUNCTIONS["yarn"](config)
        short = [float(f"{value:.9g}") for value in frequencies]
        lines.append(json.dumps([fields, factor, short], separators=(",", ":")))
    (EXPECTED / "yarn.json").write_text('{"cases":[\n' + ",\n".join(lines) + "]}\n")


def write_all(smollm2_folder: str) -> None:
    for path in sorted(CONFIGS.glob("*.json")):
        write_config_case(path.stem)
    write_yarn()

    qwen3 = transformers.Qwen3Config(
        num_hidden_layers=40,
        hidden_size=64,
        intermediate_size=104,
        num_attention_heads=10,
        num_key_value_heads=2,
        head_dim=64,
        vocab_size=72,
        rms_norm_eps=1e-6,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )
    sequences = random_sequences([132, 23, 17], 67)
    write("random_qwen3", random_model(qwen3, torch.bfloat16), sequences, stride=1)

    llama = transformers.LlamaConfig(
        num_hidden_layers=3,
        hidden_size=72,
        intermediate_size=88,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=128,
        vocab_size=72,
        rms_norm_eps=1e-5,
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": 500.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
        tie_word_embeddings=True,
        attention_bias=True,
        mlp_bias=True,
    )
    sequences = random_sequences([70, 9], 67)
    write("random_llama", random_model(llama, torch.float16), sequences, stride=2)

    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2_folder)
    texts = [
        "The capital of France is Paris, and the river that runs through it is called the Seine.",
        "def square(x): return x * x",
    ]
    write(
        "smollm2",
        lambda dtype: transformers.AutoModelForCausalLM.from_pretrained(
            smollm2_folder, dtype=dtype
        ),
        [tokenizer.encode(text) for text in texts],
        stride=383,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Writes the parity tests' expected logits."
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a file in configs/, without .json"
    )
    parser.add_argument(
        "--all",
        metavar="SMOLLM2_FOLDER",
        help="write every file; takes the folder of HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    arguments = parser.parse_args()
    if not arguments.names and not arguments.all:
        parser.error("expected a NAME or --all")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in arguments.names:
        write_config_case(name)
    if arguments.all:
        write_all(arguments.all)


if __name__ == "__main__":
    main()
