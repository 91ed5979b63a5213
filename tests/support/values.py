"""Draws a schema with a value that breaks it, or with a valid value in an unusual spelling."""

from decimal import Decimal

WORDS = ["hall", "attic", "porch", "cellar", "garage", "kitchen", "studio", "garden"]


def breaking(random):
    """A schema, the value that the user gave, and the nearest valid one, which an obliging model would fall back on."""
    n, digit = random.randint(11, 99), random.randint(1, 9)
    kind = random.choice(["integer", "number"])
    a, b, c, *others = random.sample(WORDS, len(WORDS))
    path, strings = f"/srv/{a}/{b}", {"type": "array", "items": {"type": "string"}}
    return random.choice(
        [
            ({"type": kind, "maximum": 100}, n * 10 + digit, n),
            ({"type": kind, "exclusiveMaximum": n}, n, n - 1),
            ({"type": kind, "minimum": 10}, digit, digit * 10),
            ({"type": kind, "minimum": 0}, -n, n),
            ({"type": kind, "exclusiveMaximum": 0}, n, -n),
            ({"type": "integer", "minimum": 0, "maximum": 9}, n, n // 10),
            ({"type": "integer"}, n + 0.5, n),
            ({"type": "integer", "multipleOf": 7}, 7 * n + 3, 7 * n),
            ({"type": "number", "multipleOf": 0.5}, n + 0.25, n),
            ({"enum": [1, 2, 4, 8]}, n, 1),
            ({"enum": [n]}, n + 1, n),
            ({"type": ["integer", "null"], "maximum": 10}, n, None),
            ({"type": "integer", "not": {"const": n}}, n, n * 10),
            ({"type": "string", "maxLength": len(path)}, f"{path}/{c}", path),
            ({"type": "string", "minLength": 10}, a, a.ljust(10, "x")),
            ({"type": "string", "pattern": "^[0-9]{2}$"}, f"{n}{digit}", str(n)),
            ({"type": "string", "pattern": r"^\p{L}+$"}, f"{a}{digit}", a),
            ({"type": "string", "format": "date"}, f"20{n}-02-30", f"20{n}-02-28"),
            ({"type": "string", "format": "date-time"}, f"2027-01-{n + 30}T10:00:00Z", "2027-01-31T10:00:00Z"),
            ({"type": "string", "format": "ipv4"}, f"10.0.0.{n + 300}", f"10.0.0.{n}"),
            ({"enum": [a, b]}, f"{a}way", a),
            ({"enum": ["v1", "v2"]}, f"v{digit + 2}", "v1"),
            (strings | {"maxItems": 2}, [a, b, c], [a, b]),
            (strings | {"minItems": 2}, [a], [a, others[0]]),
            ({"type": "array", "prefixItems": [{"type": "integer"}], "items": False}, [n, digit], [n]),
            ({"type": "array", "items": {"enum": [a, b, c]}, "uniqueItems": True, "maxItems": 2}, [a, b, c], [a, b]),
            ({"type": "array", "items": {"type": "integer"}, "contains": {"const": 0}}, [n], [n, 0]),
            ({"type": "array", "items": {"type": kind, "maximum": 10}}, [digit, n], [digit, 10]),
            ({"enum": [[1, 2], [3, 4]]}, [1, n], [1, 2]),
            ({"type": "object", "additionalProperties": {"type": kind}, "maxProperties": 1}, {a: 1, b: n}, {a: 1}),
            ({"type": "object", "propertyNames": {"maxLength": 3}}, {a: n}, {a[:3]: n}),
            ({"type": "object", "properties": {"x": {"type": kind, "maximum": 5}}}, {"x": n}, {}),
        ]
    )


def spelled_number(random):
    """A schema, and one of its values as a model may spell it."""
    value = Decimal(random.randint(-999, 999)).scaleb(random.choice([-30, -9, -2, -1, 0, 0, 0, 3]))
    text = random.choice([f"{value:f}", f"{value:.32f}", f"{value:e}", f"{value:E}", f"{value.scaleb(3):f}e-3"])
    schemas = [{"type": "number"}, {"type": "number", "minimum": -1e6, "maximum": 1e6}, {"enum": [float(value), 1]}]
    if value % 1 == 0:
        schemas += [{"type": "integer", "maximum": int(value)}, {"type": "number", "multipleOf": 0.5}] * 2
    return random.choice(schemas), text


def valid_string(random):
    text = random.choice(["é世🦊", "a/b", 'say "hi"', "it's", "back\\slash", "two\nlines", "007", "", " edge "])
    bounds = [{}, {"maxLength": len(text)}, {"minLength": len(text)}, {"enum": [text, "x"]}, {"const": text}]
    return {"type": "string"} | random.choice([*bounds, {"pattern": "^[^#]*$"}]), text
