"""The HTTP port of the real binary: its flags, TLS, and the metrics that both protocols share."""

import json
import signal
import socket
import ssl
import urllib.error
import urllib.request

from reprise.v1 import inference_pb2

from tests.clients.harness import (
    BINARY,
    TIMEOUT,
    Case,
    Daemon,
    Server,
    free_port,
    http_post,
)


def get_over_tls(server, authority, identity=None):
    context = ssl.create_default_context(cafile=authority)
    if identity:
        context.load_cert_chain(*identity)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(
        f"https://{server.http_address}/v1/models", timeout=TIMEOUT
    ) as response:
        return json.load(response)["data"][0]["id"]


class ServeHttpTest(Case):
    def serve_command(self, *flags):
        return (
            BINARY,
            "serve",
            self.model,
            "--backend",
            "cpu",
            "--kv-cache-tokens",
            256,
            "--listen",
            "127.0.0.1:0",
            *flags,
        )

    def test_a_taken_port_is_an_error_only_if_it_was_asked_for(self):
        taken = self.enterContext(socket.create_server(("127.0.0.1", free_port())))
        address = "{}:{}".format(*taken.getsockname())
        result = self.command(
            *self.serve_command(
                "--metrics-listen", "127.0.0.1:0", "--http-listen", address
            ),
            status=1,
        )
        self.assertIn("--http-listen", result.stderr)
        # Of two servers with the default port, at least one finds it taken.
        servers = []
        for _ in range(2):
            servers.append(
                Daemon(self, *self.serve_command("--metrics-listen", "127.0.0.1:0"))
            )
            servers[-1].await_log("serving ")
        self.assertIn(
            "going on without HTTP: cannot listen on 127.0.0.1:8000", servers[1].log()
        )
        off = Daemon(
            self,
            *self.serve_command("--metrics-listen", "127.0.0.1:0"),
            REPRISE_HTTP_LISTEN="off",
        )
        off.await_log("serving ")
        self.assertNotIn("HTTP", off.log())

    def test_tls_is_mutual_if_asked_and_reloads(self):
        old = [
            path.rename(path.with_suffix(f".old{i}"))
            for i, path in enumerate(self.make_certificate())
        ]
        certificate, key = self.make_certificate()
        server = Server(
            self, "--tls-cert", certificate, "--tls-key", key, "--tls-client-ca", old[0]
        )
        self.assertEqual(get_over_tls(server, certificate, old), "tiny")
        for identity in (None, (certificate, key)):
            with self.assertRaises(OSError):
                get_over_tls(server, certificate, identity)
        with self.assertRaises(OSError):
            http_post(server.http_address, "/tokenize", {"prompt": "a"})

        self.make_certificate()  # Overwrites both files.
        with self.assertRaisesRegex(urllib.error.URLError, "CERTIFICATE_VERIFY_FAILED"):
            get_over_tls(server, certificate, old)
        server.process.send_signal(signal.SIGHUP)
        server.await_log("reloaded")
        self.assertEqual(get_over_tls(server, certificate, old), "tiny")

    def test_metrics_count_both_protocols_and_the_process(self):
        server = Server(self)
        fields = {"max_tokens": 7, "ignore_eos": True}
        http_post(
            server.http_address,
            "/v1/completions",
            {"prompt": [1] * 30, "n": 2} | fields,
        )
        list(
            self.connect(server.address).Generate(
                inference_pb2.GenerateRequest(prompt_token_ids=[1] * 4, **fields)
            )
        )
        server.await_calls("OK", 2)
        self.assertEqual(server.metric("request_generation_tokens_sum"), 21)
        self.assertEqual(server.metric("request_prompt_tokens_sum"), 64)
        self.assertEqual(server.metric('request_prompt_tokens_bucket{le="5"}'), 1)
        self.assertRegex(
            server.log(),
            r'/v1/completions request_id=.* code="OK" output_tokens=14 .* answers=2 ',
        )
        samples = dict(line.rsplit(" ", 1) for line in server.scrape().splitlines())
        with open(f"/proc/{server.process.pid}/status") as status:
            kibibytes = next(
                int(line.split()[1]) for line in status if line.startswith("VmRSS")
            )
        self.assertAlmostEqual(
            float(samples["process_resident_memory_bytes"]) / 1024 / kibibytes,
            1,
            delta=0.1,
        )
        self.assertGreater(float(samples["process_cpu_seconds_total"]), 0)

    def test_a_flag_of_vllm_or_a_typo_gets_advice(self):
        for flags, advice in [
            ("--max-model-len 9", "use --max-context"),
            ("--max_num_seqs=9", "use --max-sequences"),
            ("--port 9", "use --http-listen"),
            ("--enable-auto-tool-choice", "leave it out"),
            ("--max-contxt 9", "the nearest is --max-context"),
            ("--allow-origin app.example", "https://app.example"),
        ]:
            self.assertIn(
                advice,
                self.command(
                    BINARY, "serve", self.model, *flags.split(), status=2
                ).stderr,
            )

    def test_generate_reads_standard_input_and_takes_a_system_message(self):
        server = Server(self)
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Name\na river.\n"},
        ]
        expected = http_post(
            server.http_address,
            "/v1/chat/completions",
            {"messages": messages, "seed": 1, "max_tokens": 9},
        )
        flags = (
            "--system",
            "Be brief.",
            "--seed",
            1,
            "--max-tokens",
            9,
            "--target",
            server.address,
        )
        result = self.command(
            BINARY, "generate", "-", *flags, stdin="\ufeffName\na river.\n"
        )
        self.assertEqual(
            result.stdout.splitlines(),
            expected["choices"][0]["message"]["content"].splitlines(),
        )
        self.assertIn(
            "not empty", self.command(BINARY, "generate", "-", *flags, status=2).stderr
        )
