"""`reprise bench --target`, against a real server and against one whose answers are scripted.

A busy machine can only make events later, so times are checked only against lower bounds.
"""

import http.server
import json
import threading
import time

import grpc
from reprise.v1 import inference_pb2

from tests.clients.harness import BINARY, TIMEOUT, Case, Server


def tokens(count, last=False):
    finish = {"reason": "FINISH_REASON_MAX_TOKENS"} if last else None
    return inference_pb2.GenerateResponse(token_ids=[1] * count, finish=finish)


class BenchCase(Case):
    def run_bench(self, target, flags, status=0):
        words = (BINARY, "bench", "--target", target, *flags.split())
        return self.command(*words, status=status)

    def bench(self, target, flags, status=0):
        lines = self.run_bench(target, f"--json {flags}", status).stdout.splitlines()
        return [json.loads(line) for line in lines]


class RealServerTest(BenchCase):
    def serve_with_tls_and_keys(self):
        certificate, key = self.make_certificate()
        keys = self.save("keys", "secret\n")
        server = Server(
            self, "--tls-cert", certificate, "--tls-key", key, "--api-key-file", keys
        )
        return server, certificate, keys

    def test_counts_what_the_server_counts(self):
        server = Server(self)
        flags = "--prompt-tokens 40 --output-tokens 1,20 --concurrency 1,3 --requests 7"
        first, second = self.bench(server.address, flags)
        self.assertEqual((first["model"], first["backend"]), ("tiny", "cpu"))
        self.assertEqual((first["concurrency"], second["concurrency"]), (1, 3))
        self.assertEqual((second["completed"], second["errors"]), (7, {}))
        self.assertIsNone(first["token_gap_ms"])
        for name, count in [
            ("output_tokens", 20),
            ("prompt_tokens", 40),
            ("requests", 1),
        ]:
            total = second[f"{name}_per_second"] * second["seconds"]
            self.assertAlmostEqual(total, 7 * count)
        self.bench(server.address, flags)
        server.await_calls("OK", 28)
        self.assertEqual(server.metric("generation_tokens_total"), 2 * 7 * (1 + 20))
        self.assertEqual(server.metric("prompt_tokens_total"), 28 * 40)
        self.assertEqual(server.metric("prefix_cache_hit_tokens_total"), 0)

    def test_a_url_gives_the_same_counts(self):
        server, certificate, keys = self.serve_with_tls_and_keys()
        url = f"https://{server.http_address}"
        flags = f"--prompt-tokens 40 --output-tokens 20 --concurrency 3 --requests 7 --tls-ca {certificate}"
        self.assertIn("--api-key-file", self.run_bench(url, flags, 1).stderr)
        for base in (url, f"{url}/v1/"):
            (result,) = self.bench(base, f"{flags} --api-key-file {keys}")
            self.assertEqual(
                (result["model"], result["completed"], result["errors"]),
                ("tiny", 7, {}),
            )
            self.assertAlmostEqual(
                result["output_tokens_per_second"] * result["seconds"], 140
            )
        self.assertEqual(server.metric("generation_tokens_total"), 280)
        self.assertEqual(server.metric("prefix_cache_hit_tokens_total"), 0)

    def test_one_stream_at_a_time_gets_the_schema(self):
        server = Server(self)
        schema = self.save("schema.json", '{"type": "no such type"}')
        flags = f"--json-schema {schema} --requests 3"
        # Each request that has this schema is refused, which counts them.
        together, in_turn = self.bench(server.address, f"{flags} --concurrency 3,1", 1)
        self.assertEqual((together["failed"], in_turn["failed"]), (1, 3))
        schema.write_text('{"type": "string", "minLength": 999}')
        (result,) = self.bench(server.address, flags)
        self.assertEqual(result["completed"], 3)
        result = self.run_bench(f"http://{server.http_address}", flags, 2)
        self.assertIn("--json-schema", result.stderr)

    def test_prints_a_table_after_its_duration(self):
        table = self.run_bench(Server(self).address, "--duration 0.2").stdout
        self.assertRegex(
            table, r"mean +p50 +p90 +p99 +max\n +first token( +[\d.]+){5}\n"
        )
        self.assertRegex(table, r"\d+ completed and 0 failed in")

    def test_a_rate_is_met_and_taken_over_the_whole_duration(self):
        slow, fast = self.bench(Server(self).address, "--rate 0.001,40 --duration 1")
        self.assertEqual((slow["completed"], fast["completed"]), (1, 40))
        self.assertLessEqual(slow["requests_per_second"], 1)

    def test_takes_tls_and_keys(self):
        server, certificate, keys = self.serve_with_tls_and_keys()
        flags = f"--requests 2 --tls-ca {certificate}"
        (result,) = self.bench(server.address, f"{flags} --api-key-file {keys}")
        self.assertEqual(result["completed"], 2)
        self.assertIn("--api-key-file", self.run_bench(server.address, flags, 1).stderr)
        self.assertIn("--tls", self.run_bench(server.address, "", 1).stderr)

    def test_refuses_what_cannot_run(self):
        server = Server(self, "--max-context", 100)
        for flags, status, cause in [
            (
                "--prompt-tokens 8,37",
                1,
                "101 tokens, but the server's context holds 100",
            ),
            ("--rate 2 --concurrency 2", 2, "excludes"),
            ("--requests 2 --duration 2", 2, "excludes"),
            ("--threads 2", 2, "excludes"),
            ("--rate 0", 2, "--rate: expected"),
            ("--rate nan", 2, "--rate: expected"),
            ("--duration 0", 2, "--duration: expected"),
            ("--concurrency 10001", 2, "10000"),
            ("--rate 1,2 --prompt-tokens 1,2,3", 2, "lengths 3, 1, 2"),
        ]:
            with self.subTest(flags):
                result = self.run_bench(server.address, flags, status)
                self.assertIn(cause, result.stderr)
                self.assertEqual(result.stdout, "")
        self.assertEqual(server.metric("steps_total"), 0)
        result = self.command(BINARY, "bench", "--rate", 1, status=2)
        self.assertIn("requires --target", result.stderr)


