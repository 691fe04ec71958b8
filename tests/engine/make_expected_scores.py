"""Writes expected_scores.h: log-probabilities from Hugging Face transformers.

Usage, from the repository's root: python -m tests.engine.make_expected_scores SMOLLM2_FOLDER
Then run clang-format on the result.
"""

import argparse
import math
from pathlib import Path

import torch
import transformers

from tests.models.make_expected import Build, random_bytes

TEXT = "The ferry leaves at seven, unless fog closes the channel. 1, 2, 3, 4."

HEADER = """// Written by make_expected_scores.py, from Hugging Face transformers.
#pragma once

#include "tests/engine/scores.h"

namespace reprise {{

{}
{}
}}  // namespace reprise
"""


def tiny_model(dtype: torch.dtype) -> transformers.PreTrainedModel:
    """TinyCheckpoint in harness.cc, with the weights that RandomCheckpoint gives it."""
    config = transformers.Qwen3Config(
        num_hidden_layers=2,
        hidden_size=128,
        intermediate_size=128,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        vocab_size=320,
        rms_norm_eps=1e-6,
        rope_parameters={"rope_type": "default", "rope_theta": 1e4},
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, weight in model.named_parameters():
        draws = 2.0 * random_bytes(name, weight.numel()) / 255 - 1
        is_norm = name.endswith("norm.weight")
        values = 1 + draws / 2 if is_norm else draws * math.sqrt(3 / weight.shape[-1])
        weight.copy_(torch.from_numpy(values).float().bfloat16().view_as(weight))
    return model.eval()


def scores(model: transformers.PreTrainedModel, tokens: list[int]) -> torch.Tensor:
    """A row for each position but the first: its token's log-probability, and the largest."""
    rows = model(torch.tensor([tokens])).logits[0, :-1].double().log_softmax(-1)
    own = rows.gather(1, torch.tensor(tokens[1:])[:, None])[:, 0]
    return torch.stack([own, rows.amax(-1)], 1)


def constant(name: str, build: Build, tokens: list[int]) -> str:
    exact = scores(build(torch.float32), tokens)
    error = (scores(build(torch.bfloat16), tokens) - exact).square().mean().sqrt()
    own, likeliest = (", ".join(f"{x:.7g}" for x in column) for column in exact.T)
    return (
        f"inline const ExpectedScores {name} = {{\n"
        f".tokens = {{{', '.join(map(str, tokens))}}},\n"
        f".logprobs = {{{own}}},\n"
        f".likeliest = {{{likeliest}}},\n"
        f".bf16_error = {error:.4g}}};\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes expected_scores.h.")
    parser.add_argument("smollm2", help="HuggingFaceTB/SmolLM2-135M-Instruct's folder")
    folder = parser.parse_args().smollm2
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    tiny = constant("kTinyScores", tiny_model, list(TEXT.encode()))
    real = constant(
        "kSmolLm2Scores",
        lambda dtype: transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype
        ),
        transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT),
    )
    Path(__file__).with_name("expected_scores.h").write_text(HEADER.format(tiny, real))


if __name__ == "__main__":
    main()
