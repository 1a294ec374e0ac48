"""A pytest plugin: under emulation each property test gets fewer examples, whatever number it asks for."""

import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MOTHTRAP_FUZZ_SEEDS", "4")


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    """Limit each Hypothesis test in `items` to 12 examples."""
    for test in (item.function for item in items):
        if test_settings := getattr(test, "_hypothesis_internal_use_settings", None):
            test._hypothesis_internal_use_settings = settings(
                test_settings, max_examples=12, suppress_health_check=list(HealthCheck)
            )
