"""Real replicas behind a real HAProxy, with deploy/haproxy and with the chart's configuration."""

import collections
import concurrent.futures
import contextlib
import itertools
import json
import socket
import socketserver
import struct
import threading
import urllib.error

import grpc
from reprise.v1 import inference_pb2

from tests.clients.harness import (
    BINARY,
    ROOT,
    TIMEOUT,
    Case,
    Daemon,
    Server,
    eventually,
    free_port,
    http_get,
    http_post,
    open_post,
    replace_all,
)
from tests.deploy.chart import render

SEEDED = inference_pb2.GenerateRequest(
    prompt="Name a river, and tell of the towns along it.",
    temperature=1,
    seed=7,
    max_tokens=64,
    ignore_eos=True,
    logprobs=2,
)
# The answer overflows every buffer on the way, so the call stays open until its client reads.
LONG = inference_pb2.GenerateRequest(
    prompt="Once", max_tokens=6000, ignore_eos=True, logprobs=20
)


def answer(stub, metadata=()):
    """The seeded request's tokens and their log-probabilities, bit for bit."""
    responses = stub.Generate(SEEDED, metadata=metadata, timeout=TIMEOUT)
    return [token.SerializeToString() for r in responses for token in r.logprobs]


def stream_over_http(address, request, headers=()):
    """Starts the request as a streamed completion, and returns an iterator over its scores."""
    names = ("prompt", "seed", "max_tokens", "ignore_eos", "logprobs")
    body = {name: getattr(request, name) for name in names} | {"stream": True}
    response = open_post(address, "/v1/completions", body, headers)

    def scores():
        with response:
            for line in response:
                if line.startswith(b"data: {"):
                    yield from json.loads(line[6:])["choices"][0]["logprobs"][
                        "token_logprobs"
                    ]

    return scores()


def conversation(number):
    return [("x-conversation-id", f"conversation-{number}")]


class ProxyCase(Case):
    def start_replica(self, name, **where):
        flags = ("--served-model-name", name, "--drain-delay", 5)
        waits = ("--drain-timeout", 600, "--slow-reader-timeout", 600)
        return Server(self, *flags, *waits, **where)

    def start_proxy(self, balancing, replicas):
        self.save("haproxy/balancing.cfg", balancing)
        self.save("haproxy/replicas.cfg", replicas)
        self.proxy = Daemon(self, "haproxy", "-db", "-f", self.folder / "haproxy")
        host, port = self.address.split(":")
        self.proxy.await_true(
            lambda: socket.create_connection((host, int(port))).close() is None,
            "it listens",
        )
        self.stub = self.connect(self.address)

    def ask_name(self, metadata=()):
        return self.stub.GetModel(
            inference_pb2.GetModelRequest(), metadata=metadata, timeout=TIMEOUT
        ).name

    def routing(self):
        """The name of the replica that serves each of 60 conversations."""
        return [self.ask_name(conversation(number)) for number in range(60)]

    def http_routing(self):
        body = {"prompt": "a", "max_tokens": 1}
        return [
            http_post(self.http_address, "/v1/completions", body, conversation(number))[
                "model"
            ]
            for number in range(60)
        ]

    @contextlib.contextmanager
    def load(self, expected):
        """Runs six clients, half with a conversation id, over both protocols. None may fail."""
        scores = [inference_pb2.TokenLogprob.FromString(x).logprob for x in expected]
        stop = threading.Event()

        def client(number):
            count = 0
            while not stop.wait(0.05):
                metadata = conversation(count) if number % 2 else ()
                self.assertEqual(answer(self.stub, metadata), expected)
                self.assertEqual(
                    list(stream_over_http(self.http_address, SEEDED, metadata)), scores
                )
                count += 1
            return count

        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            clients = [pool.submit(client, number) for number in range(6)]
            try:
                yield
            finally:
                stop.set()
        counts = [client.result() for client in clients]
        self.assertGreater(min(counts), 0)
        print(f"{sum(counts)} requests of each protocol, and none failed")

    def hold_stream(self, metadata=()):
        """Starts LONG, on its own connection: HAProxy 2.6 may stall other calls on that one."""
        stream = self.connect(self.address).Generate(LONG, metadata=metadata)
        return itertools.chain([next(stream)], stream)

    def stop_during_a_stream(self, replica, name, meanwhile=lambda: None):
        stream = self.hold_stream(conversation(self.routing().index(name)))
        headers = conversation(self.http_routing().index(name))
        scores = stream_over_http(self.http_address, LONG, headers)
        replica.process.terminate()
        meanwhile()
        replica.await_log("refusing new requests")
        self.assertNotIn(name, self.routing())
        self.assertNotIn(name, self.http_routing())
        self.assertIsNone(replica.process.poll(), "the stream should hold the drain up")
        count = sum(len(response.token_ids) for response in stream)
        self.assertEqual(count, LONG.max_tokens)
        self.assertEqual(len(list(scores)), LONG.max_tokens)
        self.assertEqual(replica.process.wait(), 0)


