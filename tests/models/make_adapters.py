#!/usr/bin/env python3
"""Has PEFT save the adapters in adapters/, and writes its logits to expected/NAME_adapters.txt.

NAME is a model in configs/ or quantized/. Its first sequence has no adapter, and each further one
has the next of CASES.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import make_expected
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file

HERE = Path(__file__).parent
PROJECTIONS = [f"{x}_proj" for x in ("q", "k", "v", "o", "gate", "up", "down")]
DELTA_NET = ["in_proj_qkvz", "in_proj_ba", "out_proj"]
STRIDE = 4

# For each adapter: the type that it is saved in, and its LoraConfig.
CASES: dict[str, dict[str, tuple[torch.dtype, dict[str, Any]]]] = {
    "qwen2": {
        "all": (torch.float32, {"r": 3, "target_modules": "all-linear"}),
        "patterns": (
            torch.bfloat16,
            {
                "r": 2,
                "use_rslora": True,
                "target_modules": ["k_proj", "v_proj", "down_proj"],
                "rank_pattern": {"layers.1.self_attn.k_proj": 128, "down_proj": 5},
                "alpha_pattern": {r"^model\.layers\.0\..*v_proj": 1.5},
            },
        ),
        "one_layer": (torch.float16, {"r": 8, "layers_to_transform": [1]}),
    },
    "qwen3_5": {"all": (torch.bfloat16, {"r": 2, "target_modules": "all-linear"})},
    "qwen3_next": {
        "attention": (
            torch.float16,
            {
                "r": 2,
                "target_modules": [
                    *PROJECTIONS[:4],
                    *DELTA_NET,
                    "shared_expert.down_proj",
                ],
            },
        )
    },
    "gemma4_e": {"all": (torch.bfloat16, {"r": 1, "target_modules": PROJECTIONS})},
    "gptq_ordered": {
        "attention": (torch.float32, {"r": 4, "target_modules": PROJECTIONS[:4]})
    },
}


def decoded_gptq(folder: Path, dtype: torch.dtype) -> transformers.PreTrainedModel:
    """The model in a 4-bit GPTQ folder, whose zero points are stored less one."""
    tensors = load_file(folder / "model.safetensors")
    shifts = torch.arange(0, 32, 4)
    for module in [k.removesuffix("qweight") for k in tensors if "qweight" in k]:
        codes, zeros, scales, groups = (
            tensors.pop(module + key)
            for key in ("qweight", "qzeros", "scales", "g_idx")
        )
        codes = ((codes[:, None] >> shifts[:, None]) & 15).flatten(0, 1)
        zeros = (((zeros[..., None] >> shifts) + 1) & 15).flatten(1)
        weight = (codes - zeros[groups]) * scales[groups].float()
        tensors[module + "weight"] = weight.T.contiguous()
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    with tempfile.TemporaryDirectory() as plain:
        save_file(tensors, Path(plain) / "model.safetensors")
        (Path(plain) / "config.json").write_text(json.dumps(config))
        return transformers.AutoModelForCausalLM.from_pretrained(plain, dtype=dtype)


def base_model(name: str, dtype: torch.dtype) -> transformers.PreTrainedModel:
    if (HERE / "quantized" / name).exists():
        return decoded_gptq(HERE / "quantized" / name, dtype)
    config = make_expected.load_config(name).get_text_config()
    return make_expected.random_model(config, torch.bfloat16)(dtype)


def save_adapter(
    name: str, folder: Path, dtype: torch.dtype, fields: dict[str, Any]
) -> None:
    base = base_model(name, torch.float32)
    base.__dict__["name_or_path"] = base.config.name_or_path = name
    config = peft.LoraConfig(lora_alpha=4, task_type="CAUSAL_LM", **fields)
    model = peft.get_peft_model(base, config)
    for key, weight in model.named_parameters():
        if "lora_" in key:
            gain = 0.2 if "lora_B" in key else 1
            weight.normal_(0, gain / math.sqrt(weight.shape[1]))
    model.to(dtype).save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()


def lines_for(name: str, tokens: list[int], folder: Path | None) -> list[str]:
    def logits(dtype: torch.dtype) -> torch.Tensor:
        model: torch.nn.Module = base_model(name, dtype)
        if folder:
            model = peft.PeftModel.from_pretrained(model, folder)
        return model.eval()(torch.tensor([tokens])).logits[0]

    lines = make_expected.sequence_lines(
        tokens, logits(torch.float32), logits(torch.bfloat16), STRIDE
    )
    return [*lines, f"adapter {folder.name}"] if folder else lines


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    plain, *sequences = make_expected.random_sequences([9, 37, 12, 19], 67)
    for name, adapters in CASES.items():
        lines = lines_for(name, plain, None)
        for tokens, (label, settings) in zip(sequences, adapters.items(), strict=False):
            folder = HERE / "adapters" / f"{name}_{label}"
            save_adapter(name, folder, *settings)
            lines += lines_for(name, tokens, folder)
        make_expected.write_lines(f"{name}_adapters", STRIDE, lines)


if __name__ == "__main__":
    main()
