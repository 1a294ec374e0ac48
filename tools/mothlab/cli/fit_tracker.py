"""The `mothlab fit-tracker` command."""

from pathlib import Path

import click

from mothlab.datasets.flight_paths import read_paths
from mothlab.datasets.tracker_scenes import read_negatives, render_objects
from mothlab.evaluation.flight_tracking import count_flights
from mothlab.training.tracker_fit import collect_training_set, fit_link_model, fit_track_filter
from mothtrap.inference.tracker_model import TrackerModel, write_tracker_model

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SCENES_PER_SCALE = 1500


@click.command(context_settings={"show_default": True})
@click.argument("negatives", nargs=-1, type=_FILE)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The .npz file to write.")
@click.option("--paths", type=_FILE, help="Measured 3D flight paths for the simulator, as exported by Moustic.")
@click.option("--scenes", type=click.IntRange(50), default=_SCENES_PER_SCALE, help="1,500 take about 6 minutes.")
@click.option("--cross-validate", is_flag=True, help="Count each recording's flights with it left out of the fit.")
@click.option("--seed", type=click.IntRange(0), default=0)
def command(
    negatives: tuple[Path, ...], out: Path, paths: Path | None, scenes: int, cross_validate: bool, seed: int
) -> None:
    """Fit the track filter and the link model to simulated scenes and NEGATIVES: event recordings without insects.

    Use the result with tracker_model under [events].
    """
    if out.suffix != ".npz" or not out.parent.is_dir():
        raise click.BadParameter("must be a .npz file in an existing directory", param_hint="--out")
    recordings = read_negatives(negatives)
    objects = render_objects(
        min(scenes / _SCENES_PER_SCALE, 1), read_paths(paths, is_held_out=False) if paths else [], seed
    )
    links = collect_training_set(objects, recordings, None, scenes // 2, seed)
    link_model = fit_link_model(links)
    tracks = collect_training_set(objects, recordings, link_model, scenes, seed)
    write_tracker_model(out, TrackerModel(fit_track_filter(tracks), link_model))
    click.echo(f"Wrote {out} from {len(tracks):,} tracks and {len(links):,} candidate links.")
    for name in recordings if cross_validate else ():
        model = TrackerModel(
            fit_track_filter(example for example in tracks if example.recording != name),
            fit_link_model(example for example in links if example.recording != name),
        )
        click.echo(f"{name}: {count_flights(*recordings[name], model)} flights when left out.")
