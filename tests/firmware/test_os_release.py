import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "firmware" / "check-os-release"


@pytest.mark.parametrize(("version", "codename", "is_supported"), [(12, "bookworm", False), (13, "trixie", True)])
def test_bookworm_is_rejected_with_the_upgrade_step(tmp_path, version, codename, is_supported):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/os-release").write_text(f'PRETTY_NAME="Debian {codename}"\nVERSION_ID="{version}"\n')
    result = subprocess.run([SCRIPT], env=os.environ | {"ROOT": str(tmp_path)}, capture_output=True, text=True)
    assert (result.returncode == 0) == is_supported
    assert ("To upgrade" in result.stderr) != is_supported
