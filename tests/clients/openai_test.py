"""The real openai SDK and LangChain against a real server. gRPC gives the expected answers."""

import json

import openai
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI
from reprise.v1 import inference_pb2

from tests.clients.harness import CONTEXT, TIMEOUT
from tests.clients.sdk_harness import QUESTION, WEATHER, River, SdkCase, scores_of

FUNCTION = {"name": "get_weather", "parameters": WEATHER, "strict": True}
TOOL = {"type": "function", "function": FUNCTION}
CHOICE = {"type": "function", "function": {"name": "get_weather"}}
SAMPLED = {"seed": 7, "temperature": 0.9, "top_p": 0.95, "max_tokens": 30}
VLLM = {"top_k": 50, "min_p": 0.01, "repetition_penalty": 1.1, "ignore_eos": True}


class OpenAiCase(SdkCase):
    def setUp(self):
        super().setUp()
        self.client = self.enterContext(
            openai.OpenAI(
                base_url=f"{self.url}/v1",
                api_key="secret",
                max_retries=0,
                timeout=TIMEOUT,
                _strict_response_validation=True,
            )
        )

    def chat(self, **fields):
        return self.client.chat.completions.create(
            **{"model": "tiny", "messages": QUESTION} | fields
        )


class ChatTest(OpenAiCase):
    def test_a_seeded_chat_has_the_tokens_and_scores_of_grpc(self):
        expected = self.over_grpc(messages=QUESTION, logprobs=3, **SAMPLED, **VLLM)
        fields = {"logprobs": True, "top_logprobs": 3, "extra_body": VLLM, **SAMPLED}
        whole = self.chat(**fields)
        (choice,) = whole.choices
        self.assertEqual(
            (choice.message.content, choice.finish_reason), (expected.text, "length")
        )
        self.assertEqual(
            scores_of(choice.logprobs.content), scores_of(expected.logprobs)
        )
        self.assertEqual(whole.system_fingerprint, expected.finish.fingerprint)
        prompt_tokens = expected.finish.prompt_tokens
        self.assertEqual(
            (whole.usage.prompt_tokens, whole.usage.completion_tokens),
            (prompt_tokens, 30),
        )
        self.assertEqual(
            whole.usage.prompt_tokens_details.cached_tokens,
            (prompt_tokens - 1) // 16 * 16,
        )

        *chunks, last = self.chat(
            stream=True, stream_options={"include_usage": True}, **fields
        )
        self.assertEqual((last.choices, last.usage), ([], whole.usage))
        choices = [chunk.choices[0] for chunk in chunks]
        self.assertEqual("".join(c.delta.content or "" for c in choices), expected.text)
        self.assertEqual(
            [x for c in choices for x in c.logprobs.content], choice.logprobs.content
        )
        self.assertTrue(
            all(c.logprobs.content for c in choices), "a chunk has no token"
        )

    def test_n_answers_are_those_of_grpc_and_count_the_prompt_once(self):
        expected = ["", "", ""]
        request = inference_pb2.GenerateRequest(messages=QUESTION, n=3, **SAMPLED)
        for response in self.stub.Generate(
            request, metadata=self.metadata, timeout=TIMEOUT
        ):
            expected[response.index] += response.text
        self.assertEqual(len(set(expected)), 3)
        single, whole = self.chat(**SAMPLED), self.chat(n=3, **SAMPLED)
        self.assertEqual([choice.message.content for choice in whole.choices], expected)
        self.assertEqual(single.choices[0].message.content, expected[0])
        self.assertEqual(whole.usage.prompt_tokens, single.usage.prompt_tokens)
        streamed = ["", "", ""]
        for chunk in self.chat(n=3, stream=True, **SAMPLED):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
        self.assertEqual(streamed, expected)
        fields = {"n": 3, "logprobs": True, **SAMPLED}
        with self.client.chat.completions.stream(
            model="tiny", messages=QUESTION, **fields
        ) as stream:
            gathered = stream.until_done().current_completion_snapshot
        self.assertEqual(
            [c.logprobs.content for c in gathered.choices],
            [c.logprobs.content for c in self.chat(**fields).choices],
        )

    def test_reasoning_has_both_names(self):
        fields, expected = self.brief_thinking()
        whole = self.chat(reasoning_effort="high", max_tokens=200, **fields)
        message = whole.choices[0].message
        self.assertEqual(
            (message.reasoning, message.reasoning_content, message.content),
            (expected.reasoning, expected.reasoning, expected.text),
        )
        self.assertEqual(
            whole.usage.completion_tokens_details.reasoning_tokens,
            expected.finish.reasoning_tokens,
        )

    def test_a_tool_round_trip(self):
        fields = {"tools": [TOOL], "seed": 1, "reasoning_effort": "none"}
        (choice,) = self.chat(tool_choice=CHOICE, **fields).choices
        (call,) = choice.message.tool_calls
        self.assertEqual(
            (choice.finish_reason, choice.message.content), ("tool_calls", None)
        )
        self.assert_weather(json.loads(call.function.arguments))
        with self.client.chat.completions.stream(
            model="tiny", messages=QUESTION, tool_choice=CHOICE, **fields
        ) as stream:
            (streamed,) = stream.get_final_completion().choices[0].message.tool_calls
        self.assertEqual(
            (streamed.id, streamed.function.arguments),
            (call.id, call.function.arguments),
        )

        result = {"role": "tool", "tool_call_id": call.id, "content": "7 degrees"}
        last = self.chat(
            messages=[*QUESTION, choice.message, result],
            tool_choice="none",
            max_tokens=12,
            **fields,
        )
        self.assertEqual(
            last.choices[0].message.content,
            self.after_call(call.id, call.function.arguments).text,
        )

    def test_parses_a_pydantic_model(self):
        whole = self.client.chat.completions.parse(
            model="tiny",
            messages=QUESTION,
            response_format=River,
            seed=1,
            reasoning_effort="none",
        )
        self.assertIsInstance(whole.choices[0].message.parsed, River)

    def test_continues_a_message_under_a_pattern(self):
        extra = {
            "continue_final_message": True,
            "add_generation_prompt": False,
            "guided_regex": "The (Nile|Rhine)",
        }
        whole = self.chat(
            messages=[*QUESTION, {"role": "assistant", "content": "The Rh"}],
            extra_body=extra,
        )
        self.assertEqual(whole.choices[0].message.content, "ine")

    def test_each_error_raises_its_class_and_the_log_names_the_field(self):
        for fields, kind, code, param in [
            ({"model": "gpt-4o"}, openai.NotFoundError, "model_not_found", "model"),
            (
                {"modalities": ["audio"]},
                openai.BadRequestError,
                "bad_request",
                "modalities",
            ),
            (
                {"extra_headers": {"Authorization": "Bearer x"}},
                openai.AuthenticationError,
                "invalid_api_key",
                None,
            ),
        ]:
            with self.assertRaises(kind) as caught:
                self.chat(stream=True, **fields)
            self.assertEqual(
                (caught.exception.code, caught.exception.param), (code, param)
            )
            self.server.await_log(f'request_id="{caught.exception.request_id}"')
        self.server.await_log('reason="BAD_REQUEST" field="modalities"')
        with self.assertRaises(openai.BadRequestError) as caught:
            self.chat(messages=[{"role": "user", "content": "Nile ½ " * CONTEXT}])
        self.assertEqual(caught.exception.code, "context_length_exceeded")
        with self.assertRaises(openai.BadRequestError):
            self.chat(extra_body={"The Nile is long": 1})
        self.server.await_calls("INVALID_ARGUMENT", 3)
        self.assertNotIn("Nile", self.server.log())


