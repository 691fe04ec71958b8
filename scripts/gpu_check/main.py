"""Reads the command line, and runs the plan's steps within the time budget."""

import argparse
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_check import peers, serve, suites, table, timing
from gpu_check.context import Context, Options
from gpu_check.plan import DEFAULT_PLAN, BackendPlan, Step, read_plan
from gpu_check.processes import Budget, OutOfTime, continue_in_child, end_descendants
from gpu_check.report import FAIL, NOT_RUN, SKIP, Report, Skip

ACTIONS: dict[str, Callable[[Context, Step], object]] = {
    "cells": timing.time_cells,
    "kernels": timing.time_kernels,
    "llama.cpp": peers.time_llama_cpp,
    "peer": peers.time_peer,
    "program": timing.run_program,
    "rates": timing.measure_rates,
    "serve": serve.check_serve,
    "tests": suites.run_tests,
    "verify": suites.verify,
}
SOME_FAILED, SOME_DID_NOT_RUN = 1, 3  # Exit statuses. Wrong usage is 2.
DEFAULT_BUDGET = 480
# The end of the budget is kept for killing programs, removing files and closing the report.
CLOSING_SECONDS, MAX_CLOSING_SHARE = 10, 0.25
MAX_RESERVED_SHARE = 0.25
PROBE_SECONDS = 30
EXPERIMENTAL_FLAG = "--experimental-kernels"
# Weights are written to memory if this much of it is free, because a disk may be slow.
SHARED_MEMORY, ROOMY_BYTES = Path("/dev/shm"), 60e9

Schedule = list[tuple[Context, Step]]


def find_programs() -> Path:
    """A bundle has them beside gpu-check, and a checkout in its own bundle."""
    top = Path(__file__).resolve().parents[1]
    return top / "bin" if (top / "bin").is_dir() else top.parent / "build/bundle/bin"


def parts_of(plans: Sequence[BackendPlan]) -> list[str]:
    parts = (part for plan in plans for step in plan.steps for part in step.parts)
    return list(dict.fromkeys(parts))


def read_arguments() -> tuple[argparse.Namespace, list[BackendPlan]]:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description="Checks and times the GPU back ends on this machine's cards.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    known = ", ".join(parts_of(list(read_plan(DEFAULT_PLAN).values())))
    add("parts", nargs="*", metavar="PART", help=f"Any of {known}. Default: all")
    add(
        "--backend",
        metavar="NAME",
        help="cuda or vulkan. Default: each that has a card",
    )
    add("--device", metavar="CARD", help="As reprise takes it")
    add("--model", default="", help="In place of the random models")
    add(
        "--report",
        type=Path,
        default="gpu-check.txt",
        metavar="FILE",
        help="Default: %(default)s",
    )
    add(
        "--budget",
        type=float,
        default=DEFAULT_BUDGET,
        metavar="SECONDS",
        help="Default: %(default)s",
    )
    add(
        "--llama-cpp",
        default="",
        metavar="PATH",
        help=f"{peers.LLAMA_CPP_PROGRAM}, or its folder",
    )
    add(
        "--llama-cpp-on-cpu",
        action="store_true",
        help="Times llama.cpp even if it uses no GPU",
    )
    add(
        "--peer",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="Prints its times for cells",
    )
    add(
        "--plan",
        type=Path,
        default=DEFAULT_PLAN,
        metavar="FILE",
        help="Other cells and steps",
    )
    arguments = parser.parse_intermixed_args()
    try:
        plans = read_plan(arguments.plan)
    except ValueError as error:
        parser.error(str(error))
    actions = [step.action for plan in plans.values() for step in plan.steps]
    for kind, names, choices in [
        (
            "back end",
            [] if arguments.backend is None else [arguments.backend],
            list(plans),
        ),
        ("part", arguments.parts, parts_of(list(plans.values()))),
        ("action", actions, list(ACTIONS)),
    ]:
        if unknown := [name for name in names if name not in choices]:
            parser.error(
                f"unknown {kind}: {unknown[0]}; expected one of {', '.join(choices)}"
            )
    if not 0 < arguments.budget < 1e6:
        parser.error("--budget: expected seconds above 0 and below a million")
    if arguments.llama_cpp and Path(arguments.llama_cpp).is_dir():
        arguments.llama_cpp = os.path.join(arguments.llama_cpp, peers.LLAMA_CPP_PROGRAM)
    for program in filter(None, [arguments.llama_cpp, *arguments.peer[:1]]):
        if not shutil.which(program):
            parser.error(f"there is no program {program}")
    if not (find_programs() / "device_test").exists():
        parser.error("there is no bundle here; make one with scripts/bundle")
    return arguments, [plans[arguments.backend]] if arguments.backend else list(
        plans.values()
    )


def scratch_parent() -> Path | None:
    """None stands for the usual folder of temporary files."""
    if "TMPDIR" in os.environ or not os.access(SHARED_MEMORY, os.W_OK):
        return None
    free_memory = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = min(free_memory, shutil.disk_usage(SHARED_MEMORY).free)
    return SHARED_MEMORY if room >= ROOMY_BYTES else None


def has_card(context: Context) -> bool:
    """Whether `--backend auto` would take the back end if it came first."""
    name = context.plan.name
    command = [context.program("reprise"), "inspect", "--model", "random:qwen3-0.6b"]
    hidden = {} if name == "cuda" else {"CUDA_VISIBLE_DEVICES": "-1"}
    process = context.start(
        [*command, "--backend", "auto"],
        context.cache() | hidden,
        is_shown=lambda line: f"back end {name}" in line or "error" in line,
    )
    context.wait_until(lambda: process.poll() is not None)
    return any(f"chose back end {name}" in line for line in process.lines)


