"""Stop strings, which end text and nothing else."""

from collections.abc import Sequence


class StopStrings:
    """Passes text on up to the first stop string, holding back an end that may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.matched: str | None = None

    def feed(self, text: str) -> str:
        text = self._held + text
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            _, at, self.matched = min(found)
            self._held = ""
            return text[:at]
        keep = next((at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops)), None)
        self._held = "" if keep is None else text[keep:]
        return text[:keep]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
