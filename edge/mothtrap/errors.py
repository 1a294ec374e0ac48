"""Base classes of user-facing errors."""


class MothtrapError(Exception):
    """An error whose message gives the cause and the fix. The commands print it without a traceback."""


class InputError(MothtrapError, ValueError):
    """A file, setting or argument cannot be used as given."""
