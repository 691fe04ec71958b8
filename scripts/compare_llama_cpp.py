#!/usr/bin/env python3
"""Times Reprise's CPU back end beside llama.cpp's llama-bench, on the same weights.

A machine's speed drifts, so the two programs take turns, and the figure that counts is the median
of the ratios within pairs. Run nothing else meanwhile.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LEAST_PAIRS = 5
# llama.cpp's best choice differs between prefill and decode, and from one processor to the next.
PEER_SETTINGS = ["-fa on", "-fa off"]


@dataclass(frozen=True)
class Case:
    """One stream. With no decode steps, the prompt is timed; otherwise only those steps are."""

    prompt_tokens: int
    decode_steps: int


CASES = {
    "prefill": Case(prompt_tokens=512, decode_steps=0),
    "decode": Case(prompt_tokens=16, decode_steps=64),
    "long-prefill": Case(prompt_tokens=3500, decode_steps=0),
    "long-decode": Case(prompt_tokens=3500, decode_steps=32),
}


def run_for_json(command: list[object]) -> Any:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words, capture_output=True, check=False, errors="replace"
        )
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(
            f"{shlex.join(words)} ended with status {result.returncode}:\n{result.stderr}"
        )
    return json.loads(result.stdout)


def reprise_rate(args: argparse.Namespace, case: Case) -> float:
    result = run_for_json(
        [args.reprise, "bench", "--json", "--backend", "cpu", "--model", args.model]
        + ["--threads", args.threads, "--concurrency", 1]
        + [
            "--prompt-tokens",
            case.prompt_tokens,
            "--output-tokens",
            case.decode_steps + 1,
        ]
    )
    phase = "decode" if case.decode_steps else "prefill"
    return float(result[f"{phase}_tokens_per_second"])


def peer_rate(args: argparse.Namespace, case: Case, settings: str) -> float:
    # -d is context that is filled before the clock starts.
    depth, prompt = (
        (case.prompt_tokens, 0) if case.decode_steps else (0, case.prompt_tokens)
    )
    results = run_for_json(
        [args.llama_bench, "-o", "json", "-m", args.gguf, "-t", args.threads, "-r", 1]
        + ["-d", depth, "-p", prompt, "-n", case.decode_steps, *shlex.split(settings)]
    )
    return max(float(result["avg_ts"]) for result in results)


def best_peer_settings(args: argparse.Namespace, case: Case) -> str:
    candidates: list[str] = args.peer_settings or PEER_SETTINGS
    if len(candidates) == 1:
        return candidates[0]
    rates = {settings: peer_rate(args, case, settings) for settings in candidates}
    for settings, rate in rates.items():
        print(f"  llama.cpp with {settings}: {rate:.1f}", file=sys.stderr)
    return max(rates, key=lambda settings: rates[settings])


def compare(args: argparse.Namespace, name: str) -> str:
    """Returns a row of the table."""
    print(f"{name}, in tokens a second:", file=sys.stderr)
    case = CASES[name]
    settings = best_peer_settings(args, case)
    ours: list[float] = []
    theirs: list[float] = []
    for _ in range(args.pairs):
        ours.append(reprise_rate(args, case))
        theirs.append(peer_rate(args, case, settings))
        print(f"  Reprise {ours[-1]:.1f}, llama.cpp {theirs[-1]:.1f}", file=sys.stderr)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return (
        f"| {name} | {statistics.median(ours):.1f} | {statistics.median(theirs):.1f} "
        f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} "
        f"| `{settings}` |"
    )


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parent.parent / "build/bin/reprise"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reprise", default=built, help="the binary (default: this checkout's)"
    )
    parser.add_argument("--model", required=True, help="the model, as reprise takes it")
    parser.add_argument(
        "--llama-bench", required=True, help="a native build of llama-bench"
    )
    parser.add_argument("--gguf", required=True, help="the same model as a GGUF file")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument(
        "--pairs", type=int, default=LEAST_PAIRS, help="default: %(default)s"
    )
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=["prefill", "decode"]
    )
    parser.add_argument(
        "--peer-settings",
        action="append",
        metavar="FLAGS",
        help=f"repeat it, and each case takes the fastest (default: {PEER_SETTINGS})",
    )
    args = parser.parse_args()
    if args.pairs < LEAST_PAIRS:
        parser.error(f"expected at least {LEAST_PAIRS} pairs, found {args.pairs}")
    return args


def main() -> None:
    args = parse_arguments()
    rows = [compare(args, name) for name in args.cases]
    print(
        "| Case | Reprise | llama.cpp | Median ratio | Range of ratios | llama.cpp's settings |"
    )
    print("|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
