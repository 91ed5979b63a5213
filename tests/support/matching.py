"""Running grammars on bytes."""

import json

from llguidance import LLMatcher, LLTokenizer

BYTES = LLTokenizer("byte")
_CLOSERS = b'"}]'


def start(lark):
    matcher = LLMatcher(BYTES, lark, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def accepts(matcher, text):
    fresh, tokens = matcher.deep_copy(), list(text.encode())
    return fresh.try_consume_tokens(tokens) == len(tokens) and fresh.is_accepting()


def spell(value):
    return json.dumps(value, ensure_ascii=False)


def walk(matcher, random, steps=400):
    """A random text that the grammar accepts, or None if the walk does not finish. A dead end fails the test."""
    matcher, text = matcher.deep_copy(), bytearray()
    for _ in range(steps):
        if matcher.is_accepting() and (matcher.is_stopped() or random.random() < 0.3):
            return text.decode()
        bias = matcher.compute_logit_bias()
        allowed = [byte for byte in range(255) if bias[byte]]
        assert not matcher.is_error(), f"dead end after {bytes(text)}: {matcher.get_error()[:200]}"
        if not allowed:
            assert matcher.is_accepting(), f"dead end after {bytes(text)}"
            return text.decode()
        liked = random.choice([_CLOSERS, _CLOSERS, b',"[{', b"abc012", b"-.e0129", bytes(allowed)])
        text.append(random.choice([byte for byte in allowed if byte in liked] or allowed))
        assert matcher.consume_token(text[-1]), matcher.get_error()
    return None
