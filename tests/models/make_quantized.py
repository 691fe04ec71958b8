#!/usr/bin/env python3
"""Writes tiny quantised checkpoints with the formats' own tools, and what the tests expect of them.

Usage: make_quantized.py [NAME...]

It needs transformers, xxhash, compressed-tensors 0.14 (later releases dropped weight_g_idx), AutoAWQ,
AutoGPTQ, auto-round and nvidia-modelopt, and a checkout of llama.cpp and its gguf-py on PYTHONPATH.

Each case is a folder quantized/NAME, and expected/NAME.txt has the logits that transformers gives
with the decoded weights. The folder's decoded.json lists the quantised matrices:
  name, rows, width   as a model asks for the matrix, so a layer's experts are one stack
  bytes               its size in the file
  digest              XXH3 of the values that the tool decodes, in FP32 with every zero positive
  close_to            for compressed-tensors' NVFP4, that tool's last row; the digest is then of
                      ModelOpt's decoding with the reciprocal of the global scale
"""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import make_expected
import packers
import torch
import transformers
import xxhash
from packers import Packed
from safetensors.torch import load_file, save_file

FOLDERS = Path(__file__).parent / "quantized"
Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]
Packer = Callable[[str, torch.Tensor], Packed | None]


def settings(model_type: str, hidden: int, mlp: int, **more: object) -> Json:
    return {
        "model_type": model_type,
        "num_hidden_layers": 1,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "vocab_size": 72,
        "max_position_embeddings": 256,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
    } | more


def experts(count: int, size: int) -> Json:
    return {
        "num_experts": count,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": size,
        "norm_topk_prob": True,
    }


def from_configs(name: str, **changes: object) -> Json:
    fields = json.loads((make_expected.CONFIGS / f"{name}.json").read_text())
    return fields | changes


def builder(fields: Json) -> make_expected.Build:
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(fields)))
    return make_expected.random_model(config, torch.bfloat16)


def split_experts(name: str, values: torch.Tensor) -> Tensors:
    """Views of a parameter under the names that have a tensor for each expert."""
    prefix, _, kind = name.rpartition(".")
    if not prefix.endswith("experts"):
        return {name: values}
    parts = kind.removesuffix("_proj").split("_")
    return {
        f"{prefix}.{expert}.{part}_proj.weight": rows
        for expert, matrix in enumerate(values)
        for part, rows in zip(parts, matrix.chunk(len(parts)))
    }


def each_expert(tensors: Tensors) -> Tensors:
    return {k: v for item in tensors.items() for k, v in split_experts(*item).items()}


