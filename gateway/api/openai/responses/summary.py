"""The content of a compaction item. Clients keep it in their histories, so every release must read it."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

LEAD = "This is a summary of the conversation so far:\n"
_VERSION_1 = "surecall.1."


def pack(summary: str) -> str:
    """Returns a summary as `encrypted_content`. It is only encoded: it holds nothing that the client did not send."""
    return _VERSION_1 + urlsafe_b64encode(summary.encode()).decode()


def unpack(content: object) -> str | None:
    """Returns the summary that `pack` encoded, or None for what another server wrote."""
    if not (isinstance(content, str) and content.startswith(_VERSION_1)):
        return None
    try:
        return urlsafe_b64decode(content.removeprefix(_VERSION_1)).decode()
    except ValueError:
        return None
