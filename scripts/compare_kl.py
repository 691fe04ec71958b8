#!/usr/bin/env python3
"""Measures how far quantised models are from their FP32 original, in Reprise and in llama.cpp.

llama-perplexity cuts a text into chunks and saves its log-probabilities for the second half of each.
Those of the FP32 file are the baseline. Both programs then score the same tokens with each
quantised file, and the figure is the mean KL divergence from the baseline. Needs numpy.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

CHUNK_TOKENS = 512
SCORED = range(CHUNK_TOKENS // 2, CHUNK_TOKENS - 1)
# llama.cpp saves no log-probability that is further than this below the largest.
LOG_RANGE = 16
FULL_PRECISION = ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]

Floats: TypeAlias = NDArray[np.float32]


def run(command: list[object], stdin: str = "") -> bytes:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words, input=stdin.encode(), capture_output=True, check=False
        )
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if result.returncode != 0:
        sys.exit(
            f"{shlex.join(words)} failed:\n{result.stderr.decode(errors='replace')}"
        )
    return result.stdout


class PeerScores:
    """What llama-perplexity makes of the text with one model."""

    def __init__(self, args: argparse.Namespace, model: str, flags: list[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "scores"
            run(
                [
                    args.llama_perplexity,
                    "-m",
                    model,
                    "-f",
                    args.text,
                    "-t",
                    args.threads,
                ]
                + ["-c", CHUNK_TOKENS, "-b", CHUNK_TOKENS, "--chunks", args.chunks]
                + ["--kl-divergence-base", path, *flags]
            )
            saved = path.read_bytes() if path.exists() else b""
        if not saved.startswith(b"_logits_") or len(saved) < 20:
            sys.exit(
                f"llama-perplexity saved no scores; is {args.text} two chunks long?"
            )
        _, self.vocabulary, chunks = map(int, np.frombuffer(saved, "<i4", 3, offset=8))
        tokens = np.frombuffer(saved, "<i4", chunks * CHUNK_TOKENS, offset=20)
        self.tokens = tokens.reshape(chunks, CHUNK_TOKENS)
        row = np.dtype(
            [
                ("step", "<f4"),
                ("least", "<f4"),
                ("steps", "<u2", (self.vocabulary + 1) // 2 * 2),
            ]
        )
        self.rows = np.frombuffer(saved, row, offset=20 + tokens.nbytes).reshape(
            chunks, len(SCORED)
        )

    def logprobs(self) -> Iterator[Floats]:
        """[scored tokens, vocabulary] for each chunk."""
        for rows in self.rows:
            steps = rows["steps"][:, : self.vocabulary]
            yield steps * rows["step"][:, None] + rows["least"][:, None]


def reprise_logprobs(
    args: argparse.Namespace, baseline: PeerScores, model: list[str]
) -> Iterator[Floats]:
    lines = "".join(" ".join(map(str, chunk)) + "\n" for chunk in baseline.tokens)
    output = run([args.write_logits, args.backend, args.threads, *model], lines)
    for chunk in np.frombuffer(output, np.float32).reshape(*baseline.tokens.shape, -1):
        logits = chunk[SCORED.start : SCORED.stop]
        logits = logits - logits.max(axis=1, keepdims=True)
        total = np.exp(logits).sum(axis=1, keepdims=True)
        yield np.maximum(logits, -LOG_RANGE) - np.log(total)


def divergences(baseline: PeerScores, logprobs: Iterator[Floats]) -> Floats:
    """The mean of each chunk, summed over the tokens that llama-perplexity itself counts."""
    return np.array(
        [
            (np.exp(p) * (p - q) * (p > -LOG_RANGE)).sum(axis=1).mean()
            for p, q in zip(baseline.logprobs(), logprobs, strict=True)
        ]
    )


def standard_error(chunks: Floats) -> float:
    """Neighbouring tokens are alike, so a chunk counts as one sample."""
    return float(chunks.std(ddof=1) / np.sqrt(len(chunks)))


def mean_text(chunks: Floats) -> str:
    return f"{chunks.mean():.3g} ± {standard_error(chunks):.1g}"


def ratio_text(ours: Floats, theirs: Floats) -> str:
    ratio = ours.mean() / theirs.mean()
    return f"{ratio:.3f} ± {standard_error(ours - ratio * theirs) / theirs.mean():.3f}"


def parse_arguments() -> argparse.Namespace:
    built = Path(__file__).resolve().parent.parent / "build/bin/write_logits"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "original", help="the FP32 model as a GGUF file; it must add no BOS token"
    )
    parser.add_argument(
        "quantized", nargs="*", help="GGUF files that were made from it"
    )
    parser.add_argument("--llama-perplexity", required=True, help="llama.cpp's program")
    parser.add_argument("--text", required=True, help="a file of plain text")
    parser.add_argument("--chunks", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--backend", default="cpu", help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=2, help="default: %(default)s")
    parser.add_argument(
        "--write-logits", default=built, help="default: this checkout's"
    )
    args = parser.parse_args()
    if args.chunks < 2:
        parser.error(f"expected at least 2 chunks, found {args.chunks}")
    return args


def main() -> None:
    args = parse_arguments()
    baseline = PeerScores(args, args.original, FULL_PRECISION)

    def measure(model: str, *quantize: str, kv_cache_type: str = "f16") -> Floats:
        words = [model, kv_cache_type, *quantize]
        return divergences(baseline, reprise_logprobs(args, baseline, words))

    print(f"{baseline.rows.size} tokens, in nats:\n")
    print("| Weights | Reprise | llama.cpp | Ratio |\n|---|---|---|---|")
    print(
        f"| {Path(args.original).name} | {mean_text(measure(args.original))} | | |",
        flush=True,
    )
    for model in args.quantized:
        ours = measure(model)
        theirs = divergences(baseline, PeerScores(args, model, []).logprobs())
        cells = [
            Path(model).name,
            mean_text(ours),
            mean_text(theirs),
            ratio_text(ours, theirs),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    for encoding in ["fp8", "q8_0", "q4_k"]:
        ours = measure(args.original, encoding)
        print(f"| `--quantize {encoding}` | {mean_text(ours)} | | |", flush=True)
    ours = measure(args.original, kv_cache_type="fp8")
    print(f"| `--kv-cache-type fp8` | {mean_text(ours)} | | |", flush=True)


if __name__ == "__main__":
    main()
