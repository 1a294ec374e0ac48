"""Stereo calibration, and its OpenCV FileStorage file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mothtrap.errors import InputError
from mothtrap.io.atomic_write import write_atomically
from mothtrap.kernels.events import MAX_SIDE_PX, Sensor

type Matrix = NDArray[np.float64]

_MAX_FILE_BYTES = 1 << 20
_MIN_BASELINE_MM = 2.0


@dataclass(frozen=True)
class Lens:
    """OpenCV's camera matrix and distortion coefficients."""

    matrix: Matrix
    distortion: Matrix


@dataclass(frozen=True)
class Calibration:
    """A point at X in the left camera's frame is at `rotation @ X + translation_mm` in the right one's."""

    sensor: Sensor
    left: Lens
    right: Lens
    rotation: Matrix
    translation_mm: Matrix

    def check_sensor(self, sensor: Sensor, source_name: str) -> None:
        """Raise `InputError` if `sensor`, that of `source_name`, differs from the calibrated size."""
        if sensor != self.sensor:
            sizes = "{}x{} pixels, but {} has {}x{}".format(*self.sensor, source_name, *sensor)
            raise InputError(f"the calibration is for {sizes}")


def write_calibration(path: Path, calibration: Calibration) -> None:
    """Write `calibration` atomically, as XML or JSON if `path` has that suffix and otherwise as YAML."""
    import cv2

    suffix = path.suffix if path.suffix in (".xml", ".json") else ".yaml"
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for number, lens in enumerate((calibration.left, calibration.right), 1):
        storage.write(f"K{number}", lens.matrix)
        storage.write(f"D{number}", lens.distortion.reshape(1, -1))
    storage.write("R", calibration.rotation)
    storage.write("T", calibration.translation_mm.reshape(3, 1))
    storage.write("width", calibration.sensor.width)
    storage.write("height", calibration.sensor.height)
    with write_atomically(path) as temp_path:
        temp_path.write_text(storage.releaseAndGetString(), encoding="utf-8")


def read_calibration(path: Path) -> Calibration:
    """Read K1, D1, K2, D2, R, T (mm), width and height. Raise `InputError` if any is missing or invalid."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return _validate_calibration(_parse_matrices(file.read(_MAX_FILE_BYTES)))
    except OSError as error:
        raise InputError(f"the calibration {path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not a usable stereo calibration: {error}") from error


def _parse_matrices(text: str) -> dict[str, Matrix]:
    import cv2

    matrices = {}
    try:
        storage = cv2.FileStorage(text.lstrip(), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        for key in ("K1", "D1", "K2", "D2", "R", "T", "width", "height"):
            node = storage.getNode(key)
            items = [node.at(index) for index in range(node.size())] if node.isSeq() else [node]
            if not node.isMap() and not all(item.isInt() or item.isReal() for item in items):
                raise ValueError(f"{key} is missing or is not made of numbers")
            values = node.mat() if node.isMap() else [item.real() for item in items]
            matrices[key] = np.asarray(values, np.float64).ravel()
    except (cv2.error, SystemError):
        raise ValueError(
            "OpenCV's FileStorage cannot parse it. It must be XML, JSON, or YAML that begins with %YAML:1.0, is "
            "indented with spaces and has no quotation marks round its numbers"
        ) from None
    return matrices


def _validate_calibration(matrices: dict[str, Matrix]) -> Calibration:
    import cv2

    distortion_sizes = (4, 5, 8, 12, 14)
    sizes = {"K1": (9,), "K2": (9,), "D1": distortion_sizes, "D2": distortion_sizes, "R": (3, 9), "T": (3,)}
    for key, values in matrices.items():
        if len(values) not in sizes.get(key, (1,)) or not np.isfinite(values).all():
            raise ValueError(f"{key} must have {' or '.join(map(str, sizes.get(key, (1,))))} finite numbers")
    sensor = Sensor(int(matrices["width"][0]), int(matrices["height"][0]))
    if not all(0 < side <= MAX_SIDE_PX for side in sensor):
        raise ValueError(f"width and height must be 1 to {MAX_SIDE_PX}")
    left, right = (Lens(matrices[f"K{side}"].reshape(3, 3), matrices[f"D{side}"]) for side in "12")
    if not all(10 < lens.matrix[axis, axis] < 1e5 for lens in (left, right) for axis in (0, 1)):
        raise ValueError("K1 and K2 must have focal lengths in pixels")
    rotation = (
        matrices["R"].reshape(3, 3)
        if len(matrices["R"]) == 9
        else np.asarray(cv2.Rodrigues(matrices["R"])[0], np.float64)
    )
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise ValueError("R is not a rotation")
    baseline_mm = np.linalg.norm(matrices["T"])
    if baseline_mm < _MIN_BASELINE_MM:
        raise ValueError(f"T puts the cameras {baseline_mm:.3g} mm apart. Give it in millimetres")
    if abs(matrices["T"][2]) > 0.8 * baseline_mm or rotation[2, 2] < 0.3:
        raise ValueError("the cameras must stand side by side and look the same way")
    return Calibration(sensor, left, right, rotation, matrices["T"])
