"""Sets a back end's figures beside their targets, which are scaled to the card's rates."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import mean

from gpu_check.context import LIBRARY, Figures
from gpu_check.plan import BackendPlan, Cell, Rates, Weights
from gpu_check.shaped_gguf import DELTA_HEAD_SIZE, Shape, tensors_of

NOT_MEASURED = "not run"
STATE_VALUE_BYTES = 4


def experts_read(shape: Shape, rows: int) -> float:
    """How many of a layer's experts a step can expect to read, if its rows choose evenly."""
    return shape.experts * (1 - (1 - shape.chosen_experts / shape.experts) ** rows)


def bytes_and_operations(cell: Cell, weights: Weights) -> tuple[float, float]:
    """What the cell has to read, and to multiply and add, at the least."""
    shape = weights.shape
    _embedding, *tensors = tensors_of(shape, weights.mix)
    rows = cell.streams * (cell.prompt or 1)
    size = in_layers = 0.0
    for t in tensors:
        size += t.size * (experts_read(shape, rows) / t.experts if t.experts else 1)
        if t.name.startswith("blk."):
            in_layers += t.rows * t.width * (shape.chosen_experts if t.experts else 1)
    operations = 2 * (rows * in_layers + cell.streams * shape.vocabulary * shape.hidden)

    def keys_and_values(positions: float) -> float:
        """What one head has in all layers, for a row that comes after so many positions."""
        unseen = shape.sliding_layers * max(positions - shape.window, 0)
        layers = shape.layers - shape.recurrent_layers
        return 2 * shape.head_size * (layers * positions - unseen)

    cache = cell.streams * shape.kv_heads * keys_and_values(cell.position)
    attended = keys_and_values(cell.prompt / 2 or cell.position)  # By the mean row.
    # A step reads each sequence's state once, and writes it once.
    state = shape.recurrent_layers * shape.delta_value_heads * DELTA_HEAD_SIZE**2
    size += 2 * cell.streams * STATE_VALUE_BYTES * state
    # An FP8 key or value has a byte for each number, and two for their scale.
    value_bytes = 1 + 2 / shape.head_size if weights.kv_cache_type == "fp8" else 2
    return (
        size + value_bytes * cache,
        operations + 2 * rows * shape.query_heads * attended,
    )


def floor_ms(cell: Cell, weights: Weights, rates: Rates) -> float:
    """The time that the card's rates allow. 0 if the rate that matters is unknown."""
    if not (rates.matrix if cell.prompt else rates.copy):
        return 0
    size, operations = bytes_and_operations(cell, weights)
    return max(
        size / rates.copy / 1e6, rates.matrix and operations / rates.matrix / 1e9
    )


def target_ms(cell: Cell, plan: BackendPlan, rates: Rates) -> float:
    """Keeps the share of the card's limit that the target has on the reference card. 0 if none."""
    weights = plan.weights[cell.weights]
    if cell.target_copy_share and rates.copy:
        size = bytes_and_operations(cell, weights)[0]
        return size / (cell.target_copy_share * rates.copy) / 1e6
    if reference := floor_ms(cell, weights, plan.reference_rates):
        return cell.target_ms * floor_ms(cell, weights, rates) / reference
    return 0


