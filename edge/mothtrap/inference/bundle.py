"""Model bundles: a directory with a network, a head, a model card and a manifest with their checksums."""

import hashlib
import io
import json
import shutil
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from mothtrap.errors import InputError
from mothtrap.inference.heads import Head
from mothtrap.inference.identification import RankCalibration
from mothtrap.inference.interpreter import Network
from mothtrap.inference.region import REGIONS, Region
from mothtrap.inference.taxonomy import RANKS, Label
from mothtrap.records.visit import Rank

FORMAT_VERSION = 2
MANIFEST_FILE, NETWORK_FILE, HEAD_FILE, CARD_FILE = BUNDLE_FILES = (
    "manifest.json",
    "network.tflite",
    "head.npz",
    "card.md",
)

Kind = Literal["moths", "orders", "flights", "detector"]
TeachableKind = Literal["moths", "flights"]

# Format 1 stored no region and did not mark taught labels. This identifies the bundle that shipped in that format.
_FORMAT_1_FINGERPRINT, _FORMAT_1_LABEL_COUNT = "c67b0255b544426b", 207


class HeldOut(Struct, frozen=True):
    """The groups (dates, individuals or tracks) of a data set that the network was not trained on."""

    data_fingerprint: str
    validation: tuple[str, ...]
    test: tuple[str, ...]


class Manifest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The content of `manifest.json`, without its checksums."""

    kind: Kind
    name: str
    input: dict[str, Any]
    """The preprocessing settings of this kind: `CropSettings` for moths."""
    calibration: dict[Rank, RankCalibration] = {}
    labels: tuple[Label, ...] = ()
    logit_count: int = 0
    """The number of labels, from the first, for which the network has a logit."""
    held_out: HeldOut | None = None
    region: Region | None = None
    """Where the labels' species occur. None places no restriction."""
    is_gated: bool = False
    """The network runs only on insects that the order network assigns to an order of its labels."""
    taught_labels: tuple[str, ...] = ()
    taught_examples: tuple[str, ...] = ()
    """The content hash of each taught example, so that `mothlab evaluate` can reject them."""
    trained_on_simulation: bool = False
    taught_on_real_data: bool = False


class _Checksums(Struct):
    """The manifest keys that are verified before the rest is parsed."""

    format_version: int
    sha256: dict[str, str] = {}
    checksum: str = ""


@dataclass(frozen=True, slots=True)
class Bundle:
    """A model bundle in memory."""

    manifest: Manifest
    tflite: bytes
    head: Head
    card: str
    checksum: str = ""
    """Set when the bundle is read or written. It covers every file except the card."""

    @property
    def version(self) -> str:
        """The identifier stored in records. It changes whenever a prediction could."""
        return f"{self.manifest.name}-{self.checksum[:8]}"

    def open_network(self) -> Network:
        """Create an interpreter. Raise `InputError` if the network is invalid or does not match the head."""
        try:
            network = Network(self.tflite)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"LiteRT cannot run {NETWORK_FILE} of the bundle {self.version}: {error}") from error
        if self.manifest.labels and network.output_size != len(self.head.centre) + self.manifest.logit_count:
            raise InputError(
                f"In the bundle {self.version}, {HEAD_FILE} was fitted to another network than {NETWORK_FILE}."
            )
        return network


def get_shipped_bundle_path(kind: Kind) -> Path:
    """Return the directory of the bundle of `kind` that is installed with the package."""
    return Path(str(files("mothtrap.models"))) / kind


