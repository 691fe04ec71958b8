"""A server for the tests of real clients, and the answers that it gives over gRPC."""

import json
from typing import Literal

import pydantic
from reprise.v1 import inference_pb2

from tests.clients.harness import TIMEOUT, Case, Server

QUESTION = [{"role": "user", "content": "Name a river."}]
# The model's weights are random, so only a schema with few values keeps a call short.
WEATHER = {
    "type": "object",
    "properties": {"city": {"enum": ["Köln", "Oslo"]}, "celsius": {"type": "boolean"}},
    "required": ["city", "celsius"],
    "additionalProperties": False,
}

# When thinking is asked for, the prompt opens the block, so that the model has to think.
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool.function.name }}: {{ tool.function.parameters | tojson }}
{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>
{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is true %}<think>
{% elif enable_thinking is false %}<think></think>{% endif %}{% endif %}"""


class River(pydantic.BaseModel):
    """A river."""

    model_config = pydantic.ConfigDict(extra="forbid")
    name: Literal["Nile", "Rhône"]
    navigable: bool


class SdkCase(Case):
    metadata = (("authorization", "Bearer secret"),)

    def setUp(self):
        super().setUp()
        (self.model / "chat_template.jinja").write_text(TEMPLATE)
        added = json.loads((self.model / "tokenizer.json").read_text())["added_tokens"]
        self.token_ids = {token["content"]: token["id"] for token in added}
        self.server = Server(self, "--api-key-file", self.save("keys", "secret\n"))
        self.stub = self.connect(self.server.address)
        self.url = f"http://{self.server.http_address}"

    def over_grpc(self, **fields):
        """All responses to a request, merged."""
        whole = inference_pb2.GenerateResponse()
        request = inference_pb2.GenerateRequest(**fields)
        for response in self.stub.Generate(
            request, metadata=self.metadata, timeout=TIMEOUT
        ):
            response.text = whole.text + response.text
            response.reasoning = whole.reasoning + response.reasoning
            whole.MergeFrom(response)
        return whole

    def brief_thinking(self):
        """Sampling fields under which the model thinks for some tokens and then answers."""
        fields = {"seed": 3, "logit_bias": {self.token_ids["</think>"]: 4}}
        expected = self.over_grpc(
            messages=QUESTION, thinking=True, max_tokens=200, **fields
        )
        self.assertTrue(expected.reasoning and expected.text)
        return fields, expected

    def assert_weather(self, arguments):
        self.assertEqual(set(arguments), {"city", "celsius"})
        self.assertIn(arguments["city"], ["Köln", "Oslo"])
        self.assertIsInstance(arguments["celsius"], bool)

    def after_call(self, call_id, arguments):
        """gRPC's answer once get_weather has returned "7 degrees"."""
        call = {"id": call_id, "name": "get_weather", "arguments": arguments}
        return self.over_grpc(
            messages=[
                *QUESTION,
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call_id, "content": "7 degrees"},
            ],
            tools=[{"name": "get_weather", "parameters": json.dumps(WEATHER)}],
            tool_choice="TOOL_CHOICE_NONE",
            thinking=False,
            seed=1,
            max_tokens=12,
        )


def scores_of(entries):
    """Each token's bytes and score, and those of the likeliest, from gRPC or from an SDK."""

    def score(entry):
        data = entry.token if isinstance(entry.token, bytes) else bytes(entry.bytes)
        return data, entry.logprob

    def likeliest(entry):
        return entry.top if isinstance(entry.token, bytes) else entry.top_logprobs

    return [
        (score(entry), [score(top) for top in likeliest(entry)]) for entry in entries
    ]
