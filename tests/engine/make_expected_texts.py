"""Writes data/texts.json: ids, and the text that the `tokenizers` library decodes from them.

Usage: python tests/engine/make_expected_texts.py
"""

import json
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tokenizer"))
from generator_support import load, write

DATA = HERE.parent / "tokenizer/data"


def main():
    cases = []
    for style in ("qwen_style", "llama_style", "mistral_style"):
        tokenizer = load(DATA / style).backend_tokenizer
        recorded = json.loads((DATA / f"{style}.json").read_text("utf-8"))
        # Random ids, with broken characters and special tokens, and then whole chats.
        inputs = [ids for ids, _ in recorded["outputs"][:3]] + recorded["chats"][:2]
        inputs.append(tokenizer.encode("the 東京", add_special_tokens=False).ids)
        for ids in inputs:
            text = tokenizer.decode(ids, skip_special_tokens=False)
            cases.append([style, ids, text])
    write(HERE / "data/texts.json", {"cases": cases})


if __name__ == "__main__":
    main()
