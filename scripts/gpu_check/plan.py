"""Reads a plan such as plan.toml: for each back end, its weights, its cells and its steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomllib

from gpu_check.shaped_gguf import FP8_MIX, MIXES, Shape

DEFAULT_PLAN = Path(__file__).with_name("plan.toml")


@dataclass(frozen=True)
class Rates:
    """A card's limits. 0 where unknown."""

    copy: float = 0  # GB/s, counting reads and writes.
    matrix: float = 0  # TFLOP/s in BF16.


@dataclass(frozen=True)
class Weights:
    shape: Shape
    mix: str  # One of shaped_gguf.MIXES, or with a `model` also FP8_MIX.
    model: str = ""  # A model and its flags. If empty, gpu-check writes a GGUF file.
    quantize: str = ""  # For `reprise --quantize`, if the user names a model.
    kv_cache_type: str = ""  # For `reprise --kv-cache-type`.
    adapters: int = 0  # Random ones of rank 16, which the streams take in turn.


@dataclass(frozen=True)
class Cell:
    """One timed piece of work: a decode step around `position`, or else a whole `prompt`."""

    weights: str
    streams: int = 1
    position: int = 0
    prompt: int = 0
    # The fields below take no part in comparing cells.
    repeats: int = field(default=1, compare=False)  # The figure is their median.
    # On a card with the back end's reference rates.
    target_ms: float = field(default=0, compare=False)
    # The share of the copy rate at which the step is to read.
    target_copy_share: float = field(default=0, compare=False)
    # How many times as fast as each peer Reprise is to be.
    peer_ratios: Mapping[str, float] = field(default_factory=dict, compare=False)
    # The weights to compare with on the same work, and how many times as fast these are to be.
    baseline: str = field(default="", compare=False)
    baseline_ratio: float = field(default=0, compare=False)

    @property
    def decode_steps(self) -> int:
        return min(64, self.position)

    @property
    def prompt_tokens(self) -> int:
        """Of each stream. The decode steps then have `position` as their mean."""
        return self.prompt or self.position - self.decode_steps // 2

    @property
    def work(self) -> str:
        if self.prompt:
            return f"a prompt of {self.prompt:,}"
        streams = "1 stream" if self.streams == 1 else f"{self.streams} streams"
        return f"{streams} at {self.position:,}"


@dataclass(frozen=True)
class Load:
    """What `serve` is checked with. The cell with the same first three fields is its rate in process."""

    weights: str
    streams: int
    position: int
    rounds: int = 2
    answer_tokens: int = 64  # Of each answer whose bits are compared.
    # Targets for the rate through gRPC when one stream has a schema.
    share_of_plain: float = 0
    share_of_in_process: float = 0


@dataclass(frozen=True)
class Step:
    name: str
    action: str  # A key of main.ACTIONS.
    # A step that takes longer fails. A budget above the default raises this in proportion.
    seconds: float
    # The step runs with any of these parts. If there are none, it runs with every part.
    parts: Sequence[str] = ()
    last: bool = False  # Runs after the other steps of every back end.
    reserved_seconds: float = 0  # What earlier steps leave to it of the budget.
    # The most that it takes of the time that is left, if later steps may need that time.
    share_of_rest: float = 1

    # What the actions take.
    command: Sequence[
        str
    ] = ()  # A program of the bundle or on PATH, and its arguments.
    weights: str = ""
    flag: str = ""  # A switch of `reprise`. Its figures get a column of their own.
    inspect: bool = False  # Whether to print `reprise inspect` afterwards.
    may_not_fit: bool = False  # If so, weights too large for the card are no failure.
    patterns: Sequence[str] = ()  # Names of device_test's tests, without the back end.
    sanitizer: str = ""  # A tool of compute-sanitizer.
    models: Sequence[str] = ()  # Each is a model and its flags.
    at_once: int = 1  # The most processes.
    profiled: Sequence[Sequence[int]] = ()  # Streams, rows of each, and first position.


@dataclass(frozen=True)
class BackendPlan:
    name: str
    weights: Mapping[str, Weights]
    cells: Sequence[Cell]
    load: Load
    steps: Sequence[Step]
    reference_card: str  # The card that the targets are set for.
    reference_rates: Rates


def read_backend(
    name: str, table: dict[str, Any], shapes: Mapping[str, Shape]
) -> BackendPlan:
    plan = BackendPlan(
        name=name,
        weights={
            label: Weights(**(weights | {"shape": shapes[weights["shape"]]}))
            for label, weights in table["weights"].items()
        },
        cells=[Cell(**cell) for cell in table["cells"]],
        load=Load(**table["load"]),
        steps=[Step(**step) for step in table["steps"]],
        reference_card=table.get("reference_card", ""),
        reference_rates=Rates(**table.get("reference_rates", {})),
    )
    used = {plan.load.weights} | {cell.weights for cell in plan.cells}
    used |= {step.weights for step in plan.steps if step.weights}
    used |= {cell.baseline for cell in plan.cells if cell.baseline}
    if unknown := used - plan.weights.keys():
        raise ValueError(f"{name} has no weights named {min(unknown)}")
    mixes = {w.mix for w in plan.weights.values() if not (w.model and w.mix == FP8_MIX)}
    if unknown := mixes - set(MIXES):
        raise ValueError(f"expected a mix among {MIXES}, found {min(unknown)}")
    if any(bool(cell.position) == bool(cell.prompt) for cell in plan.cells):
        raise ValueError("each cell needs either a position or a prompt")
    return plan


def read_plan(path: Path) -> dict[str, BackendPlan]:
    """By back end. Raises ValueError if the file cannot be used."""
    try:
        document = tomllib.loads(path.read_text())
        shapes = {name: Shape(**table) for name, table in document["shapes"].items()}
        return {
            name: read_backend(name, table, shapes)
            for name, table in document["backends"].items()
        }
    except KeyError as error:
        raise ValueError(f"{path}: {error} is missing") from error
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from error