def make_schedule(contexts: list[Context], parts: list[str]) -> Schedule:
    """The steps of the named parts in the order of naming, or all steps in the plan's order."""
    schedule: Schedule = []
    for context in contexts:
        steps = list(context.plan.steps)
        if parts:
            chosen = [step for step in steps if not step.parts]
            for part in parts:
                if part not in parts_of([context.plan]):
                    name = f"{context.plan.name} {part}"
                    context.report.add_verdict(
                        SKIP, f"{name}: it is for another back end"
                    )
                chosen += [s for s in steps if part in s.parts and s not in chosen]
            steps = chosen
        schedule += [(context, step) for step in steps]
    return sorted(schedule, key=lambda entry: entry[1].last)


class Runner:
    def __init__(self, report: Report, seconds: float) -> None:
        self._report, self._seconds = report, seconds
        self._closing = min(CLOSING_SECONDS, MAX_CLOSING_SHARE * seconds)
        self._budget = Budget(seconds - self._closing)
        self._start = time.monotonic()

    def heading(self, text: str) -> None:
        self._report.write(f"\n== {text}, at {time.monotonic() - self._start:.0f} s")

    def _clean_up(self, context: Context) -> None:
        patience = self._closing / 2 + min(self._closing, self._budget.left())
        stuck = end_descendants(patience)
        context.show_output(of_all=True)
        if stuck:
            self._report.write(
                f"these processes were killed, and have yet to end: {stuck}"
            )

    def finds_card(self, context: Context) -> bool:
        name = context.plan.name
        self.heading(name)
        try:
            with self._budget.limit(min(PROBE_SECONDS, self._budget.left())):
                if has_card(context):
                    return True
            self._report.add_verdict(SKIP, f"{name}: it has no card here")
        except OutOfTime:
            verdict = FAIL if self._budget.left() > 0 else NOT_RUN
            self._report.add_verdict(
                verdict, f"{name}: the search for its card was cut off"
            )
        finally:
            self._clean_up(context)
        return False

    def run_step(self, context: Context, step: Step, later: list[Step]) -> None:
        """A step gets its own seconds, and any that the later steps cannot need."""
        name = f"{context.plan.name} {step.name}"
        reserved = sum(other.reserved_seconds for other in later)
        room = self._budget.left() - min(reserved, MAX_RESERVED_SHARE * self._seconds)
        own = step.seconds * max(1, self._seconds / DEFAULT_BUDGET)
        spare = self._budget.left() - sum(other.seconds for other in later)
        room = min(room, max(step.share_of_rest * room, spare))
        if room <= 0:
            self._report.add_verdict(NOT_RUN, f"{name}: {self._why_no_time()}")
            return
        self.heading(name)
        context.step_name, start = step.name, time.monotonic()
        rejections = context.figures.own_rejections
        rejected_before = len(rejections)
        try:
            with (
                self._report.check(name),
                self._budget.limit(min(room, max(own, spare))),
            ):
                if step.weights and context.leaves_out(step.weights):
                    raise Skip("--model is given")
                ACTIONS[step.action](context, step)
        except OutOfTime:
            context.show_output(of_all=True)
            cut = f"{name}: cut off after {time.monotonic() - start:.0f} s"
            if self._budget.stopped_by or room < own:
                self._report.add_verdict(
                    NOT_RUN, f"{cut}, because {self._why_no_time()}"
                )
            else:
                self._report.add_verdict(
                    FAIL, f"{cut}, though it should take under {own:.0f} s"
                )
        finally:
            self._clean_up(context)
        if len(rejections) > rejected_before and step.flag != EXPERIMENTAL_FLAG:
            count = len(rejections) - rejected_before
            self._report.add_verdict(
                FAIL, f"{name}, Reprise's own kernels: {count} rejected for their bits"
            )

    def _why_no_time(self) -> str:
        signal = self._budget.stopped_by
        return (
            f"{signal} stopped gpu-check" if signal else "the budget has no time for it"
        )


def check_backends(
    arguments: argparse.Namespace,
    plans: list[BackendPlan],
    report: Report,
    runner: Runner,
    scratch: Path,
) -> None:
    options = Options(
        find_programs(),
        scratch,
        arguments.model,
        arguments.llama_cpp,
        arguments.llama_cpp_on_cpu,
        arguments.peer,
    )
    contexts = [Context(plan, options, report) for plan in plans]
    if not arguments.backend:
        contexts = [context for context in contexts if runner.finds_card(context)]
    if not contexts:
        report.add_verdict(FAIL, "gpu-check: no back end has a card here")
    schedule = make_schedule(contexts, arguments.parts)
    for index, (context, step) in enumerate(schedule):
        runner.run_step(context, step, [later for _, later in schedule[index + 1 :]])
    for context in contexts:
        runner.heading(f"{context.plan.name} figures")
        for line in table.summary(context.plan, context.figures, not arguments.model):
            report.write(line)
    runner.heading("verdicts")
    report.repeat_verdicts()


def main() -> int:
    arguments, plans = read_arguments()
    if arguments.device is not None:
        os.environ["REPRISE_DEVICE"] = arguments.device
    try:
        report = Report(arguments.report)
    except OSError as error:
        raise SystemExit(f"gpu-check: cannot write the report: {error}") from error
    continue_in_child()
    runner = Runner(report, arguments.budget)
    with tempfile.TemporaryDirectory(
        prefix="gpu-check-", dir=scratch_parent()
    ) as scratch:
        check_backends(arguments, plans, report, runner, Path(scratch))
    if report.count(FAIL):
        return SOME_FAILED
    return SOME_DID_NOT_RUN if report.count(NOT_RUN) else 0
