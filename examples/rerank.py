"""Ranks documents by how well each answers a query, best first.

Usage: rerank.py HOST:PORT QUERY DOCUMENT...

The model is asked a yes-or-no question about each document, and both answers are scored. Nothing is
generated. A model trained for this, such as Qwen3-Reranker, does best with its own card's wording.
"""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
from reprise.v1 import inference_pb2
from reprise.v1.inference_pb2_grpc import InferenceServiceStub as Stub


def score(stub: Stub, question: str, answer: str) -> float:
    """The log-probability that the model's answer begins like this."""

    def tokens(begun: str) -> list[int]:
        chat = inference_pb2.TokenizeRequest(
            messages=[
                {"role": "user", "content": question},
                *([{"role": "assistant", "content": begun}] if begun else []),
            ],
            thinking=False,
            continue_final_message=bool(begun),
        )
        return list(stub.Tokenize(chat).token_ids)

    request = inference_pb2.GenerateRequest(
        prompt_token_ids=tokens(answer),
        prompt_logprobs={"start": len(tokens(""))},
        max_tokens=0,
    )
    responses = stub.Generate(request)
    return float(sum(s.logprob for each in responses for s in each.prompt_logprobs))


def relevance(stub: Stub, query: str, document: str) -> float:
    """The probability of "yes", given that the answer is "yes" or "no"."""
    # The query comes first, so that the prefix cache serves it for every document.
    question = (
        f"Query: {query}\nDocument: {document}\n"
        'Does the document answer the query? Say only "yes" or "no".'
    )
    yes, no = (score(stub, question, answer) for answer in ("yes", "no"))
    return 1 / (1 + math.exp(no - yes))


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    target, query, *documents = sys.argv[1:]
    channel = grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)])
    with channel, ThreadPoolExecutor(16) as pool:
        stub = Stub(channel)
        try:
            scores = list(pool.map(lambda d: relevance(stub, query, d), documents))
        except grpc.RpcError as error:
            sys.exit(f"{error.code().name}: {error.details()}")
    for value, document in sorted(zip(scores, documents, strict=True), reverse=True):
        print(f"{value:.6f}\t{document}")


if __name__ == "__main__":
    main()
