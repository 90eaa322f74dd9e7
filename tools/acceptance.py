#!/usr/bin/env python3
"""Measures how many of a drafter's tokens a model accepts, on chat and on editing a given text.

Each question is asked alone, on the CPU. It runs LOCKSTEP_BINARY or this checkout's build.
"""

import argparse
import json
import subprocess
from collections import Counter

from bench.program import TIMEOUT_S, Failure, binary, run_json

PROSE = (
    "The ferry leaves the north pier at seven, and it dont wait for anyone. Passengers who brings "
    "a bicycle should arrive twenty minutes early, because the crew has to tie each one to the "
    "rail. In winter the crossing take about an hour, and the cafe on the upper deck is closed. "
    "Tickets can be bought on board, but they costs two pounds more than at the kiosk."
)
CODE = """def summarise(rows):
    total = 0
    largest = None
    for row in rows:
        if row.amount is None:
            continue
        total += row.amount
        if largest is None or row.amount > largest.amount:
            largest = row
    return {"total": total, "largest": largest, "count": len(rows)}
"""
TASKS = {
    "chat": [
        "Why is the sky blue in the day and red at sunset?",
        "I have a job interview tomorrow and I am nervous. What should I do tonight?",
        "Write a short story about a lighthouse keeper who finds a map.",
    ],
    "editing": [
        f"Correct the grammar of this text, and change nothing else.\n\n{PROSE}",
        f"Rewrite this function with `total` renamed to `subtotal`.\n\n```python\n{CODE}```",
    ],
}


def render(model: str, question: str) -> str:
    chat = json.dumps({"messages": [{"role": "user", "content": question}]})
    command = [binary(), "render", "--model", model]
    run = subprocess.run(command, input=chat, capture_output=True, text=True, timeout=TIMEOUT_S)
    if run.returncode:
        raise Failure(run.stderr.strip())
    return run.stdout


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options, such as --speculate, go to `lockstep generate`."
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    options, others = parser.parse_known_args()
    flags = ["--model", options.model, "--device", "cpu", "--max-batch", "1"]
    flags += ["--max-tokens", "100", "--temperature", "0", "--seed", "1", *others]
    print("task     tokens  drafted  accepted  tokens a step  tokens/s")
    for task, questions in TASKS.items():
        sums: Counter[str] = Counter()
        time_s = 0.0
        for question in questions:
            [answer] = run_json("generate", *flags, "--prompt", render(options.model, question))
            sums.update(answer["usage"])
            time_s += (answer["usage"]["completion_tokens"] - 1) / (answer["tokens_per_s"] or 1)
        tokens, accepted = sums["completion_tokens"], sums["accepted_tokens"]
        print(
            f"{task:8} {tokens:6} {sums['drafted_tokens']:8} {accepted:9} "
            f"{tokens / (tokens - accepted):14.2f} {(tokens - len(questions)) / time_s:9.1f}"
        )


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        raise SystemExit(f"acceptance: {failure}") from None
