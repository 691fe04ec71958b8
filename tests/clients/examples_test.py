"""The Python examples, and the requests of the ghz configurations, against a real server."""

import json
import math
import sys
import uuid

from google.protobuf import json_format
from reprise.v1 import inference_pb2

from tests.clients.harness import ROOT, Case, Server, replace_all


class PythonExampleTest(Case):
    def test_prints_the_answer(self):
        self.save("tiny/generation_config.json", '{"do_sample": false}')
        server = Server(self)
        request = inference_pb2.GenerateRequest(
            messages=[{"role": "user", "content": "Héllo"}],
            max_tokens=256,
            thinking=False,
        )
        answer = "".join(r.text for r in self.connect(server.address).Generate(request))
        self.assertTrue(answer)
        result = self.command(
            sys.executable, "examples/client.py", "Héllo", server.address
        )
        self.assertEqual(result.stdout.split(), answer.split())

    def test_reports_a_refusal(self):
        server = Server(self, "--max-context", 16)
        result = self.command(
            sys.executable, "examples/client.py", "Hi " * 99, server.address, status=1
        )
        self.assertRegex(result.stderr, "^INVALID_ARGUMENT: .*16")


class RerankExampleTest(Case):
    def test_orders_documents_by_the_chance_of_yes(self):
        server = Server(self)
        documents = ["The Nile.", "Bread.", "Köln"]

        def logprob(document, answer):
            """From generating, where the example scores a prompt."""
            question = f'Query: River?\nDocument: {document}\nDoes the document answer the query? Say only "yes" or "no".'
            chat = {"role": "user", "content": question}
            tokens = list(
                stub.Tokenize(Tokenize(messages=[chat], thinking=False)).token_ids
            )
            total = 0
            for token in stub.Tokenize(Tokenize(prompt=answer)).token_ids:
                request = inference_pb2.GenerateRequest(
                    prompt_token_ids=tokens,
                    max_tokens=1,
                    logit_bias={token: 100},
                    logprobs=0,
                )
                total += sum(
                    s.logprob for r in stub.Generate(request) for s in r.logprobs
                )
                tokens.append(token)
            return total

        stub, Tokenize = self.connect(server.address), inference_pb2.TokenizeRequest
        odds = {d: math.exp(logprob(d, "yes") - logprob(d, "no")) for d in documents}
        result = self.command(
            sys.executable, "examples/rerank.py", server.address, "River?", *documents
        )
        rows = [line.split("\t") for line in result.stdout.splitlines()]
        self.assertEqual([d for _, d in rows], sorted(odds, key=odds.get, reverse=True))
        for value, document in rows:
            self.assertAlmostEqual(
                float(value), odds[document] / (1 + odds[document]), 5
            )


class GhzTest(Case):
    """ghz itself is not packaged, so these fill in its templates and make its calls."""

    def setUp(self):
        super().setUp()
        self.server = Server(self)
        self.stub = self.connect(self.server.address)

    def load(self, name):
        config = json.loads((ROOT / "deploy/ghz" / name).read_text())
        service = inference_pb2.DESCRIPTOR.services_by_name["InferenceService"]
        self.assertEqual(config["call"], service.methods_by_name["Generate"].full_name)
        self.assertTrue(1 < config["connections"] <= config["concurrency"])
        self.assertEqual((config["duration-stop"], config["timeout"]), ("wait", "600s"))
        return config

    def call(self, config, **fields):
        filled = {"{{.UUID}}": uuid.uuid4(), "{{.RequestNumber}}": 0}
        data = replace_all(json.dumps(config["data"]), filled)
        self.assertNotIn("{{", data)
        request = json_format.Parse(data, inference_pb2.GenerateRequest(**fields))
        return self.stub.Generate(request)

    def assert_cold_answers(self, config, tokens):
        for _ in range(2):
            finish = list(self.call(config))[-1].finish
            self.assertGreater(
                finish.prompt_tokens, 32
            )  # Long enough for the prefix cache.
            self.assertEqual((finish.output_tokens, finish.cached_tokens), (tokens, 0))

    def test_throughput(self):
        config = self.load("throughput.json")
        self.assertTrue(config["data"]["ignore_eos"])
        self.assert_cold_answers(config, 128)

    def test_first_token(self):
        self.assert_cold_answers(self.load("first-token.json"), 1)

    def test_cancel(self):
        config = self.load("cancel.json")
        # Log-probabilities overfill the window, so the tiny model cannot finish first.
        stream = self.call(config, logprobs=20)
        next(stream)
        stream.cancel()
        self.server.await_calls("CANCELLED", 1)
        self.assertLess(config["stream-call-count"], config["data"]["max_tokens"])
