"""Counts the user-space instructions of a benchmark case on a Cortex-A72. The count excludes memory stalls."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.arm64 import emulator

GUEST = """
import os, runpy, sys
source, name = sys.argv[1].split(":")
call = (runpy.run_path(source) if source.endswith(".py") else runpy.run_module(source))[name]()
call()
os.getppid()
for _ in range(int(sys.argv[2])):
    call()
os.getppid()
"""


def count_one(case: str, calls: str = "3") -> None:
    """Print the mean instruction count over `calls` calls of `case`."""
    counts = re.findall(r"instructions (\d+)", _run_guest("-c", GUEST, case, calls))
    print(f"{case}: {(int(counts[-1]) - int(counts[-2])) // int(calls):,} Cortex-A72 instructions a call")


def count_all() -> None:
    """Print the instruction count of every case as a Markdown table."""
    output = _run_guest("-c", "from scripts.arm64.cases import count_all; count_all()")
    print("| job | instructions | for each |\n|---|---|---|")
    for before, after, name, units, unit in re.findall(r"(\d+)\ninstructions (\d+)\ncase\t(.*)\t(.*)\t(.*)", output):
        count = (int(after) - int(before)) / int(units)
        print(f"| {name} | {count:,.{int(count < 100)}f} | {unit} |")


def _run_guest(*arguments: str) -> str:
    for failure in emulator.prepare():  # the case may not need that kernel
        print(failure.partition(":")[0], file=sys.stderr)
    with TemporaryDirectory() as temp_directory:
        plugin = Path(temp_directory, "count.so")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", Path(__file__).with_suffix(".c"), "-o", plugin], check=True)
        guest = emulator.start_python(*arguments, plugin=plugin, stdout=subprocess.PIPE)
        output = guest.communicate()[0]
    if guest.returncode:
        raise SystemExit("The case failed under qemu.")
    return output


if __name__ == "__main__":
    if len(sys.argv) == 1:
        count_all()
    elif len(sys.argv) <= 3 and ":" in sys.argv[1]:
        count_one(*sys.argv[1:])
    else:
        raise SystemExit("usage: scripts/count-a72 [MODULE:FUNCTION|FILE.py:FUNCTION [CALLS]]")
