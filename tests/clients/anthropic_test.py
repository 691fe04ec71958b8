"""The real anthropic SDK against a real server. gRPC gives the expected answers."""

import json

import anthropic

from tests.clients.harness import CONTEXT, TIMEOUT
from tests.clients.sdk_harness import QUESTION, WEATHER, River, SdkCase

TOOL = {"name": "get_weather", "input_schema": WEATHER}


class MessagesTest(SdkCase):
    def setUp(self):
        super().setUp()
        self.client = self.enterContext(
            anthropic.Anthropic(
                base_url=self.url,
                api_key="secret",
                max_retries=0,
                timeout=TIMEOUT,
                _strict_response_validation=True,
            )
        )

    def ask_both_ways(self, **fields):
        """The whole message, once the streamed one has been found equal to it."""
        fields = {
            "model": "tiny",
            "messages": QUESTION,
            "max_tokens": 200,
            "extra_body": {"seed": 1},
        } | fields
        whole = self.client.messages.create(**fields)
        with self.client.messages.stream(**fields) as stream:
            streamed = stream.get_final_message()
        self.assertEqual(
            [block.model_dump(exclude_none=True) for block in streamed.content],
            [block.model_dump(exclude_none=True) for block in whole.content],
        )
        self.assertEqual(
            (streamed.stop_reason, streamed.usage.output_tokens),
            (whole.stop_reason, whole.usage.output_tokens),
        )
        return whole

    def test_a_seeded_message_has_the_text_and_counts_of_grpc(self):
        system = "Answer in one word, and never in more than one."
        expected = self.over_grpc(
            messages=[{"role": "system", "content": system}, *QUESTION],
            thinking=False,
            seed=1,
            max_tokens=30,
        )
        billing = {"type": "text", "text": "x-anthropic-billing-header: cch=51f0;"}
        fields = {"system": [billing, {"type": "text", "text": system}]}
        message = self.ask_both_ways(max_tokens=30, **fields)
        self.assertEqual(
            (message.content[0].text, message.stop_reason),
            (expected.text, "max_tokens"),
        )
        total = expected.finish.prompt_tokens
        cached = (total - 1) // 16 * 16
        self.assertEqual(
            (message.usage.input_tokens, message.usage.cache_read_input_tokens),
            (total - cached, cached),
        )
        counted = self.client.beta.messages.count_tokens(
            model="tiny", messages=QUESTION, **fields
        )
        self.assertEqual(counted.input_tokens, total)

        stop = expected.text[-3:]
        stopped = self.ask_both_ways(stop_sequences=[stop], **fields)
        self.assertEqual(
            (stopped.stop_reason, stopped.stop_sequence), ("stop_sequence", stop)
        )

    def test_thinks_when_asked(self):
        sampling, expected = self.brief_thinking()
        thinking, text = self.ask_both_ways(
            thinking={"type": "adaptive"}, extra_body=sampling
        ).content
        self.assertEqual(
            (thinking.thinking, text.text), (expected.reasoning, expected.text)
        )

    def test_a_tool_round_trip(self):
        message = self.ask_both_ways(
            tools=[TOOL], tool_choice={"type": "any", "disable_parallel_tool_use": True}
        )
        (call,) = message.content
        self.assertEqual(message.stop_reason, "tool_use")
        self.assert_weather(call.input)
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "7 degrees"}
        history = [
            *QUESTION,
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
        last = self.ask_both_ways(
            messages=history, tools=[TOOL], tool_choice={"type": "none"}, max_tokens=12
        )
        self.assertEqual(
            last.content[0].text, self.after_call(call.id, json.dumps(call.input)).text
        )

    def test_parses_a_pydantic_model(self):
        message = self.client.messages.parse(
            model="tiny",
            messages=QUESTION,
            max_tokens=200,
            output_format=River,
            extra_body={"seed": 1},
        )
        self.assertIsInstance(message.parsed_output, River)

    def test_each_error_raises_its_class(self):
        image = {"type": "image", "source": {"type": "url", "url": "x"}}
        for fields, kind, name, part in [
            ({"model": "claude"}, anthropic.NotFoundError, "not_found_error", "tiny"),
            (
                {"extra_headers": {"X-Api-Key": "x", "Authorization": "Bearer x"}},
                anthropic.AuthenticationError,
                "authentication_error",
                "key",
            ),
            (
                {"messages": [{"role": "user", "content": [image]}]},
                anthropic.BadRequestError,
                "invalid_request_error",
                "no images",
            ),
            (
                {"system": "Nile ½ " * CONTEXT},
                anthropic.BadRequestError,
                "invalid_request_error",
                "prompt is too long",
            ),
        ]:
            with self.assertRaises(kind) as caught:
                self.ask_both_ways(**fields)
            self.assertEqual(caught.exception.body["error"]["type"], name)
            self.assertIn(part, caught.exception.body["error"]["message"])
