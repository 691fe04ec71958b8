"""What the scripts that write the tokenizer's and chat's expected values share."""

import json

from transformers import PreTrainedTokenizerFast


def load(folder):
    """Follows tokenizer.json. AutoTokenizer would drop SmolLM2's step that splits digits."""
    return PreTrainedTokenizerFast.from_pretrained(folder)


def as_messages(chat):
    """Gives the reasoning under both of the keys that ChatTemplate uses, in its order."""
    return [
        ({"thinking": reasoning[0]} if reasoning else {})
        | {"role": role, "content": content}
        | ({"reasoning_content": reasoning[0]} if reasoning else {})
        for role, content, *reasoning in chat
    ]


def write(path, fields):
    """Writes `fields` as JSON, with a line for each case."""

    def lines(value):
        items = value if isinstance(value, list) else [value]
        texts = [json.dumps(item, separators=(",", ":")) for item in items]
        nested = isinstance(value, list) and not isinstance(value[0], int)
        return "[\n" + ",\n".join(texts) + "]" if nested else json.dumps(value)

    body = ",\n".join(f'"{key}":{lines(value)}' for key, value in fields.items())
    path.write_text("{" + body + "}\n", encoding="utf-8")
