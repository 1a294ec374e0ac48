"""Builds each cext/NAME.pyx into mothtrap.kernels._NAME; the rest is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# No fused multiply-adds, so that ARM and x86 give the same results.
COMPILER_FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]

kernels = [
    Extension(
        f"mothtrap.kernels._{source.stem}",
        [str(source)],
        include_dirs=["cext"],
        extra_compile_args=COMPILER_FLAGS,
    )
    for source in sorted(Path("cext").glob("*.pyx"))
]
# Cython's code for memoryviews is most of each kernel, so it is built once for them all.
shared = Extension("mothtrap.kernels._shared", ["build/cython/_shared.c"], extra_compile_args=["-O2", "-g0"])
Path("build/cython").mkdir(parents=True, exist_ok=True)
setup(
    ext_modules=cythonize(
        [*kernels, shared], build_dir="build/cython", include_path=["cext"], shared_utility_qualified_name=shared.name
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
