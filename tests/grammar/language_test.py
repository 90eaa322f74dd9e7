"""Which texts a grammar has, against the jsonschema package and Python's own expressions."""

import datetime
import itertools
import json
import re
from decimal import Decimal

import jsonschema
import pytest

from tests.support.client import binary
from tests.support.grammars import LLAMA, QWEN_CODER, check_instance, schema_request
from tests.support.schemas import INTEGER, ORDER, PETS, SCHEMAS, STRING, record


def accepted(driver, schema, texts):
    answer = driver.ask_one(schema_request(schema), texts=texts)
    return [text for text, allowed in zip(texts, answer["accepted"], strict=True) if allowed]


def test_every_walk_that_ends_is_valid(driver):
    schemas = [ORDER, *SCHEMAS]
    jobs = [{"request": schema_request(each), "walks": 40, "steps": 600} for each in schemas]
    for schema, answer in zip(schemas, driver.ask(jobs), strict=True):
        assert len(answer["replies"]) >= 10, (schema, answer.get("error"))
        for reply in answer["replies"]:
            check_instance(schema, reply.decode(), jsonschema.FormatChecker())


def test_bounds_on_numbers_are_exact(driver):
    numerals = [
        "0",
        "0.0",
        "0.001",
        "0.0011",
        "0.25",
        "0.250",
        "0.3",
        "1",
        "1.5",
        "9",
        "10",
        "10.0",
    ]
    numerals += ["10.01", "11", "99.9", "100", "101", "1000"]
    numerals += ["-" + each for each in numerals[2:]]
    keywords = {
        "minimum": Decimal.__ge__,
        "maximum": Decimal.__le__,
        "exclusiveMinimum": Decimal.__gt__,
        "exclusiveMaximum": Decimal.__lt__,
    }
    cases = list(itertools.product(keywords, [0, 0.001, 0.25, -0.25, 10, -10.0, 99.9, 1e300]))
    cases = [case for case in cases if case[1] != 1e300 or "aximum" in case[0]]
    jobs = [
        {"request": schema_request({"type": "number", k: b}), "texts": numerals} for k, b in cases
    ]
    for (keyword, bound), answer in zip(cases, driver.ask(jobs), strict=True):
        expected = [keywords[keyword](Decimal(each), Decimal(str(bound))) for each in numerals]
        assert answer["accepted"] == expected, (keyword, bound)


def test_no_number_rounds_onto_a_bound(driver):
    texts = ["0." + "9" * 14, "0." + "9" * 20, "1e-1"]
    assert accepted(driver, {"type": "number", "exclusiveMaximum": 1}, texts) == texts[:1]


PATTERNS = [
    *["", "a", "a|b1", "^a|b$", "(a|ab)*1?", "a{2}", "a{2,}", "[ab]{1,3}?", "(a*)*b", "(?:a|){2}1"],
    *[r"\d\D", r"\w+\s", r"[^\W1]", r"[a\-.]+", r"\.", ".{2}", r"\x61\u00e9", "é+", "a{", "[a-]"],
    *["^(?!ab)(?=.*1).*$", "^(?!^a*$)[ab]*$", "(?P<n>a)b", "[ab1]{3,9}"],
    *["(^a$)|(^b1)", "(^|a)b(1|$)", "a(?=b).", "(?!^a).b", "^a(b(?!1)|(?=.1))?.", "$^|1$$"],
    r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,1}|(?=[\d.]{1,2}0*$)\d{0,1}\.\d{0,2}0*$)",  # Pydantic's Decimal.
]


def test_expressions_match_what_pythons_do(driver):
    texts = ["".join(each) for n in range(4) for each in itertools.product("ab1. é{", repeat=n)]
    jobs = [{"request": {"structured_outputs": {"regex": p}}, "texts": texts} for p in PATTERNS]
    strings = [json.dumps(text, ensure_ascii=False) for text in texts]
    jobs += [
        {"request": schema_request(STRING | {"pattern": p}), "texts": strings} for p in PATTERNS
    ]
    cases = itertools.product([re.fullmatch, re.search], PATTERNS)
    for (match, pattern), answer in zip(cases, driver.ask(jobs), strict=True):
        assert answer["accepted"] == [bool(match(pattern, t, re.ASCII)) for t in texts], pattern


