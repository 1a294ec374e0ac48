"""Installation from a wheel built from the source distribution."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import numpy

from tests.support.archives import COMMAND, ZONE, read_rows, write_night

PROJECT = Path(__file__).parents[1]
SOURCES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "cext", "edge", "models", "tools")


def build_distribution(kind, directory, output_directory, **environment):
    script = f"from setuptools import build_meta; build_meta.build_{kind}({str(output_directory)!r})"
    completed = subprocess.run(
        [sys.executable, "-c", script],
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert completed.returncode == 0, completed.stderr
    return next(output_directory.iterdir())


def test_wheel_built_from_sdist_processes_a_night_from_another_directory(tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    for name in SOURCES:
        if (PROJECT / name).is_dir():
            shutil.copytree(
                PROJECT / name, tree / name, ignore=shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
            )
        else:
            shutil.copy(PROJECT / name, tree)
    with tarfile.open(build_distribution("sdist", tree, tmp_path / "sdist")) as sdist:
        sdist.extractall(tmp_path / "unpacked", filter="data")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    assert {file.name for file in (unpacked / "cext").iterdir()} == {file.name for file in (tree / "cext").iterdir()}

    # Translating the kernels again, and optimising them, would take most of this test's time.
    shutil.copytree(tree / "build", unpacked / "build", copy_function=shutil.copy, dirs_exist_ok=True)
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nexec {sysconfig.get_config_var("CC")} "$@" -O0\n')
    compiler.chmod(0o755)
    with zipfile.ZipFile(build_distribution("wheel", unpacked, tmp_path / "wheel", CC=str(compiler))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name for path in (tmp_path / "site").iterdir() if not path.suffix} == {"mothtrap", "mothlab"}

    # -S leaves out the hook of an editable install, which would supply any file missing from the wheel.
    write_night(tmp_path / "in")
    search_path = os.pathsep.join([str(tmp_path / "site"), str(Path(numpy.__file__).parents[1])])
    command = [sys.executable, "-S", *COMMAND[1:], "in", "--out", "out", *ZONE]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": search_path}, check=True)
    visits = read_rows(tmp_path / "out" / "visits.csv")
    assert len(visits) == 3
    assert all(visit["best_species"] for visit in visits)
