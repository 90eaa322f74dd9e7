"""What a request's grammar allows, by tests/grammar/grammar_driver and by sampling from a group."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import jsonschema

from tests.support.checkpoint import CONFIG, EOS, make_tokenizer
from tests.support.client import LENGTH, binary, request
from tests.support.program import public_data
from tests.support.schemas import SCHEMAS

LLAMA, QWEN_CODER = 2, 4  # Of enum call_format.
SAMPLE_TOKENS, BATCH = 160, 32


def size(quick, full):
    return full if os.environ.get("LOCKSTEP_FULL_GRAMMARS") else quick


class Driver:
    def __init__(self, folder, vocab_size=CONFIG["vocab_size"], end_id=EOS):
        program = Path(binary()).parent / "tests/grammar/grammar_driver"
        self._command = [program, folder, str(vocab_size), str(end_id)]

    def ask(self, jobs):
        lines = "".join(json.dumps(job) + "\n" for job in jobs).encode()
        done = subprocess.run(self._command, input=lines, stdout=subprocess.PIPE, timeout=500)
        assert done.returncode == 0
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        for answer in answers:
            answer["replies"] = [bytes.fromhex(text) for text in answer.get("replies", [])]
        assert len(answers) == len(jobs)
        return answers

    def ask_one(self, request, **job):
        return self.ask([{"request": request, **job}])[0]


def schema_request(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def public_schemas(name):
    """Those of "bench" or "suite", each with its "name", "schema" and "tests"."""
    lines = (public_data("schemas") / f"{name}.jsonl").read_text().split("\n")
    return [json.loads(line) for line in lines if line]


def check_instance(schema, text, formats=None):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    validator(schema, format_checker=formats).validate(json.loads(text))


def check_samples(group, schemas, count):
    """Samples for each schema in turn. Returns how many have ended by themselves, all valid."""
    client = group.client
    # Small models go on and on without a push towards the end of a string.
    [quote] = client.tokenize('a"')[-1:]
    chosen = list(itertools.islice(itertools.cycle(schemas), count))
    requests = [
        request(
            "Here it is as JSON: ",
            structured_outputs={"json": json.dumps(schema)},
            max_tokens=SAMPLE_TOKENS,
            temperature=(1, 1.5, 3)[seed % 3],
            seed=seed + len(group.pids()) * count,
            logit_bias={quote: 6},
        )
        for seed, schema in enumerate(chosen)
    ]
    ended = 0
    for start in range(0, count, BATCH):
        completions = client.run_together(requests[start : start + BATCH])
        for schema, completion in zip(chosen[start:], completions, strict=False):
            if completion.finish_reason == LENGTH:
                assert len(completion.ids) == SAMPLE_TOKENS
            else:
                check_instance(schema, completion.text)
                ended += 1
    return ended


def speculating(drafter):
    """A group's options. In a full batch it would hardly draft."""
    return {"speculate": drafter, "max_batch": 3} if drafter else {}


def report_samples(group, ended, count, drafter):
    accepted, tp = group.client.status().accepted_tokens, len(group.pids())
    print(f"\n{ended} of {count} samples on {tp} ranks end by themselves, and are valid")
    print(f"{accepted} drafts were accepted")
    assert (accepted > 0) == bool(drafter)


def admitted_schemas(driver):
    """Ours, and the public ones from real projects that are admitted."""
    schemas = [row["schema"] for row in public_schemas("bench")]
    answers = driver.ask([{"request": schema_request(schema)} for schema in schemas])
    return SCHEMAS + [
        s for s, answer in zip(schemas, answers, strict=True) if "error" not in answer
    ]


def byte_driver(folder):
    make_tokenizer().save(str(folder / "tokenizer.json"))
    return Driver(folder)
