"""Our Jinja against jinja2: the same bytes, a failure where it fails, or a refusal by name."""

import math
import os
import random
import struct
import sys
import unicodedata

import pytest

from tests.chat.random_templates import VARIABLES, random_templates
from tests.support.jinja import expected_text, render_all

COUNT = int(os.environ.get("LOCKSTEP_RANDOM_TEMPLATES", "2000"))


def differences(sources, variables):
    results = zip(sources, render_all(sources, variables), strict=True)
    compared = [(source, expected_text(source, variables), ours) for source, ours in results]
    return [each for each in compared if each[1] != each[2].get("text")], compared


@pytest.mark.parametrize(("kind", "count"), [("expression", COUNT), ("template", COUNT // 4)])
def test_random_sources(kind, count):
    different, compared = differences(random_templates(kind, count, seed=16), VARIABLES)
    refusals = ("is not supported", "MiB of memory")
    assert [each for each in different if not each[2].get("error", "").endswith(refusals)] == []
    assert len(different) < 0.02 * count
    assert sum(expected is not None for _, expected, _ in compared) > 0.7 * count


def test_corners():
    sources = [
        # Scopes
        "{% for i in [1] %}{{ n }}{% endfor %}{% set n = 2 %}{{ n }}",
        "{% for i in [1] %}{{ n }}{% endfor %}{% if true %}{% set n = 2 %}{% endif %}",
        "{% for i in [1, 2] %}{{ n }}{% set n = i %}{{ n }}{% endfor %}{{ n }}",
        "{% macro f(k) %}{{ k }}{{ g(k - 1) if k }}{% endmacro %}"
        "{% macro g(k) %}{{ f(k) }}{% endmacro %}{{ f(40) }}",
        "{% filter replace('1', n) %}1{% endfilter %}{% set n = 2 %}",
        "{% for i in [1] %}{% set loop = 1 %}{% endfor %}",
        "{% set d.x = 1 %}",
        # Laziness
        "{{ [1, 'a'] | select('>', 0) | first }}{{ 'yes' if [] | select }}",
        "{% if false %}{{ 1 | unknown }}{% endif %}{{ 1 is unknown if false }}",
        "{% for i in [] %}{{ 1 | unknown }}{% endfor %}",
        "{% for i in [1] %}{% break %}{% else %}else{% endfor %}",
        # Sums share their memory.
        "{% set a = s ~ 1 %}{% set b = a ~ 2 %}{% set c = a ~ 3 %}{{ [a, b, c, b + b] }}",
        "{% set a = [1] + [2] %}{% set b = a + [3] %}{{ a + [4] }}{{ b }}{{ a + a }}",
        # The sandbox
        "{{ words.append is defined }}{{ d.pop }}{{ d['pop'] }}{{ d['keys'] is callable }}",
        "{{ words.append(1) }}",
        "{{ range(100000) | length }}",
        "{{ range(100001) | length }}",
        # Spelling
        "{{ {'a': {'b': 1}} }}{{ '}}' }}{{ 0o17 }}{{ 0b1_1 }}{{ 1E2 }}{{ 1_0.0_1 }}{{ 00 }}",
        r"{{ '\é \z \U0001F600 \7' }}",
        "{{ 'a\\\nb' }}{ {#}#} {% raw -%}  {% {{ {%- endraw %}\n\n",
        "{% if 1: %}a{% else: %}b{% endif %}{% for a in 1, 2, %}{{ a, }}{% endfor %}",
        "{{ 2 ** 3 ** 2 }}{{ -2 ** 2 }}{{ -n | abs }}{{ 1 + 2 ~ 3 if 0 }}{{ not 1 in [2] }}",
        "{{ 9223372036854775807 == 9223372036854775807.0 }}{{ -7 // 2 }}{{ -7.5 % 2 }}",
        *[
            "{{ 01 }}",
            "{{ 1 1 }}",
            "{{ }}",
            "{{ (1 }}",
            "{{ 'a }}",
            "{# a",
            "{% raw %}a",
            "{{ ? }}",
        ],
        *["{% if 1 %}", "{% endif %}", "{% do 1 %}", "{% set 1 = 1 %}", "{{ f(a=1, 2) }}", ""],
    ]
    assert differences(sources, VARIABLES)[0] == []


def test_floats_have_pythons_digits():
    rng = random.Random(1)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(3000)]
    floats += [2.0**power for power in range(-1074, 1024)] + [10.0**n for n in range(-25, 25)]
    floats = [real for real in floats if math.isfinite(real)]
    assert render_all(["{{ floats }}"], {"floats": floats}) == [{"text": repr(floats)}]


@pytest.mark.parametrize(
    ("expression", "function"),
    [
        ("c.upper()", str.upper),
        ("('a' ~ c ~ 'Σ' ~ c).lower()", lambda c: f"a{c}Σ{c}".lower()),
        ("[c.islower(), c.isupper()]", lambda c: [c.islower(), c.isupper()]),
        ("[c.isalpha(), c.isalnum(), c]", lambda c: [c.isalpha(), c.isalnum(), c]),
        ("(c | trim, c.splitlines())", lambda c: (c.strip(), c.splitlines())),
    ],
)
def test_characters_have_pythons_cases_and_classes(expression, function):
    # Python and utf8proc each have their version of Unicode, so these are of an old one.
    old = unicodedata.ucd_3_2_0
    alike = {"Cn", "Cs", "Co", "Lo"}
    characters = [c for c in map(chr, range(sys.maxunicode)) if old.category(c) not in alike]
    characters += "ª你\ue000"
    source = f"{{% for c in characters %}}{{{{ {expression} }}}}<>{{% endfor %}}"
    [result] = render_all([source], {"characters": characters})
    pairs = zip(characters, result["text"].split("<>"), strict=False)
    assert [c for c, ours in pairs if ours != str(function(c)) and c not in "<>"] == []


REFUSED = {
    "{% include 'a' %}": "line 1: the tag 'include' is not supported",
    "\n\n{{ words | groupby('a') }}": "line 3: 'groupby' is not supported",
    "{{ s.swapcase() }}": "'swapcase' of a string is not supported",
    "{{ 2 ** 64 }}": "an integer beyond 64 bits is not supported",
    "{{ d.items }}": "printing a function is not supported",
    "{{ s.__class__ }}": "the attribute '__class__' is not supported",
    "{{ '%x' % 1 }}": "the format '%x' is not supported",
    "{{ d.update(a=1) }}": "the sandbox forbids 'update'",
    "{{ missing.a }}": "'missing' is undefined",
    "{{ s + none }}": "cannot apply + to a string and none",
    "{{ raise_exception('No ' ~ 'é' * 999) }}": "line 1: No ééé",
    "{% for a in b %}\n{% endif %}": "line 2: unexpected tag 'endif'",
}
LOOP = (
    "{% set ns = namespace(v=START) %}{% for i in range(COUNT) %}{% set ns.v = NEXT %}{% endfor %}"
)


def grown(start, step, count):
    return LOOP.replace("START", start).replace("COUNT", str(count)).replace("NEXT", step)


PAST_LIMITS = {
    "a" * (2**20 + 1): "larger than 1 MiB",
    "{{" + "(" * 9999 + "}}": "nest more than 128 deep",
    "{{" + "-" * 9999 + "}}": "nest more than 128 deep",
    "{{" + "1 if 1 else " * 9999 + "}}": "nest more than 128 deep",
    "{% if 1 %}" * 9999: "nest more than 128 deep",
    "{{ 1" + " + 1" * 9999 + " }}": "more than 1024 deep",
    "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "more than 1024 deep",
    "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}": "more than 1024 deep",
    grown("1", "[ns.v]", 9999) + "{{ ns.v }}": "more than 1024 deep",
    grown("1", "[ns.v]", 9999) + "{{ ns.v | tojson }}": "more than 1024 deep",
    grown("1", "(ns.v,)", 9999) + "{{ {ns.v: 1} }}": "more than 1024 deep",
    grown("[1]", "ns.v | select", 9999) + "{{ ns.v | list }}": "more than 1024 deep",
    grown("1", "ns", 1) + "{{ ns }}": "more than 1024 deep",
    grown("1", "[ns.v, ns.v]", 99) + "{{ ns.v == ns.v }}": "steps",
    grown("1", "range(99999) | sum", 99999): "steps",
    "{{ 'a' * 2 ** 62 }}": "steps",
}


@pytest.mark.parametrize("cases", [REFUSED, PAST_LIMITS], ids=["refused", "past limits"])
def test_errors_name_their_cause(cases):
    results = render_all(list(cases), VARIABLES, max_steps=2_000_000)
    for (source, cause), result in zip(cases.items(), results, strict=True):
        assert cause in result.get("error", ""), source[:200]


def test_memory_and_output_have_limits():
    large = "{% set mib = 'a' * 1024 * 1024 %}"
    sources = [
        grown("'a'", "ns.v + ns.v", 99),
        large + "{% for i in range(33) %}{{ mib }}{% endfor %}",
    ]
    assert render_all(sources, {}) == [
        {"error": "line 1: it takes more than 256 MiB of memory"},
        {"error": "line 1: it writes more than 32 MiB"},
    ]


@pytest.mark.parametrize(("start", "step"), [("''", "ns.v ~ 'a' + 'b'"), ("[]", "ns.v + [1, 2]")])
def test_a_growing_sum_takes_linear_work(start, step):
    source = grown(start, step, 50_000) + "{{ ns.v | length }}"
    assert render_all([source], {}, max_steps=4_000_000) == [{"text": "100000"}]
