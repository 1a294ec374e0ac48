"""`mothlab collect`."""

import signal
import sqlite3
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mothlab.fleet.card_import import import_card
from mothlab.fleet.conflicts import list_conflicts
from mothlab.fleet.database import find_database, get_database_path, open_for_writing
from mothlab.fleet.ingest import count_rejected_messages
from mothlab.fleet.sequence_gaps import count_missing, format_gaps, load_gaps_by_trap
from mothtrap.cli.broker import broker_options
from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import RECORD_TYPES

if TYPE_CHECKING:
    from mothlab.fleet.notifier import Notifier


@click.command()
@click.argument("cards", nargs=-1, metavar="[CARD]...", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", required=True, metavar="DIR_OR_DB", type=click.Path(path_type=Path), help="The fleet's database."
)
@broker_options(required=False)
@click.option("--receipts/--no-receipts", default=True, help="Only one collector on a broker should send receipts.")
@click.option(
    "--notify",
    "urls",
    multiple=True,
    metavar="URL",
    envvar="MOTHLAB_NOTIFY",
    show_envvar=True,
    help="Send alerts to this Apprise URL; may be repeated.",
)
@click.option("--watch-species", "taxa", multiple=True, metavar="NAME", help="Alert on this taxon; may be repeated.")
@click.option(
    "--lost-after",
    "lost_delay_s",
    type=click.FloatRange(0),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="Alert once a trap has been lost for this long.",
)
def command(
    cards: tuple[Path, ...],
    out: Path,
    broker: BrokerSettings | None,
    receipts: bool,
    urls: tuple[str, ...],
    taxa: tuple[str, ...],
    lost_delay_s: float,
) -> None:
    """Store what a fleet of traps publishes, until stopped, and merge in the data directories of their cards."""
    if not (cards or broker):
        raise click.UsageError("Give --broker, or the data directory of a trap's card.")
    if taxa and not (urls and broker):
        raise click.UsageError("--watch-species needs --notify and --broker.")
    notifiers = _create_notifiers(urls, taxa, lost_delay_s) if urls and broker else []
    sources, path = [find_database(card) for card in cards], get_database_path(out)
    with open_for_writing(path) as connection:
        for source in sources:
            result = import_card(connection, source)
            counts = ", ".join(f"{result.record_counts[kind]} {kind}s" for kind in RECORD_TYPES)
            click.echo(f"{source.parent}: read {counts}; copied {result.crop_count} crops.")
            for error_message in result.error_messages:
                click.echo(error_message, err=True)
        if broker:
            from mothlab.fleet.collector import Collector

            stop = threading.Event()
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(signal_number, lambda *_: stop.set())
            Collector(connection, broker, receipts=receipts, notifiers=notifiers, log=click.echo).run(stop.is_set)
        _print_summary(connection, path)


def _create_notifiers(urls: tuple[str, ...], taxa: tuple[str, ...], lost_delay_s: float) -> "list[Notifier]":
    from mothlab.fleet.alerts import AlertRules
    from mothlab.fleet.notifier import Notifier
    from mothtrap.inference.taxonomy import get_taxonomy

    names = set()
    for text in taxa:
        name, taxon = " ".join(text.split()), get_taxonomy().find_taxon(text)
        names |= {name, name.capitalize()}
        if taxon:
            names |= {taxon.name, *get_taxonomy().list_equivalent_names(taxon.name)}
        else:
            similar = "".join(f" Did you mean {other}?" for other in get_taxonomy().suggest_names(text, 1))
            click.echo(f"Warning: {name!r} is not in the taxonomy, so it is matched as typed.{similar}", err=True)
    return [Notifier(url, AlertRules(names, lost_delay_s), click.echo) for url in dict.fromkeys(urls)]


def _print_summary(connection: sqlite3.Connection, path: Path) -> None:
    query = "SELECT count(*) FROM {}s WHERE NOT retracted"
    totals = (f"{connection.execute(query.format(kind)).fetchone()[0]} {kind}s" for kind in RECORD_TYPES)
    click.echo(f"{path} holds {', '.join(totals)}.")
    for trap, gaps in load_gaps_by_trap(connection).items():
        click.echo(f"{trap}: {count_missing(gaps)} messages missing ({format_gaps(gaps)}).")
    for trap, _, detail in list_conflicts(connection):
        click.echo(f"{trap}: {detail}.")
    for reason, count in count_rejected_messages(connection).items():
        click.echo(f"Rejected as {reason}: {count}.")
