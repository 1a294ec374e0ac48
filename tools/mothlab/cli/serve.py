"""`mothlab serve`."""

import logging
import signal
import socket
import threading
from pathlib import Path

import click
import waitress

from mothlab.web.access_control import is_loopback
from mothlab.web.app import MAX_REQUEST_BYTES, create_app
from mothlab.web.name_search import load_taxonomy_index
from mothtrap.errors import InputError


@click.command()
@click.argument("source", metavar="DIR_OR_DB", type=click.Path(exists=True, path_type=Path))
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs a password.")
@click.option("--port", default=8080, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--password", envvar="MOTHLAB_PASSWORD", show_envvar=True, help="Asked for with any user name.")
@click.option(
    "--model", "bundle", type=click.Path(exists=True, path_type=Path), help="The bundle that gives candidates."
)
@click.option(
    "--species-list", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The names to offer first."
)
def command(
    source: Path, host: str, port: int, password: str | None, bundle: Path | None, species_list: Path | None
) -> None:
    """Open counts, traps and review in a web page, over a collector's database or a `process` directory."""
    if not (password or is_loopback(host)):
        raise InputError(f"To listen on {host}, set a password in $MOTHLAB_PASSWORD or give --password.")
    app = create_app(source, password, bundle=bundle, species_list=species_list)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from error
    with listener:
        url_host = f"[{host}]" if ":" in host else host
        click.echo(f"Open http://{url_host}:{listener.getsockname()[1]}/ (Ctrl-C ends it)")
        # A gallery asks for its crops all at once, and waitress would warn of each that has to wait.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        threading.Thread(target=load_taxonomy_index, daemon=True).start()
        # Exit as on Ctrl-C, so that a pending refresh of the CSV files completes.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        waitress.serve(app, sockets=[listener], ident="mothlab", max_request_body_size=MAX_REQUEST_BYTES)
