"""Lets the model call a tool, and streams its answer. Usage: tool_call.py [--require] [HOST:PORT]

With --require, the model must call the tool and then answer. Otherwise it decides.
"""

import json
import sys

import grpc
from reprise.v1 import inference_pb2 as api
from reprise.v1 import inference_pb2_grpc

MAX_TURNS = 4
WEATHER = api.Tool(
    name="get_weather",
    description="Gives the weather in a city.",
    parameters=json.dumps(
        {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
            "additionalProperties": False,
        }
    ),
)


def get_weather(city: str) -> str:
    """A stand-in: a real tool would look the weather up."""
    return f"It is 21 degrees and sunny in {city}."


def converse(stub: inference_pb2_grpc.InferenceServiceStub, require: bool) -> None:
    request = api.GenerateRequest(
        messages=[api.Message(role="user", content="What is the weather in Paris?")],
        tools=[WEATHER],
        tool_choice=api.TOOL_CHOICE_REQUIRED
        if require
        else api.TOOL_CHOICE_UNSPECIFIED,
        temperature=0,
        max_tokens=256,
        thinking=False,
    )
    for _ in range(MAX_TURNS):
        turn = api.Message(role="assistant")
        for response in stub.Generate(request):
            print(response.text, end="", flush=True)
            turn.content += response.text
            turn.tool_calls.extend(response.tool_calls)
        if turn.content:
            print()
        if not turn.tool_calls:
            return
        request.messages.append(turn)
        for call in turn.tool_calls:
            result = get_weather(**json.loads(call.arguments))
            print(f"{call.name}({call.arguments}) -> {result}")
            request.messages.add(role="tool", content=result, tool_call_id=call.id)
        if require:
            request.tool_choice = api.TOOL_CHOICE_NONE
    sys.exit(f"The model was still calling tools after {MAX_TURNS} turns.")


def main() -> None:
    targets = [argument for argument in sys.argv[1:] if argument != "--require"]
    if len(targets) > 1 or any(target.startswith("-") for target in targets):
        sys.exit(__doc__)
    target = targets[0] if targets else "127.0.0.1:50051"
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            converse(
                inference_pb2_grpc.InferenceServiceStub(channel),
                "--require" in sys.argv,
            )
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
