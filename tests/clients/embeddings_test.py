"""Embeddings over gRPC, and through the real openai SDK and LangChain."""

import json
import math
import struct

import grpc
import openai
from langchain_openai import OpenAIEmbeddings
from reprise.v1 import inference_pb2

from tests.clients.harness import ROOT, TIMEOUT, Case, Server

FOLDER = ROOT / "tests/models/embedding"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())[0]
TEXTS = ["One river.", "Zwei Flüsse, die ins Meer fließen.", "x"]


def as_floats(values):
    return list(
        struct.unpack(f"{len(values)}f", struct.pack(f"{len(values)}f", *values))
    )


class EmbeddingsCase(Case):
    def start(self, *flags):
        self.server = Server(self, "--served-model-name", "tiny", *flags)
        self.stub = self.connect(self.server.address)
        self.settings = {
            "base_url": f"http://{self.server.http_address}/v1",
            "api_key": "unused",
            "max_retries": 0,
            "timeout": TIMEOUT,
        }
        self.client = self.enterContext(openai.OpenAI(**self.settings))

    def embed(self, **fields):
        return self.stub.Embed(inference_pb2.EmbedRequest(**fields), timeout=TIMEOUT)

    def vectors(self, **fields):
        return [list(each.values) for each in self.embed(**fields).embeddings]

    def assert_refused(self, code, words, **fields):
        with self.assertRaises(grpc.RpcError) as caught:
            self.embed(**fields)
        self.assertEqual(caught.exception.code().name, code)
        self.assertIn(words, caught.exception.details())


class EmbeddingModelTest(EmbeddingsCase):
    def setUp(self):
        super().setUp()
        self.model = FOLDER
        self.start("--lora", "tuned=random:4")

    def test_the_sdk_gets_sentence_transformers_embeddings(self):
        error = 0
        for case in EXPECTED["cases"]:
            fields = {key: case.get(key) for key in ("prompt_name", "dimensions")}
            response = self.client.embeddings.create(
                model="tiny", input=case["text"], extra_body=fields
            )
            error += math.dist(response.data[0].embedding, case["embedding"]) ** 2
        self.assertLess(error, EXPECTED["bf16_error"])

    def test_a_batch_has_the_bits_of_its_inputs_alone_in_every_format(self):
        alone = [self.vectors(inputs=[text])[0] for text in TEXTS]
        self.assertEqual(self.vectors(inputs=TEXTS), alone)
        # Each byte is a token, and one more ends each text.
        tokens = len("".join(TEXTS).encode()) + len(TEXTS)
        self.assertEqual(self.embed(inputs=TEXTS).prompt_tokens, tokens)
        for fields in (
            {},
            {"encoding_format": "float"},
        ):  # By default it asks for base64.
            response = self.client.embeddings.create(
                model="tiny", input=TEXTS, **fields
            )
            self.assertEqual([each.index for each in response.data], [0, 1, 2])
            self.assertEqual(
                [as_floats(each.embedding) for each in response.data], alone
            )
            self.assertEqual(response.usage.total_tokens, tokens)

    def test_the_largest_batch(self):
        texts = [str(i) for i in range(2048)]
        response = self.client.embeddings.create(model="tiny", input=texts)
        self.assertEqual(
            [each.embedding for each in response.data], self.vectors(inputs=texts)
        )
        self.assertEqual([response.data[2047].embedding], self.vectors(inputs=["2047"]))
        self.assert_refused("INVALID_ARGUMENT", "2048", inputs=[*texts, "x"])

    def test_tokens_are_used_as_they_are(self):
        request = inference_pb2.TokenizeRequest(prompt=TEXTS[0] + "<end>")
        tokens = list(self.stub.Tokenize(request).token_ids)
        expected = self.vectors(inputs=TEXTS[:1])
        self.assertEqual(self.vectors(token_inputs=[{"token_ids": tokens}]), expected)
        response = self.client.embeddings.create(model="tiny", input=[tokens])
        self.assertEqual([response.data[0].embedding], expected)

    def test_langchain(self):
        # Without this setting, LangChain sends the tokens of OpenAI's tokenizer.
        embeddings = OpenAIEmbeddings(
            model="tiny",
            check_embedding_ctx_length=False,
            dimensions=8,
            **self.settings,
        )
        expected = self.vectors(inputs=TEXTS, dimensions=8)
        self.assertEqual(embeddings.embed_documents(TEXTS), expected)
        self.assertEqual(embeddings.embed_query(TEXTS[1]), expected[1])

    def test_an_adapter_has_its_own_embeddings_and_fingerprint(self):
        base, tuned = (self.embed(inputs=TEXTS, model=name) for name in ("", "tuned"))
        self.assertNotEqual(base.embeddings, tuned.embeddings)
        model = self.stub.GetModel(inference_pb2.GetModelRequest())
        self.assertEqual(model.embedding_dimensions, 32)
        self.assertEqual(base.fingerprint, model.fingerprint)
        self.assertEqual(tuned.fingerprint, model.adapters[0].fingerprint)

    def test_refusals_name_the_input(self):
        for words, fields in [
            ("inputs[1]", {"inputs": ["a", ""]}),
            ("inputs[1] has 129 tokens", {"inputs": ["a" * 127, "a" * 128]}),
            ("token_inputs[0]", {"token_inputs": [{"token_ids": [999]}]}),
            ("exactly one of", {}),
            ("from 1 to 32", {"inputs": ["a"], "dimensions": 33}),
            ("from 1 to 32", {"inputs": ["a"], "dimensions": 0}),
            ("query", {"inputs": ["a"], "prompt_name": "question"}),
        ]:
            with self.subTest(words):
                self.assert_refused("INVALID_ARGUMENT", words, **fields)
        self.assert_refused("NOT_FOUND", "other", inputs=["a"], model="other")
        with self.assertRaisesRegex(openai.BadRequestError, r"input\[1\] has 129"):
            self.client.embeddings.create(model="tiny", input=["a", "a" * 128])

    def test_it_does_not_generate(self):
        with self.assertRaisesRegex(openai.BadRequestError, "only gives embeddings"):
            self.client.completions.create(model="tiny", prompt="a")


class ChatModelTest(EmbeddingsCase):
    def test_it_says_why_it_gives_no_embeddings(self):
        self.start()
        self.assert_refused("FAILED_PRECONDITION", "modules.json", inputs=["a"])
