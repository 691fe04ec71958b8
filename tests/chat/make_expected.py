"""Writes data/templates.json, options.json and patterns.json from template_inputs.py.

The first two hold what transformers renders, and the last what Python's `re` matches.

Usage: python tests/chat/make_expected.py
It needs transformers, and the small tokenizers in tests/tokenizer/data.
"""

import json
import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tokenizer"))
from generator_support import as_messages, load, write
from inputs import CHATS
from template_inputs import (
    CONTINUED,
    OLD_THINKING,
    PATTERN_TEXTS,
    PATTERNS,
    TEMPLATES,
    VARIABLES,
    VARIABLES_TEMPLATE,
)


def option_cases(qwen):
    continued = []
    for style in ("qwen_style", "llama_style", "mistral_style"):
        tokenizer = load(HERE.parent / "tokenizer/data" / style)
        for chat in CONTINUED:
            in_thinking = style == "qwen_style" and chat[-1][1] == "" and chat[-1][2:]
            ids = tokenizer.apply_chat_template(
                as_messages(chat),
                continue_final_message="reasoning_content" if in_thinking else True,
                return_dict=False,
            )
            continued.append([style, chat, ids])

    def text(variables):
        return qwen.apply_chat_template(
            [{"role": "user", "content": "Hi", "name": "Ann"}],
            chat_template=VARIABLES_TEMPLATE,
            tokenize=False,
            **variables,
        )

    return {
        "continued": continued,
        "template": VARIABLES_TEMPLATE,
        "variables": [[json.dumps(each), text(each)] for each in VARIABLES],
    }


def pattern_cases():
    def matches(pattern):
        return [text for text in PATTERN_TEXTS if re.fullmatch(pattern, text)]

    return {
        "texts": PATTERN_TEXTS,
        "patterns": [[pattern, matches(pattern)] for pattern in PATTERNS],
    }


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
    write(HERE / "data/options.json", option_cases(qwen))
    write(HERE / "data/patterns.json", pattern_cases())


if __name__ == "__main__":
    main()
