"""The shipped tracker model was fitted with some of these; `mothlab fit-tracker --cross-validate` leaves each out."""

import pytest

from mothtrap.batch.recording_replay import DEFAULT_SENSOR, find_flights
from mothtrap.config.events import EventSettings
from mothtrap.config.model import ModelSettings
from mothtrap.events.recordings import open_recording
from mothtrap.flight.pipeline import FlightPipeline
from mothtrap.inference.flight_classifier import FlightClassifier


def replay(path, classifier=None):
    recording = open_recording(path)
    sensor = recording.sensor or DEFAULT_SENSOR
    pipeline = FlightPipeline(EventSettings(), sensor, trap="t", stream="s", classifier=classifier)
    return [tracked.flight for tracked in find_flights(pipeline, recording)]


@pytest.mark.parametrize(
    "name", ["cases/pen/pen.raw", "cases/cars/cars.raw", "events/vga_evt3_triggers.raw", "events/sparklers_evt2.raw"]
)
def test_recording_without_insects_has_no_flight(real_data, name):
    assert replay(real_data / name) == []


@pytest.mark.parametrize(
    ("name", "wingbeat_hz"),
    [
        ("cases/insect-in-flicker/flicker.raw", 173),
        ("cases/stray-timestamps/bee.csv", 190),
        ("cases/time-steps-1ms/bee.csv", 190),
        ("cases/time-steps-3ms/bee.csv", None),
        ("cases/bee-forms/bee-time-steps-10000us.csv", None),
        ("events/excerpts/bumble-bee-176hz.csv", 176),
        ("events/excerpts/dragonfly-34hz.csv", 34),
        ("events/excerpts/honey-bee-163hz.csv", 163),
        ("events/excerpts/honey-bee-186hz.csv", 186),
    ],
)
def test_single_insect_has_true_wingbeat_or_none(real_data, name, wingbeat_hz):
    assert [flight.wingbeat_hz for flight in replay(real_data / name)] == [
        wingbeat_hz and pytest.approx(wingbeat_hz, rel=0.02)
    ]


def test_swarm_of_nine_is_counted(real_data):
    assert len(replay(real_data / "cases/swarm-of-9.raw")) in (9, 10)


def test_bat_has_no_group(real_data):
    (flight,) = replay(real_data / "cases/bat/bat.raw", FlightClassifier(ModelSettings()))
    assert (flight.group, flight.best_group) == ("unknown", None)
