"""The trap's SQLite database, its outbox and its crops."""

from mothtrap.store.store import Store

__all__ = ["Store"]
