"""Filters the informational lines that LiteRT and TensorFlow write from C++. Neither has an option for them."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_INFO_LINE = re.compile(rb"INFO: |I0000 |WARNING: All log messages before absl|fully_quantize: ")
_STDERR = 2
_lock = threading.RLock()


@contextmanager
def suppress_native_logs() -> Iterator[None]:
    """Capture stderr during the block, then forward every line that is not informational."""
    with _lock, tempfile.TemporaryFile() as captured, os.fdopen(os.dup(_STDERR), "wb") as stderr:
        os.dup2(captured.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), _STDERR)
            captured.seek(0)
            stderr.writelines(line for line in captured if not _INFO_LINE.match(line))