@pytest.mark.parametrize(("least", "most"), [(0, 0), (0, 1), (2, 3), (50, 300), (1, 4000)])
def test_counts_of_items_and_characters_are_exact(least, most, driver):
    counts = sorted({0, 1, max(least - 1, 0), least, (least + most) // 2, most, most + 1})
    for schema, spell in [
        ({"items": INTEGER, "minItems": least, "maxItems": most}, lambda n: json.dumps([1] * n)),
        (STRING | {"minLength": least, "maxLength": most}, lambda n: f'"{"é" * n}"'),
    ]:
        expected = [spell(n) for n in counts if least <= n <= most]
        assert accepted(driver, schema, [spell(n) for n in counts]) == expected


def test_an_escape_counts_as_one_character(driver):
    texts = [each * n for each in ['"', "\\", "\n", '\t"a', "\b\f\r"] for n in (1, 2, 3, 5, 9, 10)]
    for pattern in ["", "^.*$", r"^[^\\\t]*$"]:
        schema = STRING | {"minLength": 5, "maxLength": 9, "pattern": pattern}
        fits = re.compile(pattern.replace("$", r"\Z").replace(".", r"[^\n\r]")).match
        expected = [json.dumps(text) for text in texts if 5 <= len(text) <= 9 and fits(text)]
        others = [r'"abcde\"', r'"abcde\x"', '"abcde\U00080000"', '"abcde\n"']
        assert accepted(driver, schema, [*map(json.dumps, texts), *others]) == expected


def test_a_schema_beside_json_object_is_enforced(driver):
    request = {"response_format": {"type": "json_object", "schema": record(a=INTEGER)}}
    assert driver.ask_one(request, texts=['{"a": 1}', "{}"])["accepted"] == [True, False]


def test_no_answer_passes_for_reasoning(driver):
    allowed = ["a" * 19, "<think>a</think>\n" + "a" * 19]
    texts = [*allowed, "<think>a</think>aaa", "<think></think>\n" + "a" * 18]
    thinks = {"syntax": [0, 1, False], "texts": texts}
    answer = driver.ask_one({"guided_regex": r"[\s\S]{19}"}, **thinks)
    assert answer["accepted"] == [text in allowed for text in texts]
    assert (
        "item 1 starts with" in driver.ask_one({"guided_choice": ["a", "\nb"]}, **thinks)["error"]
    )


def test_dates_are_those_of_the_calendar(driver):
    days = list(itertools.product([1900, 2000, 2023, 2024], range(14), [0, 1, 28, 29, 30, 31, 32]))

    def exists(day):
        try:
            return bool(datetime.date(*day))
        except ValueError:
            return False

    spell = '"{:04}-{:02}-{:02}"'.format
    found = accepted(driver, STRING | {"format": "date"}, [spell(*day) for day in days])
    assert found == [spell(*day) for day in days if exists(day)]


@pytest.mark.parametrize(
    ("schema", "allowed", "others"),
    [
        (
            record(a=INTEGER),
            ['{"a":1}', '{ "a": 1 }', '{\n\t"a": 1\n}', "{\n" + " " * 24 + '"a": 1}'],
            ['{  "a": 1}', '{\n\n"a": 1}', "{\n" + " " * 25 + '"a": 1}', ' {"a": 1}', '{"a": 1} '],
        ),
        (
            STRING,
            [r'"\"\n\u00e9\ud83d\ude00😀"'],
            ['"\t"', '"\x04"', r'"\ud83d"', r'"\u0000"', r'"\x"', '"<s>"'],
        ),
        (STRING | {"maxLength": 9}, ['"a"'], ['"\t"', '"\x01"']),
        (STRING | {"format": "date", "pattern": "^2024"}, ['"2024-02-29"'], ['"2024-02-30"']),
        (STRING | {"format": "uri", "pattern": "^https:"}, ['"https://a.b"'], ['"https:// "']),
        (STRING | {"format": "time", "pattern": r"^\d\d:\d\d$"}, ['"12:30"'], ['"12:30:00Z"']),
        (
            {"type": "object", "patternProperties": {"^a+$": INTEGER}},
            ["{}", '{"a": 1, "aa": 2}'],
            ['{"a": ""}', '{"b": 1}'],
        ),
        (
            record(a=INTEGER, b=INTEGER) | {"patternProperties": {"b": {"minimum": 2}}},
            ['{"a": 1, "b": 2}'],
            ['{"a": 1, "b": 1}'],
        ),
        (json.dumps(INTEGER | {"maximum": 2**64 - 1}), ["8" * 19], ["9" * 19]),
        (PETS, ['{"kind": "cat"}', '{"kind": "dog", "bark": ""}'], ["{}", '{"lives": 9}']),
        (record(name=INTEGER), ['{"name": 1}'], ['{"name": 1, "other": 1}']),
        (
            record(name=INTEGER) | {"additionalProperties": STRING},
            ['{"name": 1, "nick": "", "n": ""}'],
            ['{"name": 1, "name": ""}', r'{"name": 1, "\u006eame": ""}'],
        ),
    ],
)
def test_spellings(schema, allowed, others, driver):
    assert accepted(driver, schema, allowed + others) == allowed


def strict_tool(parameters):
    return [{"function": {"name": "f", "strict": True, "parameters": parameters}}]


def test_a_value_in_tags_is_one_that_the_parser_reads_back(driver):
    either = {"anyOf": [STRING, INTEGER | {"minimum": 5}]}
    tools = strict_tool({"properties": {"text": STRING, "either": either, "list": {"items": {}}}})
    allowed = [("text", 'if a < 1:\n<b>"x"'), ("text", "3"), ("either", "7"), ("either", "a 3")]
    allowed += [("list", '[1, "a"]')]
    others = [("text", "a</parameter>"), ("either", "3"), ("list", "a"), ("other", "a")]
    frame = "<tool_call>\n<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call>"
    texts = [frame.format(*each) for each in allowed + others]
    answer = driver.ask_one({"tools": tools}, syntax=[QWEN_CODER, 0, False], texts=texts)
    assert answer["accepted"] == [True] * len(allowed) + [False] * len(others)


def test_no_call_with_other_arguments_passes_for_prose(driver):
    good, bad = (f'{{"name": "f", "parameters": {{"a": {a}}}}}' for a in ["1", '""'])
    allowed = ["", "Hi " + bad, "<b>", good, "Hi <|python_tag|>" + good]
    others = [
        bad,
        " " + bad,
        ";" + bad,
        "<|python_tag|>" + bad,
        "Hi <|python_tag|>" + bad,
        good + bad,
    ]
    request = {"tools": strict_tool(record(a=INTEGER))}
    answer = driver.ask_one(request, syntax=[LLAMA, 0, False], texts=allowed + others)
    assert answer["accepted"] == [True] * len(allowed) + [False] * len(others)


def string_pattern(pattern):
    return record(a=STRING | {"pattern": pattern})


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


REFUSALS = [
    (record(a={"uniqueItems": True}), "uniqueItems at #/properties/a: Lockstep cannot enforce"),
    ({"items": {"anyOf": [{}, {"not": INTEGER}]}}, "not at #/items/anyOf/1:"),
    ({"$ref": "#/$defs/a~1b", "$defs": {"a/b": {"if": {}}}}, "if at #/$defs/a~1b:"),
    ({"patternProperties": {r"\b": {}}}, "patternProperties at #:"),
    ({"contains": {}}, "contains at #:"),
    ({"dependentRequired": {"a": ["b"]}}, "dependentRequired at #:"),
    ({"unevaluatedProperties": False}, "unevaluatedProperties at #:"),
    ({"multipleOf": 0.01}, "multipleOf at #:"),
    ({"minProperties": 2}, "minProperties at #:"),
    ({"format": "regex"}, "format at #: Lockstep cannot enforce regex"),
    (
        {"oneOf": [INTEGER, {"type": "number"}]},
        "oneOf at #: a value of branch 0 might fit branch 1",
    ),
    ({"$ref": "other.json"}, "$ref at #:"),
    ({"$ref": "#/$defs/missing"}, "$ref at #:"),
    ({"items": {"$id": "inner", "items": {"$ref": "#"}}}, "$ref at #/items/items:"),
    ({"type": "text"}, "type at #:"),
    ({"required": True}, "required at #:"),
    ({"maxLength": -1}, "maxLength at #:"),
    ({"properties": {"a": 1}}, "properties at #:"),
    (string_pattern(r"(a)\1"), "pattern at #/properties/a: Lockstep cannot enforce an escape"),
    (string_pattern("(a(?=b))+"), "a repeated anchor or lookahead"),
    (string_pattern("(?<!a)b"), "a lookbehind"),
    (string_pattern("(?i)a"), "a flag"),
    (string_pattern("a?(^a)"), "an anchor"),
    (string_pattern("(a"), "an unclosed group"),
    (string_pattern("[a"), "an early end"),
    (INTEGER | {"minimum": 2, "maximum": 1}, "no value that fits"),
    (record(a={"$ref": "#"}), "no value that fits"),
    ("{", "invalid JSON"),
    # The limits.
    ({"description": "a" * (256 << 10)}, "limit of 262144 bytes"),
    (nested(48), "limit of 48 levels"),
    ({"enum": list(range(1001))}, "enum at #: it is over the limit of 1000"),
    (string_pattern("a" * 2049), "limit of 2048"),
    ({"allOf": [{"minimum": i} for i in range(32)]}, "limit of 32"),
    ({"anyOf": [record(a=STRING, **{f"b{i}": {}}) for i in range(66)]}, "limit of 64 branches"),
    (string_pattern("a.{30}$"), "pattern at #/properties/a: it is over the limit"),
    (string_pattern("^((a{1,99}){1,99}){1,99}b$"), "grammar's size"),
    (INTEGER | {"multipleOf": 2**31 - 1}, "grammar's size"),
    ({"items": {}, "minItems": 10**9}, "grammar's size"),
    ({"type": "object", "maxProperties": 10**9}, "grammar's size"),
    ({"properties": {f"p{i}": {} for i in range(9000)}}, "grammar's size"),
    ({"allOf": [{"anyOf": [{"const": j} for j in range(40)]} for _ in range(9)]}, "grammar's size"),
    (
        {"oneOf": [{"enum": list(range(i * 900, i * 900 + 900))} for i in range(90)]},
        "grammar's size",
    ),
]


def test_a_refusal_is_quick_and_says_what_and_where(driver):
    answers = driver.ask([{"request": schema_request(schema)} for schema, _ in REFUSALS])
    for (_, expected), answer in zip(REFUSALS, answers, strict=True):
        assert expected in answer.get("error", ""), (expected, answer.get("error"))
    slowest_s = max(answer["write_s"] for answer in answers)
    print(f"the slowest refusal takes {slowest_s * 1e3:.0f} ms")
    assert slowest_s < (2 if b"__asan_init" in binary().read_bytes() else 0.1)


def test_what_is_just_within_the_limits_is_admitted(driver):
    tagged = [record(kind={"const": i}, text=STRING) for i in range(100)]
    schemas = [nested(47), {"enum": list(range(1000))}, string_pattern("^" + "a" * 2047)]
    schemas += [{"oneOf": tagged}, {"description": "a" * 262000}]
    answers = driver.ask([{"request": schema_request(schema)} for schema in schemas])
    assert [answer.get("error") for answer in answers] == [None] * len(schemas)
