"""`process --scheduler` against a real Dask scheduler and two worker processes on loopback."""

import os
import signal
import socket

import pytest
from distributed import Client, LocalCluster, WorkerPlugin

from mothtrap.batch import cluster as cluster_module
from tests.support.archives import THREE_MOTHS, run_process, write_night

TABLES = ("visits.csv", "counts.csv", "nights.csv", "boxes.csv")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def archive(tmp_path):
    for moth_count in (1, 2, 3):
        write_night(tmp_path / "in" / f"site-{moth_count}", THREE_MOTHS[:moth_count], frame_count=12)
    return tmp_path / "in"


def register_fault(client, marker, fault):
    """Call `fault` in the first worker that starts a job."""

    class FaultPlugin(WorkerPlugin):
        def transition(self, key, start, finish, **kwargs):
            if finish == "executing" and not marker.exists():
                marker.touch()
                fault()

    client.register_plugin(FaultPlugin(), name="fault")


def test_results_equal_a_local_run_when_a_worker_is_killed(cluster, archive, tmp_path):
    run_process(archive, "--boxes", "--jobs", 1, out=tmp_path / "local")
    register_fault(cluster, tmp_path / "killed", lambda: os.kill(os.getpid(), signal.SIGKILL))
    run_process(archive, "--boxes", "--scheduler", cluster.scheduler.address, out=tmp_path / "remote")
    assert (tmp_path / "killed").exists()
    assert len((tmp_path / "local" / "visits.csv").read_text().splitlines()) == 1 + 6
    for name in TABLES:
        assert (tmp_path / "remote" / name).read_text() == (tmp_path / "local" / name).read_text()


def test_input_that_workers_cannot_see_is_an_error(cluster, archive, tmp_path):
    register_fault(cluster, tmp_path / "moved", lambda: archive.rename(tmp_path / "elsewhere"))
    output = run_process(
        archive / "site-1", "--scheduler", cluster.scheduler.address, out=tmp_path / "out", exit_code=1
    )
    assert str(archive / "site-1") in output


def test_unreachable_scheduler_is_an_error(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_S", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        output = run_process(archive, "--scheduler", address, out=tmp_path / "out", exit_code=1)
    assert f"Cannot reach a Dask scheduler at '{address}'" in output
    assert not (tmp_path / "out").exists()
