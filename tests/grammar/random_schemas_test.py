"""Keywords in random combinations: whatever is admitted gives only what jsonschema accepts."""

import random

from tests.support.grammars import check_instance, schema_request, size

NAMES = ["a", "ab", "b"]
VALUES = [None, True, 0, 1, 1.0, 2.5, -3, "", "a", "abc", [], [1], {}, {"a": 1}]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object", "object"]


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1) if rng.random() < 0.9 else rng.random() < 0.5

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def one_of(*values):
        return lambda: rng.choice(values)

    makers = {
        "type": one_of(*TYPES, ["string", "null"], ["integer", "object"]),
        "const": one_of(*VALUES),
        "enum": lambda: rng.sample(VALUES, 4),
        "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        "pattern": one_of("a", "^[ab]+$", r"^\d{2,7}$", "^(?!a).*b$"),
        "multipleOf": one_of(2, 3),
        "maxProperties": one_of(3, 4),
        "minProperties": one_of(1),
        **dict.fromkeys(["minimum", "exclusiveMinimum"], one_of(-3, 0, 0.5, 1)),
        **dict.fromkeys(["maximum", "exclusiveMaximum"], one_of(-1, 0, 2.5, 100)),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], one_of(0, 1, 2, 6)),
    }
    nesting = {
        "properties": lambda: {name: inner() for name in rng.sample(NAMES, rng.randint(1, 3))},
        "patternProperties": lambda: {key: inner() for key in rng.sample(["a", "^b", "b$"], 2)},
        "$ref": one_of("#/$defs/shared"),
        **dict.fromkeys(["additionalProperties", "propertyNames", "items"], inner),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], several),
    }
    keywords = [*makers, *["type", "const", "required"] * 3]
    keywords += [*nesting, "properties", "oneOf"] * 3 if depth > 0 else []
    return {key: (makers | nesting)[key]() for key in rng.sample(keywords, rng.randint(1, 3))}


def test_no_walk_is_invalid(driver):
    rng = random.Random(1)
    schemas = [
        random_schema(rng, 3) | {"$defs": {"shared": random_schema(rng, 0)}}
        for _ in range(size(150, 8000))
    ]
    jobs = [{"request": schema_request(schema), "walks": 8, "steps": 200} for schema in schemas]
    answers = driver.ask(jobs)
    assert sum(bool(answer["replies"]) for answer in answers) > len(schemas) / 2
    for schema, answer in zip(schemas, answers, strict=True):
        for reply in set(answer["replies"]):
            check_instance(schema, reply.decode())
