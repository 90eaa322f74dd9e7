"""Schemas of our own that between them have every keyword that is enforced."""


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}

# Each of its values is short, so that a model with random weights ends one soon.
ORDER = record(
    item={"enum": ["tea", "1", "é"]},
    count={"type": "integer", "minimum": 1, "maximum": 12},
    note={"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}]},
    sizes={"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
) | {"additionalProperties": False}

# As Pydantic writes a discriminated union, whose tags have defaults and so are not required.
PETS = {
    "$defs": {
        "Cat": {"properties": {"kind": {"const": "cat"}, "lives": INTEGER}, "type": "object"},
        "Dog": {"properties": {"kind": {"const": "dog"}, "bark": STRING}, "type": "object"},
    },
    "discriminator": {"propertyName": "kind"},
    "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
}

ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+"
    r"[A-Za-z]{2,}$"
)
SAFE = 2**53 - 1

SCHEMAS = [
    PETS,
    {},
    {"type": ["string", "null", "number"], "title": "T", "x-own": {"not": 1}},
    {"enum": [1, 0.1, "a", "long", None, [1], {"a": "@1"}], "minLength": 2, "maximum": 0.5},
    record(value=INTEGER, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    {"properties": {"never": False, "a/b~": INTEGER, "c": {"$ref": "#/properties/a~1b~0"}}},
    {"allOf": [record(a=INTEGER), {"properties": {"a": {"minimum": 5}}, "required": ["b"]}]},
    record(a={"anyOf": [{"not": {}}, {"maxLength": 2}, {"maximum": 0}], "type": "string"}),
    {
        "properties": {"a": INTEGER, "b": STRING},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    {"oneOf": [INTEGER, STRING, {"const": 1.5}]},
    record(id=INTEGER, name=STRING) | {"additionalProperties": {"type": "boolean"}},
    {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
    {"type": "object", "minProperties": 1, "maxProperties": 2, "additionalProperties": INTEGER},
    {"type": "array", "prefixItems": [INTEGER, STRING], "items": False, "minItems": 1},
    {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "items": [{"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 1}],
        "additionalItems": {"type": "null"},
        "uniqueItems": False,
    },
    {"type": "integer", "multipleOf": 7, "minimum": -SAFE, "maximum": SAFE},
    {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 1e-3},
    {"type": "string", "minLength": 2, "maxLength": 40},
    {"type": "string", "pattern": r'a["\\\n]b', "maxLength": 6},
    {"type": "string", "pattern": r"^[a-z][a-z0-9-]*$", "minLength": 3, "maxLength": 64},
    {"type": "string", "format": "email", "pattern": ZOD_EMAIL},
    {"type": "string", "format": "email", "pattern": ZOD_EMAIL, "maxLength": 255},
    {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},  # Pydantic's Decimal.
    {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083},
    *({"type": "string", "format": name} for name in ["date", "email", "ipv4", "ipv6", "uuid"]),
]