def read_bundle(directory: Path, kind: Kind | None = None) -> Bundle:
    """Read a bundle. Raise `InputError` if it is incomplete, corrupt, of a newer format or not of `kind`."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a model bundle: expected a directory that contains {MANIFEST_FILE}.")
    try:
        bundle = _decode_bundle({name: (directory / name).read_bytes() for name in BUNDLE_FILES})
    except FileNotFoundError as error:
        raise InputError(f"The bundle {directory} is rejected: {Path(error.filename).name} is missing.") from error
    except InputError as error:
        raise InputError(f"The bundle {directory} is rejected: {error}.") from error
    if kind not in (None, bundle.manifest.kind):
        raise InputError(f"The bundle {directory} is rejected: its kind is {bundle.manifest.kind}, expected {kind}.")
    return bundle


def write_bundle(bundle: Bundle, directory: Path) -> Bundle:
    """Write `bundle` atomically, replacing any bundle in `directory`. Return it with its checksum."""
    check_replaceable(directory)
    contents = {NETWORK_FILE: bundle.tflite, HEAD_FILE: _encode_head(bundle.head)}
    document = {
        "format_version": FORMAT_VERSION,
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        **msgspec.to_builtins(bundle.manifest),
    }
    contents[MANIFEST_FILE] = (
        json.dumps({"checksum": _compute_checksum(document), **document}, indent=1).encode() + b"\n"
    )
    contents[CARD_FILE] = bundle.card.encode()
    written = _decode_bundle(contents)
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".bundle-") as temp_directory:
        staged = Path(temp_directory) / "new"
        if directory.exists():
            shutil.copytree(directory, staged)  # preserves the user's other files
        staged.mkdir(exist_ok=True)
        for name, content in contents.items():
            (staged / name).write_bytes(content)
        if directory.exists():
            directory.rename(Path(temp_directory) / "old")
        staged.rename(directory)
    return written


def check_replaceable(directory: Path) -> None:
    """Raise `InputError` unless `directory` is absent, empty or a bundle."""
    if (
        directory.exists()
        and not (directory / NETWORK_FILE).exists()
        and (directory.is_file() or any(directory.iterdir()))
    ):
        raise InputError(f"{directory} exists and is not a model bundle. Choose a new directory.")


def _compute_checksum(document: dict[str, Any]) -> str:
    """Hash the parsed manifest, so that the result does not depend on line endings."""
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _decode_bundle(contents: dict[str, bytes]) -> Bundle:
    try:
        document = json.loads(contents[MANIFEST_FILE])
        checksums = msgspec.convert(document, _Checksums)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{MANIFEST_FILE} is damaged ({error})") from error
    if checksums.format_version > FORMAT_VERSION:
        raise InputError(f"its format is version {checksums.format_version}, which needs a newer mothtrap")
    if document.pop("checksum", None) != _compute_checksum(document):
        raise InputError(f"{MANIFEST_FILE} was edited or damaged, and does not match its checksum")
    for name in (NETWORK_FILE, HEAD_FILE):
        if hashlib.sha256(contents[name]).hexdigest() != checksums.sha256.get(name):
            raise InputError(f"{name} is damaged or belongs to another bundle, and does not match its checksum")
    try:
        manifest = msgspec.convert(document, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(f"{MANIFEST_FILE} is not valid ({error})") from error
    head = _decode_head(contents[HEAD_FILE])
    if checksums.format_version == 1:
        manifest = _migrate_format_1(manifest)
    scored = {*head.label_indices.tolist(), *range(manifest.logit_count)}
    if scored != set(range(len(manifest.labels))) or (manifest.labels and set(manifest.calibration) != set(RANKS)):
        raise InputError(f"the labels or thresholds in {MANIFEST_FILE} do not match {HEAD_FILE}")
    return Bundle(
        manifest, contents[NETWORK_FILE], head, contents[CARD_FILE].decode(errors="replace"), checksums.checksum
    )


def _migrate_format_1(manifest: Manifest) -> Manifest:
    if manifest.kind == "moths":
        manifest = msgspec.structs.replace(manifest, input=manifest.input | {"align": True})
    if manifest.held_out is None or manifest.held_out.data_fingerprint != _FORMAT_1_FINGERPRINT:
        return manifest
    taught_labels = tuple(label.name for label in manifest.labels[_FORMAT_1_LABEL_COUNT:])
    return msgspec.structs.replace(manifest, region=REGIONS["europe"], is_gated=True, taught_labels=taught_labels)


def _encode_head(head: Head) -> bytes:
    projection, prototypes = head.projection.astype(np.float16), head.prototypes.astype(np.float16)
    buffer = io.BytesIO()
    np.savez(buffer, centre=head.centre, projection=projection, prototypes=prototypes, owners=head.label_indices)
    return buffer.getvalue()


def _decode_head(content: bytes) -> Head:
    with np.load(io.BytesIO(content)) as arrays:
        projection, prototypes = (arrays[name].astype(np.float32) for name in ("projection", "prototypes"))
        return Head(arrays["centre"], projection, prototypes, arrays["owners"])
