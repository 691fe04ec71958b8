"""The actions that hold a back end to `reference` and to transformers."""

import re
from fnmatch import fnmatchcase

from gpu_check.context import Context
from gpu_check.plan import Step
from gpu_check.processes import Process
from gpu_check.report import NOT_RUN, Failure


def names_in_listing(lines: list[str]) -> list[str]:
    """The tests' full names, from the output of --gtest_list_tests."""
    names, suite = [], ""
    for line in lines:
        name = line.partition("#")[0].strip()
        if line.startswith(" "):
            names.append(suite + name)
        else:
            suite = name
    return names


def tests_matching(names: list[str], step: Step, backend: str) -> list[str]:
    """A pattern that matches no test is a failure."""
    matches = set()
    for pattern in step.patterns:
        found = [name for name in names if fnmatchcase(name, f"{pattern}/{backend}*")]
        if not found:
            raise Failure(f"no test matches {pattern}")
        matches.update(found)
    return sorted(matches)


def run_tests(context: Context, step: Step) -> None:
    listing = context.start(
        [context.program("device_test"), "--gtest_list_tests"],
        is_shown=lambda line: "error" in line,
    )
    names = tests_matching(
        names_in_listing(context.finish(listing)), step, context.plan.name
    )
    command = [context.program("device_test"), "--gtest_brief=1"]
    if step.sanitizer:
        options = [
            "--tool",
            step.sanitizer,
            "--error-exitcode",
            "1",
            "--print-limit",
            "10",
        ]
        command = ["compute-sanitizer", *options, *command]
    counts = {"PASSED": 0, "SKIPPED": 0}
    failures = []

    def on_end(_: int, process: Process) -> None:
        for line in process.lines:
            if found := re.match(r"\[ +(PASSED|SKIPPED) +\] (\d+) test", line):
                counts[found[1]] += int(found[2])
        try:
            context.finish(process)
        except Failure as failure:
            failures.append(failure)

    # Each test gets a process, because one that has started 30 back ends no longer finds
    # NVIDIA's Vulkan driver.
    commands = [[*command, f"--gtest_filter={name}"] for name in names]
    context.run_together(commands, step.at_once, on_end)
    tally = f"of {len(names)} tests, {counts['PASSED']} passed and {counts['SKIPPED']} skipped"
    if failures:
        raise Failure(f"{failures[0]}; {tally}")
    if counts["PASSED"] == 0 or sum(counts.values()) != len(names):
        raise Failure(tally)
    context.report.write(tally)


def verify(context: Context, step: Step) -> None:
    given = context.options.model
    models = [[given]] if given else [model.split() for model in step.models]
    names = [" ".join([context.plan.name, "verify", *model]) for model in models]
    unfinished = dict(enumerate(names))

    def on_end(index: int, process: Process) -> None:
        with context.report.check(unfinished.pop(index), process.start_time):
            context.finish(process)

    try:
        commands = [context.reprise("verify", "--model", *model) for model in models]
        context.run_together(commands, step.at_once, on_end)
    finally:
        for name in unfinished.values():
            context.report.add_verdict(NOT_RUN, f"{name}: the step ended first")
