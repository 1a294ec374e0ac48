"""`mothlab calibrate`."""

import math
import re
from pathlib import Path

import click

_RECORDING = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("left", type=_RECORDING)
@click.argument("right", type=_RECORDING)
@click.option("--corners", required=True, metavar="9x6", help="The board's inner corners, across and down.")
@click.option("--square-mm", required=True, type=float, help="The side of one square, as measured.")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write.")
def command(left: Path, right: Path, corners: str, square_mm: float, out: Path) -> None:
    """Calibrate a stereo pair of event cameras from two recordings of a chessboard.

    Let the board blink on a screen, or keep a printed one moving. Show it to both cameras in ten or more poses, tilted
    and near the edges too.
    """
    if not (counts := re.fullmatch(r"(\d\d?)\s*[xX,]\s*(\d\d?)", corners)):
        raise click.BadParameter("write it like 9x6", param_hint="--corners")
    if not 0.5 <= square_mm <= 1000:
        raise click.BadParameter("give it in millimetres, from 0.5 to 1000", param_hint="--square-mm")
    if out.exists() and (out.samefile(left) or out.samefile(right)):
        raise click.BadParameter("that would overwrite a recording", param_hint="--out")
    from mothlab.stereo_calibration import Board, calibrate_stereo
    from mothtrap.events.calibration import write_calibration

    result = calibrate_stereo(left, right, Board(int(counts[1]), int(counts[2]), square_mm))
    write_calibration(out, result.calibration)
    for warning in result.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(
        f"Wrote {out} from {result.view_count} poses: "
        f"baseline {math.hypot(*result.calibration.translation_mm):.1f} mm, "
        f"focal length {result.calibration.left.matrix[0, 0]:.0f} px, error {result.error_px:.2f} px."
    )
