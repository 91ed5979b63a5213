"""The string formats that the validator checks, as patterns. Any other format is only an annotation."""

from functools import cache

import jsonschema_rs

CHECKED = frozenset(jsonschema_rs.known_formats(jsonschema_rs.Draft202012))

_HEX = "[0-9a-fA-F]"
_BY_FOUR = "(0[48]|[2468][048]|[13579][26])"
_DATE = (
    r"(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    rf"|(\d\d{_BY_FOUR}|(00|{_BY_FOUR})00)-02-29)"
)
_HOUR_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_FRACTION = r"(\.\d{1,12})?"
_TIME = rf"({_HOUR_MINUTE}:[0-5]\d{_FRACTION}([zZ]|[+-]{_HOUR_MINUTE})|23:59:60{_FRACTION}([zZ]|[+-]00:00))"
_N = r"\d{1,18}"
_CLOCK = f"T({_N}H({_N}M({_N}S)?)?|{_N}M({_N}S)?|{_N}S)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_WORD = f"{_HEX}{{1,4}}"
_LAST_TWO = f"({_WORD}:{_WORD}|{_IPV4})"


def _ipv6() -> str:
    forms = [f"({_WORD}:){{6}}{_LAST_TWO}"]
    for after in range(8):
        left = f"({_WORD}(:{_WORD}){{0,{6 - after}}})?" if after < 7 else ""
        right = ("", _WORD)[after] if after < 2 else f"({_WORD}:){{{after - 2}}}{_LAST_TWO}"
        forms.append(f"{left}::{right}")
    return f"({'|'.join(forms)})"


def _uri_char(also: str) -> str:
    return rf"([\w.~!$&'()*+,;={also}-]|%{_HEX}{{2}})"


_PATH = _uri_char(":@/")
_HOST = rf"(\[({_ipv6()}|[vV]{_HEX}+\.[\w.~!$&'()*+,;=:-]+)\]|{_uri_char('')}*)"
_ROOTED = rf"//({_uri_char(':')}*@)?{_HOST}(:\d*)?(/{_PATH}*)?|/({_uri_char(':@')}{_PATH}*)?"
_TAIL = rf"(\?{_uri_char(':@/?')}*)?(#{_uri_char(':@/?')}*)?"
_URI = f"[a-zA-Z][a-zA-Z0-9+.-]*:({_ROOTED}|{_uri_char(':@')}{_PATH}*)?{_TAIL}"
_POINTER = "(/([^/~]|~[01])*)*"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_HOSTNAME = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"

EXACT = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": f"P(({_N}Y({_N}M({_N}D)?)?|{_N}M({_N}D)?|{_N}D)({_CLOCK})?|{_CLOCK}|{_N}W)",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": _URI,
    "uri-reference": f"{_URI}|({_ROOTED}|{_uri_char('@')}+(/{_PATH}*)?)?{_TAIL}",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d{{0,17}})(#|{_POINTER})",
}
WIDER = {
    # These leave out total lengths and the rules for international names.
    "hostname": _HOSTNAME,
    "email": rf'({_ATOM}(\.{_ATOM})*|"[ -~]*")@({_HOSTNAME}|\[[\w:.]+\])',
}


def pattern(name: str) -> str | None:
    """Returns an anchored pattern for the format `name`, or None if there is none."""
    found = EXACT.get(name) or WIDER.get(name)
    return found and f"^({found})$"


@cache
def validator(name: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)
