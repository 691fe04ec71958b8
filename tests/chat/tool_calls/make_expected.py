"""Writes data/prompts.json and formats.json: chats with tools, and transformers' ids for each.

Usage: python tests/chat/tool_calls/make_expected.py
"""

import json
from pathlib import Path

from transformers import PreTrainedTokenizerFast

HERE = Path(__file__).parent
WEATHER = {
    "name": "get_weather",
    "description": 'The weather in a "city",\n\tsuch as 東京 <b>&</b>',
    "parameters": """{"type": "object", "required": ["city"], "properties": {
        "unit": {"enum": ["\\u00b0C", null, true]}, "city": {"type": "string", "default": ""},
        "days": {"type": "array", "items": {}, "examples": [[]]}}}""",
}
CLOCK = {"name": "clock.now-1", "description": "", "parameters": ""}
ODD_JSON = """{"z": 1, "a": [1.0, 1e2, -0, -0.0, 1E-7, 1.5e300, 18446744073709551615,
    -9223372036854775809, 123456789012345678901234567890], "z": {"\\ud83d\\ude00": "\\u0000\\/"}}"""
QUESTION = {"role": "user", "content": "Is it warm in Paris?"}


def call(call_id, name, arguments):
    return {"id": call_id, "name": name, "arguments": arguments}


def exchange(content, *calls):
    results = [
        {"role": "tool", "content": '{"is": "21 °C"}\n', "tool_call_id": each["id"]}
        for each in calls
    ]
    return [
        {"role": "assistant", "content": content, "tool_calls": list(calls)},
        *results,
    ]


PARIS = call("a1", "get_weather", '{"unit":"°C","city":"Paris"}')
CONVERSATIONS = [
    {"tools": [WEATHER], "messages": [QUESTION]},
    {
        "tools": [CLOCK, WEATHER],
        "messages": [{"role": "system", "content": " Be brief. "}, QUESTION],
    },
    {"tools": [WEATHER], "messages": [QUESTION, *exchange("", PARIS)]},
    {
        "tools": [],
        "messages": [QUESTION, *exchange("Let me see.", call("", "gone", ODD_JSON))],
    },
    {
        "tools": [WEATHER, CLOCK],
        "messages": [
            QUESTION,
            *exchange("", PARIS),
            {"role": "assistant", "content": "Yes."},
            QUESTION,
            *exchange("", call("b", "clock.now-1", "{}")),
        ],
    },
    {
        "tools": [WEATHER, CLOCK],
        "messages": [
            QUESTION,
            *exchange("Both.", PARIS, call("a2", "clock.now-1", " { } ")),
        ],
    },
]


def as_tool(tool):
    parameters = json.loads(
        tool["parameters"] or '{"type": "object", "properties": {}}'
    )
    return {"type": "function", "function": tool | {"parameters": parameters}}


def as_call(each):
    function = {"name": each["name"], "arguments": json.loads(each["arguments"])}
    return {"type": "function", "function": function} | (
        {"id": each["id"]} if each["id"] else {}
    )


def as_message(turn):
    calls = [as_call(each) for each in turn.get("tool_calls", [])]
    fields = turn | {"tool_calls": calls}
    return {key: value for key, value in fields.items() if value or key == "content"}


def split_content_from_calls(conversation):
    """As Reprise does, since the bare template omits the content beside a call."""
    messages = []
    for turn in conversation["messages"]:
        if turn.get("tool_calls") and turn["content"]:
            messages.append({"role": "assistant", "content": turn["content"]})
        messages.append(turn)
    return conversation | {"messages": messages}


def ids(tokenizer, template, conversation, **variables):
    return tokenizer.apply_chat_template(
        [as_message(turn) for turn in conversation["messages"]],
        tools=[as_tool(tool) for tool in conversation["tools"]] or None,
        chat_template=template,
        add_generation_prompt=True,
        return_dict=False,
        **variables,
    )


def format_cases():
    """The conversations with tools, in the other templates that render calls."""
    tokenizer = PreTrainedTokenizerFast.from_pretrained(
        HERE.parents[1] / "tokenizer/data/qwen_style"
    )
    paths = {
        "xml": HERE / "data/xml.jinja",
        "smollm2": HERE.parents[2] / "templates/smollm2-tools.jinja",
    }
    cases = []
    for name, path in paths.items():
        for each in CONVERSATIONS[1:3] + CONVERSATIONS[4:]:
            found = ids(tokenizer, path.read_text("utf-8"), each)
            case = {"template": name, "ids": found} | each
            cases.append(json.dumps(case, separators=(",", ":")))
    return cases


def write(path, cases):
    path.write_text('{"cases":[\n' + ",\n".join(cases) + "]}\n")


def main():
    cases = []
    for name, style, conversations in (
        ("tagged", "qwen_style", CONVERSATIONS),
        ("bare", "llama_style", CONVERSATIONS[:-1]),
    ):
        tokenizer = PreTrainedTokenizerFast.from_pretrained(
            HERE.parents[1] / "tokenizer/data" / style
        )
        template = (HERE / f"data/{name}.jinja").read_text("utf-8")
        for each in conversations:
            shown = split_content_from_calls(each) if name == "bare" else each
            case = {"template": name, "ids": ids(tokenizer, template, shown)} | each
            cases.append(json.dumps(case, separators=(",", ":")))
    write(HERE / "data/prompts.json", cases)
    write(HERE / "data/formats.json", format_cases())


if __name__ == "__main__":
    main()
