"""Deliver alerts through Apprise, on a background thread so that a slow service does not delay the collector."""

import hashlib
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime

import apprise

from mothlab.fleet.alerts import AlertRules, Notification, mark_notified, update_alerts
from mothtrap.backoff import ExponentialBackoff
from mothtrap.errors import InputError

_CHECK_INTERVAL_S = 2.0
_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 5.0, 900.0


class Notifier:
    """Sends the alerts of a database to the Apprise `url`. Call `poll` often, from the database's thread.

    Raises:
        InputError: `url` is not one that Apprise supports.
    """

    def __init__(self, url: str, rules: AlertRules, log: Callable[[str], None]) -> None:
        self._service = apprise.Apprise()
        self._scheme = url.partition("://")[0] if "://" in url else ""
        if not self._service.add(url):  # the URL is not repeated, since it can contain a token
            raise InputError(
                f"A --notify URL ({self._scheme}://...) is not valid for Apprise. Example: ntfys://HOST/TOPIC"
            )
        self._destination = hashlib.sha256(url.encode()).hexdigest()[:12]
        self._rules, self._log = rules, log
        self._executor = ThreadPoolExecutor(1)
        self._delivery: tuple[Notification, Future[bool]] | None = None
        self._queue: Sequence[Notification] = ()
        self._backoff = ExponentialBackoff(_INITIAL_RETRY_DELAY_S, _MAX_RETRY_DELAY_S)
        self._due_s = 0.0

    def poll(self, connection: sqlite3.Connection) -> None:
        """Record a finished delivery, check the alerts if that is due, and start the next delivery."""
        if self._delivery and not self._delivery[1].done():
            return
        self.wait_for_delivery(connection)
        if not self._queue and time.monotonic() >= self._due_s:
            start_s = time.monotonic()
            self._queue = update_alerts(connection, self._destination, self._rules, datetime.now(UTC))
            # For a large fleet the interval grows, so that checks take at most 1% of the time.
            self._due_s = start_s + max(_CHECK_INTERVAL_S, 100 * (time.monotonic() - start_s))
        if self._queue:
            notification, *self._queue = self._queue
            self._delivery = (notification, self._executor.submit(self._send_notification, notification))

    def wait_for_delivery(self, connection: sqlite3.Connection) -> None:
        """Wait for the delivery in progress and record it, so that a restart does not repeat it."""
        if self._delivery is None:
            return
        (notification, future), self._delivery = self._delivery, None
        if future.result():
            mark_notified(connection, notification)
            self._backoff.reset()
        else:
            delay_s = self._backoff.next_delay_s()
            self._queue, self._due_s = (), time.monotonic() + delay_s
            self._log(f"A notification to {self._scheme}://... failed. Trying again in {delay_s:g} s.")

    def _send_notification(self, notification: Notification) -> bool:
        return bool(
            self._service.notify(
                title=f"mothtrap {notification.trap}",
                body=f"{notification.trap}: {notification.message}",
                notify_type=apprise.NotifyType.WARNING if notification.is_active else apprise.NotifyType.SUCCESS,
                body_format=apprise.NotifyFormat.TEXT,
            )
        )
