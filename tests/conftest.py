import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.fleet_fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real frames, photos and recordings, which is not part of the repository."""
    directory = Path(os.environ.get("MOTHTRAP_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip(f"no real data at {directory}; set MOTHTRAP_DATA")
    return directory
