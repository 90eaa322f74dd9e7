"""Schemas from real projects and from the standard's test suite, with their marked instances."""

import json

import pytest

from tests.support.grammars import (
    admitted_schemas,
    check_instance,
    check_samples,
    public_schemas,
    report_samples,
    schema_request,
    size,
    speculating,
)
from tests.support.program import Group, public_data


@pytest.mark.parametrize(("name", "least_share"), [("bench", 0.8), ("suite", 0.4)])
def test_no_invalid_instance_is_accepted(name, least_share, driver):
    rows = public_schemas(name)
    jobs = [
        {
            "request": schema_request(row["schema"]),
            "texts": [json.dumps(test["data"], ensure_ascii=False) for test in row["tests"]],
            "walks": 4,
            "steps": 1000,
        }
        for row in rows
    ]
    admitted, invalid, valid = 0, 0, []
    for row, answer in zip(rows, driver.ask(jobs), strict=True):
        if "error" in answer:
            continue
        admitted += 1
        for test, is_accepted in zip(row["tests"], answer["accepted"], strict=True):
            assert test["valid"] or not is_accepted, (row["name"], test["data"])
            invalid += not test["valid"]
            valid += [is_accepted] * test["valid"]
        for reply in answer["replies"]:
            check_instance(row["schema"], reply.decode())
    print(f"\n{name}: {admitted} of {len(rows)} schemas are admitted, and reject", end=" ")
    print(f"all {invalid} invalid instances and {valid.count(False)} of {len(valid)} valid ones")
    assert admitted >= least_share * len(rows) and valid.count(True) >= 0.85 * len(valid)


def test_a_first_space_is_kept_where_the_decoder_would_strip_it():
    with Group(public_data("stories260K")) as group:
        assert group.client.generate([1], structured_outputs={"regex": " a"}).text == " a"


@pytest.mark.parametrize("drafter", size([None, "itself"], [None, "itself", "ngram"]))
@pytest.mark.parametrize("tp", size([2], [1, 2, 3]))
def test_the_story_model_writes_valid_json(tp, drafter, driver):
    schemas, count = admitted_schemas(driver)[tp - 1 :: 3], size(16, 334)
    model = public_data("stories260K")
    with Group(model, tp=tp, **speculating(model if drafter == "itself" else drafter)) as group:
        ended = check_samples(group, schemas, count)
        report_samples(group, ended, count, drafter)
    assert ended >= count / 3
