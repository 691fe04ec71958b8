"""The report, which is written line by line to a file and to standard output, and its verdicts."""

import os
import select
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PASS, FAIL, SKIP, NOT_RUN = "PASS", "FAIL", "SKIP", "NOT RUN"


class Failure(Exception):
    """A check has failed."""


class Skip(Exception):
    """A check does not apply to this machine or these options."""


class Report:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w", buffering=1, encoding="utf-8", errors="replace")
        self._echoes = True
        self._verdicts: list[tuple[str, str]] = []

    def write(self, line: str = "") -> None:
        self._file.write(line + "\n")
        self._echo(f"{line}\n".encode(errors="replace"))

    def _echo(self, data: bytes) -> None:
        """Gives up on a reader that has stalled or gone, so that it cannot hold up the run."""
        output = sys.stdout.fileno()
        try:
            while data and self._echoes:
                self._echoes = bool(select.select([], [output], [], 1)[1])
                if self._echoes:
                    data = data[os.write(output, data[: select.PIPE_BUF]) :]
        except OSError:
            self._echoes = False

    def add_verdict(self, verdict: str, text: str) -> None:
        self._verdicts.append((verdict, text))
        self.write(f"{verdict} {text}")

    def count(self, verdict: str) -> int:
        return sum(given == verdict for given, _ in self._verdicts)

    @contextmanager
    def check(self, name: str, start: float = 0) -> Iterator[None]:
        """Gives the block a verdict. It fails if it raises, or if a check within it fails."""
        start, failures = start or time.monotonic(), self.count(FAIL)
        try:
            yield
            verdict, reason = FAIL if self.count(FAIL) > failures else PASS, ""
        except Skip as skip:
            verdict, reason = SKIP, f": {skip}"
        except (Failure, OSError) as failure:
            verdict, reason = FAIL, f": {failure}"
        except Exception as error:  # noqa: BLE001 (The other checks still have to run.)
            self.write(traceback.format_exc())
            verdict, reason = FAIL, f": {error!r}"
        self.add_verdict(verdict, f"{name}, {time.monotonic() - start:.0f} s{reason}")

    def repeat_verdicts(self) -> None:
        for verdict, text in self._verdicts:
            self.write(f"{verdict} {text}")
