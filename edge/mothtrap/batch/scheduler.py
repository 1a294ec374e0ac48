"""Run jobs in this process, on local worker processes or on any other executor."""

import os
import signal
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

from mothtrap.errors import MothtrapError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

type ProgressCallback = Callable[[float], None]


class Job[ResultT](Protocol):
    """A picklable unit of work. It reads its input files, never the store, and may safely be run twice."""

    @property
    def file_count(self) -> int:
        """The number of progress steps."""

    def run(self, advance: ProgressCallback) -> ResultT:
        """Return a picklable result, calling `advance` with each step."""


# Yields each job once it has been sent the result of the one before. It runs in the process that writes the store.
type JobChain = Generator[Job[Any], Any]


def run_job[ResultT](job: Job[ResultT]) -> ResultT:
    """Run `job` without progress reports. This is the function that an executor receives."""
    return job.run(lambda _: None)


def run_chains(chains: Iterable[JobChain], executor: "Executor | None", advance: ProgressCallback) -> None:
    """Run each chain to its end: in turn in this process, or concurrently on `executor`. A job's error propagates."""
    if executor is None:
        for chain in chains:
            result = None
            while job := _get_next_job(chain, result):
                result = job.run(advance)
        return
    completed: SimpleQueue[Future[Any]] = SimpleQueue()
    pending: dict[Future[Any], tuple[JobChain, int]] = {}

    def submit_next_job(chain: JobChain, result: object) -> None:
        if job := _get_next_job(chain, result):
            future = executor.submit(run_job, job)
            pending[future] = chain, job.file_count
            future.add_done_callback(completed.put)

    try:
        for chain in chains:
            submit_next_job(chain, None)
        while pending:
            chain, file_count = pending.pop(future := completed.get())
            submit_next_job(chain, future.result())
            advance(file_count)
    finally:
        for future in pending:
            future.cancel()


@contextmanager
def create_process_pool(worker_count: int) -> Iterator["Executor"]:
    """Yield an executor with `worker_count` processes, which exit when this process does."""
    import multiprocessing
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    try:
        with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), _initialise_worker) as pool:
            yield pool
    except BrokenExecutor:
        raise MothtrapError("A worker process was killed, perhaps for lack of memory. Try a lower --jobs.") from None


def _get_next_job(chain: JobChain, result: object) -> Job[Any] | None:
    with suppress(StopIteration):
        return chain.send(result)
    return None


def _initialise_worker() -> None:
    import multiprocessing
    import threading

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
