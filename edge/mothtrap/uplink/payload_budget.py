"""Rate limits for the messages that a later one supersedes, on a metered connection.

Final visit revisions, flights, nights and health are always published. Together with these limits, a night of 100
visits costs under 100 kB.
"""

from dataclasses import dataclass, field
from datetime import date

from mothtrap.records.mqtt_codec import Record
from mothtrap.records.visit import Visit

_INITIAL_VISIT_BYTES = 9000
_BYTES_PER_VISIT = 620
_NEW_TAXON_RESERVE_BYTES = 2000
_COUNTS_BURST_BYTES = 2500
_COUNTS_BYTES_PER_S = 0.25


@dataclass(slots=True)
class OpenVisitBudget:
    """Decides which revisions of open visits are published.

    Each visit of a night earns a fixed number of bytes, of which its final message is paid first. The remainder pays
    for revisions of open visits, with a reserve for the first visit of each taxon.
    """

    _night: date | None = None
    _balance_bytes: int = 0
    _visit_ids: set[str] = field(default_factory=set)
    _published_taxa: set[str] = field(default_factory=set)

    def admit_record(self, record: Record, byte_count: int) -> bool:
        """Return whether to publish `record`, whose payload has `byte_count` bytes, and charge it if so."""
        if not isinstance(record, Visit):
            return True
        if record.state == "open" and record.night != self._night:
            self._night, self._balance_bytes = record.night, _INITIAL_VISIT_BYTES
            self._visit_ids, self._published_taxa = set(), set()
        if record.night == self._night and record.id not in self._visit_ids:
            self._visit_ids.add(record.id)
            self._balance_bytes += _BYTES_PER_VISIT - byte_count
        if record.state == "open":
            reserve_bytes = _NEW_TAXON_RESERVE_BYTES if record.taxon in self._published_taxa else 0
            if self._balance_bytes - byte_count < reserve_bytes:
                return False
            self._balance_bytes -= byte_count
        self._published_taxa.add(record.taxon)
        return True


@dataclass(slots=True)
class CountsBudget:
    """A token bucket in bytes for `counts` messages, whose size grows with the number of taxa."""

    _full_at_s: float = -float("inf")

    def is_available(self, now_s: float) -> bool:
        """Return whether the bucket has tokens at the monotonic time `now_s`."""
        return (self._full_at_s - now_s) * _COUNTS_BYTES_PER_S < _COUNTS_BURST_BYTES

    def charge_bytes(self, byte_count: int, now_s: float) -> None:
        """Take `byte_count` tokens. The balance may become negative."""
        self._full_at_s = max(self._full_at_s, now_s) + byte_count / _COUNTS_BYTES_PER_S
