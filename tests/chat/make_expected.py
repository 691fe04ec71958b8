"""Writes data/templates.json: what transformers makes of template_inputs.py.

Usage: python tests/chat/make_expected.py
It needs transformers, and the small tokenizers in tests/tokenizer/data.
"""

import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tokenizer"))
from generator_support import as_messages, load, write
from inputs import CHATS
from template_inputs import OLD_THINKING, TEMPLATES


def main():
    llama = load(HERE.parent / "tokenizer/data/llama_style")
    qwen = load(HERE.parent / "tokenizer/data/qwen_style")

    def text(source):
        return llama.apply_chat_template(
            as_messages(CHATS[1]),
            chat_template=source,
            tokenize=False,
            add_generation_prompt=True,
        )

    def ids(chat):
        return qwen.apply_chat_template(
            as_messages(chat), add_generation_prompt=True, return_dict=False
        )

    expected = {
        "cases": [[source, text(source)] for source in TEMPLATES],
        "old_thinking": [[chat, ids(chat)] for chat in OLD_THINKING],
    }
    write(HERE / "data/templates.json", expected)


if __name__ == "__main__":
    main()