class CompletionsTest(OpenAiCase):
    def setUp(self):
        super().setUp()
        # The SDK's types deny the nulls that OpenAI's API itself sends: an echoed first token's
        # score, and the finish_reason of a chunk.
        self.client._strict_response_validation = False

    def test_a_batch_with_echo_has_the_scores_of_grpc(self):
        prompts = [[40, 41, 42, 43], [50, 51]]
        whole = self.client.completions.create(
            model="tiny",
            prompt=prompts,
            echo=True,
            logprobs=1,
            n=2,
            extra_body={"return_token_ids": True},
            **SAMPLED,
        )
        self.assertEqual([choice.index for choice in whole.choices], [0, 1, 2, 3])
        self.assertEqual(whole.usage.prompt_tokens, 6)
        for prompt, choice, other in zip(
            prompts, whole.choices[::2], whole.choices[1::2]
        ):
            expected = self.over_grpc(
                prompt_token_ids=prompt,
                logprobs=1,
                prompt_logprobs={"top": 1},
                **SAMPLED,
            )
            entries = [*expected.prompt_logprobs, *expected.logprobs]
            self.assertEqual(choice.token_ids, list(expected.token_ids))
            self.assertEqual(
                choice.logprobs.token_logprobs, [None] + [x.logprob for x in entries]
            )
            self.assertEqual(
                [max(top.values()) for top in choice.logprobs.top_logprobs[1:]],
                [x.top[0].logprob for x in entries],
            )
            self.assertEqual(
                other.logprobs.token_logprobs[: len(prompt)],
                choice.logprobs.token_logprobs[: len(prompt)],
            )
            text = self.client.post(
                f"{self.url}/detokenize", body={"tokens": prompt}, cast_to=object
            )["prompt"]
            self.assertEqual(choice.text, text + expected.text)

    def test_streams_16_tokens_by_default_and_stops_where_asked(self):
        expected = self.over_grpc(prompt="Once", seed=2, max_tokens=16).text
        stream = self.client.completions.create(
            model="tiny", prompt="Once", seed=2, stream=True
        )
        self.assertEqual("".join(chunk.choices[0].text for chunk in stream), expected)
        stop = expected[-3:]
        (choice,) = self.client.completions.create(
            model="tiny", prompt="Once", seed=2, stop=stop
        ).choices
        self.assertEqual(
            (choice.text, choice.finish_reason), (expected.split(stop)[0], "stop")
        )

    def test_tokens_go_both_ways_over_both_protocols(self):
        text = "Rhône <|im_end|> 河"
        tokens = self.client.post(
            f"{self.url}/tokenize", body={"prompt": text}, cast_to=object
        )["tokens"]
        self.assertIn(self.token_ids["<|im_end|>"], tokens)
        self.assertEqual(
            self.client.post(
                f"{self.url}/detokenize", body={"tokens": tokens}, cast_to=object
            )["prompt"],
            text,
        )
        request = inference_pb2.DetokenizeRequest(token_ids=tokens)
        self.assertEqual(
            self.stub.Detokenize(request, metadata=self.metadata).text, text
        )

    def test_lists_the_model(self):
        (model,) = self.client.models.list()
        self.assertEqual((model.id, model.max_model_len), ("tiny", CONTEXT))
        self.assertEqual(self.client.models.retrieve("tiny"), model)