class PlainCompletions(http.server.BaseHTTPRequestHandler):
    """Another server: it gives no sizes, and counts tokens only at the end of a stream."""

    def respond(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.respond(200, json.dumps({"data": [{"id": "other"}]}))

    def do_POST(self):
        seed = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["seed"]
        chunks = [{"choices": [{"text": text}]} for text in ("", "a", "b")]
        if seed == 2:
            chunks.append({"error": {"message": "gone"}})
        if seed > 3:
            chunks.append({"choices": [{"text": "", "finish_reason": "length"}]})
            chunks.append({"choices": [], "usage": {"completion_tokens": 5}})
        self.respond(
            429 if seed == 1 else 200,
            "".join(f"data: {json.dumps(x)}\r\n\r\n" for x in chunks),
        )

    def log_message(self, *_):
        pass


class ScriptedServerTest(BenchCase):
    def test_times_another_server_by_its_url(self):
        server = self.enterContext(
            http.server.HTTPServer(("127.0.0.1", 0), PlainCompletions)
        )
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.shutdown)
        (result,) = self.bench(
            f"http://127.0.0.1:{server.server_port}", "--requests 5", status=1
        )
        self.assertEqual(
            result["errors"], {"HTTP_429": 1, "STREAM_ERROR": 1, "NO_FINISH": 1}
        )
        self.assertEqual(
            (result["model"], result["completed"], result["tokens_per_message"]),
            ("other", 2, 2.5),
        )

    def test_tokens_that_share_a_message_come_at_once(self):
        def answer(number, context):
            yield tokens(0)
            time.sleep(0.1)
            yield tokens(1)
            time.sleep(0.1)
            yield tokens(10)
            yield tokens(0, last=True)

        (result,) = self.bench(self.serve_scripted(answer), "--requests 1")
        self.assertEqual(result["tokens_per_message"], 5.5)
        self.assertGreaterEqual(result["time_to_first_token_ms"]["p50"], 100)
        self.assertGreaterEqual(result["total_ms"]["p50"], 200)
        # Of the ten gaps, one is the whole wait and nine are zero.
        gaps = result["token_gap_ms"]
        self.assertEqual((gaps["p50"], gaps["p90"], gaps["p99"]), (0, 0, gaps["max"]))
        self.assertGreater(gaps["max"], 0)
        self.assertAlmostEqual(gaps["mean"], gaps["max"] / 10)
        self.assertAlmostEqual(result["time_per_token_ms"]["p50"], gaps["max"] / 10)

    def test_concurrency_is_reached_and_not_exceeded(self):
        barrier, open_calls, seen = threading.Barrier(3), set(), []

        def answer(number, context):
            open_calls.add(number)
            seen.append(len(open_calls))
            barrier.wait(TIMEOUT)
            open_calls.remove(number)
            yield tokens(1, last=True)

        self.bench(self.serve_scripted(answer), "--concurrency 3 --requests 12")
        self.assertEqual((len(seen), max(seen)), (12, 3))

    def test_arrivals_do_not_wait_for_answers(self):
        barrier, peers = threading.Barrier(50), set()

        def answer(number, context):
            peers.add(context.peer())
            barrier.wait(TIMEOUT)
            yield tokens(1, last=True)

        flags = "--rate 100 --requests 50 --connections 3"
        (result,) = self.bench(self.serve_scripted(answer), flags)
        self.assertEqual(
            (result["rate"], result["completed"], len(peers)), (100, 50, 3)
        )
        # The first waits for the last, which is due near the end of 0.5 s.
        self.assertGreater(result["time_to_first_token_ms"]["max"], 300)

    def test_failures_are_counted_by_reason_and_not_timed(self):
        def answer(number, context):
            if number in (0, 1):
                context.set_trailing_metadata([("reprise-reason", "QUEUE_FULL")])
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "no room")
            yield tokens(50)
            if number == 2:
                context.abort(grpc.StatusCode.UNAVAILABLE, "gone")
            if number != 3:
                yield tokens(2, last=True)

        (result,) = self.bench(self.serve_scripted(answer), "--requests 6", status=1)
        errors = {"QUEUE_FULL": 2, "UNAVAILABLE": 1, "NO_FINISH": 1}
        self.assertEqual((result["completed"], result["errors"]), (2, errors))
        self.assertAlmostEqual(
            result["output_tokens_per_second"] * result["seconds"], 104
        )

    def test_a_call_to_a_silent_server_times_out(self):
        def answer(number, context):
            while context.is_active():
                time.sleep(0.01)
            yield tokens(0)

        # The timeout also applies to GetModel, which may need longer on a busy machine.
        address = self.serve_scripted(answer)
        for timeout in (1, 10):
            flags = f"--requests 1 --connections 1 --timeout {timeout}"
            result = self.run_bench(address, flags, 1)
            if result.stdout:
                break
        self.assertIn("DEADLINE_EXCEEDED 1", result.stdout)
