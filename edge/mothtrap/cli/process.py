"""`mothtrap process`."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from mothtrap.cli.summary import print_counts, print_diagnostics
from mothtrap.config import Config, load_config
from mothtrap.config.times import parse_timezone
from mothtrap.config.uplink import BrokerSettings
from mothtrap.records.mqtt_codec import check_trap_id

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
_TIME = click.DateTime(
    ["%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S%z"]
)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    "output_directory",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory. It may hold earlier results.",
)
@click.option("--timezone", metavar="ZONE", help="The zone of the camera's clock, such as Europe/Copenhagen or UTC.")
@click.option("--config", "config_file", type=_FILE, help="A trap's configuration. Options take precedence.")
@click.option("--trap", metavar="ID", help="The trap's id.  [default: from the file or directory names]")
@click.option(
    "--width-mm",
    metavar="MM",
    type=click.FloatRange(1, 100_000),
    help="The width of the field of view, which gives lengths.",
)
@click.option("--species-list", type=_FILE, help="The site's species, one a line. No other species is reported.")
@click.option(
    "--model",
    metavar="BUNDLE",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="A moth bundle to use instead of the shipped one.",
)
@click.option(
    "--detector",
    metavar="BUNDLE",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="A detector bundle to use instead of the shipped one.",
)
@click.option("--boxes", is_flag=True, help="Write boxes.csv: each counted track in each frame.")
@click.option("--annotate", "--video", "annotate", is_flag=True, help="Write annotated/TRAP-NIGHT.mp4.")
@click.option("--jobs", metavar="N", type=click.IntRange(0, 256), default=0, help="Use N cores.  [default: all]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT.")
@click.option("--broker", metavar="URL", help="Publish to mqtt://[USER@]HOST:PORT, or mqtts:// for TLS.")
@click.option("--allow-plaintext-password", is_flag=True, help="Send the password to another host without TLS.")
@click.option(
    "--start",
    metavar="TIME",
    type=_TIME,
    help="The start of an event recording, or of footage without times, such as 2024-06-30T22:00.",
)
@click.option(
    "--interval",
    "interval_s",
    metavar="SECONDS",
    type=click.FloatRange(0.001, 86400),
    help="The real time between the frames of a time-lapse video, or between photos without times.",
)
@click.option("--time-pattern", metavar="PATTERN", help="The form of the time in each path, such as %d%m%Y_%H%M%S.")
@click.option(
    "--time-source", type=click.Choice(["name", "exif"]), help="The time to trust where a name and EXIF disagree."
)
@click.option(
    "--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="The time unit of an event table that states none."
)
@click.option("--right", type=_FILE, help="The right camera's event recording, for stereo.")
@click.option("--calibration", type=_FILE, help="The stereo pair's calibration.")
def command(
    paths: tuple[Path, ...],
    output_directory: Path,
    config_file: Path | None,
    timezone: str | None,
    trap: str | None,
    width_mm: float | None,
    species_list: Path | None,
    model: Path | None,
    detector: Path | None,
    broker: str | None,
    allow_plaintext_password: bool,
    scheduler: str | None,
    jobs: int,
    **options: Any,
) -> None:
    """Count the insects in photos, videos or event recordings.

    Writes visits.csv, counts.csv, nights.csv, trap.db and crops/ in DIR, and flights.csv for event recordings.
    Footage that DIR already holds is replaced, never counted twice, and keeps its reviews.
    """
    config = load_config(config_file) if config_file else Config()
    config = _override_section(config, "trap", timezone=None if timezone is None else parse_timezone(timezone))
    config = _override_section(config, "trap", id=None if trap is None else check_trap_id(trap))
    config = _override_section(config, "sheet", width_mm=width_mm)
    config = _override_section(config, "model", bundle=model, detector_bundle=detector, species_list=species_list)
    config = _override_section(config, "broker", allow_plaintext_password=allow_plaintext_password or None)
    if broker is not None:
        config = _override_broker(config, broker)
    # The libraries' own thread pools would only spin, since their work here comes in small pieces.
    for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")
    from mothtrap.batch.process import ProcessOptions, ProcessSummary, process_inputs

    summary = ProcessSummary()
    process_options = ProcessOptions(jobs=jobs or os.process_cpu_count() or 1, **options)
    try:
        with ExitStack() as stack:
            executor = None
            if scheduler is not None:
                from mothtrap.batch.cluster import connect_to_cluster

                executor = stack.enter_context(connect_to_cluster(scheduler, partial(click.echo, err=True)))
            process_inputs(paths, output_directory, config, process_options, summary, executor)
    finally:
        print_counts(summary)
        print_diagnostics(summary, output_directory)
    click.echo(f"The results are in {click.format_filename(output_directory)}")


def _override_section(config: Config, section: str, **values: object) -> Config:
    overrides = {key: value for key, value in values.items() if value is not None}
    return replace(config, **{section: replace(getattr(config, section), **overrides)})


def _override_broker(config: Config, url: str) -> Config:
    """The configured credentials are sent only to the configured broker."""
    given = BrokerSettings(url=url, allow_plaintext_password=config.broker.allow_plaintext_password)
    is_other_broker = config.broker.url is not None and config.broker.address != given.address
    return replace(config, broker=given if is_other_broker else replace(config.broker, url=url))
