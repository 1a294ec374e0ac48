"""Counters of dropped events and rejected tracks."""

from msgspec import Struct

from mothtrap.flight.wingbeat import MAX_HZ, get_max_wingbeat_hz


class EventStatistics(Struct, frozen=True, kw_only=True):
    """Cumulative counts for the only, or left, camera."""

    event_count: int = 0
    shed_event_count: int = 0
    lost_packet_count: int = 0
    hot_pixel_event_count: int = 0
    off_sensor_event_count: int = 0
    truncated_track_count: int = 0
    clock_jump_count: int = 0
    stray_event_count: int = 0
    time_step_us: int = 1

    def format_warnings(self) -> list[str]:
        """Return a message for each non-zero count that indicates lost data."""
        counts = {
            "events were shed, because the event rate or the number of objects was too high": self.shed_event_count,
            "USB packets were lost": self.lost_packet_count,
            "events with stray timestamps were dropped": self.stray_event_count,
            "events lay outside the sensor": self.off_sensor_event_count,
            "tracks lasted over 30 s, and were measured over that time only": self.truncated_track_count,
            "times the sensor's time jumped back, which ended all tracks": self.clock_jump_count,
        }
        warnings = [f"{count:,} {description}" for description, count in counts.items() if count]
        if (max_hz := get_max_wingbeat_hz(self.time_step_us)) < MAX_HZ:
            limit = f" over {max_hz:.0f} Hz" if max_hz else ""
            warnings.append(f"timestamps have steps of {self.time_step_us:,} µs, so wingbeats{limit} are left empty")
        return warnings
