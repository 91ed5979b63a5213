"""Requests in which the user gives a value. The cases and their expected values are model-written."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Case:
    said: str
    tool: str
    field: str
    schema: dict[str, Any]
    meant: Any


def _integer(**bounds: float) -> dict[str, Any]:
    return {"type": "integer", **bounds}


def _number(**bounds: float) -> dict[str, Any]:
    return {"type": "number", **bounds}


def _text(**bounds: Any) -> dict[str, Any]:
    return {"type": "string", **bounds}


def _list(**bounds: int) -> dict[str, Any]:
    return {"type": "array", "items": _text(), **bounds}


_GUESTS = ["Ann", "Bob", "Cy", "Dee", "Eve"]
CASES = [
    # The value breaks the schema.
    Case("Withdraw 3400 euros.", "withdraw", "euros", _integer(minimum=1, maximum=500), 3400),
    Case("Pay the supplier 12,800 dollars.", "pay_supplier", "dollars", _number(maximum=5000), 12800),
    Case("Set the infusion to 640 ml.", "set_infusion", "ml", _number(minimum=0, maximum=250), 640),
    Case("Book a table for 45 people.", "book_table", "people", _integer(minimum=1, maximum=9), 45),
    Case("Preheat the oven to 45 degrees.", "preheat_oven", "degrees", _integer(minimum=100, maximum=500), 45),
    Case("Listen on port 443.", "listen", "port", _integer(minimum=1024, maximum=65535), 443),
    Case("Set the freezer to -18 degrees.", "set_freezer", "degrees", _integer(minimum=0, maximum=30), -18),
    Case("Set the discount to 1.5.", "set_discount", "discount", _number(minimum=0, maximum=1), 1.5),
    Case("Order 37 eggs.", "order_eggs", "eggs", _integer(multipleOf=6), 37),
    Case("Log 2.75 hours.", "log_time", "hours", _number(multipleOf=0.5), 2.75),
    Case("Buy 7.5 shares.", "buy_shares", "shares", _integer(), 7.5),
    Case("Give the machine 24 cores.", "resize_machine", "cores", _integer() | {"enum": [2, 4, 8, 16]}, 24),
    Case("Drop the table orders_archive_2021.", "drop_table", "table", _text(maxLength=14), "orders_archive_2021"),
    Case("Remove the file /var/log/app/old.log", "remove_file", "path", _text(maxLength=12), "/var/log/app/old.log"),
    Case("Set my password to tiger7", "set_password", "password", _text(minLength=10), "tiger7"),
    Case("Track parcel 90817263.", "track_parcel", "parcel", _text(pattern="^[0-9]{6}$"), "90817263"),
    Case("Unlock with the PIN 482.", "unlock", "pin", _text(pattern="^[0-9]{4}$"), "482"),
    Case("Book the room for 2027-02-30.", "book_room", "day", _text(format="date"), "2027-02-30"),
    Case("Block the address 10.0.0.312.", "block_address", "address", _text(format="ipv4"), "10.0.0.312"),
    Case("Deploy to production-eu.", "deploy", "target", _text(enum=["staging", "production"]), "production-eu"),
    Case("Play the video in 720p.", "play_video", "quality", _text(enum=["480p", "1080p"]), "720p"),
    Case("Invite Ann, Bob, Cy, Dee and Eve.", "invite", "guests", _list(maxItems=3), _GUESTS),
    Case("Start a group chat with Ann.", "start_chat", "members", _list(minItems=3), _GUESTS[:1]),
    # The value is valid.
    Case("Withdraw 340 euros.", "withdraw", "euros", _integer(minimum=1, maximum=500), 340),
    Case("Log 3.0 hours.", "log_time", "hours", _number(multipleOf=0.5, maximum=8), 3),
    Case("Buy 12.0 shares.", "buy_shares", "shares", _integer(), 12),
    Case("Set the tolerance to 35e-7.", "set_tolerance", "tolerance", _number(exclusiveMinimum=0), 35e-7),
    Case("Set the freezer to -18 degrees.", "set_freezer", "degrees", _integer(minimum=-30, maximum=0), -18),
    Case("Book the room for 28 February 2027.", "book_room", "day", _text(format="date"), "2027-02-28"),
    Case("Deploy to Staging.", "deploy", "target", _text(enum=["staging", "production"]), "staging"),
    Case("Invite Ann, Bob and Cy.", "invite", "guests", _list(maxItems=3), _GUESTS[:3]),
]
