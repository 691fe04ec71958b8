"""The actions that time other programs on the cells. A peer gets the best of its times."""

import re
from pathlib import Path

from gpu_check.context import Context, json_objects
from gpu_check.plan import Cell, Step
from gpu_check.report import FAIL, Failure, Skip

LLAMA_CPP, PEER = "llama.cpp", "peer"
LLAMA_CPP_PROGRAM = "llama-batched-bench"
# The whole model on the card, flash attention, and steps as wide as Reprise's.
LLAMA_CPP_SETTINGS = ("-ngl", 999, "-fa", "on", "-b", 2048, "-ub", 2048)
LLAMA_CPP_RUNS = 3  # Its own warm-up leaves the first run slow.
# It can exit before its logging thread has printed the results.
LLAMA_CPP_ATTEMPTS = 3
OFFLOADED = r"offloaded (\d+)/(\d+) layers to GPU"
# Others are CPU_Mapped, CUDA_Host and so on. A trial load, which only plans, has sizes of 0.
GPU_BUFFER = r"\b(CUDA|Vulkan|ROCm|SYCL)\d+ (model )?buffer size = +[1-9]"


def note_time(context: Context, peer: str, cell: Cell, milliseconds: float) -> None:
    times = context.figures.times[peer]
    times[cell] = min(milliseconds, times.get(cell, milliseconds))


def is_llama_result(line: str) -> bool:
    """Keeps the figures and errors, and the lines that tell whether the card was used."""
    wanted = r'^\{"|offloaded|using device|model buffer size|error|failed|warning'
    return bool(re.search(wanted, line))


def require_gpu(context: Context, file: str) -> None:
    """Takes a run that is not timed, because only a verbose llama.cpp says where its weights are."""
    command = [context.options.llama_cpp, "-m", file, *LLAMA_CPP_SETTINGS, "-v"]
    command += ["-c", 256, "-npp", 1, "-ntg", 1, "-npl", 1]
    log = "\n".join(context.finish(context.start(command, is_shown=is_llama_result)))
    layers = re.findall(OFFLOADED, log)
    if not (layers and layers[-1][0] == layers[-1][1] and re.search(GPU_BUFFER, log)):
        raise Failure("its log does not show every layer on a GPU")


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
    for _ in range(LLAMA_CPP_ATTEMPTS):
        process = context.start(command, is_shown=is_llama_result)
        if results := json_objects(context.finish(process)):
            break
    else:
        raise Failure(f"no result for {cell.work}; is the program {LLAMA_CPP_PROGRAM}?")
    for result in results:
        seconds = result["t_pp"] if cell.prompt else result["t_tg"] / result["tg"]
        note_time(context, LLAMA_CPP, cell, 1000 * seconds)


def time_llama_cpp(context: Context, step: Step) -> None:
    """On the cells whose weights are a GGUF file, which is the file that Reprise is timed on."""
    if not context.options.llama_cpp:
        raise Skip("--llama-cpp is not given")
    has_file = False
    for cell in context.plan.cells:
        model, *flags = context.model_flags(cell.weights)[1:]
        if flags or not Path(model).is_file() or context.leaves_out(cell.weights):
            continue
        if not has_file and not context.options.llama_cpp_on_cpu:
            require_gpu(context, model)
        has_file = True
        try:
            time_llama_cell(context, cell, model)
        except Failure as failure:
            name = f"{context.plan.name} {step.name}, {cell.weights}, {cell.work}"
            context.report.add_verdict(FAIL, f"{name}: {failure}")
    if not has_file:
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
