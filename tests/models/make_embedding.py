#!/usr/bin/env python3
"""Has sentence-transformers save a tiny model in embedding/, and writes its embeddings there.

The model is laid out as Qwen3-Embedding is: it has no output matrix, and its tokenizer ends each
text with a token whose row is the embedding. embedding/expected.json lists variants of the folder:
  files        the files that a variant replaces, by path
  cases        each one's text, prompt_name, dimensions and FP32 embedding
  bf16_error   the sum of the squares of the errors that a BF16 run makes in those embeddings
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import make_expected
import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

FOLDER = Path(__file__).parent / "embedding"
WIDTH = 32
CASES: list[dict[str, Any]] = [
    {"text": "Which river runs through Köln?", "prompt_name": "query"},
    {"text": "The Rhine does, and then it goes north to the sea."},
    {"text": "a", "dimensions": 20},
]


def older_modules(*kinds: str) -> list[dict[str, Any]]:
    """modules.json as releases before 6 wrote it."""
    return [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]


def older_pooling(*modes: str) -> dict[str, Any]:
    flags = {f"pooling_mode_{mode}": True for mode in modes}
    return {
        "word_embedding_dimension": WIDTH,
        "pooling_mode_mean_tokens": False,
    } | flags


VARIANTS: list[dict[str, Any]] = [
    {},
    {
        "modules.json": older_modules("Transformer", "Pooling", "Normalize"),
        "1_Pooling/config.json": older_pooling("mean_tokens"),
        "sentence_bert_config.json": {"max_seq_length": 100, "do_lower_case": False},
        "config_sentence_transformers.json": {
            "prompts": {"query": "Q: "},
            "truncate_dim": 24,
        },
    },
    {
        "modules.json": older_modules("Transformer", "Pooling"),
        "1_Pooling/config.json": older_pooling(
            "weightedmean_tokens", "cls_token", "max_tokens", "mean_sqrt_len_tokens"
        ),
        "config_sentence_transformers.json": {
            "prompts": {"query": "Q: ", "document": "D: "},
            "default_prompt_name": "document",
        },
    },
]


def save_model() -> None:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: i for i, letter in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A <end>", special_tokens=[("<end>", len(alphabet))]
    )
    config = transformers.Qwen3Config(
        num_hidden_layers=2,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=64,
        vocab_size=264,
        max_position_embeddings=128,
    )
    model = make_expected.random_model(config, torch.bfloat16)(torch.bfloat16)
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, eos_token="<end>", pad_token="<end>"
        ).save_pretrained(plain)
        parts = [
            modules.Transformer(plain),
            modules.Pooling(WIDTH, "lasttoken"),
            modules.Normalize(),
        ]
        SentenceTransformer(modules=parts, prompts={"query": "Find: "}).save(
            str(FOLDER), create_model_card=False
        )


def embeddings_of(folder: str, dtype: torch.dtype) -> list[torch.Tensor]:
    model = SentenceTransformer(folder, model_kwargs={"dtype": dtype})
    return [
        model.encode(
            case["text"],
            prompt_name=case.get("prompt_name"),
            truncate_dim=case.get("dimensions"),
            # As OpenAI's `dimensions` does, a shortened unit vector is scaled to length 1 again.
            normalize_embeddings="dimensions" in case and len(model) == 3,
            convert_to_tensor=True,
        ).double()
        for case in CASES
    ]


def expected_of(files: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(FOLDER, folder, dirs_exist_ok=True)
        for path, value in files.items():
            (Path(folder) / path).write_text(json.dumps(value))
        exact = embeddings_of(folder, torch.float32)
        rounded = embeddings_of(folder, torch.bfloat16)
    cases = [
        case | {"embedding": [float(f"{value:.7g}") for value in values]}
        for case, values in zip(CASES, exact, strict=True)
    ]
    error = (torch.cat(exact) - torch.cat(rounded)).square().sum().item()
    return {"files": files, "cases": cases, "bf16_error": error}


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    save_model()
    lines = [json.dumps(expected_of(files)) for files in VARIANTS]
    (FOLDER / "expected.json").write_text("[" + ",\n".join(lines) + "]\n")


if __name__ == "__main__":
    main()
