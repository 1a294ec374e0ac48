"""MQTT topic names and payload encoding. No network I/O."""

import os
import re
import zlib
from datetime import date

import msgspec
from msgspec import Struct

from mothtrap.errors import InputError
from mothtrap.records.flight import Flight
from mothtrap.records.night import Night
from mothtrap.records.status import Availability, Counts, Deployment, Health
from mothtrap.records.visit import AwareTime, Visit

SCHEMA_VERSION = 1
TOPIC_ROOT = "mothtrap"
# Not a valid trap id. The receipt on its topic applies to every trap that is unknown to the collector.
UNKNOWN_TRAPS_ID = "-"
TRAP_LIST_TOPIC = f"{TOPIC_ROOT}/{UNKNOWN_TRAPS_ID}/traps"

Record = Visit | Flight | Night
Status = Counts | Health | Deployment | Availability

RECORD_TYPES: dict[str, type[Record]] = {"visit": Visit, "flight": Flight, "night": Night}
STATUS_TYPES: dict[str, type[Status]] = {
    "counts": Counts,
    "health": Health,
    "deployment": Deployment,
    "available": Availability,
}
KINDS: dict[type, str] = {content_type: kind for kind, content_type in (RECORD_TYPES | STATUS_TYPES).items()}

_TRAP_ID = re.compile(r"\w[\w.-]{0,62}")


class Checksum(Struct, frozen=True):
    """The sum of the CRC-32 of a store's payloads with a sequence number above `after`, modulo 2**32."""

    after: int
    value: int


class Receipt(Struct, frozen=True, kw_only=True):
    """A collector holds every record message of `store_id` up to `sequence`."""

    schema: int = SCHEMA_VERSION
    store_id: str
    sequence: int
    other_stores: dict[str, int] = {}
    """The same for the trap's other databases."""
    checksums: dict[str, Checksum] = {}
    """For each store without gaps. A mismatch shows that a restored or cloned database has reused its numbers."""
    time: AwareTime | None = None

    def get_sequence(self, store_id: str) -> int:
        """Return the highest contiguous sequence number stored for `store_id`, or 0 for an unknown store."""
        return self.sequence if store_id == self.store_id else self.other_stores.get(store_id, 0)


def add_to_checksum(checksum: int, payload: bytes) -> int:
    """Return the `Checksum.value` that includes `payload`. The order of payloads does not matter."""
    return (checksum + zlib.crc32(payload)) % 2**32


def fork_store_id(store_id: str) -> str:
    """Return a new store id with the same root as `store_id`."""
    return f"{get_store_root(store_id)}-{os.urandom(3).hex()}"


def get_store_root(store_id: str) -> str:
    """Return the part of `store_id` that all copies of one database share."""
    return store_id.partition("-")[0]


def is_trap_id(text: str) -> bool:
    """Return whether `text` is valid as one topic level and as one file name."""
    return _TRAP_ID.fullmatch(text) is not None


def check_trap_id(text: str) -> str:
    """Return `text`. Raise `InputError` if it is not a valid trap id."""
    if not is_trap_id(text):
        raise InputError(
            f"{text!r} cannot be a trap's id: use up to 63 letters, digits, '_', '-' and '.', "
            f"such as {make_trap_id(text)!r}."
        )
    return text


def make_trap_id(name: str) -> str:
    """Convert arbitrary text, such as a directory name, to a valid trap id."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:63] or "trap"


def make_night_id(trap: str, night: date) -> str:
    """Return the id of the `Night` record of `trap` on `night`."""
    return f"{trap}-{night.isoformat()}"


def build_topic(trap: str, kind: str) -> str:
    """Return the topic on which `trap` publishes messages of `kind`."""
    return f"{TOPIC_ROOT}/{trap}/{kind}"


def encode_payload(content: Record | Status, store_id: str, sequence: int) -> bytes:
    """Encode `content` as a flat JSON object that starts with the envelope fields."""
    envelope = {"schema": SCHEMA_VERSION, "store_id": store_id, "sequence": sequence}
    return msgspec.json.encode(envelope | msgspec.structs.asdict(content))
