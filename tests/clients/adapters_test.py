"""--lora and --draft-model, through the real binary."""

import json
import urllib.error

from reprise.v1 import inference_pb2

from tests.clients.harness import BINARY, TIMEOUT, Case, Server, http_get, http_post

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 16}
ADAPTERS = ("--lora", "law=random:4", "--lora", "org/sql=random:8,verse=random:2")


class AdaptersTest(Case):
    def over_grpc(self, server, **fields):
        """The text and the fingerprint."""
        request = inference_pb2.GenerateRequest(**CHAT | fields)
        parts = list(self.connect(server.address).Generate(request, timeout=TIMEOUT))
        return "".join(part.text for part in parts), parts[-1].finish.fingerprint

    def generate(self, *flags, status=0):
        words = ("generate", "Hi", "--seed", 1, "--max-tokens", 16, *flags)
        return self.command(BINARY, *words, status=status)

    def test_both_protocols_list_and_serve_each_adapter(self):
        server = Server(self, *ADAPTERS)
        model = self.connect(server.address).GetModel(inference_pb2.GetModelRequest())
        listed = {each.name: each.fingerprint for each in [model, *model.adapters]}
        self.assertEqual(list(listed), ["tiny", "law", "org/sql", "verse"])
        url = f"http://{server.http_address}/v1/models"
        self.assertEqual(
            [m["id"] for m in json.loads(http_get(url))["data"]], [*listed]
        )
        self.assertEqual(json.loads(http_get(f"{url}/org/sql"))["parent"], "tiny")

        answers = {name: self.over_grpc(server, model=name) for name in listed}
        self.assertEqual(len({text for text, _ in answers.values()}), 4)
        for name, (text, fingerprint) in answers.items():
            self.assertEqual(fingerprint, listed[name])
            body = CHAT | {"model": name}
            chat = http_post(server.http_address, "/v1/chat/completions", body)
            self.assertEqual(
                (chat["model"], chat["system_fingerprint"]), (name, fingerprint)
            )
            self.assertEqual(chat["choices"][0]["message"]["content"], text)
        self.assertEqual(self.over_grpc(Server(self)), answers["tiny"])
        with self.assertRaises(urllib.error.HTTPError) as caught:
            http_post(
                server.http_address, "/v1/chat/completions", CHAT | {"model": "la"}
            )
        with caught.exception:
            self.assertEqual(caught.exception.code, 404)

    def test_every_api_takes_the_adapter(self):
        server = Server(self, *ADAPTERS)
        for path, body, key in [
            ("/v1/completions", {"prompt": "Hi", "seed": 1}, "choices"),
            ("/v1/messages", CHAT, "content"),
            (
                "/v1/responses",
                {"input": "Hi", "seed": 1, "max_output_tokens": 16},
                "output",
            ),
        ]:
            base, law = (
                http_post(server.http_address, path, body | {"model": name})
                for name in ("tiny", "law")
            )
            self.assertEqual(law["model"], "law")
            parts = [answer[key][0] for answer in (base, law)]
            self.assertNotEqual(
                *(part.get("content") or part["text"] for part in parts)
            )

    def test_generate_picks_an_adapter_here_or_on_a_server(self):
        server = Server(self, *ADAPTERS)
        here = ("--model", self.model, "--backend", "cpu", *ADAPTERS)
        answer = self.generate(*here, "--adapter", "law").stdout
        remote = self.generate("--target", server.address, "--adapter", "law").stdout
        self.assertEqual(remote, answer)
        self.assertNotEqual(self.generate(*here).stdout, answer)

    def test_a_draft_model_changes_no_answer(self):
        server = Server(self, "--draft-model", self.model, "--quantize", "q8_0")
        self.assertIn("drafts by a draft model", server.log())
        plain = Server(self, "--no-speculation", "--quantize", "q8_0")
        self.assertEqual(self.over_grpc(server), self.over_grpc(plain))

    def test_refusals_at_start_up(self):
        here = ("--model", self.model, "--backend", "cpu")
        for flags, status, words in [
            (("--lora", "folder"), 2, "NAME=PATH"),
            (("--lora", "a=random:1,a=random:2"), 1, "--lora a: two adapters"),
            (("--lora", "a=random:129"), 1, "--lora a: expected random:RANK"),
            (("--lora", f"a={self.model}"), 1, "adapter_config.json"),
            (
                ("--lora", "a=tests/models/adapters/qwen2_all"),
                1,
                "trained on this model",
            ),
            (("--adapter", "a"), 1, "no adapter named"),
            (
                ("--draft-model", "tests/models/embedding"),
                1,
                "--draft-model: expected a model that generates",
            ),
            (
                ("--draft-model", "random:qwen3-0.6b"),
                1,
                "--draft-model: expected the model's vocabulary",
            ),
        ]:
            with self.subTest(flags):
                self.assertIn(words, self.generate(*here, *flags, status=status).stderr)
        ports = [f"--{x}listen=127.0.0.1:0" for x in ("", "http-", "metrics-")]
        result = self.command(
            BINARY, "serve", *here, *ports, "--lora", "tiny=random:1", status=2
        )
        self.assertIn("the model itself has this name", result.stderr)
