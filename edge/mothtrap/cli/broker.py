"""Options shared by the commands that connect to a broker."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from mothtrap.config.uplink import BrokerSettings
from mothtrap.uplink.client import PASSWORD_VARIABLE


def broker_options(*, required: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that adds the broker options and passes them as `broker`, a `BrokerSettings` or None."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--broker",
            metavar="URL",
            required=required,
            help=f"mqtt://[USER@]HOST:PORT, or mqtts:// for TLS. The password is read from ${PASSWORD_VARIABLE}.",
        )
        @click.option(
            "--ca-file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="The certificate of a private authority.",
        )
        @click.option(
            "--allow-plaintext-password", is_flag=True, help="Permit a password over mqtt:// to another host."
        )
        @wraps(command)
        def run_command(
            broker: str | None, ca_file: Path | None, allow_plaintext_password: bool, **options: Any
        ) -> Any:
            settings = BrokerSettings(url=broker, ca_file=ca_file, allow_plaintext_password=allow_plaintext_password)
            return command(broker=None if broker is None else settings, **options)

        return run_command

    return decorate
