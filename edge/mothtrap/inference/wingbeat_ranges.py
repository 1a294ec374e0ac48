"""Published wingbeat frequency ranges of the flight groups."""

# Byrne, Buchmann and Spangler 1988, widened by Nachtigall 2005 (honey bees) and Yu et al. 2022 (dragonflies).
WINGBEAT_RANGES_HZ = {
    "honey bee": (151, 250),
    "bumble bee": (90, 156),
    "wasp": (100, 220),
    "butterfly": (6, 22),
    "dragonfly": (18, 42),
    "moth": (22, 85),
}
_RELATIVE_TOLERANCE = 0.02


def is_wingbeat_plausible(group: str, wingbeat_hz: float | None) -> bool:
    """Return whether `wingbeat_hz` is within the published range of `group`, or True if it has no range."""
    if group not in WINGBEAT_RANGES_HZ:
        return True
    low, high = WINGBEAT_RANGES_HZ[group]
    return (
        wingbeat_hz is not None
        and low <= wingbeat_hz * (1 + _RELATIVE_TOLERANCE)
        and wingbeat_hz <= high * (1 + _RELATIVE_TOLERANCE)
    )
