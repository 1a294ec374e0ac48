import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from mothtrap.cli import main
from mothtrap.inference.native_logging import suppress_native_logs
from mothtrap.inference.region import REGIONS
from tests.support.toy_moths import KNOWN_COLOURS, TOY_BUNDLE, draw_toy_moth, save_image, write_toy_bundle


def run_classify(*arguments):
    result = CliRunner().invoke(main, ["classify", *map(str, arguments)], catch_exceptions=False)
    return result, list(csv.DictReader(io.StringIO(result.stdout)))


def test_files_and_directories_give_one_row_per_image(tmp_path):
    red, blue, green = (draw_toy_moth(colour, seed=50) for colour in KNOWN_COLOURS.values())
    files = [
        save_image(red, tmp_path / "a, b.png"),
        save_image(blue, tmp_path / "more/1.JPG"),
        save_image(green, tmp_path / "more/2.png"),
    ]
    result, rows = run_classify(files[0], tmp_path / "more", "--model", TOY_BUNDLE)
    assert result.stdout.startswith("file,taxon,rank,confidence,best_species,order,family\n")
    assert [(row["file"], row["best_species"]) for row in rows] == list(
        zip(map(str, files), KNOWN_COLOURS, strict=True)
    )


def test_unreadable_file_is_reported_and_others_are_classified(tmp_path):
    (tmp_path / "empty.jpg").touch()
    good = save_image(draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"]), tmp_path / "good.png")
    result, rows = run_classify(tmp_path / "empty.jpg", tmp_path / "absent.jpg", good, "--model", TOY_BUNDLE)
    assert result.exit_code == 1
    assert [row["file"] for row in rows] == [str(good)]
    assert "empty.jpg: the file is empty" in result.stderr
    assert "2 of 3 files" in result.stderr


def test_species_list_restricts_predictions(tmp_path):
    (tmp_path / "site.txt").write_text("Xestia c-nigrum\n")
    image = save_image(draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"]), tmp_path / "red.png")
    _, (row,) = run_classify(image, "--model", TOY_BUNDLE, "--species-list", tmp_path / "site.txt")
    assert row["best_species"] == "Xestia c-nigrum"
    assert row["rank"] != "species"


def test_blank_and_noise_images_are_unknown(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    for index, image in enumerate([noise, noise * 0, noise | 255, noise[:1, :1]]):
        save_image(image, tmp_path / f"{index}.png")
    assert [row["taxon"] for row in run_classify(tmp_path)[1]] == ["unknown"] * 4


def test_only_informational_native_logs_are_suppressed(tmp_path, capfd):
    image = save_image(draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"]), tmp_path / "moth.png")
    command = [Path(sys.executable).with_name("mothtrap"), "classify", image, "--model", TOY_BUNDLE]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    with suppress_native_logs():
        os.write(2, b"INFO: a notice\nthe camera is lost\n")
    assert capfd.readouterr().err == "the camera is lost\n"


def test_timezone_outside_region_gives_no_species_and_one_notice(tmp_path):
    bundle = write_toy_bundle(tmp_path / "european", region=REGIONS["europe"])
    image = save_image(draw_toy_moth(KNOWN_COLOURS["Noctua pronuba"]), tmp_path / "red.png")
    result, (row,) = run_classify(image, "--model", bundle, "--timezone", "Europe/Berlin")
    assert (row["taxon"], row["family"], row["order"], result.stderr) == (
        "Noctua pronuba",
        "Noctuidae",
        "Lepidoptera",
        "",
    )
    result, (row,) = run_classify(image, "--model", bundle, "--timezone", "America/New_York")
    assert row["taxon"] == "Noctuidae"
    assert result.stderr.count("\n") == 1
    assert "outside the model's region (Europe)" in result.stderr
