"""The arm64 checks: NEON in the hot loops, the kernels' tests, and one `process` that must agree with x86."""

import csv
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from mothtrap.simulation.night import NightPlan, SimulatedNight
from mothtrap.store.record_matching import compute_box_iou
from scripts.arm64 import emulator, neon

GUEST = """
import json, numpy
from mothtrap.cli import main
from mothtrap.inference.bundle import read_bundle, get_shipped_bundle_path

embeddings, random = {}, numpy.random.default_rng(0)
for kind, max_value in (("moths", 255), ("orders", 255), ("detector", 255), ("flights", 1)):
    network = read_bundle(get_shipped_bundle_path(kind)).open_network()
    inputs = {name: max_value * random.random(shape) for name, shape in sorted(network.input_shapes.items())}
    outputs = sorted(network.run(inputs).items())
    embeddings[kind] = numpy.concatenate([output.ravel() for _, output in outputs]).tolist()
print(json.dumps(embeddings), flush=True)
main()
"""
# OpenCV and BLAS round differently on ARM, so a few pixels of a resized image are one level off. That can move the
# detector's box, and with it the id and the crop.
CONFIDENCE_TOLERANCE = 0.2
MIN_BOX_IOU = 0.7
BOX_COLUMNS = ("x", "y", "width", "height")
INEXACT_COLUMNS = {"track_id", "crop", "best_species", "confidence", *BOX_COLUMNS}
# As a fraction of an embedding's length. A few of the flight network's int8 outputs can be one step off.
EMBEDDING_TOLERANCE = 0.01


def check_neon() -> list[str]:
    """Return an error for each hot function without NEON arithmetic."""
    counts = neon.count_vector_instructions()
    print("NEON arithmetic:", ", ".join(f"{name} {count}" for name, count in counts.items()), flush=True)
    return [f"{name} is declared hot, but has no NEON arithmetic" for name, count in counts.items() if not count]


def check_tests(*arguments: str | Path) -> list[str]:
    """Run pytest with `arguments` under qemu, and return its output if it fails."""
    options = ["-q", "-p", "no:cacheprovider", "-p", "scripts.arm64.reduced_examples"]
    tests = emulator.start_python(
        "-m", "pytest", *options, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    output = tests.communicate()[0]
    print(f"pytest under qemu: {output.splitlines()[-1]}", flush=True)
    return [output] if tests.returncode else []


def check_process() -> list[str]:
    """Run `process` and the networks on the host and under qemu, and return the differences."""
    with TemporaryDirectory() as temp_directory:
        photos, host_output, guest_output = (Path(temp_directory, name) for name in ("photos", "x86", "arm64"))
        night = SimulatedNight(
            NightPlan(frame_count=20, moth_count=4, mean_present_count=3, width_px=1920, height_px=1080)
        )
        list(night.save_photos(photos))
        process = ["-c", GUEST, "process", photos, "--timezone", "UTC", "--boxes", "--jobs", "1", "--out"]
        embeddings = []
        for python, out in ((emulator.start_host_python, host_output), (emulator.start_python, guest_output)):
            run = python(*process, out, stdout=subprocess.PIPE)
            output = run.communicate()[0]
            if run.returncode:
                return [f"process failed on {out.name}"]
            embeddings.append(json.loads(output.partition("\n")[0]))
        tables = {
            name: (_read_rows(host_output / name), _read_rows(guest_output / name))
            for name in ("visits.csv", "counts.csv", "boxes.csv")
        }
    for name, (host, guest) in tables.items():
        print(f"process under qemu: {len(guest)} rows in {name}" + ", identical" * (host == guest))
    errors = [
        f"{name} differs:\nx86:   {a}\narm64: {b}" for name, (a, b) in tables.items() if not a or not _rows_match(a, b)
    ]
    return errors + [
        f"The network for {kind} gives another output for the same input."
        for kind, embedding in embeddings[0].items()
        if math.dist(embedding, embeddings[1][kind]) > EMBEDDING_TOLERANCE * math.hypot(*embedding)
    ]


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _rows_match(host_rows: list[dict[str, str]], guest_rows: list[dict[str, str]]) -> bool:
    return len(host_rows) == len(guest_rows) and all(
        all(host[column] == guest[column] for column in host.keys() - INEXACT_COLUMNS)
        and abs(float(host.get("confidence") or 0) - float(guest.get("confidence") or 0)) <= CONFIDENCE_TOLERANCE
        and ("x" not in host or _compute_iou(host, guest) >= MIN_BOX_IOU)
        for host, guest in zip(host_rows, guest_rows, strict=True)
    )


def _compute_iou(*rows: dict[str, str]) -> float:
    return compute_box_iou(*([int(row[column]) for column in BOX_COLUMNS] for row in rows))


def main(arguments: list[str]) -> None:
    """Run every check, or only pytest with `arguments`, or only the NEON check for `--neon`."""
    errors = emulator.prepare() or check_neon()
    if arguments and arguments != ["--neon"]:
        errors += check_tests(*arguments)
    elif not arguments:
        tests = sorted((emulator.PROJECT / "tests" / "kernels").glob("test_*.py"))
        with ThreadPoolExecutor(2) as pool:
            checks = [pool.submit(check_tests, *tests[half::2]) for half in (0, 1) if tests[half:]]
            errors += [error for check in [*checks, pool.submit(check_process)] for error in check.result()]
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main(sys.argv[1:])
