"""Battery state, load shedding and shutdown."""
