#!/usr/bin/env python3
"""Times Reprise's CPU back end beside llama.cpp and ik_llama.cpp, on the same GGUF files.

A machine's speed drifts, so the programs take turns, and the figure that counts is the median of
the ratios within rounds. Run nothing else meanwhile. It needs the gguf package.

With experts, each peer must be fed random tokens. A batched-bench that feeds one token to every row
sends them all to the same experts.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import gguf

BUILT = Path(__file__).resolve().parent.parent / "build/bin"
LEAST_ROUNDS = 5
# A peer's best choice differs between prefill and decode, and from one processor to the next.
SETTINGS = {
    "llama.cpp": ["-lm none -fa on", "-lm none -fa off"],
    "ik_llama.cpp": ["-rtr -fa on", "-rtr -fa off", "-rtr -fa on -mqkv -muge"],
}
# All settings run this many rounds, because one round may be a third slower than the next. Those
# stay in the race whose best or median round came this close to the highest such, in some phase.
QUALIFYING_ROUNDS = 3
CONTENDER_SHARE = 0.9

Rates = dict[str, float]  # Tokens a second, by phase.


@dataclass(frozen=True)
class Case:
    prompt: int
    steps: int
    streams: int
    phases: tuple[str, ...]

    def title(self, phase: str) -> str:
        if phase == "prefill":
            return f"Prefill, {self.prompt:,} tokens"
        if self.streams > 1:
            return f"Decode, {self.streams} streams"
        return f"Decode after {self.prompt:,} tokens"


CASES = {
    "prefill": Case(prompt=512, steps=1, streams=1, phases=("prefill",)),
    "decode": Case(prompt=16, steps=48, streams=1, phases=("decode",)),
    "streams": Case(prompt=128, steps=16, streams=16, phases=("decode",)),
    # For a large model, whose sixteen prompts would take most of the time.
    "brief-streams": Case(prompt=16, steps=16, streams=16, phases=("decode",)),
    "long": Case(prompt=3500, steps=32, streams=1, phases=("prefill", "decode")),
}


def output_of(command: list[object], **environment: str) -> str:
    """Standard output, and then standard error."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            capture_output=True,
            check=False,
            errors="replace",
            env=os.environ | environment,
        )
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(
            f"{shlex.join(words)} ended with status {result.returncode}:\n{result.stderr}"
        )
    return result.stdout + result.stderr


def leading_json(text: str) -> dict[str, float]:
    return dict(json.JSONDecoder().raw_decode(text)[0])


@dataclass(frozen=True)
class Reprise:
    program: Path

    def __str__(self) -> str:
        return "Reprise"

    def run(self, model: Path, case: Case, threads: int) -> Rates:
        result = leading_json(
            output_of(
                [self.program, "bench", "--json", "--backend", "cpu", "--model", model]
                + ["--threads", threads, "--concurrency", case.streams]
                + ["--prompt-tokens", case.prompt, "--output-tokens", case.steps + 1]
            )
        )
        return {phase: result[f"{phase}_tokens_per_second"] for phase in case.phases}


