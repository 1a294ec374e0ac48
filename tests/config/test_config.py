import re
import tomllib
from datetime import time, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec import inspect

from mothtrap.cli import main
from mothtrap.config import Config, load_config, parse_config
from mothtrap.config.template import render_config_template
from mothtrap.config.times import ClockTime, SunTime
from mothtrap.config.validation_errors import list_keys
from mothtrap.errors import InputError
from tests.support.station import make_config, make_config_text

INIT = ["--trap", "eng-1", "--latitude", "-33.9", "--longitude", "18,4", "--timezone", "Africa/Johannesburg"]
KEYS = [key for key, _ in list_keys(inspect.type_info(Config)) if key.count(".") == 1]


def test_init_writes_valid_file_and_never_overwrites(tmp_path):
    file = tmp_path / "new" / "trap.toml"
    assert CliRunner().invoke(main, ["init", str(file), *INIT]).exit_code == 0
    site = load_config(file).get_site()
    assert (site.trap, site.latitude, site.longitude, site.zone.key) == ("eng-1", -33.9, 18.4, "Africa/Johannesburg")
    file.write_text("edited")
    assert "exists already" in CliRunner().invoke(main, ["init", str(file), *INIT]).output
    assert file.read_text() == "edited"


@pytest.mark.parametrize(
    ("option", "value", "expected_message"),
    [
        ("--trap", 'a"\n[broker]/#', "cannot be a trap's id"),
        ("--latitude", "91", "trap.latitude"),
        ("--latitude", "nan", "trap.latitude"),
        ("--longitude", "10°12'E", "decimal degrees"),
        ("--timezone", "copenhagen", "Europe/Copenhagen"),
        ("--timezone", "../../etc/passwd", "not a time zone"),
    ],
)
def test_init_rejects_invalid_value_without_writing(tmp_path, option, value, expected_message):
    result = CliRunner().invoke(main, ["init", str(tmp_path / "trap.toml"), *INIT, option, value])
    assert result.exit_code != 0
    assert expected_message in result.output
    assert not list(tmp_path.iterdir())


def test_init_warns_of_longitude_with_wrong_sign(tmp_path):
    result = CliRunner().invoke(main, ["init", str(tmp_path / "a"), *INIT, "--longitude", "-74"])
    assert "longitude's sign" in result.output


def test_template_and_manual_cover_every_key():
    text = re.sub(r"^# (\w+ = )", r"\1", render_config_template("a", 1, 2, "UTC"), flags=re.M)
    parse_config(text, Path())
    tables = dict(re.findall(r"^\[(\w+)\]\n(.*?)(?=^\[|\Z)", text, re.M | re.S))
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    sections = dict(re.findall(r"^## `\[(\w+)\]`\n(.*?)(?=^## |\Z)", manual, re.M | re.S))
    for table, key in (key.split(".") for key in KEYS):
        assert re.search(rf"^{key} = ", tables[table], re.M), f"{table}.{key} is not in station.toml"
        assert f"`{key}`" in sections[table], f"{table}.{key} is not in docs/configuration.md"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[camera]\nintervall_s = 2", "unknown key camera.intervall_s. Did you mean interval_s?"),
        ("[lamp]", "unknown key lamp. Did you mean lamps?"),
        ("latitude = 5", "It belongs under [trap]"),
        ("[lamps]\nuv = {pin = 5, zzz = 1}", "The keys here are pin, active_high"),
        ('[power]\nbattery = "lithium"', 'power.battery: choose from "lead-acid", "lifepo4"'),
        ('[camera]\ninterval_s = "2"', "camera.interval_s: Expected a number, got text in quotes"),
        ("[camera]\ninterval_s = 0", "camera.interval_s: Expected a number >= 0.1"),
        ("[trap]\nlatitude = 56,2", "decimals take a point"),
        ("[trap]\nid = \u201cmeadow\u201d", "straight quotes"),
        ("[trap]\nid =\u00a0'a'", "line 2, column 5). There is a NO-BREAK SPACE"),
        ("[camera]\nkind = 'pi'\nkind = 'usb'\n", "there twice"),
        ('[storage]\nfolder = "C:\\moths"', "with / in place of"),
        ("[storage]\nfolder = '~moth-data'", "storage.folder: '~moth-data' begins in the home directory of an unknown"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="nesting"),
        ('[schedule]\nstart = "9pm"', "schedule.start: '9pm' is not a time of day. Write it like \"21:00\""),
        ("[schedule]\nstart = 21.30", "schedule.start"),
        ('[schedule]\nstart = "05:00"\nend = "5:00"', "the same time"),
        ("[lamps]\nuv = {pin = 5}\nring_light = {pin = 5}", "lamps.ring_light.pin: GPIO 5 is taken by lamps.uv"),
        (make_config_text(lamps={"uv": {"pin": 17}}), "GPIO 17 is taken by the Witty Pi"),
        ('[updates]\npublic_keys = ["abc"]', "64 hex digits"),
    ],
)
def test_error_message_names_key_and_fix(text, expected_message):
    with pytest.raises(InputError, match=re.escape(expected_message)):
        parse_config(text, Path())


def test_time_of_day_ignores_case_and_spaces():
    schedule = parse_config('[schedule]\nstart = "Sunset - 30 min"\nend = 04:30:00', Path()).schedule
    assert (schedule.start, schedule.end) == (SunTime("sunset", timedelta(minutes=-30)), ClockTime(time(4, 30)))


def test_bom_and_crlf_load_and_paths_resolve_against_config_directory(tmp_path):
    text = make_config_text(storage={"folder": "data"}, trap={"location_name": "Mols Bjerge, øst"})
    (tmp_path / "trap.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    config = load_config(tmp_path / "trap.toml")
    assert (config.storage.folder, config.trap.location_name) == (tmp_path / "data", "Mols Bjerge, øst")


def test_oversized_file_is_rejected(tmp_path):
    (tmp_path / "log.toml").write_text("# a line\n" * 200_000)
    with pytest.raises(InputError, match="over 1,000,000 characters"):
        load_config(tmp_path / "log.toml")


def test_version_1_configuration_loads_unchanged(request):
    file = request.config.rootpath / "tests/fixtures/station/trap-v1.toml"
    config = load_config(file)
    for table, keys in tomllib.loads(file.read_text(encoding="utf-8")).items():
        for key, written in keys.items():
            value = getattr(getattr(config, table), key)
            if isinstance(value, str | int | float | Path):
                assert value == (file.parent / written if isinstance(value, Path) else written), key
    assert config.schedule.start == SunTime("sunset", timedelta(minutes=30))
    assert (config.schedule.end, config.trap.timezone.key) == (ClockTime(time(4, 30)), "Europe/London")
    assert [(lamp.pin, lamp.active_high) for lamp in config.lamps.installed.values()] == [(23, 1), (24, 0), (25, 1)]


def test_get_site_requires_trap_keys():
    with pytest.raises(InputError, match="lacks id, latitude, longitude, timezone"):
        parse_config("", Path()).get_site()


def test_published_position_is_rounded_to_published_decimals():
    rounded, exact = (
        make_config().build_deployment("a"),
        make_config(trap={"published_decimals": 5}).build_deployment("a"),
    )
    assert (rounded.latitude, rounded.longitude, rounded.position_uncertainty_m) == (56.17, 10.2, 787)
    assert (exact.latitude, exact.longitude) == (56.1712, 10.2049)
