"""Checks that a server gives seeded requests the same tokens and scores, whatever shares their steps.

Each probe is answered alone, then scored as a prompt, which takes no draft and no decode step, and
then answered beside the other probes and a crowd of streams. Drafts seldom pay there, so the probes
that draft are also answered beside a few streams.
"""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing

from gpu_check.context import Context
from gpu_check.report import Failure
from gpu_check.server import Json, Server

TOP_SCORES = 3
CROWD_PROMPT_TOKENS = 8
CROWD_OUTPUT_TOKENS = 4096  # Enough to outlast the probes. The crowd is cancelled then.
SCHEMA_TOKENS = 512  # Enough for a document with all the white space that it may have.
FEW_STREAMS = 2
START_SECONDS = 30  # If they do not run by then, the check fails for lack of them.
RIGHT_DRAFTS, WRONG_DRAFTS = "right drafts", "some wrong drafts"
SCHEMA_DRAFTS = "drafts under a schema"
MUST_DRAFT = (SCHEMA_DRAFTS, RIGHT_DRAFTS)
STRING_LENGTH = 60  # The string ends within a draft, whose rest the masks then forbid.
CITIES = ["Oslo", "Lima"]
SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer", "minimum": 0, "maximum": 99},
        "city": {"enum": CITIES},
    },
    "required": ["n", "city"],
    "additionalProperties": False,
}


def make_probes(tokens: int, letter: int) -> dict[str, Json]:
    """By name. Biases make any model repeat itself, and so draft, and change no score.

    `letter` is a token that a JSON string may repeat.
    """
    free = {"max_tokens": tokens, "ignore_eos": True}
    probes: dict[str, Json] = {
        "free text": free | {"prompt": "Tell a story about a lighthouse."},
        "penalties and cuts": free
        | {
            "prompt": "One, two, three.",
            "top_k": 40,
            "top_p": 0.9,
            "presence_penalty": 0.5,
        },
        RIGHT_DRAFTS: free | {"prompt": [100] * 20, "logit_bias": {"100": 100}},
        WRONG_DRAFTS: free
        | {"prompt": [100] * 20, "logit_bias": {"100": 100, "101": 98}},
        "a schema": {
            "prompt": "Name a city.",
            "max_tokens": SCHEMA_TOKENS,
            "guided_json": SCHEMA,
        },
        SCHEMA_DRAFTS: {
            "prompt": [letter] * 20,
            "logit_bias": {str(letter): 100},
            "max_tokens": SCHEMA_TOKENS,
            "guided_json": {
                "type": "string",
                "minLength": STRING_LENGTH,
                "maxLength": STRING_LENGTH,
            },
        },
    }
    shared = {"temperature": 1, "logprobs": TOP_SCORES, "return_token_ids": True}
    return {
        name: probe | shared | {"seed": seed}
        for seed, (name, probe) in enumerate(probes.items())
    }


def scores_of(choice: Json) -> list[object]:
    """For each token, its log-probability and the likeliest tokens'. JSON keeps every bit."""
    scores = choice["logprobs"]
    return list(zip(scores["token_logprobs"], scores["top_logprobs"], strict=True))


def require_equal(what: str, alone: list[object], other: list[object]) -> None:
    for index, (ours, theirs) in enumerate(zip(alone, other, strict=False)):
        if ours != theirs:
            raise Failure(
                f"{what} differ at token {index}: {ours} alone, {theirs} there"
            )
    if not alone or len(alone) != len(other):
        raise Failure(f"{what} number {len(alone)} alone, and {len(other)} there")


def require_same_answer(what: str, alone: Json, other: Json) -> None:
    require_equal(f"{what}, the ids", alone["token_ids"], other["token_ids"])
    require_equal(f"{what}, the scores", scores_of(alone), scores_of(other))
    if alone["text"] != other["text"]:
        raise Failure(f"{what}, the texts differ")


def require_document(text: str) -> None:
    try:
        document = json.loads(text)
        is_valid = document["city"] in CITIES and document["n"] in range(100)
    except (ValueError, KeyError, TypeError):
        is_valid = False
    if not is_valid:
        raise Failure(f"the answer breaks its schema: {text!r}")


def require_string(text: str) -> None:
    try:
        document = json.loads(text)
    except ValueError:
        document = None
    if not isinstance(document, str) or len(document) != STRING_LENGTH:
        raise Failure(f"the answer breaks its schema: {text!r}")


def describe_drafts(
    before: Mapping[str, float], after: Mapping[str, float]
) -> tuple[float, str]:
    """How many drafted tokens were accepted between two scrapes, and a phrase that says so."""
    drafted, accepted = (
        after[name] - before[name]
        for name in (
            "spec_decode_num_draft_tokens_total",
            "spec_decode_num_accepted_tokens_total",
        )
    )
    return accepted, f"{accepted:.0f} of {drafted:.0f} drafted tokens were accepted"


