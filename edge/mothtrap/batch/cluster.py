"""Runs the jobs of `process` on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from distributed import Client, KilledWorker

from mothtrap.errors import MothtrapError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def connect_to_cluster(address: str, notify: Callable[[str], None]) -> Iterator[Executor]:
    """Yield an executor on the Dask scheduler at `address`. `notify` is told if the scheduler has no worker yet.

    Dask runs the job of a lost worker again elsewhere. Raises `MothtrapError` if the scheduler is unreachable or lost,
    or if a job kills several workers.
    """
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its tracebacks repeat the errors raised here
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MothtrapError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Expected an address such as tcp://HOST:8786."
        ) from error
    with client:
        if not client.nthreads():
            notify(f"The scheduler at {address} has no workers. Waiting for one to join.")
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise MothtrapError(
                f"A job ended {error.allowed_failures + 1} Dask workers in turn, perhaps for lack of memory. "
                "Raise their --memory-limit, and run again."
            ) from error
        except CancelledError as error:
            raise MothtrapError(
                f"The connection to the Dask scheduler at {address} was lost. Finished nights are stored; run again."
            ) from error
