"""Bundles that are put on a trap's card."""

import json
import shutil
import zipfile

import pytest

from mothlab.fleet.deploy import write_package
from mothtrap.errors import MothtrapError
from mothtrap.inference.bundle import get_shipped_bundle_path, read_bundle
from mothtrap.simulation.hardware.host import SimulatedPi
from mothtrap.station.remote.model_updates import PACKAGE_NAME, ModelRegistry
from tests.support.remote import SHIPPED, write_renamed_bundle
from tests.support.station import make_config, make_world
from tests.support.station_harness import StationHarness


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_renamed_bundle(tmp_path_factory.mktemp("desk") / "bundle", "retrained")


@pytest.fixture
def card(tmp_path, bundle):
    (tmp_path / "config.txt").touch()
    write_package(bundle, tmp_path)
    return tmp_path


def install_packages(directory):
    ModelRegistry(make_config(), directory).install_pending(SimulatedPi(make_world(directory)))
    return ModelRegistry(make_config(), directory)


def test_package_is_installed_only_between_nights(tmp_path, bundle, mothlab):
    harness = StationHarness(tmp_path, schedule={"end": "21:05"})
    harness.run_until(24 * 60 + 2, {2: lambda: mothlab("deploy", bundle, "--to", tmp_path)})
    expected = [read_bundle(path).version for path in (SHIPPED, bundle)]
    assert [night.model for night in harness.query_store("get_nights")] == expected


def test_directory_that_no_trap_reads_is_rejected(tmp_path, bundle, mothlab):
    assert "No trap would look" in mothlab("deploy", bundle, "--to", tmp_path, fails=True)


def test_invalid_package_leaves_previous_model(card, bundle):
    content = (card / PACKAGE_NAME).read_bytes()
    deployed = install_packages(card).get_bundle_path("moths")
    with zipfile.ZipFile(card / PACKAGE_NAME, "w") as archive:
        archive.comment = b"1"
        for file in bundle.iterdir():
            archive.writestr(file.name, file.read_bytes()[:1000] if file.suffix == ".tflite" else file.read_bytes())
    models = install_packages(card)
    assert (models.get_bundle_path("moths"), "network.tflite is damaged" in models.error_message) == (deployed, True)
    (card / PACKAGE_NAME).write_bytes(content[:-500])
    assert install_packages(card).get_bundle_path("moths") == deployed != SHIPPED
    assert list((card / "models").glob("*/")) == [deployed]


def test_deployed_model_is_not_used_if_corrupt_or_configuration_changes(card):
    deployed = install_packages(card).get_bundle_path("moths")
    assert ModelRegistry(make_config(model={"bundle": "/chosen"}), card).get_bundle_path("moths").name == "chosen"
    (deployed / "head.npz").write_bytes(b"")
    assert ModelRegistry(make_config(), card).get_bundle_path("moths") == SHIPPED


def test_version_1_index_opens_and_newer_is_rejected(tmp_path, request):
    shutil.copytree(request.config.rootpath / "tests/fixtures/station/models", tmp_path / "models")
    assert ModelRegistry(make_config(), tmp_path).serial == 1798761600000
    (tmp_path / "models/installed.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(MothtrapError, match="newer mothtrap"):
        ModelRegistry(make_config(), tmp_path)


@pytest.mark.parametrize("kind", ["orders", "detector", "flights"])
def test_deployed_bundle_of_each_kind_reaches_the_configuration(tmp_path, kind):
    (tmp_path / "config.txt").touch()
    version, _ = write_package(get_shipped_bundle_path(kind), tmp_path)
    settings = install_packages(tmp_path).apply_bundles(make_config()).model
    path = getattr(settings, f"{kind.removesuffix('s')}_bundle")
    assert (path.parent, read_bundle(path).version, settings.bundle) == (tmp_path / "models", version, None)
