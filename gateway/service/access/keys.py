"""Who may call, and what each key may use."""

import hashlib
import hmac
import ipaddress
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from gateway.config import Config, KeyConfig
from gateway.errors import Forbidden, Unauthorized
from gateway.types import KEY_VARIABLE, Omission, Request, Tool

_ANYONE = KeyConfig(name="anonymous", sha256="0" * 64, operator=True)


@dataclass(frozen=True)
class Caller:
    key: KeyConfig
    identity: str
    """A secret derived from the presented key. It scopes the prefix cache and stored responses."""

    def may_use(self, model: str) -> bool:
        return matches(model, self.key.models)

    def restrict(self, request: Request) -> Request:
        """`request` without the tools that this key may not use."""
        denied = {tool.name for tool in request.tools if not self._may_call(tool)}
        choice = request.choice
        wanted = {tool.name for tool in request.tools} if choice.names is None else set(choice.names)
        if choice.mode in ("named", "required") and wanted and wanted <= denied:
            raise Forbidden(f"This API key may not use the tool {min(wanted)!r}.", "tool_choice", min(wanted))
        if choice.names is not None:
            choice = replace(choice, names=tuple(name for name in choice.names if name not in denied))
        tools = tuple(tool for tool in request.tools if tool.name not in denied)
        omitted = (*request.omitted, *(Omission("denied_tools", name) for name in sorted(denied)))
        return replace(request, tools=tools, choice=choice, omitted=omitted, client=self.identity)

    def _may_call(self, tool: Tool) -> bool:
        if self.key.tools == ["*"] and not self.key.deny_tools:
            return True
        names = (tool.name, tool.short_name)
        return any(matches(n, self.key.tools) for n in names) and not any(
            matches(n, self.key.deny_tools) for n in names
        )


class Access:
    def __init__(self, config: Config, had_keys: bool = False) -> None:
        """Once a gateway `had_keys`, it needs one even if none is left."""
        secrets_ = filter(None, map(str.strip, os.environ.get(KEY_VARIABLE, "").split(",")))
        from_env = [KeyConfig(name=f"env-{n}", sha256=digest(key), operator=True) for n, key in enumerate(secrets_, 1)]
        self.keys = {key.sha256: key for key in (*from_env, *config.keys)}
        self.needs_key = had_keys or bool(self.keys)
        self._origins = config.cors_origins

    def check_source(self, host: str, origin: str | None, scheme: str) -> None:
        """Without keys, only the address keeps strangers out, and a web page in a local browser has that address."""
        if self.needs_key:
            return
        if not is_loopback(_hostname(f"//{host}")):
            raise Forbidden(f"Without an API key configured, this server answers only to localhost, not {host!r:.100}.")
        if origin not in (None, f"{scheme}://{host}", *self._origins):
            raise Forbidden(f"The origin {origin!r:.100} is not in cors_origins.")

    def authenticate(self, presented: Iterable[str]) -> Caller | None:
        """Some clients send several headers, only one of them with the real key."""
        secrets_ = list(filter(None, presented))
        for secret in secrets_ if self.needs_key else [*secrets_, ""]:
            # The time that this look-up takes tells of a hash, which is no help in guessing a key.
            if key := self.keys.get(digest(secret)) if self.needs_key else _ANYONE:
                if key.expires and key.expires <= datetime.now(UTC):
                    raise Unauthorized(f"This API key expired at {key.expires.isoformat()}.")
                return Caller(key, hmac.new(secret.encode(), b"identity", "sha256").hexdigest())
        return None

    def still_admits(self, caller: Caller) -> bool:
        return not self.needs_key or caller.key.sha256 in self.keys


def new_key() -> str:
    return f"sk-surecall-{secrets.token_urlsafe(32)}"


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
