import pytest
from click.testing import CliRunner

from mothlab.cli import main
from mothlab.fleet.database import open_for_writing
from mothtrap.store import Store
from tests.support.mosquitto import Broker, Subscriber


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "card") as store:
        yield store


@pytest.fixture
def database(tmp_path):
    """A collector's database, in the directory `fleet`."""
    with open_for_writing(tmp_path / "fleet" / "trap.db") as connection:
        yield connection


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture
def subscriber(broker):
    with Subscriber(broker.settings, "#") as subscriber:
        yield subscriber


@pytest.fixture
def mothlab():
    """Return a function that runs a `mothlab` command, asserts its exit status and returns its output."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run
