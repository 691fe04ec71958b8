"""The actions that time the card, Reprise's cells, and the kernels within a step."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from gpu_check.context import Context, json_objects
from gpu_check.plan import Cell, Rates, Step
from gpu_check.report import SKIP, Failure, Skip

# What `reprise` says of a case that the model or the card is too small for.
TOO_LARGE = (
    r"(a stream has \d+ tokens|\d+ streams cannot share|the streams need \d+ tokens).*"
)
DOES_NOT_FIT = r"the model needs .* free"
QUANTISED_ALREADY = "quantised already"


def run_program(context: Context, step: Step) -> list[str]:
    return context.run([context.program(step.command[0]), *step.command[1:]])


def measure_rates(context: Context, step: Step) -> None:
    output = "\n".join(run_program(context, step))
    rates = dict(re.findall(r"^(copy|matrix) rate: (\S+)", output, re.MULTILINE))
    if "copy" not in rates:
        raise Failure(f"{step.command[0]} printed no copy rate")
    context.figures.rates = Rates(**{name: float(rate) for name, rate in rates.items()})


def skip_if_quantised_already(lines: list[str]) -> None:
    if any(QUANTISED_ALREADY in line for line in lines):
        raise Skip("the model is quantised already")


def run_bench(context: Context, step: Step, cases: list[Cell]) -> list[Cell]:
    """Times cases in one load of the model. If one is too large, returns those after it."""

    def listed(numbers: list[int]) -> str:
        return ",".join(map(str, numbers))

    command = context.reprise(
        *("bench", *context.model_flags(step.weights), "--json"),
        *("--prompt-tokens", listed([cell.prompt_tokens for cell in cases])),
        *("--output-tokens", listed([cell.decode_steps + 1 for cell in cases])),
        *("--concurrency", listed([cell.streams for cell in cases])),
        flag=step.flag,
    )
    process = context.start(command, context.cache(step.flag))
    try:
        context.finish(process)
    except Failure:
        skip_if_quantised_already(process.lines)
        output = "\n".join(process.lines)
        if step.may_not_fit and (reason := re.search(DOES_NOT_FIT, output)):
            raise Skip(reason[0]) from None
        if not (reason := re.search(TOO_LARGE, output)):
            raise
        refused, *later = cases[len(json_objects(process.lines)) :]
        name = f"{context.plan.name} {step.name}, {refused.work}"
        context.report.add_verdict(SKIP, f"{name}: {reason[0]}")
        return [cell for cell in later if cell != refused]
    finally:  # A crash or the end of the budget loses no figure.
        samples = defaultdict(list)
        for cell, result in zip(cases, json_objects(process.lines), strict=False):
            figure = "time_to_first_token" if cell.prompt else "decode_step"
            samples[cell].append(result[f"median_{figure}_ms"])
        for cell, times in samples.items():
            context.figures.times[step.flag][cell] = median(times)
    return []


def time_cells(context: Context, step: Step) -> None:
    cells = [cell for cell in context.plan.cells if cell.weights == step.weights]
    cases = [cell for cell in cells for _ in range(cell.repeats)]
    while cases:
        cases = run_bench(context, step, cases)
    if not any(cell in context.figures.times[step.flag] for cell in cells):
        raise Skip("no cell fits")
    if step.inspect:
        context.inspect(step.weights, step.flag)


def time_kernels(context: Context, step: Step) -> None:
    if not (context.options.programs / "kernel_times").exists():
        raise Skip("the bundle was made without CUPTI")
    model = context.options.model
    if model and not model.startswith("random:") and not Path(model).exists():
        raise Skip("kernel_times takes no hub name; give --model the model's path")
    command = [context.program("kernel_times"), *context.model_flags(step.weights)]
    command += [step.flag] if step.flag else []
    command += [",".join(map(str, shape)) for shape in step.profiled]
    process = context.start(command, context.cache(step.flag))
    try:
        context.finish(process)
    except Failure:
        skip_if_quantised_already(process.lines)
        raise
