#!/usr/bin/env python3
"""scripts/tidy.py BUILD: runs clang-tidy on each source of a finished build, unless it passed before.

A pass is remembered under a hash of all that it depends on: clang-tidy's version and settings, the
compiler's command, and the contents of the source and of every file that it includes. No path of
the checkout enters the hash, so one cache serves all checkouts. A failure is never remembered.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache", "reprise-tidy")
SECONDS_KEPT = 30 * 24 * 3600


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def name_and_digest(build: Path, name: str) -> str:
    path = (build / name).resolve()
    # Names are sorted, so they must not depend on where the checkout is.
    shown = path.relative_to(ROOT) if path.is_relative_to(ROOT) else path
    return f"{shown} {hashlib.sha256(path.read_bytes()).hexdigest()}"


def inputs_by_object(build: Path) -> dict[str, list[str]]:
    """The files that the compiler read for each object, as Ninja recorded them."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        heading, *names = record.split("\n")
        if heading.endswith("(VALID)"):
            inputs[heading.split(": #deps")[0]] = [name.strip() for name in names]
    return inputs


def keys_by_source(build: Path) -> dict[Path, str]:
    """Leaves out generated sources. A source that is compiled in several ways has one key."""
    name_and_digest.cache_clear()
    settings = [
        output_of(CLANG_TIDY, "--version"),
        (ROOT / ".clang-tidy").read_text(),
        Path(__file__).read_text(),
    ]
    inputs = inputs_by_object(build)
    parts: dict[Path, list[str]] = defaultdict(lambda: list(settings))
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(build):
            continue
        words = shlex.split(entry["command"])
        built_object = words[words.index("-o") + 1]
        if built_object not in inputs:
            sys.exit(f"tidy.py: {source} has not been built; run ninja in {build}")
        parts[source] += words
        parts[source] += sorted(
            {name_and_digest(build, n) for n in inputs[built_object]}
        )
    return {
        source: hashlib.sha256(
            "\0".join(texts).replace(str(ROOT), "").encode()
        ).hexdigest()
        for source, texts in parts.items()
    }


def passes(build: Path, source: Path) -> bool:
    result = subprocess.run(
        [CLANG_TIDY, "-p", build, "--quiet", source],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    # The count is of warnings in the system's headers, which are not shown.
    print(
        re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout),
        end="",
        flush=True,
    )
    return result.returncode == 0


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    CACHE.mkdir(parents=True, exist_ok=True)
    for mark in CACHE.iterdir():
        if time.time() - mark.stat().st_mtime > SECONDS_KEPT:
            mark.unlink(missing_ok=True)

    keys = keys_by_source(build)
    unchecked = [source for source, key in keys.items() if not (CACHE / key).exists()]
    print(
        f"clang-tidy: {len(unchecked)} of {len(keys)} sources have no pass in {CACHE}",
        flush=True,
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(functools.partial(passes, build), unchecked))

    # A file that was edited during the run may have been checked in either form.
    keys_now = keys_by_source(build)
    for source, passed in zip(unchecked, results, strict=True):
        if passed and keys_now.get(source) == keys[source]:
            (CACHE / keys[source]).touch()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
