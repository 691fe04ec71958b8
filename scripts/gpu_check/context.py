"""What the steps of one back end share: their programs, their models and their figures."""

import dataclasses
import json
import os
import re
import shlex
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpu_check import shaped_gguf
from gpu_check.plan import BackendPlan, Cell, Rates
from gpu_check.processes import POLL_SECONDS, Process
from gpu_check.report import Failure, Report

# In the log, of a kernel whose bits differ from the baseline's.
REJECTION = "is rejected, because its bits differ"
LIBRARY = "cuBLASLt"  # In the names of kernels that are not Reprise's own.
LineFilter = Callable[[str], bool]


@dataclass(frozen=True)
class Options:
    programs: Path
    scratch: Path  # Is removed at the end.
    model: str  # If not empty, replaces the plan's models.
    llama_cpp: str
    llama_cpp_on_cpu: bool
    peer: Sequence[str]


@dataclass(frozen=True)
class LoadRound:
    rate: float  # Tokens a second.
    slowest_ms: float  # The slowest stream's time for a token.
    late_masks: float


@dataclass
class Figures:
    rates: Rates = field(default_factory=Rates)
    # Milliseconds, by column: "" for Reprise with default flags, else a flag or a peer's name.
    times: dict[str, dict[Cell, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # The load through gRPC, by whether one stream had a schema.
    load_rounds: dict[bool, list[LoadRound]] = field(
        default_factory=lambda: defaultdict(list)
    )
    seconds_to_ready: float = 0
    own_rejections: list[str] = field(default_factory=list)
    library_rejections: list[str] = field(default_factory=list)


def is_not_debug(line: str) -> bool:
    return re.match(r"\S+ debug: ", line) is None


def json_objects(lines: Sequence[str]) -> list[dict[str, float]]:
    return [json.loads(line) for line in lines if line.startswith('{"')]


@dataclass
class Watched:
    """A process, and what has become of its output."""

    process: Process
    is_shown: LineFilter
    is_live: bool  # If not, its output is shown in one piece when it ends.
    lines_done: int = 0


class Context:
    def __init__(self, plan: BackendPlan, options: Options, report: Report) -> None:
        self.plan, self.options, self.report = plan, options, report
        self.figures = Figures()
        self.step_name = ""
        self._watched: list[Watched] = []

    def program(self, name: str) -> str:
        """The bundle's program of that name, or else the name, for PATH to resolve."""
        path = self.options.programs / name
        return str(path) if path.exists() else name

    def cache(self, flag: str = "") -> dict[str, str]:
        """The variable for a cache of kernel choices that starts empty. Each flag has its own."""
        return {"XDG_CACHE_HOME": str(self.options.scratch / f"cache{flag}")}

    def start(
        self,
        command: Sequence[object],
        variables: dict[str, str] | None = None,
        is_shown: LineFilter = is_not_debug,
        is_live: bool = True,
    ) -> Process:
        process = Process(command, variables or {})
        self._watched.append(Watched(process, is_shown, is_live))
        if is_live:
            self.report.write(f"$ {shlex.join(process.command)}")
        return process

    def reprise(self, command: str, *arguments: object, flag: str = "") -> list[object]:
        """The command line of a `reprise` command that uses the card."""
        words = [self.program("reprise"), command, "--backend", self.plan.name]
        return [*words, *arguments, *([flag] if flag else []), "--log-level", "debug"]

    def show_output(self, of_all: bool = False) -> None:
        """Copies new output to the report. `of_all` includes processes that are not live."""
        for watched in list(self._watched):
            has_ended = watched.process.poll() is not None or of_all
            if not (watched.is_live or has_ended):
                continue
            if not watched.is_live:
                self.report.write(f"$ {shlex.join(watched.process.command)[:300]}")
            for line in watched.process.lines[watched.lines_done :]:
                watched.lines_done += 1
                if REJECTION in line:
                    self._note_rejection(line.partition("debug: ")[2] or line)
                if REJECTION in line or watched.is_shown(line):
                    self.report.write(line)
            if has_ended:
                self._watched.remove(watched)

    def _note_rejection(self, message: str) -> None:
        own, library = self.figures.own_rejections, self.figures.library_rejections
        (library if LIBRARY in message else own).append(f"{self.step_name}: {message}")

    def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.show_output()
            time.sleep(POLL_SECONDS)
        self.show_output()

    def finish(self, process: Process) -> list[str]:
        """Waits for a program, which has to succeed, and returns its output."""
        self.wait_until(lambda: process.poll() is not None)
        if status := process.poll():
            how = f"status {status}" if status > 0 else f"signal {-status}"
            raise Failure(f"{Path(process.command[0]).name} ended with {how}")
        return process.lines

    def run(
        self, command: Sequence[object], variables: dict[str, str] | None = None
    ) -> list[str]:
        return self.finish(self.start(command, variables))

    def run_together(
        self,
        commands: Sequence[Sequence[object]],
        at_once: int,
        on_end: Callable[[int, Process], None],
    ) -> None:
        """Calls `on_end` with each command's index and process, as they end."""
        waiting = list(enumerate(commands))
        running: dict[int, Process] = {}
        while waiting or running:
            while waiting and len(running) < min(at_once, len(os.sched_getaffinity(0))):
                index, command = waiting.pop(0)
                running[index] = self.start(command, self.cache(), is_live=False)
            self.wait_until(lambda: any(p.poll() is not None for p in running.values()))
            for index in [i for i, p in running.items() if p.poll() is not None]:
                on_end(index, running.pop(index))

    def leaves_out(self, label: str) -> bool:
        """`--model` replaces the dense model. In another kind's place, it would only run twice."""
        shape = self.plan.weights[label].shape
        return bool(self.options.model and (shape.experts or shape.recurrent_layers))

    def model_flags(self, label: str) -> list[str]:
        """The flags of `reprise` for the weights of that name. Writes their file if need be."""
        weights = self.plan.weights[label]
        extras = [f"--lora={i}=random:16" for i in range(weights.adapters)]
        if weights.kv_cache_type:
            extras += ["--kv-cache-type", weights.kv_cache_type]
        if not self.options.model:
            model = weights.model.split() or [self._gguf_file(label)]
            return ["--model", *model, *extras]
        quantize = ["--quantize", weights.quantize] if weights.quantize else []
        return ["--model", self.options.model, *quantize, *extras]

    def _gguf_file(self, label: str) -> str:
        weights = self.plan.weights[label]
        path = self.options.scratch / f"{self.plan.name}-{label}.gguf"
        if path.exists():
            return str(path)
        unfinished = self.options.scratch / "unfinished.gguf"
        unfinished.unlink(missing_ok=True)
        size = sum(t.size for t in shaped_gguf.tensors_of(weights.shape, weights.mix))
        if shutil.disk_usage(path.parent).free < size * 1.01:
            for earlier in path.parent.glob("*.gguf"):
                earlier.unlink()
        if shutil.disk_usage(path.parent).free < size * 1.01:
            raise Failure(
                f"{path.parent} has no room for {size / 1e9:.1f} GB; set TMPDIR"
            )
        start, shape = time.monotonic(), json.dumps(dataclasses.asdict(weights.shape))
        self.run([sys.executable, shaped_gguf.__file__, shape, weights.mix, unfinished])
        self.report.write(
            f"wrote {size / 1e9:.2f} GB in {time.monotonic() - start:.1f} s"
        )
        return str(unfinished.rename(path))

    def inspect(self, label: str, flag: str = "") -> None:
        command = self.reprise("inspect", *self.model_flags(label), flag=flag)
        self.run(command, self.cache(flag))
