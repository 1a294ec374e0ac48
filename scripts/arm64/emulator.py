"""Debian Trixie's arm64 Python under qemu's Cortex-A72, with this project cross-compiled into it."""

import ast
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
BUILD = PROJECT / "build" / "arm64"
ROOT, LIBRARIES, PACKAGES, KERNELS = (BUILD / name for name in ("root", "libraries", "packages", "kernels"))
TOOLS, SOURCES = Path(sys.executable).parent, PROJECT / "cext"

HOST_PACKAGES = ["qemu-user", "mmdebstrap", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"]
ROOT_PACKAGES = "python3,libpython3.13-dev,libstdc++6,zlib1g"
# The installer keeps Trixie's NumPy, for which Picamera2 is built.
SYSTEM_NUMPY = "numpy==2.2.4"
TEST_REQUIREMENTS = ["pytest", "hypothesis", "scipy"]
# LiteRT reads this file, and crashes on the host's.
CPU_INFO = """processor\t: {}
BogoMIPS\t: 108.00
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def prepare() -> list[str]:
    """Rebuild what has changed. Return the compiler's output for each kernel that fails to build."""
    subprocess.run([PROJECT / "scripts" / "need-debian-packages", *HOST_PACKAGES], check=True)
    KERNELS.mkdir(parents=True, exist_ok=True)
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    with (BUILD / "lock").open("w") as lock, ThreadPoolExecutor(os.cpu_count()) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        requirements = [*project["dependencies"], *TEST_REQUIREMENTS]
        libraries = pool.submit(_install_libraries, requirements)
        _extract_root()
        builds = [pool.submit(_cross_compile, source) for source in [None, *sorted(SOURCES.glob("*.pyx"))]]
        libraries.result()
        _stage_packages([build.result() for build in builds if not build.exception()], project["version"])
    return [str(build.exception()) for build in builds if build.exception()]


def start_python(*arguments: object, plugin: Path | None = None, **options: object) -> subprocess.Popen:
    """Start the emulated Python with `arguments`. It cannot start arm64 subprocesses."""
    qemu = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", ROOT, *(["-plugin", plugin] if plugin else [])]
    search_path = os.pathsep.join(map(str, [PACKAGES, LIBRARIES, PROJECT]))
    environment = {"PYTHONPATH": search_path, "PYTHONPYCACHEPREFIX": str(BUILD / "bytecode")}
    return _start_process([*qemu, ROOT / "usr/bin/python3.13", "-s", *arguments], environment, options)


def start_host_python(*arguments: object, **options: object) -> subprocess.Popen:
    """Start the host's Python with `arguments` and the same thread settings."""
    return _start_process([sys.executable, *arguments], {}, options)


def _start_process(command: list[object], variables: dict[str, str], options: dict[str, object]) -> subprocess.Popen:
    environment = (
        os.environ
        | variables
        | {
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "OPENCV_FOR_THREADS_NUM": "1",
        }
    )
    return subprocess.Popen(list(map(str, command)), env=environment, cwd=PROJECT, text=True, **options)


def _check_stamp(name: str, *inputs: object) -> tuple[bool, Path]:
    stamp = BUILD / "stamps" / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    stamp.parent.mkdir(exist_ok=True)
    for outdated in set(stamp.parent.glob(f"{name}-*")) - {stamp}:
        outdated.unlink()
    return stamp.exists(), stamp


def _extract_root() -> None:
    is_current, stamp = _check_stamp("root", ROOT_PACKAGES, CPU_INFO)
    if is_current:
        return
    shutil.rmtree(ROOT, ignore_errors=True)
    options = ["--quiet", "--variant=extract", "--arch=arm64", f"--include={ROOT_PACKAGES}"]
    mode = [] if os.geteuid() == 0 else ["--mode=chrootless"]
    subprocess.run(["mmdebstrap", *options, *mode, "trixie", ROOT], check=True, stdin=subprocess.DEVNULL)
    (ROOT / "proc").mkdir(exist_ok=True)
    (ROOT / "proc" / "cpuinfo").write_text("".join(CPU_INFO.format(core) for core in range(4)))
    (ROOT / "lib").symlink_to("usr/lib")
    stamp.touch()


def _install_libraries(requirements: list[str]) -> None:
    constraints = re.sub(r"(?m)^numpy==.*", SYSTEM_NUMPY, (PROJECT / "constraints.txt").read_text())
    is_current, stamp = _check_stamp("libraries", requirements, constraints)
    if is_current:
        return
    shutil.rmtree(LIBRARIES, ignore_errors=True)
    (BUILD / "constraints.txt").write_text(constraints)
    target = ["--target", LIBRARIES, "--python-version", "3.13", "--python-platform", "aarch64-manylinux_2_40"]
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        sys.executable,
        "--constraint",
        BUILD / "constraints.txt",
    ]
    subprocess.run([*install, *target, "--only-binary", ":all:", *requirements], check=True)
    stamp.touch()


def _read_compiler_flags() -> list[str]:
    for node in ast.parse((PROJECT / "setup.py").read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "COMPILER_FLAGS":
            return ast.literal_eval(node.value)
    raise SystemExit("setup.py has no COMPILER_FLAGS")


def _cross_compile(source: Path | None) -> Path:
    """Build `source`, or Cython's shared memoryview code if it is None."""
    name = source.stem if source else "shared"
    generated, library = KERNELS / f"_{name}.c", KERNELS / f"_{name}.cpython-313-aarch64-linux-gnu.so"
    # After the flags of Debian's Python come ours. -g1 changes no code, and lets the NEON check see inlined functions.
    flags = ["-shared", "-fPIC", "-fwrapv", "-DNDEBUG", *_read_compiler_flags(), "-march=armv8-a", "-g1"]
    if source and (
        directive := re.search(r"^# distutils: extra_compile_args = (.+)", source.read_text(), re.MULTILINE)
    ):
        flags += directive[1].split()
    inputs = [source, *sorted(path for path in SOURCES.iterdir() if path.suffix != ".pyx")] if source else []
    is_current, stamp = _check_stamp(f"kernel.{name}", [path.read_bytes() for path in inputs], flags, version("Cython"))
    if not is_current:
        modules = ["--module-name", f"mothtrap.kernels._{name}", "--shared", "mothtrap.kernels._shared"]
        arguments = ["-I", SOURCES, *modules, source, "-o", generated] if source else ["--generate-shared", generated]
        _compile(name, TOOLS / "cython", *arguments)
        headers = ["-I", SOURCES, "-I", ROOT / "usr/include/python3.13", "-idirafter", ROOT / "usr/include"]
        _compile(name, "aarch64-linux-gnu-gcc", *flags, *headers, generated, "-o", library)
        stamp.touch()
    return library


def _compile(name: str, *command: str | Path) -> None:
    if (completed := subprocess.run(command, capture_output=True, text=True, check=False)).returncode:
        raise RuntimeError(f"The kernel {name} does not build for arm64:\n{completed.stderr}")


def _stage_packages(kernels: list[Path], release: str) -> None:
    shutil.rmtree(PACKAGES, ignore_errors=True)
    for source, name in (("edge/mothtrap", "mothtrap"), ("models", "mothtrap/models"), ("tools/mothlab", "mothlab")):
        shutil.copytree(PROJECT / source, PACKAGES / name, ignore=shutil.ignore_patterns("*.so"))
    for library in kernels:
        shutil.copy(library, PACKAGES / "mothtrap" / "kernels")
    (metadata := PACKAGES / f"mothtrap-{release}.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: mothtrap\nVersion: {release}\n")