class ResponsesTest(OpenAiCase):
    def test_a_seeded_response_has_the_tokens_and_scores_of_grpc(self):
        sampling, _ = self.brief_thinking()
        expected = self.over_grpc(
            messages=QUESTION, thinking=True, max_tokens=200, logprobs=2, **sampling
        )
        fields = {
            "model": "tiny",
            "input": QUESTION,
            "max_output_tokens": 200,
            "top_logprobs": 2,
            "reasoning": {"effort": "low"},
            "extra_body": sampling,
        }
        events = list(self.client.responses.create(stream=True, **fields))
        deltas = [e.delta for e in events if e.type == "response.output_text.delta"]
        self.assertEqual("".join(deltas), expected.text)
        for response in (self.client.responses.create(**fields), events[-1].response):
            thinking, message = response.output
            self.assertEqual(thinking.content[0].text, expected.reasoning)
            self.assertEqual(response.output_text, expected.text)
            self.assertEqual(
                scores_of(message.content[0].logprobs), scores_of(expected.logprobs)
            )
            self.assertEqual(response.usage.output_tokens, len(expected.token_ids))

    def test_a_streamed_tool_round_trip(self):
        fields = {
            "model": "tiny",
            "tools": [{"type": "function", **FUNCTION}],
            "reasoning": {"effort": "none"},
            "extra_body": {"seed": 1},
        }
        choice = {"type": "function", "name": "get_weather"}
        with self.client.responses.stream(
            input=QUESTION, tool_choice=choice, **fields
        ) as stream:
            (call,) = stream.get_final_response().output
        self.assert_weather(call.parsed_arguments)
        result = {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": "7 degrees",
        }
        last = self.client.responses.create(
            input=[*QUESTION, call, result],
            tool_choice="none",
            max_output_tokens=12,
            **fields,
        )
        self.assertEqual(
            last.output_text, self.after_call(call.call_id, call.arguments).text
        )

    def test_parses_a_pydantic_model(self):
        response = self.client.responses.parse(
            model="tiny",
            input="Name a river.",
            text_format=River,
            reasoning={"effort": "none"},
            extra_body={"seed": 1},
        )
        self.assertIsInstance(response.output_parsed, River)


class LangChainTest(SdkCase):
    def model_for(self, responses, **fields):
        return ChatOpenAI(
            model="tiny",
            base_url=f"{self.url}/v1",
            api_key="secret",
            max_retries=0,
            use_responses_api=responses,
            reasoning_effort="none",
            extra_body={"seed": 1},
            **fields,
        )

    def test_chats_and_streams(self):
        expected = self.over_grpc(
            messages=QUESTION, thinking=False, seed=1, max_tokens=20
        )
        for responses in (False, True):
            model = self.model_for(responses, max_tokens=20)
            whole = model.invoke(QUESTION)
            self.assertEqual(whole.text, expected.text)
            self.assertEqual(
                whole.usage_metadata["output_tokens"], len(expected.token_ids)
            )
            self.assertEqual(
                "".join(chunk.text for chunk in model.stream(QUESTION)), expected.text
            )

    def test_a_streamed_tool_round_trip(self):
        for responses in (False, True):
            first, *rest = (
                self.model_for(responses)
                .bind_tools([TOOL], tool_choice="get_weather")
                .stream(QUESTION)
            )
            message = sum(rest, first)
            (call,) = message.tool_calls
            self.assert_weather(call["args"])
            history = [
                HumanMessage("Name a river."),
                message,
                ToolMessage("7 degrees", tool_call_id=call["id"]),
            ]
            last = (
                self.model_for(responses, max_tokens=12)
                .bind_tools([TOOL], tool_choice="none")
                .invoke(history)
            )
            self.assertEqual(
                last.text, self.after_call(call["id"], json.dumps(call["args"])).text
            )

    def test_parses_a_pydantic_model(self):
        for responses in (False, True):
            for method in ("json_schema", "function_calling"):
                model = self.model_for(responses).with_structured_output(
                    River, method=method
                )
                self.assertIsInstance(model.invoke(QUESTION), River)
