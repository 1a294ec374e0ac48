import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from mothtrap.cli import main
from tests.support.season import UNSHARE


def test_short_season_with_kills_and_faults_loses_and_duplicates_no_record(tmp_path, request):
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs a user namespace, to mount the disk that it fills")
    options = ["--nights", "3", "--kills", "6", "--seed", "3", "--lamp-hours", "3"]
    command = [sys.executable, "-m", "tests.support.season", tmp_path / "season", *options]
    statistics = json.loads(subprocess.check_output(command, cwd=request.config.rootpath))
    assert statistics["kills with lamps on"] > 0
    assert statistics["full disks that used the reserve"] == 1
    assert statistics["I2C failures"] == pytest.approx(0.05 * statistics["I2C transfers"], rel=0.2)
    assert statistics["final bait"] == "final" or statistics["requests pending"]
    assert statistics["excess visits"] == 0
    assert statistics["visits"] > 0.6 * statistics["true visits"]
    assert statistics["max lamp minutes beyond the schedule"] < 1
    # A kill loses the effort since the last save.
    unrecorded_min = 60 * (statistics["lamp hours"] - statistics["lamp hours recorded"])
    assert -1 < unrecorded_min <= 3 * statistics["kills"]


def test_simulation_rejects_directory_with_real_records(tmp_path):
    (tmp_path / "trap.db").touch()
    assert "holds real records" in CliRunner().invoke(main, ["run", "--simulate", "--out", str(tmp_path)]).output
    assert "need --simulate" in CliRunner().invoke(main, ["run", "--nights", "3"]).output
