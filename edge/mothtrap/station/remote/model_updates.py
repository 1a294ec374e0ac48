"""A trap's deployed model bundles. Each is validated in a subprocess before it replaces the previous one."""

import hashlib
import logging
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mothtrap.config import Config
from mothtrap.errors import InputError, MothtrapError
from mothtrap.hardware.host import Host
from mothtrap.inference.bundle import BUNDLE_FILES, Kind, get_shipped_bundle_path, read_bundle
from mothtrap.io.atomic_write import write_atomically
from mothtrap.station.remote.chunks import MAX_TRANSFER_BYTES
from mothtrap.station.workers.process import WorkerError, WorkerTask, call_in_subprocess

FORMAT_VERSION = 1
BOOT_PARTITION = Path("/boot/firmware")
PACKAGE_NAME = "mothtrap-model.zip"
"""A zipped bundle. Its comment is its serial: the time at which it was built, in milliseconds."""

_CONFIG_KEYS: dict[Kind, str] = {
    "moths": "bundle",
    "orders": "order_bundle",
    "detector": "detector_bundle",
    "flights": "flight_bundle",
}
_VALIDATION_TIMEOUT_S = 120

log = logging.getLogger(__name__)


class _ModelIndex(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    serial: int = 0
    """The highest serial of an installed bundle."""
    kind_serials: dict[Kind, int] = {}
    package_digests: tuple[str, ...] = msgspec.field(default=(), name="tried")
    """The packages that have been installed or rejected."""
    bundles: dict[Kind, str] = {}
    configured_paths: dict[Kind, str] = msgspec.field(default_factory=dict, name="in_place_of")
    """The configured path at the time of deployment. Changing it cancels the deployment."""
    error_message: str | None = msgspec.field(default=None, name="problem")


class ModelRegistry:
    """The `models/` directory in a trap's data `directory`. Replacing its index switches a model atomically."""

    def __init__(self, config: Config, directory: Path) -> None:
        self._config = config
        self.directory = directory / "models"
        self._package_paths = [parent / PACKAGE_NAME for parent in (directory, BOOT_PARTITION, self.directory)]
        self._index_path = self.directory / "installed.json"
        self._checked_packages: set[tuple[Path, int]] = set()
        self._index = self._read_index()
        self.error_message = self._index.error_message
        """Why the last package was rejected, or why a deployed bundle is unusable."""

    @property
    def kinds(self) -> list[Kind]:
        """The kinds of classifier that the trap's cameras need."""
        is_needed: dict[Kind, object] = {
            "moths": self._config.camera.kind != "none",
            "flights": self._config.events.camera_count,
        }
        return [kind for kind in is_needed if is_needed[kind]]

    @property
    def serial(self) -> int:
        """The highest serial of an installed bundle."""
        return self._index.serial

    def get_bundle_path(self, kind: Kind) -> Path:
        """Return the deployed bundle if it is intact, or else the configured or the shipped one."""
        name, configured_path = self._index.bundles.get(kind), self._get_configured_path(kind)
        if name and self._index.configured_paths.get(kind) == str(configured_path or ""):
            try:
                read_bundle(self.directory / name, kind)
                return self.directory / name
            except InputError as error:
                self.error_message = str(error)
        return configured_path or get_shipped_bundle_path(kind)

    def apply_bundles(self, config: Config) -> Config:
        """Return `config` with the deployed bundles in its [model] section."""
        paths = {_CONFIG_KEYS[kind]: self.get_bundle_path(kind) for kind in self._index.bundles}
        return replace(config, model=replace(config.model, **paths))

    def list_bundle_files(self) -> set[Path]:
        """Return the files of the bundles in use and of the shipped ones."""
        getters = (self.get_bundle_path, get_shipped_bundle_path)
        return {get_path(kind) / name for kind in get_args(Kind) for get_path in getters for name in BUNDLE_FILES}

    def install_pending(self, host: Host) -> bool:
        """Install each new package in the data directory or the boot partition. Return whether there was any."""
        packages = {(path, path.stat().st_mtime_ns) for path in self._package_paths if path.is_file()}
        new_packages = sorted(packages - self._checked_packages, key=lambda package: package[1])
        self._checked_packages |= packages
        try:
            return sum(self._install_package(path, host) for path, _ in new_packages) > 0
        except OSError as error:
            self.error_message = f"the new model could not be installed yet: {error}"
            return False

    def install_files(self, files: Mapping[str, bytes], serial: int, host: Host, *, may_be_older: bool = False) -> None:
        """Validate the bundle in `files`, and switch to it.

        Raises:
            InputError, WorkerError: The bundle is unusable, or older than the installed one unless `may_be_older`.
        """
        if set(files) != set(BUNDLE_FILES):
            raise InputError(f"a bundle must consist of {', '.join(BUNDLE_FILES)}")
        staged = self.directory / hashlib.sha256(b"".join(files[name] for name in BUNDLE_FILES)).hexdigest()[:16]
        try:
            for name, content in files.items():
                with write_atomically(staged / name) as temp_path:
                    temp_path.write_bytes(content)
            kind, index = validate_in_subprocess(staged, self._config.model.species_list, host), self._index
            if serial < index.kind_serials.get(kind, 0) and not may_be_older:
                raise InputError("a newer model has been installed meanwhile")
            self._update_index(
                serial=max(index.serial, serial),
                kind_serials=index.kind_serials | {kind: serial},
                bundles=index.bundles | {kind: staged.name},
                configured_paths=index.configured_paths | {kind: str(self._get_configured_path(kind) or "")},
                error_message=None,
            )
            log.info("Installed the new model for %s.", kind)
        finally:
            for path in self.directory.glob("*/"):
                if path.name not in self._index.bundles.values():
                    shutil.rmtree(path)

    def _install_package(self, path: Path, host: Host) -> bool:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if digest in self._index.package_digests:
            return False
        error_message = None
        try:
            self.install_files(*_read_package(path), host, may_be_older=True)
        except (InputError, WorkerError) as error:
            error_message = f"the new model was refused, and the old one stays: {error}"
        self._update_index(package_digests=(*self._index.package_digests, digest), error_message=error_message)
        return True

    def _get_configured_path(self, kind: Kind) -> Path | None:
        path: Path | None = getattr(self._config.model, _CONFIG_KEYS[kind])
        return path

    def _update_index(self, **changes: object) -> None:
        index = replace(self._index, **changes)
        with write_atomically(self._index_path) as temp_path:
            temp_path.write_bytes(msgspec.json.encode(index))
        self._index, self.error_message = index, index.error_message

    def _read_index(self) -> _ModelIndex:
        try:
            index = msgspec.json.decode(self._index_path.read_bytes(), type=_ModelIndex)
        except FileNotFoundError:
            return _ModelIndex()
        except (msgspec.DecodeError, UnicodeDecodeError):
            return _ModelIndex(error_message=f"{self._index_path} is damaged: deploy the model again")
        if index.format_version > FORMAT_VERSION:
            raise MothtrapError(
                f"{self._index_path} was written by a newer mothtrap. Install that, or remove the file."
            )
        return index


def validate_bundle(directory: Path, species_list: Path | None) -> tuple[Kind, str]:
    """Load a bundle as the trap would, and run it on one image if it takes images. Return its kind and version."""
    import numpy as np

    from mothtrap.inference.insect_detector import InsectDetector
    from mothtrap.inference.moth_classifier import MothClassifier

    bundle, image = read_bundle(directory), np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    match bundle.manifest.kind:
        case "moths":
            classifier = MothClassifier(bundle, species_list)
            classifier.classify(image)
            classifier.compute_label_probabilities(image)  # the order network may not pass noise on
        case "orders":
            MothClassifier(order_bundle=bundle).classify(image)
        case "detector":
            InsectDetector(directory).detect(image)
        case "flights":
            bundle.open_network()
    return bundle.manifest.kind, bundle.version


def validate_in_subprocess(directory: Path, species_list: Path | None, host: Host) -> Kind:
    """Call `validate_bundle` where a crash cannot stop the station. Return the kind, or raise `WorkerError`."""
    kind: Kind = call_in_subprocess(_ValidationTask, (directory, species_list), host, _VALIDATION_TIMEOUT_S)
    return kind


class _ValidationTask(WorkerTask):
    def handle_request(self, request: tuple[Path, Path | None]) -> Kind:
        return validate_bundle(*request)[0]


def _read_package(path: Path) -> tuple[dict[str, bytes], int]:
    """Return the bundle files and the serial of a package. Other members of the archive are ignored."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(archive.getinfo(name).file_size for name in BUNDLE_FILES) > MAX_TRANSFER_BYTES:
                raise InputError(f"it holds more than {MAX_TRANSFER_BYTES // 10**6} MB")
            return {name: archive.read(name) for name in BUNDLE_FILES}, int(archive.comment)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged, or was not made by `mothlab deploy` ({error})") from error
