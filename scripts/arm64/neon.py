"""Finds the NEON arithmetic in each function that a kernel declares `hot`, wherever it was inlined."""

import re
import subprocess
from pathlib import Path

from scripts.arm64.emulator import KERNELS, PROJECT

# Vector moves, loads and stores do not count as arithmetic.
_VECTOR_ARITHMETIC = re.compile(r"^ *([0-9a-f]+):\t(?!mov|mvni|dup|ins|ld|st|[usf]mov)\w+\t.*\bv\d+\.\d+[bhsd]", re.M)


def count_vector_instructions() -> dict[str, int]:
    """Return the number of NEON arithmetic instructions in each hot function."""
    counts = {}
    for source in sorted((PROJECT / "cext").glob("*.pyx")):
        if hot := re.findall(r"^cdef (?:inline )?hot (\w+)\(", source.read_text(), re.M):
            (library,) = KERNELS.glob(f"_{source.stem}.*.so")
            callers = _find_vector_code_callers(library)
            for name in hot:
                counts[f"{source.stem}.{name}"] = len(re.findall(rf"_{source.stem}_{name}(?:\.\S+)?$", callers, re.M))
    return counts


def _find_vector_code_callers(library: Path) -> str:
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", library], text=True)
    addresses = "\n".join(_VECTOR_ARITHMETIC.findall(listing))
    locate = ["aarch64-linux-gnu-addr2line", "--functions", "--inlines", "-e", library]
    return subprocess.check_output(locate, input=addresses, text=True)
