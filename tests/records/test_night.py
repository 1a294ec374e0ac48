from datetime import timedelta

import pytest

from mothtrap.records.night import get_effort_min, get_night_status, get_reported_status
from tests.support.records import NIGHT, get_dusk, make_night

TONIGHT, LATER = get_dusk() + timedelta(hours=6), get_dusk() + timedelta(hours=16)
ARCHIVE = {"lamp_min": None, "camera_min": None}


@pytest.mark.parametrize(
    ("fields", "expected_status", "expected_effort_min"),
    [
        ({}, "complete", 470),
        ({"degraded_min": 70.0}, "complete", 400),
        ({"degraded_min": 200.0}, "degraded", 270),
        ({"degraded_min": 470.0}, "degraded", 0),
        ({"camera_min": 0.0}, "not_run", 0),
        ({"lamp_min": 0.0}, "not_run", 0),
        ({"state": "cut_off"}, "incomplete", 470),
        ({"state": "running"}, "incomplete", 470),
        ({"state": "retracted"}, "not_run", 470),
        (ARCHIVE, "complete", None),
        ({**ARCHIVE, "degraded_min": 481.0}, "degraded", 0),
        ({**ARCHIVE, "frames": 0, "event_camera_min": 0.0}, "not_run", None),
    ],
)
def test_status_and_effort_of_a_past_night(fields, expected_status, expected_effort_min):
    night = make_night(**fields)
    assert get_night_status(get_reported_status(night), False, NIGHT, LATER) == expected_status
    assert get_effort_min(night) == expected_effort_min


@pytest.mark.parametrize(
    ("reported", "has_missing_visits", "now", "expected"),
    [
        ("running", False, TONIGHT, "running"),
        ("complete", True, LATER, "incomplete"),
        (None, True, TONIGHT, "running"),
        (None, True, LATER, "incomplete"),
        (None, False, LATER, "not_run"),
    ],
)
def test_status_with_missing_records(reported, has_missing_visits, now, expected):
    assert get_night_status(reported, has_missing_visits, NIGHT, now) == expected
