"""Runs the real binary and other programs on loopback. Each is stopped when its test ends."""

import array
import concurrent.futures
import itertools
import json
import os
import random
import shutil
import socket
import struct
import subprocess
import tempfile
import time
import unittest
import urllib.request
from pathlib import Path

import grpc
from reprise.v1 import inference_pb2, inference_pb2_grpc

ROOT = Path(__file__).parents[2]
BINARY = ROOT / (os.environ.get("REPRISE_BINARY") or "build/bin/reprise")
TIMEOUT = 120  # Seconds. It only ends a test that would otherwise hang.
CONTEXT = 8192
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# These ports are below the ephemeral range, so one stays free while its server restarts.
_PORTS = iter(random.sample(range(20000, 32000), 1000))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise OSError("no port is free")


def eventually(condition, what):
    """Polls until `condition` returns a true value, and returns that value."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.05)
    return result


def http_get(url):
    with HTTP.open(url, timeout=TIMEOUT) as response:
        return response.read().decode()


def http_post(address, path, body, headers=()):
    """Sends JSON, and returns the JSON of the response."""
    with open_post(address, path, body, headers) as response:
        return json.load(response)


def open_post(address, path, body, headers=()):
    headers = {"Content-Type": "application/json"} | dict(headers)
    request = urllib.request.Request(
        f"http://{address}{path}", json.dumps(body).encode(), headers
    )
    return HTTP.open(request, timeout=TIMEOUT)


def replace_all(text, replacements):
    for old, new in replacements.items():
        assert old in text, f"{old} is no longer there"
        text = text.replace(old, str(new))
    return text


def save_tiny_model(folder):
    """A Qwen3 of one layer, with seeded random weights."""
    hidden, vocabulary, layer = 32, 832, "model.layers.0."
    shapes = {"model.embed_tokens": [vocabulary, hidden], "model.norm": [hidden]}
    shapes |= {f"{layer}self_attn.{name}_proj": [hidden, hidden] for name in "qkvo"}
    shapes |= {f"{layer}mlp.{x}_proj": [hidden, hidden] for x in ("gate", "up", "down")}
    shapes |= {f"{layer}self_attn.{name}_norm": [hidden] for name in "qk"}
    shapes |= {f"{layer}{x}_layernorm": [hidden] for x in ("input", "post_attention")}
    draw, values, header = random.Random(1), array.array("f"), {}
    for name, shape in shapes.items():
        start = len(values)
        if len(shape) == 1:
            values.extend([1] * hidden)
        else:
            values.extend(draw.gauss(0, 0.2) for _ in range(shape[0] * hidden))
        header[f"{name}.weight"] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [4 * start, 4 * len(values)],
        }
    shutil.copytree(ROOT / "tests/tokenizer/data/qwen_style", folder)
    index = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(
        struct.pack("<Q", len(index)) + index + values.tobytes()
    )
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000,
        "tie_word_embeddings": True,
        "num_hidden_layers": 1,
        "hidden_size": hidden,
        "intermediate_size": hidden,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": hidden,
        "vocab_size": vocabulary,
        "max_position_embeddings": CONTEXT,
    }
    (folder / "config.json").write_text(json.dumps(config))


class Case(unittest.TestCase):
    """Each test gets a temporary folder that holds a tiny model."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.model = self.folder / "tiny"
        save_tiny_model(self.model)

    def environment(self, variables):
        """Programs get an empty home, and none of the user's settings."""
        kept = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
        return kept | {"HOME": str(self.folder), "HF_HUB_OFFLINE": "1"} | variables

    def save(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def command(self, *words, status=0, stdin="", **variables):
        """Runs a command to its end, and checks that it exits with `status`."""
        result = subprocess.run(
            [str(word) for word in words],
            input=stdin,
            env=self.environment(variables),
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def make_certificate(self):
        """Returns the files of a self-signed certificate for 127.0.0.1 and of its key."""
        certificate, key = self.folder / "server.pem", self.folder / "server.pem.key"
        self.command(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=test"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *(
                "-addext",
                "subjectAltName=IP:127.0.0.1",
                "-out",
                certificate,
                "-keyout",
                key,
            ),
        )
        return certificate, key

    def serve_scripted(self, answer):
        """Starts a fake server, and returns its address.

        `answer(call_number, context)` is a generator of each Generate call's responses.
        """
        numbers = itertools.count()

        class Service(inference_pb2_grpc.InferenceServiceServicer):
            def GetModel(self, request, context):
                return inference_pb2.GetModelResponse(context_length=999, vocab_size=9)

            def Generate(self, request, context):
                return answer(next(numbers), context)

        server = grpc.server(concurrent.futures.ThreadPoolExecutor(64))
        inference_pb2_grpc.add_InferenceServiceServicer_to_server(Service(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.addCleanup(server.stop, 0)
        return f"127.0.0.1:{port}"

    def connect(self, address):
        """A stub with no retries, so that a test sees every failure, and a small window."""
        names = ("enable_http_proxy", "enable_retries", "http2.bdp_probe")
        options = [(f"grpc.{name}", 0) for name in names]
        options.append(("grpc.use_local_subchannel_pool", 1))
        channel = self.enterContext(grpc.insecure_channel(address, options))
        return inference_pb2_grpc.InferenceServiceStub(channel)


class Daemon:
    """A background process, which is killed when its test ends."""

    def __init__(self, case, *words, **variables):
        descriptor, self.log_path = tempfile.mkstemp(dir=case.folder)
        self.process = subprocess.Popen(
            [str(word) for word in words],
            env=case.environment(variables),
            cwd=case.folder,
            stdout=descriptor,
            stderr=descriptor,
        )
        os.close(descriptor)
        case.addCleanup(self.process.wait)
        case.addCleanup(self.process.kill)

    def log(self):
        return Path(self.log_path).read_text()

    def await_true(self, condition, what):
        """Like `eventually`, but retries after an OSError, and fails if the daemon exits."""

        def attempt():
            exited = self.process.poll() is not None
            try:
                result = condition()
            except OSError:
                result = None
            assert result or not exited, f"it has exited:\n{self.log()}"
            return result

        return eventually(attempt, what)

    def await_log(self, part, times=1):
        self.await_true(lambda: self.log().count(part) >= times, f"the log has {part}")


class Server(Daemon):
    """`reprise serve` with the tiny model, once it is ready."""

    def __init__(self, case, *flags, host="127.0.0.1", ports=None, **variables):
        self.host, self.ports = host, ports or (free_port(), free_port(), free_port())
        self.address, self.metrics_address, self.http_address = (
            f"{host}:{port}" for port in self.ports
        )
        super().__init__(
            *(case, BINARY, "serve", "--model", case.model, "--backend", "cpu"),
            *("--threads", 1, "--kv-cache-tokens", 4 * CONTEXT, *flags),
            *("--listen", self.address, "--metrics-listen", self.metrics_address),
            *("--http-listen", self.http_address),
            **variables,
        )
        self.await_log("serving ")

    def scrape(self):
        return http_get(f"http://{self.metrics_address}/metrics")

    def metric(self, name):
        samples = (line.rsplit(" ", 1) for line in self.scrape().splitlines())
        return float(dict(samples)[f"reprise_{name}"])

    def calls(self, code):
        return self.metric(f'requests_total{{code="{code}"}}')

    def await_calls(self, code, count):
        """A call is counted a moment after its client has seen it end."""
        self.await_true(lambda: self.calls(code) == count, f"{count} calls are {code}")
