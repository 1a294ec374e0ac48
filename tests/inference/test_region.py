from datetime import UTC, timedelta, timezone

import pytest

from mothtrap.inference.region import REGIONS, Location, get_zone_name


@pytest.mark.parametrize(
    ("location", "is_excluded"),
    [
        (Location(56.2, 10.2), False),
        (Location(43.9, -71.7), True),
        (Location(43.9, -71.7, "Europe/Copenhagen"), True),
        (Location(-33.9, 18.4), True),
        (Location(timezone="Europe/Lisbon"), False),
        (Location(timezone="GB"), False),
        (Location(timezone="America/New_York"), True),
        (Location(timezone="US/Eastern"), True),
        (Location(timezone="Africa/Johannesburg"), True),
        (Location(timezone=get_zone_name(timezone(timedelta(hours=-4)))), True),
        (Location(timezone=get_zone_name(timezone(timedelta(hours=2)))), False),
        (Location(timezone=get_zone_name(UTC)), False),
        (Location(timezone="UTC"), False),
        (Location(), False),
    ],
)
def test_position_takes_precedence_over_timezone(location, is_excluded):
    assert REGIONS["europe"].excludes(location) == is_excluded
