import csv
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

from mothlab.cli import main as mothlab_main
from mothlab.datasets.event_cameras import sample_camera
from mothlab.datasets.flight_trials import run_trials
from mothlab.datasets.segment_image import draw_segment
from mothlab.datasets.simulated_flights import simulate_non_insect
from mothtrap.cli import main
from mothtrap.config.events import EventSettings
from mothtrap.config.model import ModelSettings
from mothtrap.errors import InputError
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle, write_bundle
from mothtrap.inference.flight_classifier import FlightClassifier
from mothtrap.inference.point_clouds import CloudSettings, FlightMeasurements, build_cloud, build_network_inputs
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ, is_wingbeat_plausible
from mothtrap.simulation.event_camera import EventCamera
from mothtrap.simulation.flights import record, sample_flier
from mothtrap.simulation.insects import sample_insect
from mothtrap.store import Store
from tests.support.records import review_record

SHIPPED = get_shipped_bundle_path("flights")
TRUSTING = ModelSettings(trust_simulated_model=True)


@pytest.fixture(scope="module")
def trials():
    return run_trials(list(WINGBEAT_RANGES_HZ), 6, 7, FlightClassifier(TRUSTING))


def clear_classification(trial, **changes):
    return msgspec.structs.replace(trial.tracked.flight, group="unknown", best_group=None, confidence=None, **changes)


def test_shipped_model_accuracy_on_simulated_flights(trials):
    assert len(trials) >= 34
    assert np.mean([trial.is_correct for trial in trials]) >= 0.8
    assert sum(trial.tracked.flight.group not in (trial.group, "unknown") for trial in trials) <= 1


def test_records_and_card_report_simulated_training(trials):
    bundle = read_bundle(SHIPPED)
    assert "simulated data only" in bundle.card
    assert {(t.tracked.flight.model, t.tracked.flight.trained_on_simulation) for t in trials} == {
        (bundle.version, True)
    }


def test_network_has_no_float_tensor():
    types = {details["dtype"] for details in Interpreter(str(SHIPPED / "network.tflite")).get_tensor_details()}
    assert np.int8 in types
    assert not any(np.issubdtype(dtype, np.floating) for dtype in types)


def test_mosquitoes_are_unknown():
    trials = run_trials(["mosquito"], 4, 7, FlightClassifier(TRUSTING))
    assert trials
    assert {(trial.tracked.flight.group, trial.tracked.flight.confidence) for trial in trials} == {("unknown", None)}


@pytest.mark.parametrize("wingbeat_hz", [None, 4, 12, 50, 95, 200, 300])
def test_group_is_consistent_with_wingbeat(trials, wingbeat_hz):
    classifier = FlightClassifier(TRUSTING)
    for trial in trials[::2]:
        group = classifier(clear_classification(trial, wingbeat_hz=wingbeat_hz), trial.tracked.segments).group
        low, high = WINGBEAT_RANGES_HZ.get(group, (0, 0))
        assert group == "unknown" or low <= wingbeat_hz <= high


def test_wingbeat_check_is_disabled_by_option_or_real_training(trials, tmp_path):
    bundle = read_bundle(SHIPPED)
    write_bundle(
        replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, trained_on_simulation=False)), tmp_path
    )
    for classifier in map(
        FlightClassifier,
        (msgspec.structs.replace(TRUSTING, check_wingbeat=False), ModelSettings(flight_bundle=tmp_path)),
    ):
        assert any(
            classifier(clear_classification(t, wingbeat_hz=None), t.tracked.segments).group == t.group for t in trials
        )
    assert is_wingbeat_plausible("a taught group", None)


def test_sparse_segments_are_unknown(trials):
    trial = next(trial for trial in trials if trial.is_correct)
    segment = trial.tracked.segments[0]
    for segments in ([], [segment._replace(events=segment.events[:149])]):
        assert FlightClassifier(TRUSTING)(clear_classification(trial), segments).group == "unknown"


def test_moth_bundle_is_rejected():
    with pytest.raises(InputError, match="moths, expected flights"):
        FlightClassifier(ModelSettings(flight_bundle=get_shipped_bundle_path("moths")))


def test_many_non_insects_have_no_best_group():
    classifier, rngs = FlightClassifier(ModelSettings()), [np.random.default_rng([9, seed]) for seed in range(20)]
    tracks = [tracked for rng in rngs if (tracked := simulate_non_insect(sample_camera(rng), rng))]
    assert len(tracks) >= 15
    assert (
        sum(classifier(tracked.flight, tracked.segments).best_group is not None for tracked in tracks)
        <= len(tracks) / 2
    )


def test_int8_weights_initialise_equivalent_network(trials):
    from mothlab.networks.int8_weights import load_int8_weights
    from mothlab.networks.pointnet import build_recipe

    cloud = build_cloud(trials[0].tracked.segment, CloudSettings(), None)
    inputs = build_network_inputs(cloud, FlightMeasurements(200), CloudSettings())
    model = build_recipe("slim", inputs).embedder
    load_int8_weights(model, SHIPPED / "network.tflite")
    actual = model({name: values[None] for name, values in inputs.items()})[0]
    assert np.corrcoef(actual, read_bundle(SHIPPED).open_network()(inputs))[0, 1] > 0.98


def test_segment_image_shows_both_polarities(trials):
    image = draw_segment(trials[0].tracked.segment).astype(int)
    assert image.shape == (240, 640, 3)
    assert (image[..., 0] - image[..., 2]).max() > 40 < (image[..., 2] - image[..., 0]).max()


def test_group_is_unknown_until_model_is_taught_from_review(tmp_path):
    rng, camera = np.random.default_rng(1), EventCamera(kept=0.3)
    flier = sample_flier(sample_insect("dragonfly", rng), camera, rng, middle_s=0.2, max_duration_s=0.4, depth_m=(2, 3))
    events = record([flier], camera, 0.4, rng)
    np.savetxt(
        tmp_path / "a.csv", np.column_stack([events[f] for f in "xytp"]), "%d", ",", header="x,y,t,p", comments=""
    )
    result = CliRunner().invoke(main, ["process", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    (row,) = csv.DictReader((tmp_path / "out" / "flights.csv").read_text().splitlines())
    assert (row["group"], row["best_group"], row["confidence"]) == ("unknown", "dragonfly", "")
    teach = ["teach", str(tmp_path / "out"), "--kind", "flights", "--out", str(tmp_path / "bundle")]
    assert "no reviewed flight" in CliRunner().invoke(mothlab_main, teach).output
    with Store(tmp_path / "out") as store:
        review_record(store, *store.get_flights(), "Dragonfly")
    assert "Corrected dragonfly from 1 example" in CliRunner().invoke(mothlab_main, teach).output
    classifier = FlightClassifier(ModelSettings(flight_bundle=tmp_path / "bundle"))
    pipeline = FlightPipeline(EventSettings(), camera.sensor, trap="t", stream="s", classifier=classifier)
    assert [tracked.flight.group for tracked in pipeline.update(events) + pipeline.finish()] == ["dragonfly"]
