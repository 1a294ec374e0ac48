"""`mothtrap watch`."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import click
import msgspec
from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from mothtrap.cli.broker import broker_options
from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import STATUS_TYPES, build_topic, check_trap_id
from mothtrap.records.trap_condition import escape_control_characters, format_relative_time
from mothtrap.uplink.connection import Connected, Failed, MqttConnection, Received, Subscribed, open_connection
from mothtrap.uplink.fleet_status import FleetStatus, TrapSummary
from mothtrap.uplink.retained import fetch_fleet_statuses, fetch_trap_topics

_KINDS = (*STATUS_TYPES, "visit", "night")
_COLOURS = {"online": "green", "asleep": "blue", "late": "yellow", "lost": "red", "unknown": "dim"}
_REFRESH_INTERVAL_S = 1.0
_TIMEOUT_S = 10.0
_ATTENTION_EXIT_CODE = 3


@click.command()
@broker_options(required=True)
@click.option("--trap", "traps", metavar="ID", multiple=True, help="Show only this trap; may be repeated.")
@click.option("--once", is_flag=True, help="Print what the broker holds now, and exit.")
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON for each update, instead of a table.")
@click.option("--check", is_flag=True, help="As --once, and exit with 3 if a trap needs attention or none is found.")
def command(broker: BrokerSettings, traps: tuple[str, ...], once: bool, as_json: bool, check: bool) -> None:
    """Show live counts and health of every trap on a broker."""
    fleet = FleetStatus(map(check_trap_id, traps))
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    with open_connection(broker, "watch") as connection, suppress(KeyboardInterrupt):
        if traps:
            payloads = fetch_trap_topics(connection, traps, STATUS_TYPES, _TIMEOUT_S)
        else:
            payloads = fetch_fleet_statuses(connection, _TIMEOUT_S)
        for topic, payload in payloads.items():
            fleet.handle_message(topic, payload, datetime.now(UTC))
        if not (once or check):
            topic_filters = [build_topic(trap, kind) for trap in traps or "+" for kind in _KINDS]
            _follow_messages(connection, fleet, topic_filters, console, as_json)
    if once or check:
        summaries = fleet.summarise_traps(datetime.now(UTC))
        _print_report(console, summaries, fleet.rejected_count, None, as_json)
        if check and (not summaries or any(summary.needs_attention for summary in summaries)):
            raise SystemExit(_ATTENTION_EXIT_CODE)


def _follow_messages(
    connection: MqttConnection, fleet: FleetStatus, topic_filters: list[str], console: Console, as_json: bool
) -> None:
    """Refresh the table on a terminal. Otherwise print a new report after each change."""
    error_message, last_report = None, None
    connection.subscribe(topic_filters, qos=0)
    with Live(console=console, auto_refresh=False, transient=as_json or not console.is_terminal) as live:
        while True:
            time.sleep(_REFRESH_INTERVAL_S)
            for event in connection.poll_events():
                if isinstance(event, Received):
                    fleet.handle_message(event.topic, event.payload, datetime.now(UTC))
                elif isinstance(event, Connected):
                    error_message = None
                    connection.subscribe(topic_filters, qos=0)
                elif isinstance(event, Failed):
                    error_message = event.error_message
                elif isinstance(event, Subscribed) and event.error_reason:
                    error_message = f"The broker refused the subscription: {event.error_reason}."
            report = (fleet.summarise_traps(datetime.now(UTC)), fleet.rejected_count, error_message)
            if console.is_terminal and not as_json:
                live.update(_build_table(*report), refresh=True)
            elif report != last_report:
                _print_report(console, *report, as_json)
            last_report = report


def _print_report(
    console: Console, summaries: list[TrapSummary], rejected_count: int, error_message: str | None, as_json: bool
) -> None:
    if as_json:
        report = {"traps": summaries, "rejected_messages": rejected_count, "error": error_message}
        console.out(msgspec.json.encode(report).decode())
    else:
        console.print(_build_table(summaries, rejected_count, error_message))


def _build_table(summaries: list[TrapSummary], rejected_count: int, error_message: str | None) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("visits", "flights", "battery", "disk"))
    names = (Column(name, overflow="fold") for name in ("commonest", "model", "software", "needs"))
    table = Table(Column("trap", no_wrap=True), "state", "night", *numbers, *names, box=None, pad_edge=False)
    for summary in summaries:
        table.add_row(summary.trap, *_format_cells(summary))
    rejected = f"{rejected_count} messages could not be read." if rejected_count else None
    notes = (error_message, rejected, None if summaries else "No trap has published yet.")
    table.caption, table.caption_justify = " ".join(filter(None, notes)), "left"
    return table


def _format_cells(summary: TrapSummary) -> list[Text | str]:
    state: str = summary.state
    if summary.next_wake and state == "asleep":
        state += f", wakes {format_relative_time(summary.next_wake, datetime.now(UTC))}"
    commonest = ", ".join(f"{taxon} {count}" for taxon, count in list(summary.counts.items())[:3])
    texts = (commonest, summary.model or "", (summary.software or "").removeprefix("mothtrap "))
    return [
        Text(state, _COLOURS[summary.state]),
        str(summary.night or ""),
        str(summary.visits) if summary.night else "",
        str(summary.flights or ""),
        "" if summary.battery_percent is None else f"{summary.battery_percent:.0f}%",
        "" if summary.disk_free_mb is None else f"{summary.disk_free_mb / 1000:.1f} GB",
        *map(escape_control_characters, texts),
        Text(escape_control_characters("; ".join(summary.warnings)), "yellow"),
    ]
