"""The actions that time other programs on the cells. A peer gets the best of its times."""

import re
from pathlib import Path

from gpu_check.context import Context, json_objects
from gpu_check.plan import Cell, Step
from gpu_check.report import Failure, Skip

LLAMA_CPP, PEER = "llama.cpp", "peer"
LLAMA_CPP_PROGRAM = "llama-batched-bench"
# The whole model on the card, flash attention, and steps as wide as Reprise's.
LLAMA_CPP_SETTINGS = ("-ngl", 999, "-fa", "on", "-b", 2048, "-ub", 2048)
LLAMA_CPP_RUNS = 3  # Its own warm-up leaves the first run slow.


def note_time(context: Context, peer: str, cell: Cell, milliseconds: float) -> None:
    times = context.figures.times[peer]
    times[cell] = min(milliseconds, times.get(cell, milliseconds))


def is_llama_result(line: str) -> bool:
    """Keeps the figures and errors, and the lines that tell whether the card was used."""
    return bool(re.search(r'^\{"|offloaded|using device|error|failed|warning', line))


def time_llama_cell(context: Context, cell: Cell, file: str) -> None:
    # llama.cpp divides its context among the streams, in multiples of 256 tokens.
    tokens = cell.prompt_tokens + cell.decode_steps + 1
    command = [
        *(context.options.llama_cpp, "-m", file, *LLAMA_CPP_SETTINGS),
        *("-c", (tokens + -tokens % 256) * cell.streams),
        *("-npp", ",".join([str(cell.prompt_tokens)] * LLAMA_CPP_RUNS)),
        *("-ntg", max(cell.decode_steps, 1), "-npl", cell.streams),
        *("--output-format", "jsonl"),
    ]
    results = json_objects(
        context.finish(context.start(command, is_shown=is_llama_result))
    )
    if not results:
        raise Failure(f"no result for {cell.work}; is the program {LLAMA_CPP_PROGRAM}?")
    for result in results:
        seconds = result["t_pp"] if cell.prompt else result["t_tg"] / result["tg"]
        note_time(context, LLAMA_CPP, cell, 1000 * seconds)


def time_llama_cpp(context: Context, _: Step) -> None:
    """On the cells whose weights are a GGUF file, which is the file that Reprise is timed on."""
    if not context.options.llama_cpp:
        raise Skip("--llama-cpp is not given")
    for cell in context.plan.cells:
        model, *quantize = context.model_flags(cell.weights)[1:]
        if not quantize and Path(model).is_file():
            time_llama_cell(context, cell, model)
    if not context.figures.times[LLAMA_CPP]:
        raise Skip("the model is no GGUF file")


def read_peer_line(line: str) -> tuple[tuple[int, int, int], float] | None:
    """The streams, position and prompt of a line's cell, and its milliseconds."""
    if found := re.match(r"decode, (\d+) streams? at (\d+)\b[^:]*: ([\d.]+) ms", line):
        return (int(found[1]), int(found[2]), 0), float(found[3])
    if found := re.match(r"prefill, (\d+) tokens[^:]*: ([\d.]+) ms", line):
        return (1, 0, int(found[1])), float(found[2])
    return None


def time_peer(context: Context, step: Step) -> None:
    if not context.options.peer:
        raise Skip("--peer is not given")
    cells = {
        (cell.streams, cell.position, cell.prompt): cell
        for cell in context.plan.cells
        if cell.weights == step.weights
    }
    process = context.start(context.options.peer, {"PYTHONUNBUFFERED": "1"})
    try:
        context.finish(process)
    finally:  # A crash or the end of the budget loses no figure.
        for work, milliseconds in filter(None, map(read_peer_line, process.lines)):
            if work in cells:
                note_time(context, PEER, cells[work], milliseconds)
    if not context.figures.times[PEER]:
        raise Failure("the command printed no cell's time")
