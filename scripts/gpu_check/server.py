"""A `reprise serve` on loopback, with a client for its HTTP API and its metrics."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

from gpu_check.context import Context, is_not_debug
from gpu_check.report import Failure

Json = dict[str, Any]
ADDRESSES = r"listening on (\S+), with HTTP at http://(\S+)/ and metrics at http://(\S+)/metrics"


def read_response(connection: HTTPConnection) -> str:
    with closing(connection):
        response = connection.getresponse()
        text = response.read().decode()
    if response.status != 200:
        raise Failure(f"the server answered {response.status}: {text[:300]}")
    return text


def get(address: str, path: str) -> str:
    connection = HTTPConnection(address)
    connection.request("GET", path)
    return read_response(connection)


def is_about_the_server(line: str) -> bool:
    """Leaves out the line for each call that ended well or was cancelled."""
    return is_not_debug(line) and not re.search(r' code="(OK|CANCELLED)"', line)


class Server:
    def __init__(self, context: Context, label: str) -> None:
        """Returns once the server is ready."""
        self._context = context
        command = context.reprise("serve", *context.model_flags(label))
        for flag in ("--listen", "--http-listen", "--metrics-listen"):
            command += [flag, "127.0.0.1:0"]
        self._process = context.start(command, context.cache(), is_about_the_server)
        self.grpc, self._http, self._metrics = self._await_log(ADDRESSES).groups()
        self._await_log(r"info: serving ")
        seconds = time.monotonic() - self._process.start_time
        context.run([context.program("reprise"), "health", "--target", self.grpc])
        context.figures.seconds_to_ready = seconds
        context.report.write(f"ready after {seconds:.1f} s")

    def _await_log(self, pattern: str) -> re.Match[str]:
        def find() -> re.Match[str] | None:
            return re.search(pattern, "\n".join(self._process.lines))

        self._context.wait_until(lambda: self._process.poll() is not None or find())
        if found := find():
            return found
        raise Failure(
            f"the server ended with status {self._process.poll()} before it was ready"
        )

    def context_length(self) -> int:
        return int(
            json.loads(get(self._http, "/v1/models"))["data"][0]["max_model_len"]
        )

    def metrics(self) -> Mapping[str, float]:
        """Each metric's sum over its labels, by its name without the prefix."""
        sums: dict[str, float] = {}
        page = get(self._metrics, "/metrics")
        for name, value in re.findall(r"^reprise_(\w+).* (\S+)$", page, re.MULTILINE):
            sums[name] = sums.get(name, 0) + float(value)
        return sums

    def send(self, request: Json) -> HTTPConnection:
        """Starts a request to /v1/completions. Closing the connection cancels it."""
        connection = HTTPConnection(self._http)
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", json.dumps(request), headers)
        return connection

    def complete(self, requests: Sequence[Json]) -> list[Json]:
        """Sends the requests at once, and returns the first choice of each."""
        connections = [self.send(request) for request in requests]
        return [json.loads(read_response(c))["choices"][0] for c in connections]

    def load_command(self, prompt: int, output: int, streams: int) -> list[object]:
        """The command line that sends one request for each stream through gRPC."""
        return [
            *(
                self._context.program("reprise"),
                "bench",
                "--json",
                "--target",
                self.grpc,
            ),
            *("--prompt-tokens", prompt, "--output-tokens", output),
            *("--concurrency", streams, "--requests", streams),
        ]

    def stop(self) -> None:
        self._process.terminate()
        self._context.finish(self._process)