class ThreeReplicasTest(ProxyCase):
    def start(self, stand_in=None):
        """Starts three replicas and the proxy. If given, the address `stand_in` gets the calls."""
        self.address = f"127.0.0.1:{free_port()}"
        self.replicas = {f"r{i}": self.start_replica(f"r{i}") for i in (1, 2, 3)}
        self.http_address = f"127.0.0.1:{free_port()}"
        places = {"127.0.0.1:50051": self.address, "127.0.0.1:8000": self.http_address}
        for i, replica in enumerate(self.replicas.values(), 1):
            places[f"127.0.0.1:5006{i}"] = stand_in or replica.address
            places[f"127.0.0.1:800{i}"] = replica.http_address
            places[f"port 947{i}"] = f"port {replica.ports[1]}"
        folder = ROOT / "deploy/haproxy"
        self.start_proxy(
            (folder / "balancing.cfg").read_text(),
            replace_all((folder / "replicas.cfg").read_text(), places),
        )

    def test_the_files_are_valid_with_no_warning(self):
        self.command("haproxy", "-c", "-dW", "-f", "deploy/haproxy")

    def test_a_rolling_restart_fails_no_request_and_changes_no_answer(self):
        self.start()
        expected = answer(self.connect(self.replicas["r1"].address))
        self.assertEqual(len(expected), SEEDED.max_tokens)
        routing = self.routing()
        with self.load(expected):
            for name, old in self.replicas.items():
                self.assertEqual(answer(self.connect(old.address)), expected)
                self.stop_during_a_stream(old, name)
                moved = {was for was, now in zip(routing, self.routing()) if was != now}
                self.assertEqual(moved, {name})
                new = self.start_replica(name, ports=old.ports)
                for ask in (self.routing, self.http_routing):
                    new.await_true(
                        lambda name=name, ask=ask: name in ask(), "it has traffic"
                    )
                self.assertEqual(answer(self.connect(new.address)), expected)
        self.assertEqual(self.routing(), routing)

    def test_calls_on_one_connection_go_to_the_least_busy_replica(self):
        self.start()
        self.assertEqual({self.ask_name() for _ in range(9)}, set(self.replicas))
        self.held = [self.hold_stream() for _ in range(2)]
        names = collections.Counter(self.ask_name() for _ in range(30))
        ((idle, count),) = names.most_common(1)
        self.assertGreater(count, 12)  # Round robin would give each 10.
        self.assertEqual(self.replicas[idle].metric("steps_total"), 0)

    def test_a_cancel_reaches_a_request_that_has_sent_nothing(self):
        started, ended = threading.Event(), threading.Event()

        def stay_silent(number, context):
            context.add_callback(ended.set)
            started.set()
            ended.wait()
            yield from ()

        self.start(self.serve_scripted(stay_silent))
        stream = self.stub.Generate(SEEDED)
        eventually(started.is_set, "the call arrives")
        stream.cancel()
        eventually(ended.is_set, "the cancel arrives")

    def test_refusals_have_their_status_and_reason(self):
        def refusal():
            with self.assertRaises(grpc.RpcError) as caught:
                list(self.stub.Generate(inference_pb2.GenerateRequest()))
            trailers = dict(caught.exception.trailing_metadata())
            return caught.exception.code().name, trailers.get("reprise-reason")

        self.start()
        self.assertEqual(refusal(), ("INVALID_ARGUMENT", "BAD_REQUEST"))
        for replica in self.replicas.values():
            replica.process.kill()
            replica.process.wait()
        self.assertEqual(refusal(), ("UNAVAILABLE", "NOT_READY"))
        with self.assertRaises(urllib.error.HTTPError) as caught:
            self.http_routing()
        self.assertEqual(
            (caught.exception.code, json.load(caught.exception)["error"]["code"]),
            (503, "not_ready"),
        )


