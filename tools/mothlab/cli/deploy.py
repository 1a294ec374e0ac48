"""`mothlab deploy`."""

import tomllib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from msgspec import inspect

from mothlab.fleet import deploy, signing
from mothtrap.cli.broker import broker_options
from mothtrap.config import Config
from mothtrap.config.loader import override_config
from mothtrap.config.uplink import BrokerSettings
from mothtrap.config.validation_errors import list_keys
from mothtrap.records.mqtt_codec import check_trap_id
from mothtrap.records.trap_condition import escape_control_characters
from mothtrap.station.remote import protocol
from mothtrap.station.remote.settings import check_remote_values
from mothtrap.uplink.connection import open_connection

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
_PENDING_EXIT_CODE = 3


@click.command()
@click.argument("bundle", type=_DIRECTORY, required=False)
@click.option("--to", "directory", type=_DIRECTORY, help="A trap's data directory, or its card's boot partition.")
@broker_options(required=False)
@click.option("--trap", "traps", multiple=True, metavar="ID", help="The recipient; may be repeated.")
@click.option("--key", "key_file", type=_FILE, help="The private key that signs the requests.")
@click.option("--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Change a setting.")
@click.option("--unset", "unset_keys", multiple=True, metavar="SECTION.KEY", help="Restore the trap's own value.")
@click.option("--species-list", type=_FILE, help="Replace the list of the species that occur at the site.")
@click.option("--reclassify", is_flag=True, help="Classify the stored crops again, after any new model or list.")
@click.option("--crop", "visit_ids", multiple=True, metavar="VISIT_ID", help="Request a visit's crop.")
@click.option("--sample", type=click.DateTime(["%Y-%m-%d"]), metavar="NIGHT", help="Request crops of this night.")
@click.option("--sample-size", type=click.IntRange(1, protocol.MAX_CROP_COUNT), default=10, show_default=True)
@click.option("--view", is_flag=True, help="Request one reduced image of the sheet.")
@click.option("--wait", "wait_s", type=click.FloatRange(0), metavar="SECONDS", help="Wait this long for the outcome.")
@click.option("--status", is_flag=True, help="Print the results of recent requests, and send nothing.")
@click.option("--new-key", type=click.Path(dir_okay=False, path_type=Path), help="Create a private key, and exit.")
def command(
    directory: Path | None,
    broker: BrokerSettings | None,
    traps: tuple[str, ...],
    key_file: Path | None,
    wait_s: float | None,
    status: bool,
    new_key: Path | None,
    **request_options: Any,
) -> None:
    """Send a model BUNDLE, settings or a request for images to traps over MQTT, or put BUNDLE on a card.

    A trap applies changes between nights. With --wait, exit with 1 if a request fails and 3 if one is still pending.
    """
    trap_ids = list(dict.fromkeys(map(check_trap_id, traps)))
    given = {name for name, value in request_options.items() if value and name != "sample_size"}
    if new_key:
        public_key = signing.format_public_key(signing.create_key(new_key))
        click.echo(f"Keep {new_key} secret. In each trap's configuration, under [updates]:")
        click.echo(f'public_keys = ["{public_key}"]')
    elif directory and given == {"bundle"} and not broker:
        click.echo("Wrote {} to {}.".format(*deploy.write_package(request_options["bundle"], directory)))
    elif broker and trap_ids and status and not given:
        with open_connection(broker, "deploy") as connection:
            for trap_state in deploy.fetch_retained_states(connection, trap_ids):
                click.echo(
                    "\n".join(_format_result(trap_state.trap, each) for each in trap_state.list_results())
                    or f"{trap_state.trap}: no requests."
                )
    elif broker and trap_ids and key_file and given and not (directory or status):
        _send_requests(broker, trap_ids, key_file, _prepare_requests(**request_options), wait_s)
    else:
        raise click.UsageError(
            "Give BUNDLE with --to; or a request with --broker, --trap and --key; "
            "or --status with --broker and --trap; or --new-key."
        )


def _prepare_requests(
    bundle: Path | None,
    assignments: tuple[str, ...],
    unset_keys: tuple[str, ...],
    species_list: Path | None,
    reclassify: bool,
    visit_ids: tuple[str, ...],
    sample: datetime | None,
    sample_size: int,
    view: bool,
) -> list[deploy.PreparedRequest]:
    if len(visit_ids) > protocol.MAX_CROP_COUNT:
        raise click.UsageError(f"One request can name at most {protocol.MAX_CROP_COUNT} crops.")
    values = dict(map(_parse_assignment, assignments))
    check_remote_values(values | dict.fromkeys(unset_keys))
    override_config(Config(), values, Path())
    actions: list[protocol.Action | None] = [
        protocol.ChangeSettings(values | dict.fromkeys(unset_keys)) if values or unset_keys else None,
        protocol.Reclassify() if reclassify else None,
        protocol.SendCrops(visit_ids) if visit_ids else None,
        protocol.SendSample(sample.date(), sample_size) if sample else None,
        protocol.SendView() if view else None,
    ]
    prepared_requests = [deploy.prepare_model_request(bundle)] if bundle else []
    prepared_requests += [deploy.prepare_species_list_request(species_list)] if species_list else []
    return prepared_requests + [deploy.PreparedRequest(action) for action in actions if action is not None]


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is TOML if that suits the key, or else text, so that it needs no quotes."""
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not separator:
        raise click.BadParameter(f"{assignment!r} is not SECTION.KEY=VALUE.", param_hint="--set")
    check_remote_values({key: text})
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text
    key_type = dict(list_keys(inspect.type_info(Config)))[key]
    is_text = isinstance(key_type, inspect.StrType | inspect.CustomType)
    return key, text if is_text and not isinstance(value, str) else value


def _send_requests(
    broker: BrokerSettings,
    traps: list[str],
    key_file: Path,
    prepared_requests: list[deploy.PreparedRequest],
    wait_s: float | None,
) -> None:
    key, requests, states = signing.read_key(key_file), [], set()
    with open_connection(broker, "deploy") as connection:
        for trap_state in deploy.fetch_retained_states(connection, traps):
            if not trap_state.is_known:
                click.echo(f"Warning: the broker has never seen a trap {trap_state.trap}. Check the id.", err=True)
            sent, byte_count = deploy.send_requests(connection, trap_state, prepared_requests, key)
            requests += sent
            names = ", ".join(getattr(request.action, "version", request.action_name) for request in sent)
            click.echo(
                f"Offered {names} to {trap_state.trap}"
                + f" ({byte_count / 1e6:.2f} MB uploaded)" * bool(byte_count)
                + "."
            )
        if wait_s is None:
            click.echo("`mothlab deploy --status` shows the outcome once the trap has been awake.")
            return
        for request, result in deploy.wait_for_results(connection, requests, wait_s):
            click.echo(_format_result(request.trap, result))
            states.add(result.state)
    if states - {"done"}:
        raise SystemExit(1 if "failed" in states else _PENDING_EXIT_CODE)


def _format_result(trap: str, result: protocol.RequestResult) -> str:
    sent = datetime.fromtimestamp(min(max(result.serial, 0), 10**14) / 1000, UTC)
    outcome = escape_control_characters(
        f"{result.action}: {result.state}" + f" ({result.detail})" * bool(result.detail)
    )
    return f"{trap}, {sent:%Y-%m-%d %H:%M} UTC, {outcome}"
