#!/usr/bin/env python3
"""Writes the GGUF target's seeds in data/ with the `gguf` package: the smallest whole models."""

import sys
from pathlib import Path

import gguf
import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "checkpoint" / "gguf"))
from make_files import Type, add_settings, add_vocabulary, finish

HIDDEN, HEAD, MLP, TOKENS = 32, 2, 1, 8
CONFIG = {
    "layers": 1,
    "context": 64,
    "hidden": HIDDEN,
    "mlp": MLP,
    "heads": 1,
    "kv_heads": 1,
    "head": HEAD,
}


def start(architecture, **config):
    path = Path(__file__).parent / "data" / f"{architecture}.gguf"
    writer = gguf.GGUFWriter(path, architecture)
    add_settings(writer, CONFIG | {"theta": 1e4, "epsilon": 1e-6} | config)
    add_vocabulary(writer, TOKENS - 1, TOKENS)
    for name, shape, stored in [
        ("token_embd", (TOKENS, HIDDEN), Type.Q4_0),
        ("output_norm", HIDDEN, Type.F16),
        ("blk.0.attn_norm", HIDDEN, Type.F16),
        ("blk.0.attn_q", (HEAD, HIDDEN), Type.Q4_1),
        ("blk.0.attn_k", (HEAD, HIDDEN), Type.Q5_0),
        ("blk.0.attn_v", (HEAD, HIDDEN), Type.Q5_1),
        ("blk.0.attn_output", (HIDDEN, HEAD), Type.BF16),
        ("blk.0.ffn_norm", HIDDEN, Type.F16),
        ("blk.0.ffn_gate", (MLP, HIDDEN), Type.Q8_0),
        ("blk.0.ffn_up", (MLP, HIDDEN), Type.Q8_0),
        ("blk.0.ffn_down", (HIDDEN, MLP), Type.F16),
    ]:
        values = gguf.quantize(np.ones(shape, np.float32), stored)
        writer.add_tensor(f"{name}.weight", values, raw_dtype=stored)
    return writer


llama = start("llama", window=16)
llama.add_tensor("rope_freqs.weight", np.ones(HEAD // 2, np.float32))
llama.add_float32("general.sampling.temp", 0.5)
finish(llama)

qwen = start("qwen2", window=0, yarn={"factor": 4.0, "context": 16})
for part in "qkv":
    qwen.add_tensor(f"blk.0.attn_{part}.bias", np.ones(HEAD, np.float32))
qwen.add_tokenizer_model("gpt2")
qwen.add_tokenizer_pre("qwen2")
qwen.add_token_list(["<unk>", "<s>", "</s>", "<|eot_id|>", "Q", "A", "QA", "[PAD7]"])
qwen.add_token_merges(["Q A"])
finish(qwen)