class NameServer(socketserver.UDPServer):
    """Answers for one name, as a cluster's DNS does for a headless Service."""

    def __init__(self, name, hosts):
        self.name = (
            b"".join(bytes([len(x)]) + x.encode() for x in name.split(".")) + b"\0"
        )
        self.hosts = hosts
        super().__init__(("127.0.0.1", 0), None)

    def finish_request(self, request, client_address):
        query, connection = request
        question = query[12 : query.index(b"\0", 12) + 5]
        hosts = (
            list(self.hosts) if question == self.name + b"\0\1\0\1" else []
        )  # A, IN.
        reply = query[:2] + struct.pack(">5H", 0x8180, 1, len(hosts), 0, 0) + question
        for host in hosts:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(host)
        connection.sendto(reply, client_address)


class ChartProxyTest(ProxyCase):
    def start(self, *settings, **places):
        """Replicas stand for pods: each has an address of its own, and the same ports."""
        self.ports = (free_port(), free_port(), free_port())
        self.http_address = f"127.0.0.1:{free_port()}"
        self.address = f"127.0.0.1:{free_port()}"
        self.hosts = ["127.0.0.2", "127.0.0.3"]
        self.replicas = [self.start_pod(host) for host in self.hosts]
        name = "llm-replicas.models.svc.cluster.local"
        dns = self.enterContext(NameServer(name, self.hosts))
        threading.Thread(target=dns.serve_forever).start()
        self.addCleanup(dns.shutdown)

        files = render(self, *settings)["ConfigMap/llm-proxy"]["data"]
        readiness = f"127.0.0.1:{free_port()}"
        places |= {
            "parse-resolv-conf": f"nameserver test 127.0.0.1:{dns.server_address[1]}",
            "bind :50051": f"bind {self.address}",
            "bind :8000": f"bind {self.http_address}",
            ":8000 check": f":{self.ports[2]} check",
            "bind :8404": f"bind {readiness}",
            ":50051 check port 9464": ":{} check port {}".format(*self.ports),
        }
        self.start_proxy(
            files["balancing.cfg"], replace_all(files["replicas.cfg"], places)
        )
        self.proxy.await_true(
            lambda: http_get(f"http://{readiness}/ready"), "it is ready"
        )

    def start_pod(self, host):
        return self.start_replica(host, host=host, ports=self.ports)

    def await_routing(self):
        def settled():
            with contextlib.suppress(grpc.RpcError, urllib.error.HTTPError):
                return (
                    set(self.routing()) == set(self.http_routing()) == set(self.hosts)
                )

        eventually(settled, "the proxy has every replica")

    def test_a_rollout_fails_no_request(self):
        self.start()
        self.await_routing()
        with self.load(answer(self.stub)):
            new = self.start_pod("127.0.0.4")
            self.hosts.append(new.host)
            self.await_routing()
            old = self.replicas[0]
            # Kubernetes takes a pod out of DNS as it sends SIGTERM.
            self.stop_during_a_stream(
                old, old.host, lambda: self.hosts.remove(old.host)
            )
        self.assertGreater(new.calls("OK"), 0)

    def test_tls_ends_at_the_proxy(self):
        certificate, _ = self.make_certificate()
        self.start("proxy.tlsSecret=tls", **{"/etc/tls/server.pem": certificate})
        self.command(
            BINARY, "health", "--target", self.address, "--tls-ca", certificate
        )
