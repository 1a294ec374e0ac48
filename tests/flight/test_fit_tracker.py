import numpy as np
import pytest
from click.testing import CliRunner

from mothlab.cli import main
from mothlab.datasets.flight_paths import read_paths, sample_path_flier
from mothlab.datasets.point_insects import create_straight_flight, render_point_insect, render_point_plants
from mothlab.evaluation.flight_tracking import count_flights
from mothtrap.config.events import EventSettings
from mothtrap.errors import InputError
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.inference.tracker_model import read_tracker_model, write_tracker_model
from mothtrap.kernels.events import Sensor
from mothtrap.simulation.flights import merge_events
from mothtrap.simulation.raw_files import write_raw

HD = Sensor(1280, 720)


def test_fitted_model_accepts_insect_and_rejects_left_out_recording(tmp_path):
    rng = np.random.default_rng(0)
    write_raw(tmp_path / "plants.raw", merge_events(render_point_plants(0.8, rng)), HD)
    arguments = [str(tmp_path / "plants.raw"), "--out", str(tmp_path / "m.npz"), "--scenes", "80", "--cross-validate"]
    result = CliRunner().invoke(main, ["fit-tracker", *arguments])
    assert "plants.raw: 0 flights when left out" in result.output
    insect = render_point_insect(create_straight_flight([-300, 0, 1000], [1, 0, 0], 0, 0.5), rng)
    assert count_flights(merge_events([insect]), HD, read_tracker_model(tmp_path / "m.npz")) == 1


def test_invalid_or_outdated_model_is_rejected(tmp_path):
    path, model = tmp_path / "model.npz", read_tracker_model()
    path.write_text("not a model")
    with pytest.raises(InputError, match="not a file from mothlab fit-tracker"):
        FlightPipeline(EventSettings(tracker_model=path), HD, trap="t", stream="s")
    write_tracker_model(path, model._replace(track_filter=model.link_model))
    with pytest.raises(InputError, match="another version"):
        FlightPipeline(EventSettings(tracker_model=path), HD, trap="t", stream="s")


def test_held_out_paths_are_disjoint_and_keep_their_speed(tmp_path):
    rows = [f"{index};{t:.2f};{0.1 * index * t:.4f};0;1" for index in (1, 2, 3) for t in np.arange(0, 4, 0.02)]
    (tmp_path / "paths.csv").write_text("\n".join(["object;time;XSplined;YSplined;ZSplined", *rows]))
    assert len(read_paths(tmp_path / "paths.csv", is_held_out=False)) == 2
    flier = sample_path_flier(read_paths(tmp_path / "paths.csv", is_held_out=True), np.random.default_rng(0), 1.5)
    assert np.linalg.norm(flier.path_mm[-1] - flier.path_mm[0]) == pytest.approx(900, rel=0.01)
