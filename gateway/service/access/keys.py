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
from functools import lru_cache
from urllib.parse import urlsplit

from gateway.config import Config, KeyConfig
from gateway.errors import Forbidden, Unauthorized
from gateway.types import KEY_VARIABLE, Omission, Request, Tool

_ANYONE = KeyConfig(name="anonymous", sha256="0" * 64, operator=True)


@dataclass(frozen=True)
class Caller:
    """An authenticated client, with the rules of its API key."""

    key: KeyConfig
    identity: str
    """A secret derived from the presented key. It scopes the prefix cache and stored responses."""

    def may_use(self, model: str) -> bool:
        return matches(model, self.key.models)

    def restrict(self, request: Request) -> Request:
        """Returns `request` without the tools that this key may not use. Raises if it needs one of them."""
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
        is_allowed = any(matches(name, self.key.tools) for name in names)
        return is_allowed and not any(matches(name, self.key.deny_tools) for name in names)


class Access:
    """The API keys that the gateway accepts, from the configuration and from the environment."""

    def __init__(self, config: Config, had_keys: bool = False) -> None:
        """A gateway that `had_keys` before a reload still needs one, even if none is left."""
        given = [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",") if key.strip()]
        from_env = [KeyConfig(name=f"env-{n}", sha256=digest(key), operator=True) for n, key in enumerate(given, 1)]
        self.keys = {key.sha256: key for key in (*from_env, *config.keys)}
        self.needs_key = had_keys or bool(self.keys)
        self._origins = config.cors_origins

    def check_source(self, host: str, origin: str | None, scheme: str) -> None:
        """Refuses a foreign host or origin when no key is needed, since a web page can reach localhost too."""
        if self.needs_key:
            return
        if not is_loopback(_hostname(f"//{host}")):
            raise Forbidden(f"Without an API key configured, this server answers only to localhost, not {host!r:.100}.")
        if origin not in (None, f"{scheme}://{host}", *self._origins):
            raise Forbidden(f"The origin {origin!r:.100} is not in cors_origins.")

    def authenticate(self, presented: Iterable[str]) -> Caller | None:
        """Returns the caller, or None if no key is presented. Some clients send placeholders beside theirs."""
        candidates = [secret for secret in presented if secret]
        if not self.needs_key:
            return _caller(_ANYONE, candidates[0] if candidates else "")
        for secret in candidates:
            # The time that this look-up takes tells of a hash, which is no help in guessing a key.
            if key := self.keys.get(digest(secret)):
                if key.expires and key.expires <= datetime.now(UTC):
                    raise Unauthorized(f"This API key expired at {key.expires.isoformat()}.")
                return _caller(key, secret)
        if candidates:
            raise Unauthorized("This API key is unknown. It is mistyped, revoked or another server's.")
        return None

    def still_admits(self, caller: Caller) -> bool:
        """Returns whether a caller from before a reload still has a key."""
        return not self.needs_key or caller.key.sha256 in self.keys


def _caller(key: KeyConfig, secret: str) -> Caller:
    return Caller(key, hmac.new(secret.encode(), b"identity", "sha256").hexdigest())


def new_key() -> str:
    return f"sk-surecall-{secrets.token_urlsafe(32)}"


def digest(key: str) -> str:
    """Returns the hash by which the configuration knows an API key."""
    return hashlib.sha256(key.encode()).hexdigest()


def matches(name: str, globs: Iterable[str]) -> bool:
    """Returns whether any of `globs` matches `name`, in either case."""
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


@lru_cache(maxsize=64)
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
