"""Random schemas and values over a small alphabet, so that constraints often collide."""

KEYS = ["a", "b", "c", "ab", "é\n"]
NUMBERS = [-12, -1, -0.5, 0, 1e-7, 0.25, 1, 1.5, 2, 3, 6, 10, 99.9, 100, 1234]
STRINGS = ["", "a", "b", "ab", "abc", "0", "a1", '"', "<a>", "é\n", "2024-02-29", "10.0.0.1"]
PATTERNS = ["^a", "b$", "^[a-c]+$", r"\d", "^(?!ab)", r"^(?=.*1)\w{2,4}$", "^.?$", r"^\p{L}*$", r"\bab", "a|^$", '[<"]']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def value(random, depth=2):
    kind = random.randrange(6 if depth else 4)
    if kind == 4:
        return [value(random, depth - 1) for _ in range(random.randrange(4))]
    if kind == 5:
        return {key: value(random, depth - 1) for key in random.sample(KEYS, random.randrange(4))}
    return random.choice([[None, True, False], NUMBERS, NUMBERS, STRINGS][kind])


def schema(random, depth=3, nested=False):
    """`nested` says that a property or an item lies between here and the root, so a reference to it has a base."""
    if random.random() < 0.05:
        return random.random() < 0.7
    if nested and random.random() < 0.08:
        return {"$ref": "#"}

    def same():
        return schema(random, depth - 1, nested)

    def inner():
        return schema(random, depth - 1, nested=True)

    def keys():
        return random.sample(KEYS, random.randint(1, 3))

    def count():
        return random.randrange(4)

    def bound():
        return random.choice(NUMBERS)

    leaves = {
        "number": dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], bound)
        | {"multipleOf": lambda: random.choice([0.01, 0.25, 0.5, 1, 1.5, 2, 3, 10, 25])},
        "string": {
            "minLength": count,
            "maxLength": count,
            "pattern": lambda: random.choice(PATTERNS),
            "format": lambda: random.choice(["date", "ipv4", "email", "uri", "colour"]),
        },
        "array": {"minItems": count, "maxItems": count, "uniqueItems": lambda: True},
        "object": {"minProperties": count, "maxProperties": count, "required": keys}
        | {"dependentRequired": lambda: {random.choice(KEYS): keys()}},
    }
    branches = {
        "array": dict.fromkeys(["items", "contains", "unevaluatedItems"], inner)
        | {"prefixItems": lambda: [inner(), inner()], "minContains": count, "maxContains": count},
        "object": dict.fromkeys(["additionalProperties", "propertyNames", "unevaluatedProperties"], inner)
        | {"properties": lambda: {key: inner() for key in keys()}}
        | {"patternProperties": lambda: {pattern: inner() for pattern in random.sample(PATTERNS, 2)}}
        | {"dependentSchemas": lambda: {random.choice(KEYS): same()}},
    }
    kind = random.choice([*leaves, "object"])
    makers = leaves[kind] | (branches.get(kind, {}) if depth else {})
    made = {keyword: makers[keyword]() for keyword in random.sample(sorted(makers), random.randrange(4))}
    if kind == "object" and depth and random.random() < 0.5:
        made["properties"] = makers["properties"]()
    if random.random() < 0.6:
        made["type"] = kind if random.random() < 0.7 else random.sample(TYPES, 2)
    if random.random() < 0.12:
        made["enum"] = [value(random, 1) for _ in range(4)]
    if depth and random.random() < 0.45:
        combinator = random.choice(["allOf", "anyOf", "oneOf", "not", "if"])
        if combinator == "if":
            made |= {"if": same(), "then": same(), "else": same()}
        else:
            made[combinator] = same() if combinator == "not" else [same() for _ in range(random.randint(1, 3))]
    return made
