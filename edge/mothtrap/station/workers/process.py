"""A worker process for code that may hang or crash. It handles one request at a time, with a timeout."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from mothtrap.errors import MothtrapError
from mothtrap.hardware.host import Host, wait_for_readable

_EXIT_TIMEOUT_S = 3
_KILL_TIMEOUT_S = 20


class WorkerTask:
    """The code that a worker runs. It is constructed inside the worker process."""

    def handle_request(self, request: Any) -> Any:
        """Return a picklable response other than None."""
        raise NotImplementedError

    def run_background_step(self) -> bool:
        """Do a short unit of work while no request is pending. Return whether more work remains."""
        return False

    def close(self) -> None:
        """Release the task's resources."""


type TaskFactory = Callable[[], WorkerTask]


class WorkerError(MothtrapError):
    """The task raised an exception or crashed. Its process has exited."""


class WorkerTimeoutError(WorkerError):
    """The task did not respond in time. Its process has been killed."""


class UnkillableWorkerError(MothtrapError):
    """The process is in uninterruptible sleep. Only a reboot releases its device."""


class _ErrorResponse(NamedTuple):
    error_message: str


class Worker:
    """The parent's handle on a worker process. `task_factory` must be picklable."""

    def __init__(self, task_factory: TaskFactory, host: Host) -> None:
        self._host = host
        self._timeout_s = 0.0
        self.deadline_s: float | None = None
        context = multiprocessing.get_context("spawn")  # fork would copy the MQTT thread's locks
        self.connection, child_connection = context.Pipe()
        self._process = context.Process(target=_serve_requests, args=(child_connection, task_factory), daemon=True)
        self._process.start()
        child_connection.close()

    @property
    def is_busy(self) -> bool:
        """Whether a response is outstanding."""
        return self.deadline_s is not None

    def send_request(self, request: object, timeout_s: float) -> None:
        """Send `request` without waiting for the response."""
        self._timeout_s, self.deadline_s = timeout_s, self._host.get_monotonic_s() + timeout_s
        with suppress(OSError):  # `poll_response` reports the cause
            self.connection.send_bytes(pickle.dumps(request))

    def poll_response(self) -> Any:
        """Return the response, or None if it has not arrived. Raise `WorkerError` if the task failed or timed out."""
        if not wait_for_readable([self.connection], 0):
            if self.deadline_s is not None and self._host.get_monotonic_s() >= self.deadline_s:
                self.stop(timeout_s=0)
                raise WorkerTimeoutError(f"the worker did not respond within timeout_s={self._timeout_s}")
            return None
        try:
            response = self.connection.recv()
        except (EOFError, OSError):
            response = _ErrorResponse(f"the worker exited with status {self.stop()}")
        self.deadline_s = None
        if isinstance(response, _ErrorResponse):
            self.stop()
            raise WorkerError(response.error_message)
        return response

    def wait_for_response(self) -> Any:
        """Block until `poll_response` returns a response or raises."""
        while (response := self.poll_response()) is None:
            self._host.wait([self.connection], 1.0)
        return response

    def call(self, request: object, timeout_s: float) -> Any:
        """Send `request`, and return its response."""
        self.send_request(request, timeout_s)
        return self.wait_for_response()

    def stop(self, timeout_s: float = _EXIT_TIMEOUT_S) -> int:
        """Close the pipe, kill the process if it has not exited within `timeout_s`, and return its exit code."""
        self.connection.close()
        self._process.join(timeout_s)
        self._process.kill()
        self._process.join(_KILL_TIMEOUT_S)
        if self._process.exitcode is None:
            raise UnkillableWorkerError(f"worker pid={self._process.pid} is alive {_KILL_TIMEOUT_S} s after SIGKILL")
        return self._process.exitcode


def call_in_subprocess(task_factory: TaskFactory, request: object, host: Host, timeout_s: float) -> Any:
    """Handle one request in a new worker process, and return the response. Raise `WorkerError` on failure."""
    worker = Worker(task_factory, host)
    response = worker.call(request, timeout_s)
    worker.stop()
    return response


def _serve_requests(connection: Connection, task_factory: TaskFactory) -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM):  # the parent shuts its workers down in order
        signal.signal(stop_signal, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    task = WorkerTask()
    try:
        task = task_factory()
        while True:
            while task.run_background_step() and not wait_for_readable([connection], 0):
                pass
            connection.send_bytes(pickle.dumps(task.handle_request(connection.recv())))
    except Exception as error:  # noqa: BLE001 - forwarded to the parent
        if not isinstance(error, MothtrapError | EOFError | ConnectionError):
            traceback.print_exc()
        with suppress(OSError):  # the normal exit: the parent has closed the pipe
            connection.send(_ErrorResponse(str(error) if isinstance(error, MothtrapError) else repr(error)))
    task.close()


def _exit_with_parent() -> None:
    """Prevent a hung worker from outliving a killed parent and keeping the camera open."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
