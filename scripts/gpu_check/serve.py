"""The action that checks `reprise serve`: its first start, its answers, and its rate through gRPC."""

import json
from typing import Any

from gpu_check.context import Context, LoadRound, json_objects
from gpu_check.plan import Step
from gpu_check.same_bits import check_same_bits
from gpu_check.server import Server

# Short, so that the streams decode together for nearly all of their time.
LOAD_PROMPT_TOKENS = 4
# A document that no answer of the load is long enough to finish, so every token needs a mask.
LOAD_SCHEMA = {
    "type": "array",
    "minItems": 200,
    "items": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 40},
            "age": {"type": "integer"},
        },
        "required": ["name", "age"],
        "additionalProperties": False,
    },
}


def time_load(context: Context, server: Server) -> None:
    """Runs without and with a schema in turn, so that a drifting clock affects both alike."""
    load = context.plan.load
    schema = context.options.scratch / "schema.json"
    schema.write_text(json.dumps(LOAD_SCHEMA))
    # The mean position is then the cell's.
    output = 2 * (load.position - LOAD_PROMPT_TOKENS)
    command = server.load_command(LOAD_PROMPT_TOKENS, output, load.streams)
    for has_schema in (False, True) * load.rounds:
        late_before = server.metrics()["late_masks_total"]
        lines = context.run(command + (["--json-schema", schema] if has_schema else []))
        result: Any = json_objects(lines)[0]
        times = result["time_per_token_ms"]
        late = server.metrics()["late_masks_total"] - late_before
        context.figures.load_rounds[has_schema].append(
            LoadRound(load.streams * 1000 / times["mean"], times["max"], late)
        )


def check_serve(context: Context, _: Step) -> None:
    name, label = f"{context.plan.name} serve", context.plan.load.weights
    server = Server(context, label)
    with context.report.check(f"{name}, the same bits alone and in a crowd"):
        check_same_bits(context, server)
    with context.report.check(f"{name}, a load through gRPC"):
        time_load(context, server)
    with context.report.check(f"{name}, stopping on SIGTERM"):
        server.stop()
    context.inspect(label)
