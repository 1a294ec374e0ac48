import json
import shutil
from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_field

from mothtrap.errors import InputError
from mothtrap.inference.bundle import BUNDLE_FILES, get_shipped_bundle_path, read_bundle, write_bundle
from mothtrap.inference.moth_classifier import MothClassifier
from tests.support.toy_moths import KNOWN_COLOURS, TOY_BUNDLE, draw_toy_moth


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(TOY_BUNDLE, tmp_path / "toy")


def test_format_1_bundle_classifies_its_labels():
    classifier = MothClassifier(TOY_BUNDLE)
    assert [
        classifier.classify(draw_toy_moth(colour, seed=99)).best_species for colour in KNOWN_COLOURS.values()
    ] == list(KNOWN_COLOURS)


@pytest.mark.parametrize("name", BUNDLE_FILES)
def test_missing_file_is_reported(directory, name):
    (directory / name).unlink()
    with pytest.raises(InputError, match=f"toy is rejected: {name} is missing"):
        read_bundle(directory)


@pytest.mark.parametrize("name", ["manifest.json", "network.tflite", "head.npz"])
def test_truncated_file_is_reported(directory, name):
    (directory / name).write_bytes((directory / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=f"toy is rejected: {name} is damaged"):
        read_bundle(directory)


def test_head_from_another_bundle_is_rejected(directory):
    shutil.copy(get_shipped_bundle_path("moths") / "head.npz", directory)
    with pytest.raises(InputError, match=r"head\.npz is damaged or belongs to another bundle"):
        read_bundle(directory)


def test_mismatched_parts_with_valid_checksums_are_rejected(tmp_path):
    toy = read_bundle(TOY_BUNDLE)
    write_bundle(replace(toy, tflite=read_bundle(get_shipped_bundle_path("moths")).tflite), tmp_path / "network")
    with pytest.raises(InputError, match="fitted to another network"):
        MothClassifier(tmp_path / "network")
    write_bundle(replace(toy, manifest=replace_field(toy.manifest, input={"size_px": 64})), tmp_path / "crop")
    with pytest.raises(InputError, match="does not match the manifest's size_px"):
        MothClassifier(tmp_path / "crop")


@pytest.mark.parametrize(
    ("change", "message"), [({"name": "other"}, "was edited"), ({"format_version": 3}, "needs a newer mothtrap")]
)
def test_edited_or_newer_manifest_is_rejected(directory, change, message):
    manifest = directory / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_bundle(directory)


def test_version_ignores_line_endings_and_card(directory):
    (directory / "manifest.json").write_bytes((directory / "manifest.json").read_bytes().replace(b"\n", b"\r\n"))
    (directory / "card.md").write_text("Our notes")
    assert read_bundle(directory).version == read_bundle(TOY_BUNDLE).version


def test_wrong_kind_is_rejected():
    with pytest.raises(InputError, match="its kind is moths, expected flights"):
        read_bundle(TOY_BUNDLE, "flights")


def test_write_preserves_other_files(directory, tmp_path):
    toy = read_bundle(directory)
    (directory / "notes.txt").write_text("mine")
    written = write_bundle(replace(toy, manifest=replace_field(toy.manifest, name="new")), directory)
    assert read_bundle(directory).version == written.version != toy.version
    assert (directory / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="is not a model bundle"):
        write_bundle(toy, tmp_path)


def test_format_1_bundle_taught_from_shipped_one_gains_region_and_taught_labels(monkeypatch):
    manifest = read_bundle(TOY_BUNDLE).manifest
    assert (manifest.region, manifest.is_gated, manifest.input["align"]) == (None, False, True)
    monkeypatch.setattr("mothtrap.inference.bundle._FORMAT_1_FINGERPRINT", manifest.held_out.data_fingerprint)
    monkeypatch.setattr("mothtrap.inference.bundle._FORMAT_1_LABEL_COUNT", len(manifest.labels) - 1)
    migrated = read_bundle(TOY_BUNDLE).manifest
    assert (migrated.region.name, migrated.taught_labels) == ("Europe", (manifest.labels[-1].name,))