def judged(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [" | ".join(map(str.ljust, row, widths)).rstrip(" |") for row in rows]


def other_column(cell: Cell, column: str, figures: Figures, has_targets: bool) -> str:
    """A peer's or a flag's time, and that time over Reprise's with default flags."""
    theirs, ours = figures.times[column].get(cell), figures.times[""].get(cell)
    if not theirs or not ours:
        return f"{theirs:.2f}" if theirs else ""
    text = f"{theirs:.2f} ({theirs / ours:.2f}x"
    if has_targets and (wanted := cell.peer_ratios.get(column)):
        text += f", {wanted:g}x {judged(theirs / ours >= wanted)}"
    return text + ")"


def baseline_column(cell: Cell, figures: Figures, has_targets: bool) -> str:
    """The time of the same work with the cell's baseline, over the cell's own."""
    times = figures.times[""]
    theirs = times.get(dataclasses.replace(cell, weights=cell.baseline))
    if not theirs or not (ours := times.get(cell)):
        return ""
    text = f"{theirs / ours:.2f}x {cell.baseline}"
    if has_targets and (wanted := cell.baseline_ratio):
        text += f", {wanted:g}x {judged(theirs / ours >= wanted)}"
    return text


def cell_table(plan: BackendPlan, figures: Figures, has_targets: bool) -> list[str]:
    others = [column for column, times in figures.times.items() if column and times]
    rates = figures.rates if has_targets else Rates()
    unscaled = (
        [f"{plan.reference_card} target"] if has_targets and plan.reference_card else []
    )
    baselines = [baseline_column(cell, figures, has_targets) for cell in plan.cells]
    compared = ["speed"] if any(baselines) else []
    rows = [
        [
            "weights",
            "work",
            "ms",
            "of the limit",
            "target",
            *unscaled,
            *compared,
            *others,
        ]
    ]
    for cell, baseline in zip(plan.cells, baselines, strict=True):
        time = figures.times[""].get(cell)
        floor = floor_ms(cell, plan.weights[cell.weights], rates)
        target = target_ms(cell, plan, rates)
        reference = target_ms(cell, plan, plan.reference_rates)
        verdict = f" {judged(time <= target)}" if time else ""
        rows.append(
            [cell.weights, cell.work, f"{time:.2f}" if time else NOT_MEASURED]
            + [f"{floor / time:.0%}" if time and floor else ""]
            + [f"{target:.2f}{verdict}" if target else ""]
            + [f"{reference:.2f}" if reference else "" for _ in unscaled]
            + [baseline for _ in compared]
            + [other_column(cell, column, figures, has_targets) for column in others]
        )
    return aligned(rows)


def load_table(plan: BackendPlan, figures: Figures, has_targets: bool) -> list[str]:
    load = plan.load
    plain, masked = figures.load_rounds[False], figures.load_rounds[True]
    plain_rate, with_schema = (
        mean([r.rate for r in rounds] or [0]) for rounds in (plain, masked)
    )
    cell = Cell(load.weights, load.streams, load.position)
    in_process = load.streams * 1000 / figures.times[""].get(cell, math.inf)
    rows = [[f"{load.streams} streams", "tok/s", "with a schema, as a share", "target"]]
    rows[0] += ["slowest stream, ms a token", "late masks"]
    for name, rate, wanted, rounds in [
        ("gRPC, one with a schema", with_schema, None, masked),
        ("gRPC, none with a schema", plain_rate, load.share_of_plain, plain),
        ("in process", in_process, load.share_of_in_process, []),
    ]:
        share = with_schema / rate if rate and wanted is not None else 0
        verdict = f" {judged(share >= wanted)}" if share and wanted else ""
        rows.append(
            [
                name,
                f"{rate:.0f}" if rate else NOT_MEASURED,
                f"{share:.1%}" if share else "",
                f"{wanted:.0%}{verdict}" if wanted and has_targets else "",
                f"{max(r.slowest_ms for r in rounds):.2f}" if rounds else "",
                f"{sum(r.late_masks for r in rounds):.0f}" if rounds else "",
            ]
        )
    return aligned(rows)


def summary(plan: BackendPlan, figures: Figures, has_targets: bool) -> list[str]:
    """The lines of the report. Targets and limits hold only for the plan's own shapes."""
    own, library = figures.own_rejections, figures.library_rejections
    lines = [f"rejected kernels of Reprise: {len(own)}", *own]
    lines += [f"rejected kernels of {LIBRARY}: {len(library)}", *library, ""]
    if figures.seconds_to_ready:
        lines.append(f"first start: ready after {figures.seconds_to_ready:.1f} s")
    if figures.rates.copy:
        lines.append(f"copy rate: {figures.rates.copy:g} GB/s")
    if figures.rates.matrix:
        lines.append(f"matrix rate: {figures.rates.matrix:g} TFLOP/s")
    lines += ["", *cell_table(plan, figures, has_targets)]
    lines += ["", *load_table(plan, figures, has_targets)]
    return lines
