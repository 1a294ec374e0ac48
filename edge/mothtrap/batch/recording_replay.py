"""Replays one recording, or a stereo pair, through the flight pipeline."""

from collections.abc import Iterator
from datetime import tzinfo

from mothtrap.errors import InputError
from mothtrap.events.batching import UnsortedEventsError
from mothtrap.events.recordings import Recording
from mothtrap.flight.pipeline import FlightPipeline, TrackedFlight
from mothtrap.kernels.events import Sensor

DEFAULT_SENSOR = Sensor(1280, 720)


def find_flights(
    pipeline: FlightPipeline, left: Recording, right: Recording | None = None, timezone: tzinfo | None = None
) -> Iterator[TrackedFlight]:
    """Yield the flights of a recording. They have wall times if the header has a start time and `timezone` is set."""
    first_us = None

    def add_wall_times(flights: list[TrackedFlight]) -> list[TrackedFlight]:
        if first_us is None or not left.start_time or not timezone:
            return flights
        return [tracked.add_wall_time(first_us, left.start_time.replace(tzinfo=timezone)) for tracked in flights]

    for events, right_events in pipeline.synchroniser.interleave(left, right or ()):
        if first_us is None and len(events):
            first_us = int(events["t"][0])
        try:
            flights = pipeline.update(events, right_events)
        except UnsortedEventsError as error:
            raise InputError(f"{left.path} is damaged, or must be sorted by time: {error}") from error
        yield from add_wall_times(flights)
    yield from add_wall_times(pipeline.finish())