def describe(packed: dict[str, Packed]) -> list[Json]:
    stacks: dict[str, list[tuple[torch.Tensor, int]]] = {}
    close_to = {}
    for name, matrix in packed.items():
        size = sum(
            tensor.nbytes
            for key, tensor in matrix.tensors.items()
            if not re.search("bias|g_idx|input|shape", key)
        )
        views = split_experts(name, matrix.decoded)
        for key, values in views.items():
            stack = re.sub(r"(mlp\.)?experts\.\d+\.", "mlp.experts.", key)
            stacks.setdefault(stack, []).append((values, size // len(views)))
            if matrix.close_to is not None:
                close_to[stack] = {"close_to": matrix.close_to[-1].tolist()}
    entries = []
    for name, stack_of in stacks.items():
        values = torch.cat([each for each, _ in stack_of]).contiguous() + 0.0
        assert values.dtype == torch.float32
        entry = {
            "name": name,
            "rows": values.shape[0],
            "width": values.shape[1],
            "bytes": sum(size for _, size in stack_of),
            "digest": xxhash.xxh3_64_hexdigest(values.numpy().tobytes()),
        }
        entries.append(entry | close_to.get(name, {}))
    return entries


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_decoded(folder: Path, packed: dict[str, Packed]) -> None:
    lines = ",\n".join(json.dumps(entry) for entry in describe(packed))
    (folder / "decoded.json").write_text(f'{{"matrices": [\n{lines}]}}\n')


def write_expected(folder: Path, fields: Json, packed: dict[str, Packed]) -> None:
    def build(dtype: torch.dtype) -> transformers.PreTrainedModel:
        model = builder(fields)(dtype)
        parameters = model.state_dict()
        parameters |= each_expert(parameters)
        for name, matrix in packed.items():
            error = (matrix.decoded - parameters[name]).norm() / matrix.decoded.norm()
            assert error < 0.2, f"{name} is not the weight that was packed"
            parameters[name].copy_(matrix.decoded)
        return model

    write_decoded(folder, packed)
    make_expected.write(
        folder.name, build, make_expected.random_sequences([37, 9], 67), stride=4
    )


def write_folder(
    folder: Path,
    fields: Json,
    quantization: Json,
    pack: Packer,
    *,
    stacked: bool = False,
    nested: bool = False,
) -> None:
    floats = builder(fields)(torch.bfloat16).state_dict()
    if fields.get("tie_word_embeddings"):
        del floats["lm_head.weight"]
    tensors, packed = {}, {}
    for name, values in (floats if stacked else each_expert(floats)).items():
        is_matrix = values.dim() > 1 and not re.search(r"embed|conv1d|\.gate\.", name)
        matrix = pack(name, values.contiguous()) if is_matrix else None
        if matrix is None:
            tensors[name] = values
            continue
        packed[name] = matrix
        for key, tensor in matrix.tensors.items():
            stack_name = name + key.removeprefix("weight")
            tensors[
                name.removesuffix("weight") + key if values.dim() == 2 else stack_name
            ] = tensor
    prefix = "model.language_model." if nested else "model."
    renamed = {
        re.sub(r"^model\.", prefix, k): v.contiguous().clone()
        for k, v in tensors.items()
    }
    save_file(renamed, folder / "model.safetensors")
    config = {
        "model_type": fields["model_type"].removesuffix("_text"),
        "text_config": fields,
    }
    write_json(
        folder / "config.json",
        (config if nested else fields) | {"quantization_config": quantization},
    )
    write_expected(folder, fields, packed)


def fp8_stacked(folder: Path) -> None:
    """Stacked experts in squares. Attention has scales in BF16 and F16, and one for a tensor."""
    squares = transformers.FineGrainedFP8Config()
    whole = transformers.FineGrainedFP8Config(weight_block_size=None)

    def pack(name: str, weight: torch.Tensor) -> Packed:
        dtype = (
            torch.bfloat16
            if "q_proj" in name
            else torch.float16
            if "o_proj" in name
            else torch.float32
        )
        return packers.transformers_fp8(
            weight, whole if weight.shape[0] == 64 else squares, dtype
        )

    fields = settings("qwen3_moe", 256, 128, **experts(2, 128))
    write_folder(folder, fields, squares.to_dict(), pack, stacked=True)


def write_compressed(
    folder: Path,
    fields: Json,
    groups: dict[str, Json],
    layout: str,
    nested: bool = False,
) -> None:
    from compressed_tensors.quantization import QuantizationConfig

    config = QuantizationConfig(
        config_groups={
            f"group_{i}": {"targets": [f"re:.*({pattern})"], "weights": weights}
            for i, (pattern, weights) in enumerate(groups.items())
        },
        format=layout,
        quantization_status="compressed",
    )

    def pack(name: str, weight: torch.Tensor) -> Packed | None:
        for pattern, scheme in zip(groups, config.config_groups.values()):
            if re.search(pattern, name):
                return packers.compressed(weight, scheme.weights)
        return None

    write_folder(
        folder, fields, json.loads(config.model_dump_json()), pack, nested=nested
    )


def compressed_mixed(folder: Path) -> None:
    """gate_proj and up_proj end in a partial square."""
    fp8 = {"type": "float", "num_bits": 8}
    groups: dict[str, Json] = {
        "q_proj": {"num_bits": 4, "strategy": "channel", "symmetric": False},
        "k_proj": fp8 | {"strategy": "tensor"},
        "v_proj|lm_head": fp8 | {"strategy": "channel"},
        "o_proj": {"num_bits": 4, "group_size": 128, "actorder": "weight"},
        "gate_proj|up_proj": fp8 | {"strategy": "block", "block_structure": [128, 128]},
        "down_proj": {"num_bits": 4, "group_size": 32},
    }
    fields = settings("llama", 256, 192, tie_word_embeddings=False)
    write_compressed(folder, fields, groups, "mixed-precision")


def compressed_hybrid(folder: Path) -> None:
    """Every matrix has an order of its own, even the DeltaNet's gates and the shared expert's.

    Both experts are always chosen. With a third, two router logits come within 0.002 of each
    other, and rounding activations to integers swaps them.
    """
    weights = {"num_bits": 4, "group_size": 32, "symmetric": False, "actorder": "group"}
    fields = from_configs(
        "qwen3_5_moe",
        num_attention_heads=1,
        linear_num_value_heads=2,
        shared_expert_intermediate_size=64,
        **experts(2, 64),
    )
    write_compressed(
        folder, fields, {"proj|expert_gate": weights}, "pack-quantized", nested=True
    )


def compressed_nvfp4(folder: Path) -> None:
    weights = {
        "type": "float",
        "num_bits": 4,
        "strategy": "tensor_group",
        "group_size": 16,
    }
    weights["scale_dtype"] = weights["zp_dtype"] = torch.float8_e4m3fn
    write_compressed(
        folder, settings("qwen3", 192, 128), {"proj": weights}, "nvfp4-pack-quantized"
    )


def awq(folder: Path) -> None:
    config = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "version": "gemm",
        "zero_point": True,
    }
    write_folder(
        folder,
        settings("qwen2", 128, 256),
        config,
        lambda _, weight: packers.autoawq(weight, 128),
    )


def gptq_ordered(folder: Path) -> None:
    """Layer 1 has a float q_proj, and experts with no order."""
    rules = {
        r"-:.*\.1\.self_attn\.q_proj": {},
        r"+:.*\.1\.mlp\..*": {"desc_act": False},
    }
    config = {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": 32,
        "desc_act": True,
        "sym": False,
        "dynamic": rules,
    }

    def pack(name: str, weight: torch.Tensor) -> Packed | None:
        if ".1.self_attn.q_proj" in name:
            return None
        if "layers.1.mlp" not in name:
            return packers.autogptq(weight, 32, has_order=True)
        # A row with no negative value has zeros of 0, which are stored as 15.
        weight[7] = weight[7].abs()
        matrix = packers.autogptq(weight, 32, has_order=False)
        assert (matrix.tensors["qzeros"][:, 0] >> 28 == -1).any()
        return matrix

    fields = settings("qwen3_moe", 64, 64, num_hidden_layers=2, **experts(3, 64))
    write_folder(folder, fields, config, pack)


def gptq_v2(folder: Path) -> None:
    """down_proj ends in half a group."""
    config = {
        "quant_method": "gptq",
        "checkpoint_format": "gptq_v2",
        "bits": 4,
        "group_size": -1,
        "desc_act": False,
        "lm_head": True,
        "dynamic": {
            "+:.*down_proj": {"group_size": 128},
            "lm_head": {"group_size": 64},
        },
    }

    def pack(name: str, weight: torch.Tensor) -> Packed:
        return packers.autoround(
            weight, 128 if "down" in name else 64 if "head" in name else -1
        )

    fields = settings("llama", 128, 192, vocab_size=96, tie_word_embeddings=False)
    write_folder(folder, fields, config, pack)


GEMMA = from_configs(
    "gemma4_moe",
    hidden_size=192,
    intermediate_size=64,
    head_dim=64,
    global_head_dim=128,
    num_attention_heads=1,
    num_key_value_heads=1,
    num_experts=3,
    top_k_experts=2,
    moe_intermediate_size=64,
)


def export_modelopt(folder: Path, fp8: list[str]) -> dict[str, Packed]:
    """Exports GEMMA in NVFP4, except for the modules that match a pattern in `fp8`."""
    packers.import_modelopt()
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    rules = list(mtq.NVFP4_DEFAULT_CFG["quant_cfg"])
    rules += [
        {
            "quantizer_name": f"{pattern}_quantizer",
            "cfg": {"num_bits": (4, 3), "axis": None},
        }
        for pattern in fp8
    ]
    tokens = torch.tensor(make_expected.random_sequences([64], 67))
    model = builder(GEMMA)(torch.bfloat16)
    mtq.quantize(
        model, {"quant_cfg": rules, "algorithm": "max"}, lambda each: each(tokens)
    )
    export_hf_checkpoint(model, export_dir=folder)
    tensors = load_file(folder / "model.safetensors")
    packed = {}
    for name, codes in tensors.items():
        own = {key: value for key, value in tensors.items() if key.startswith(name)}
        if codes.dtype == torch.uint8:
            packed[name] = Packed(
                own,
                packers.modelopt_nvfp4(
                    codes, own[f"{name}_scale"], own[f"{name}_scale_2"]
                ),
            )
        elif codes.dtype == torch.float8_e4m3fn and name.endswith("weight"):
            packed[name] = Packed(own, codes.float() * own[f"{name}_scale"])
    return packed


def modelopt(folder: Path) -> None:
    write_expected(
        folder,
        GEMMA,
        export_modelopt(
            folder, fp8=["*self_attn.*_proj.weight", "*self_attn.*_proj.input"]
        ),
    )
    (folder / "generation_config.json").unlink(missing_ok=True)


def gguf_nvfp4(folder: Path) -> None:
    """llama.cpp's converter on ModelOpt's export, with a tokenizer in place of the missing one."""
    import gguf
    from conversion import get_model_class

    sys.path.append(str(Path(__file__).parents[1] / "checkpoint" / "gguf"))
    from make_files import add_vocabulary

    with tempfile.TemporaryDirectory() as source:
        packed = export_modelopt(Path(source), fp8=[])
        write_json(
            Path(source, "tokenizer.json"),
            {"model": {"vocab": [""] * 72}, "added_tokens": []},
        )
        converter = get_model_class("Gemma4ForCausalLM")(
            Path(source),
            gguf.LlamaFileType.MOSTLY_BF16,
            folder / "model.gguf",
            model_name="tiny",
        )
        converter.set_vocab = lambda: add_vocabulary(converter.gguf_writer, 67, 72)
        converter.write()
        tensors = load_file(Path(source, "model.safetensors"))
    write_expected(folder, GEMMA, packed)
    # The converter multiplies the router's scale for each expert into that expert's down_proj.
    for name, matrix in packed.items():
        if match := re.fullmatch(r"(.*)experts\.(\d+)\.down_proj\.weight", name):
            factor = (
                tensors[f"{name}_scale_2"]
                * tensors[f"{match[1]}router.per_expert_scale"][int(match[2])]
            )
            matrix.decoded = packers.modelopt_nvfp4(
                tensors[name], tensors[f"{name}_scale"], factor
            )
    write_decoded(folder, packed)


CASES = [
    fp8_stacked,
    compressed_mixed,
    compressed_hybrid,
    compressed_nvfp4,
    awq,
    gptq_ordered,
    gptq_v2,
    modelopt,
    gguf_nvfp4,
]

if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    cases = {case.__name__: case for case in CASES}
    for case_name in sys.argv[1:] or cases:
        torch.manual_seed(1)
        shutil.rmtree(FOLDERS / case_name, ignore_errors=True)
        (FOLDERS / case_name).mkdir()
        cases[case_name](FOLDERS / case_name)
