"""Runs programs so that none can outlast gpu-check, and interrupts work whose time is up.

Everything happens on the main thread, where a timer's signal can end any wait.
"""

import ctypes
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.02
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
prctl = ctypes.CDLL(None).prctl


class OutOfTime(BaseException):
    """Not an Exception, so that no check can take it for an error of its own and go on."""


class Budget:
    """The time that is left for work. A signal to stop gpu-check leaves none."""

    def __init__(self, seconds: float) -> None:
        self.stopped_by = ""  # The signal's name.
        self._end = time.monotonic() + seconds
        self._may_interrupt = False
        for number in (signal.SIGALRM, *STOP_SIGNALS):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGALRM:
                signal.signal(number, self._on_signal)

    def left(self) -> float:
        return 0 if self.stopped_by else self._end - time.monotonic()

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """Raises OutOfTime in the block once that time has passed."""
        self._may_interrupt = True
        try:
            if seconds <= 0 or self.stopped_by:
                raise OutOfTime
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            self._may_interrupt = False
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _on_signal(self, number: int, _: object) -> None:
        if number != signal.SIGALRM:
            self.stopped_by = signal.Signals(number).name
        if self._may_interrupt:
            self._may_interrupt = False
            raise OutOfTime


class Process:
    """A running program. Its output goes to a file, so it never waits for a reader."""

    def __init__(self, command: Sequence[object], variables: Mapping[str, str]) -> None:
        self.command = [str(word) for word in command]
        self.lines: list[
            str
        ] = []  # Of standard output and error, as far as they are read.
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._bytes_read = 0
        self.start_time = time.monotonic()
        self._process = subprocess.Popen(
            self.command,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),  # noqa: PLW1509
        )

    def poll(self) -> int | None:
        """Reads the new lines. Returns the exit status, or None if the program still runs."""
        status = self._process.poll()
        descriptor = self._output.fileno()
        unread = os.fstat(descriptor).st_size - self._bytes_read
        data = os.pread(descriptor, unread, self._bytes_read)
        if status is None:
            data = data[: data.rfind(b"\n") + 1]
        self._bytes_read += len(data)
        self.lines += data.decode(errors="replace").splitlines()
        return status

    def terminate(self) -> None:
        self._process.terminate()


def continue_in_child() -> None:
    """Returns in a new process, whose only children will be those it starts and their orphans.

    This process may have children from before its exec, such as a shell's `>(tee log)`, which
    end_descendants must not find. It stays to pass on signals and the exit status.
    """
    parent, awaited = os.getpid(), {*STOP_SIGNALS, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if child := os.fork():
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if (number := signal.sigwait(awaited)) != signal.SIGCHLD:
                os.kill(child, number)
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(status if status >= 0 else 128 - status)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # It was killed before the line above.
        os._exit(1)
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def children() -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # The process has ended meanwhile.
            after_name = (path / "stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                found.append(int(path.name))
    return found


def end_descendants(patience: float) -> list[int]:
    """Kills all that gpu-check has started. Returns those that a driver holds past that time."""
    deadline = time.monotonic() + patience
    while found := children():
        for child in found:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, os.WNOHANG)
        if time.monotonic() > deadline:
            return children()
        time.sleep(POLL_SECONDS)
    return []
