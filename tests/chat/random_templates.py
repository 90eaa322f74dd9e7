"""Seeded random Jinja. Most of it has the right types, so that most of it renders."""

import random
import re

VARIABLES = {
    "s": " Héllo, wörld <&> 'q' 你好\u3000",
    "t": "a,b,,C d\n\ne\r\nßΣ ΟΔΟΣ",
    "n": 7,
    "x": 2.5,
    "nothing": None,
    "words": ["pear", "Apple", "fig", "apple", ""],
    "numbers": [3, -1, 2.0, 10, True, 0],
    "d": {"b": 1, "a": [1, {"k": None}], "items": "mine", "É": 1e-7, "pop": 3},
    "people": [
        {"name": "Bo", "age": 31, "tags": ["x"]},
        {"name": "al", "age": 5, "pet": {"kind": "cat"}},
        {"name": "Cy", "age": 31, "tags": []},
    ],
}

# Each <kind> is replaced by one of that kind's forms. Deep down, those with no <kind> go first.
GRAMMAR = {
    "int": """0; 1; 2; 3; 5; -1; -2; n; 1_0; 0x1F; true; false; (<int> + <int>); (<int> - <int>);
        <int> * <int>; (<int> // <int>); (<int> % <int>); 2 ** <small>; -<int>; +<int>;
        (<list>)|length; (<str>)|count; (<dict>)|length; (<str>).find(<needle>);
        (<str>).rfind(<needle>, <int>); (<str>).count(<needle>, <bound>, <bound>); (<num>)|int;
        (<numeral>)|int(<int>); (<numeral>)|int(base=16); (<numeral>)|int(9, 0); (<int>)|abs;
        (<list>).count(<any>); (<str>)|wordcount; people|sum(attribute='age'); words.index('fig');
        (<str>).index(<needle>); (<str>).find(<needle>, <bound>, <bound>)""",
    "small": "0; 1; 2; 3; 4; -1",
    "bound": "none; 0; 1; -1; 2; -3; 40; -40; <int>",
    "num": """x; 0.1; 1e3; 1.5e-7; 1e16; 123456789.125; -0.0; 2.675; <int>; <int>; (<num> / <num>);
        (<num> + <num>); <num> * <num>; (<num> - <num>); (<num> // <num>); (<num> % <num>);
        (<num>)|round; (<num>)|round(<small>); (<num>)|round(1, 'ceil'); (<num>)|abs;
        (<num>)|round(method='floor'); (<numeral>)|float; (<any>)|float(1); numbers|sum;
        numbers|max; numbers|min; x ** <num>""",
    "numeral": """'12'; ' -7 '; '1_000'; '1__0'; '3.9'; '1e2'; '0x1f'; '010'; '.5'; '5.'; ''; 'ff';
        '+0b11'; '1e'; '_1'; (<num>)|string""",
    "needle": r"""','; ' '; 'l'; ''; 'ö'; ',,'; '\n'; 'a'; 'zz'; ' H'; <str>""",
    "str": r"""s; t; ''; 'a b-c'; "it's"; '\t\x00\u00a0\\\q\101'; '"' "'"; 'İǅ😀'; ' x\n y\n\n';
        (<str> + <str>); (<any> ~ <any>); <str> * <small>; (<str>)[<slice>]; (<str>)[<int>];
        (<any>)|string; (<any>)|trim; (<str>)|trim(<needle>); (<any>)|upper; (<str>)|lower;
        (<str>)|title; (<str>)|capitalize; (<str>).title(); (<str>).lstrip(); (<str>)|reverse;
        (<str>).rstrip(<needle>); (<str>)|replace(<needle>, <any>); (<any>)|tojson;
        (<str>).replace(<needle>, <str>, <small>); (<any>)|tojson(indent=<small>);
        (<dict>)|tojson(true, sort_keys=true, separators=(',', ':')); (<items>)|join(<needle>);
        people|join(attribute='name'); (<needle>).join(words); (<str>)|indent(<small>, <bool>);
        (<str>)|indent('> ', blank=true); (<any>)|center(<int> + 9); (<str>).ljust(9, '.');
        (<numeral>).zfill(<int>); (<str>)|truncate(9, <bool>, leeway=0); (<any>)|e; (<str>)|safe;
        (<str>)|forceescape; '%s and %r'|format(<any>, <any>); ('%5d|%-4s|%%' % (<int>, <str>));
        ('%07.2f' % <num>); ('%(b)s' % <dict>); ('%s' % <any>); '{} {!r}'.format(<any>, <any>);
        '{1}{{{k:>6}}}{0:.1f}'.format(<num>, <any>, k=<str>); '{:03}'.format(<int>);
        (<str>).removeprefix(<needle>); (<str>).removesuffix(<needle>); (<str>)|last;
        (<str>).rjust(<int>); strftime_now('%d %b %Y, %-I%p %Z%%')""",
    "slice": ":; ::-1; 1:; <bound>:<bound>; <bound>:<bound>:<int>; :<int>; ::<small>",
    "list": """[]; words; numbers; people; d.a; (); [<any>]; [<any>, <any>,]; (<any>,);
        (<any>, <any>); (<items>)|list; (<list>)[<slice>]; (<list> + <list>); <small> * <list>;
        (<str>).split(); (<str>).split(<needle>); (<str>).rsplit(<needle>, <small>);
        (<str>).split(none, <small>); (<str>).rsplit(maxsplit=<small>); (<str>).splitlines(<small>);
        (<str>).partition(<needle>); (<str>).rpartition(<needle>); words|sort(<bool>, <bool>);
        (<items>)|sort; (<dict>)|dictsort; people|sort(attribute='age,name');
        people|sort(reverse=true, attribute='age');
        {'q': 2, 'r': 1}|dictsort(by='value', reverse=<bool>); (<list>).copy()""",
    "items": """words; t; missing; <list>; <list>; <dict>; range(<int>); range(<int>, <int>, <int>);
        range(9)[<slice>]; (<dict>).items(); (<dict>).keys(); (<dict>).values(); (<dict>)|items;
        (<items>)|reverse; (<items>)|unique; words|unique(true); people|unique(attribute='age');
        (<items>)|select; (<items>)|reject('string'); numbers|select('>', <num>);
        (<items>)|select('in', <list>); people|selectattr('tags'); (<items>)|map('string');
        people|rejectattr('age', 'equalto', 31); people|map(attribute='pet.kind', default=<any>);
        (<items>)|map(attribute=0); words|map('replace', 'p', new=<str>); (<any>)|select;
        (<items>)|batch(2, <bound>); people|map(attribute='tags.0', default='-')""",
    "dict": """d; {}; people[1]; {<key>: <any>}; {<key>: <any>, <key>: <any>};
        dict(b=<any>, **d.a[1]); dict(<dict>, z=1); dict([(<key>, 1)]); (<dict>).copy()""",
    "key": "'a'; 'b'; 'B'; 'items'; 'keys'; 1; 1.0; true; none; (1, 2); <str>",
    "bool": """true; False; (<any> == <any>); (<any> != <any>); (<num> < <num> <= <num>);
        (<str> >= <str>); (<list> > <list>); (<any> in <items>); (<needle> not in <str>);
        (<key> in <dict>); (not <any>); ((<any>) is <test>); ((<any>) is not <test>);
        ((<num>) is divisibleby 2); ((<int>) is odd); (<str>).startswith(<needle>, <bound>);
        (<str>).endswith((<needle>, <needle>)); (<str>).isalpha(); (<numeral>).isdigit();
        (<str>).isspace(); (<str>).isupper(); (<str>).isalnum(); ((<any>) is sameas false)""",
    "test": """defined; undefined; none; boolean; integer; float; number; string; mapping; sequence;
        iterable; callable; true; false; lower; upper; escaped; eq(1); in(words)""",
    "any": """none; nothing; missing; a; b; c; <int>; <num>; <str>; <str>; <list>; <dict>; <bool>;
        (<any> or <any>); (<any> and <any>); (<any> if <any> else <any>); (<any> if <bool>);
        (<dict>)[<key>]; (<dict>).b; d.pop; d.a.1.k; (<dict>).get(<key>);
        (<dict>).get(<key>, <any>); (<list>)[<int>]; (<items>)|first; (<items>)|last;
        (<any>)|default(<any>); nothing.k; (<any>)|d(<any>, true); words|max;
        words|min(case_sensitive=true); (<any>).name; <wild>; people|max(attribute='age')""",
    # With no regard for types or brackets.
    "wild": """n; <any> <sign> <any>; <any> <sign> <any> <sign> <any>; <any>|<filter>; -<any>;
        <any>|<filter>(<any>); <any>[<any>]; not <any> is <test>; <items>|<filter>""",
    "sign": "+; -; *; /; //; %; ~; ==; <; in; not in; and; or",
    "filter": """length; list; first; last; join; sum; min; sort; int; float; abs; round; trim;
        indent; tojson; default; string; title; dictsort; format; center; reverse|list;
        items|list""",
    "name": "a; b; c; n; s",
    "value": "a; b; c; n; ns.v; <int>; <any>; <name> ~ <int>",
    "field": """index; index0; revindex; revindex0; first; last; length; previtem; nextitem; depth;
        cycle(1, 2); changed(a)""",
    "space": r"""x; é; }; #; \N; \N\N; \S; \S\S\T; \N\S\S; \S\N; y\S; \R\N; \N\U; \R""",
    "o": r"{%; {%; {%-; {%+; \N\S\S{%",
    "c": r"%}; %}; -%}; +%}; %}\N",
    "block": "<statement>; <statement><statement>; <statement><space><statement><statement>; .",
    "turn": """<block>; <block>{{ loop.<field> }}; {{ loop.<field> }}<block>{{ loop.<field> }};
        {{ a }}; <block><o> if <bool> <c><o> break <c><o> endif <c><block>;
        <o> if loop.first <c><o> continue <c><o> endif <c><block>""",
    "statement": """{{ a }}; {{ b }}{{ n }}; {{ c }}{{ s }}; <space>; <space>{{- <value> -}}<space>;
        {{ <value> }}; {{+ ns.v }}; <space>{# c #}<space>; <space>{#- c -#}<space>;
        {#+ c +#}<space>; <o> set <name> = <value> <c>; <o> set <name> = <value> <c>;
        <o> set ns.v = <value> <c>; <o> set ns.v = ns.v ~ <value> <c>;
        <o> set a, (b, c) = <value>, (1, <value>) <c>; <o> set <name> <c><block><o> endset <c>;
        <o> set <name> | trim | upper <c><block>{% endset %};
        <o> if <value> <c><block><o> endif <c>; <o> with a = <value>, b = a <c><block>{% endwith %};
        <o> if <bool> <c><block><o> elif <value> <c><block><o> else <c><block><o> endif <c>;
        <o> for <name> in <items> <c><turn><o> endfor <c>;
        <o> for a in numbers if a != ns.v <c><turn>{% set ns.v = 2 %}<o> endfor <c>;
        <o> for a, b in (<dict>).items() if <value> <c><turn><o> else <c><block><o> endfor <c>;
        {% for a in [1, [2, [3]]] recursive %}{{ loop(a) if a is iterable }}<turn>{% endfor %};
        <o> macro m(a, b=<value>) <c><block><o> endmacro <c><block>{{ m(<arguments>) }};
        {% macro v(a) %}{{ varargs }}{{ kwargs }}<block>{% endmacro %}{{ v(<arguments>) }};
        {% macro w() %}{{ caller(<value>) }}{% endmacro %}{% call(c) w() %}<block>{% endcall %};
        <o> filter replace('1', <name>) | upper <c><block><o> endfilter <c>;
        <o> generation <c><block><o> endgeneration <c>; <o> raw %}<space>{{ a }}<o> endraw <c>;
        {% set g = words|select %}{{ g|first }}<block>{{ g|list }}""",
    "arguments": "1; <value>; <value>, <value>; b=<value>; <value>, b=2; *[1, 2]; **{'a': 3}",
    "expression": "{{ <any> }}; {{ <str> }}; {{ <list> }}; {{ <num> }}; {{ <wild> }}; {{ <bool> }}",
    "template": "{% set ns = namespace(v=1) %}<block><block>; <space><block>{{ a }}<space>",
}
FORMS = {kind: re.split(r";\s+", forms) for kind, forms in GRAMMAR.items()}
PLACE = re.compile(f"<({'|'.join(GRAMMAR)})>")
LEAVES = {kind: [f for f in forms if not PLACE.search(f)] or forms for kind, forms in FORMS.items()}
SPACES = {r"\N": "\n", r"\S": " ", r"\T": "\t", r"\R": "\r", r"\U": "\u2003"}


def expand(kind, depth, rng):
    form = rng.choice(FORMS[kind] if depth > 0 else LEAVES[kind])
    return PLACE.sub(lambda place: expand(place[1], depth - rng.choice([1, 1, 2]), rng), form)


def random_templates(kind, count, seed):
    rng = random.Random(seed)
    depths = (2, 5) if kind == "expression" else (3, 7)
    sources = (expand(kind, rng.randint(*depths), rng) for _ in range(count))
    return [re.sub(r"\\[NSTRU]", lambda space: SPACES[space[0]], source) for source in sources]
