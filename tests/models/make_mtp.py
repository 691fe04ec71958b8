#!/usr/bin/env python3
"""Writes expected/NAME_mtp.txt: the logits of a multi-token prediction (MTP) layer.

transformers does not load these families' layers, so this joins its MtpLayer to the family's own
decoder layer and norm. A sequence's last DECODE_STEPS rows are the layer's: the first follows the
model's last row, and each further one follows the layer's own result.
"""

import make_expected
import torch
import transformers
from transformers.modeling_layers import MtpLayer

STRIDE = 2
PUBLISHED_NAMES = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "mtp_block": "layers.0",
    "post_norm": "norm",
}


def published_values(
    name: str, shape: torch.Size, config: make_expected.Config
) -> torch.Tensor:
    """As DrawDraftingLayer in tests/support/published_tensors.cc draws them."""
    part, rest = name.split(".", 1)
    name = f"mtp.{PUBLISHED_NAMES[part]}.{rest}"
    if ".experts." not in name:
        return make_expected.draw(name, shape, config)
    prefix, stack = name.rsplit(".", 1)
    parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
    each = (shape[1] // len(parts), shape[2])
    names = [f"{prefix}.{i}.{part}.weight" for i in range(shape[0]) for part in parts]
    return torch.cat([make_expected.draw(n, each, config) for n in names]).view(shape)


def logits_of(model: transformers.PreTrainedModel, tokens: list[int]) -> torch.Tensor:
    decoder, config = model.model, model.config
    index = config.layer_types.index("full_attention")
    layer = MtpLayer(config, type(decoder.layers[index]), type(decoder.norm), index)
    for name, weight in layer.to(model.dtype).eval().named_parameters():
        weight.copy_(published_values(name, weight.shape, config).bfloat16())

    ids = torch.tensor([tokens])
    rows = decoder(ids[:, : -make_expected.DECODE_STEPS]).last_hidden_state
    while (count := rows.shape[1]) < len(tokens):
        positions = torch.arange(count)[None]
        mask = torch.full((1, 1, count, count), -torch.inf, dtype=model.dtype).triu(1)
        embedded = decoder.embed_tokens(ids[:, 1 : count + 1])
        has_three_axes = "mrope_section" in config.rope_parameters
        rotation = decoder.rotary_emb(
            rows, positions.expand(3, 1, -1) if has_three_axes else positions
        )
        result = layer(embedded, rows, rotation, mask, positions, None)
        rows = torch.cat([rows, result[:, -1:]], dim=1)
    return model.lm_head(rows)[0]


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for name in ("qwen3_5", "qwen3_next"):
        config = make_expected.load_config(name).get_text_config()
        build = make_expected.random_model(config, torch.bfloat16)
        models = build(torch.float32), build(torch.bfloat16)
        lines = []
        for tokens in make_expected.random_sequences([140, 23, 7], 67):
            exact, rounded = (logits_of(model, tokens) for model in models)
            lines += make_expected.sequence_lines(tokens, exact, rounded, STRIDE)
        make_expected.write_lines(f"{name}_mtp", STRIDE, lines)


if __name__ == "__main__":
    main()