def require_crowd(
    before: Mapping[str, float],
    after: Mapping[str, float],
    answers: list[Json],
    streams: int,
) -> str:
    """Fails unless the crowd ran all the while, in the answers' steps. Returns what shows that."""
    steps = after["steps_total"] - before["steps_total"]
    tokens = after["generation_tokens_total"] - before["generation_tokens_total"]
    beside = (tokens - sum(len(answer["token_ids"]) for answer in answers)) / max(
        steps, 1
    )
    running = min(before["num_requests_running"], after["num_requests_running"])
    evidence = (
        f"{running:.0f} other streams ran from start to end, "
        f"and got {beside:.1f} tokens in each of {steps:.0f} steps"
    )
    if running < streams or beside < streams / 2:
        raise Failure(f"the crowd of {streams} did not overlap the answers: {evidence}")
    return evidence


def answer_in_turn(
    server: Server, probes: dict[str, Json], where: str
) -> dict[str, Json]:
    """One probe at a time, so that the metrics tell whose drafts were accepted."""
    answers = {}
    for name, probe in probes.items():
        before = server.metrics()
        answers[name] = server.complete([probe | {"cache_salt": f"{where}, {name}"}])[0]
        accepted, drafts = describe_drafts(before, server.metrics())
        if name in MUST_DRAFT and accepted == 0:
            raise Failure(f"{name}: {where}, drafts went untested: {drafts}")
    return answers


def answer_alone(
    context: Context, server: Server, probes: dict[str, Json]
) -> dict[str, Json]:
    before = server.metrics()
    answers = answer_in_turn(server, probes, "alone")
    drafts = describe_drafts(before, server.metrics())[1]
    tokens = sum(len(answer["token_ids"]) for answer in answers.values())
    context.report.write(
        f"alone: {len(answers)} answers with {tokens} tokens; {drafts}"
    )
    require_document(answers["a schema"]["text"])
    require_string(answers[SCHEMA_DRAFTS]["text"])
    return answers


def compare_with_prompts(server: Server, answers: dict[str, Json]) -> None:
    for name, answer in answers.items():
        prompt = answer["prompt_token_ids"]
        request = {
            "prompt": prompt + answer["token_ids"],
            "cache_salt": f"scored, {name}",
        }
        request |= {"echo": True, "max_tokens": 0, "logprobs": TOP_SCORES}
        scores = scores_of(server.complete([request])[0])[len(prompt) :]
        require_equal(f"{name}: as a prompt, the scores", scores_of(answer), scores)


def crowd_output_tokens(server: Server) -> int:
    return min(CROWD_OUTPUT_TOKENS, server.context_length() - CROWD_PROMPT_TOKENS)


def compare_beside_few(
    context: Context, server: Server, probes: dict[str, Json], alone: dict[str, Json]
) -> None:
    where = f"beside {FEW_STREAMS} streams"
    drafting = {name: probes[name] for name in (*MUST_DRAFT, WRONG_DRAFTS)}
    # These do not repeat themselves, so the accepted drafts are the probes'.
    other: Json = {"prompt": [100], "temperature": 2, "frequency_penalty": 2}
    other |= {"max_tokens": crowd_output_tokens(server), "ignore_eos": True}
    with ExitStack() as others:
        for seed in range(FEW_STREAMS):
            others.enter_context(closing(server.send(other | {"seed": seed})))
        deadline = time.monotonic() + START_SECONDS
        context.wait_until(
            lambda: (
                time.monotonic() > deadline
                or server.metrics()["num_requests_running"] >= FEW_STREAMS
            )
        )
        before = server.metrics()
        answers = answer_in_turn(server, drafting, where)
        after = server.metrics()
    context.wait_until(lambda: server.metrics()["num_requests_running"] == 0)
    for name, answer in answers.items():
        require_same_answer(f"{name}: {where}", alone[name], answer)
    evidence = require_crowd(before, after, list(answers.values()), FEW_STREAMS)
    context.report.write(f"{where}: {evidence}; {describe_drafts(before, after)[1]}")


def compare_in_crowd(
    context: Context, server: Server, probes: dict[str, Json], alone: dict[str, Json]
) -> None:
    streams = context.plan.load.streams
    output = crowd_output_tokens(server)
    crowd = context.start(server.load_command(CROWD_PROMPT_TOKENS, output, streams))
    try:
        context.wait_until(
            lambda: (
                crowd.poll() is not None
                or server.metrics()["num_requests_running"] >= streams
            )
        )
        before = server.metrics()
        answers = server.complete(
            [probe | {"cache_salt": f"crowd, {name}"} for name, probe in probes.items()]
        )
        after = server.metrics()
    finally:
        crowd.terminate()
    context.wait_until(lambda: server.metrics()["num_requests_running"] == 0)
    for name, answer in zip(probes, answers, strict=True):
        require_same_answer(f"{name}: in the crowd", alone[name], answer)
    evidence = require_crowd(before, after, answers, streams)
    context.report.write(
        f"in the crowd: {evidence}; {describe_drafts(before, after)[1]}"
    )


def check_same_bits(context: Context, server: Server) -> None:
    request = {"prompt": "a", "max_tokens": 1, "return_token_ids": True}
    letter = server.complete([request])[0]["prompt_token_ids"][-1]
    probes = make_probes(context.plan.load.answer_tokens, letter)
    alone = answer_alone(context, server, probes)
    compare_with_prompts(server, alone)
    compare_in_crowd(context, server, probes, alone)
    compare_beside_few(context, server, probes, alone)