@dataclass(frozen=True)
class Peer:
    name: str
    program: Path
    settings: str

    def __str__(self) -> str:
        return f"{self.name} `{self.settings}`"

    def run(self, model: Path, case: Case, threads: int) -> Rates:
        context = -(-(case.prompt + case.steps) // 256) * 256 * case.streams
        output = output_of(
            [self.program, "-m", model, "-t", threads, "-tb", threads, "-c", context]
            + ["-npp", case.prompt, "-ntg", case.steps, "-npl", case.streams]
            + [*shlex.split(self.settings)],
            GLIBC_TUNABLES="glibc.malloc.hugetlb=1",  # Huge pages, as Reprise has.
        )
        for line in output.splitlines():
            cells = [cell.strip() for cell in line.split("|")]
            if cells[1:4] == [str(case.prompt), str(case.steps), str(case.streams)]:
                rates = {"prefill": float(cells[6]), "decode": float(cells[8])}
                return {phase: rates[phase] for phase in case.phases}
        sys.exit(f"{self.program} printed no result; is it llama-batched-bench?")


class Work:
    """What a model's tokens cost at the least, with the weights as they lie in the file."""

    def __init__(self, model: Path) -> None:
        reader = gguf.GGUFReader(model)
        tensors = {t.name: t for t in reader.tensors if len(t.shape) >= 2}
        self.head = [tensors.get("output.weight", tensors["token_embd.weight"])]
        self.layers = [t for name, t in tensors.items() if name.startswith("blk.")]
        architecture = reader.fields["general.architecture"].contents()
        chosen = reader.get_field(f"{architecture}.expert_used_count")
        self.chosen_experts = int(chosen.contents()) if chosen else 0

        def total_size(ending: str, axis: int) -> int:
            return sum(
                int(t.shape[axis]) for t in self.layers if t.name.endswith(ending)
            )

        self.query_values = total_size("attn_output.weight", 0)
        self.key_values = total_size("attn_k.weight", 1)
        # A recurrent layer has 128 FP32 values of state for each of its outputs.
        self.state_bytes = 4 * 128 * total_size("ssm_out.weight", 0)

    def share_used(self, tensor: gguf.ReaderTensor, rows: int) -> float:
        """How much of a tensor so many rows can expect to use, if they choose experts evenly."""
        if len(tensor.shape) == 2:
            return 1
        return 1 - (1 - self.chosen_experts / int(tensor.shape[2])) ** rows

    def seconds(
        self, tensors: list[gguf.ReaderTensor], limits: dict[str, float]
    ) -> float:
        peaks = {"F32": "f32", "F16": "f32", "BF16": "bf16", "Q8_0": "int8"}
        return sum(
            int(t.n_elements)
            * self.share_used(t, 1)
            / limits[peaks.get(t.tensor_type.name, "narrow")]
            for t in tensors
        )

    def limit(self, case: Case, phase: str, limits: dict[str, float]) -> float:
        """In tokens a second. The matmuls and attention are each bound by bytes or by products."""
        layers = self.seconds(self.layers, limits)
        position = 2 * self.query_values / limits["f32"]
        if phase == "prefill":
            return 1 / (layers + position * case.prompt / 2)
        weights = (
            sum(
                int(t.n_bytes) * self.share_used(t, case.streams)
                for t in self.layers + self.head
            )
            / limits["bytes"]
        )
        matmuls = max(weights / case.streams, layers + self.seconds(self.head, limits))
        position = max(position, 4 * self.key_values / limits["bytes"])
        state = self.state_bytes / limits["bytes"]
        return 1 / (matmuls + state + position * (case.prompt + case.steps / 2))


def contenders(rounds: dict[Peer, list[Rates]], case: Case) -> list[Peer]:
    kept = []
    for phase in case.phases:
        for summarise in (max, median):
            rates = {
                peer: summarise([r[phase] for r in rounds[peer]]) for peer in rounds
            }
            floor = CONTENDER_SHARE * max(rates.values())
            kept += [peer for peer in rates if rates[peer] >= floor]
    return list(dict.fromkeys(kept))


def compare(
    args: argparse.Namespace, peers: list[Peer], model: Path, case: Case
) -> list[str]:
    """Returns a row of the table for each phase."""

    def run(program: Reprise | Peer) -> Rates:
        rates = program.run(model, case, args.threads)
        print(f"{model.stem}, {program}: {rates}", file=sys.stderr)
        return rates

    work = Work(model)
    ours: list[Rates] = []
    theirs: dict[Peer, list[Rates]] = {peer: [] for peer in peers}
    limits: list[dict[str, float]] = []
    for turn in range(args.rounds):
        limits.append(leading_json(output_of([args.limits, args.threads])))
        print(f"Limits a second: {limits[-1]}", file=sys.stderr)
        # The order turns round, so that Reprise does not always run first.
        programs: list[Reprise | Peer] = [Reprise(args.reprise), *peers]
        for program in programs[:: -1 if turn % 2 else 1]:
            results = theirs[program] if isinstance(program, Peer) else ours
            results.append(run(program))
        if turn + 1 == QUALIFYING_ROUNDS:
            peers = contenders(theirs, case)

    rows = []
    for phase in case.phases:
        medians = {peer: median(r[phase] for r in theirs[peer]) for peer in theirs}
        ratios_to = {
            peer: [a[phase] / b[phase] for a, b in zip(ours, theirs[peer], strict=True)]
            for peer in peers
        }
        hardest, ratios = min(ratios_to.items(), key=lambda item: median(item[1]))
        rate = median(rates[phase] for rates in ours)
        cells = [case.title(phase), model.stem, f"{rate:.1f}"]
        for name in SETTINGS:
            own = [peer for peer in theirs if peer.name == name]
            raced = [medians[peer] for peer in own if peer in peers]
            every = [medians[peer] for peer in own]
            cells += [
                f"{max(raced):.1f}" if raced else f"({max(every):.1f})" if every else ""
            ]
        cells += [f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        limit = median(work.limit(case, phase, measured) for measured in limits)
        cells += [f"{rate / limit:.0%}", str(hardest)]
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def parse_arguments() -> tuple[argparse.Namespace, list[Peer]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--reprise", default=BUILT / "reprise", help="the binary")
    parser.add_argument(
        "--limits", default=BUILT / "cpu_limits_benchmark", help="measures the limits"
    )
    for name, settings in SETTINGS.items():
        flag = "--" + name.replace("_", "-").replace(".", "-")
        parser.add_argument(
            flag, dest=name, metavar="PATH", help="its llama-batched-bench"
        )
        parser.add_argument(
            f"{flag}-settings",
            dest=f"{name} settings",
            metavar="'FLAGS, FLAGS'",
            default=", ".join(settings),
            help="those to choose from",
        )
    parser.add_argument("--threads", type=int, default=2, help="for each program")
    parser.add_argument("--rounds", type=int, default=LEAST_ROUNDS, help="of each case")
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=CASES,
        default=["prefill", "decode", "streams", "long"],
        help="what to time",
    )
    args = parser.parse_args()
    if args.rounds < LEAST_ROUNDS:
        parser.error(f"expected at least {LEAST_ROUNDS} rounds, found {args.rounds}")
    for model in args.models:
        if not model.is_file():
            parser.error(f"there is no file {model}")
    given = vars(args)
    peers = [
        Peer(name, Path(given[name]), settings.strip())
        for name in SETTINGS
        if given[name]
        for settings in given[f"{name} settings"].split(",")
    ]
    if not peers:
        parser.error("give --llama-cpp, --ik-llama-cpp or both")
    return args, peers


def main() -> None:
    args, peers = parse_arguments()
    columns = ["Work", "Weights", "Reprise", *SETTINGS]
    columns += ["Ratio", "Range", "Of the limit", "The ratio is to"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name in args.cases:
        for model in args.models:
            print("\n".join(compare(args, peers, model, CASES[name])), flush=True)


if __name__ == "__main__":
    main()
