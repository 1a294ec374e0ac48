"""Runs the shell blocks of docs/tutorial.md as written, on a night of drawn moths."""

import csv
import io
import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import cv2
import numpy as np
import onnx
import pytest

from tests.support.archives import DUSK, read_rows
from tests.support.sheets import SHEET, add_moth

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"
# The wings of each species are tinted with this RGB gain.
TINTS = {"Dryocampa rubicunda": (1, 0.7, 0.7), "Actias luna": (0.7, 1, 0.7), "Noctua pronuba": (0.7, 0.7, 1)}
MOTHS_PER_SPECIES = 4
TIMEOUT_S = 600


def read_shell_blocks():
    """Return the shell blocks of each step, by the number in its heading."""
    _, *parts = re.split(r"^## (\d\w?)\. .*$", TUTORIAL.read_text(encoding="utf-8"), flags=re.MULTILINE)
    blocks = (re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for section in parts[1::2])
    return dict(zip(parts[::2], blocks, strict=True))


def add_tinted_moth(image, x, y, species, rotation_deg):
    drawn = add_moth(image, x, y, seed=list(TINTS).index(species), rotation_deg=rotation_deg, length_px=110)
    is_moth = np.abs(drawn.astype(int) - image).max(axis=2) > 20
    drawn[is_moth] = (60 + 0.6 * drawn[is_moth].mean(axis=1, keepdims=True)) * TINTS[species]
    return drawn


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), image[..., ::-1])


def write_photos(directory):
    """One moth arrives in each frame. Return their species, in that order."""
    arrivals, image = [species for species in TINTS for _ in range(MOTHS_PER_SPECIES)], SHEET
    for index in range(len(arrivals) + 6):
        if 1 <= index <= len(arrivals):
            row, column = divmod(index - 1, MOTHS_PER_SPECIES)
            image = add_tinted_moth(image, 150 + 220 * column, 100 + 170 * row, arrivals[index - 1], 25 * index)
        save_image(image, directory / f"{DUSK:%Y%m%d}2200{2 * index:02}.jpg")
    return arrivals


def write_examples(directory):
    for species in TINTS:
        for index in range(5):
            crop = add_tinted_moth(SHEET[200:330, 400:530], 65, 65, species, 70 * index)
            save_image(crop, directory / species.lower().replace(" ", "_") / f"{index}.jpg")


def write_regional_model(directory):
    """An ONNX classifier whose logits grow with the mean of each colour channel, relative to the other two."""
    scale = np.array([0.229, 0.224, 0.225])
    weights = {
        "kernel": np.diag(scale).reshape(3, 3, 1, 1),
        "mean": np.array([0.485, 0.456, 0.406]),
        "dense": 100 * (np.eye(3) - 1 / 3),
    }
    make_node, make_value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [
            make_node("Conv", ["image", "kernel", "mean"], ["colour"]),
            make_node("GlobalAveragePool", ["colour"], ["pooled"]),
            make_node("Flatten", ["pooled"], ["embedding"]),
            make_node("Gemm", ["embedding", "dense"], ["logits"]),
        ],
        "regional",
        [make_value("image", onnx.TensorProto.FLOAT, [1, 3, 32, 32])],
        [make_value("logits", onnx.TensorProto.FLOAT, [1, 3])],
        [onnx.numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    model = onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, directory / "regional.onnx")
    (directory / "labels.txt").write_text("\n".join(TINTS))


def start_shell(script, directory):
    """Start `script` with the `mothtrap` and `mothlab` commands of this interpreter."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        ["bash", "-ec", script], cwd=directory, env=os.environ | {"PATH": path}, stdout=subprocess.PIPE, text=True
    )


def run_blocks(blocks, directory):
    with start_shell("".join(blocks), directory) as shell:
        output, _ = shell.communicate(timeout=TIMEOUT_S)
    assert shell.returncode == 0, output


def submit_reviews(serve_block, directory, taxa_by_id):
    """Run the server of `serve_block` on a free port, and review visits as its page does. None rejects a visit."""
    changes = [
        {"trap": "meadow", "id": visit_id, "replaces": "", "review": {"taxon": taxon, "rank": rank}}
        for visit_id, taxon in taxa_by_id.items()
        for rank in ["species" if taxon else "unknown"]
    ]
    body = json.dumps({"reviewer": "test", "changes": changes}).encode()
    with start_shell(f"exec {serve_block.strip()} --port 0", directory) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
            request = Request(f"{url}review", body, {"Content-Type": "application/json"})
            with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_S) as response:
                assert json.load(response)["conflicts"] == []
        finally:
            server.send_signal(signal.SIGTERM)


def read_visits(directory):
    return sorted(read_rows(directory / "results" / "visits.csv"), key=lambda visit: visit["start"])


@pytest.mark.parametrize(
    ("model_step", "write_model_input"),
    [("3a", write_regional_model), ("3b", lambda directory: write_examples(directory / "examples"))],
    ids=["import", "teach"],
)
def test_tutorial_publishes_the_photographed_species(tmp_path, model_step, write_model_input):
    blocks = read_shell_blocks()
    assert list(blocks) == ["1", "2", "3a", "3b", "4", "5", "6"]
    expected = write_photos(tmp_path / "photos")
    write_model_input(tmp_path)

    run_blocks(blocks["1"] + blocks["2"], tmp_path)
    visits = read_visits(tmp_path)
    assert len(visits) == len(expected)
    assert all(20 < float(visit["length_mm"]) < 45 for visit in visits)
    assert {visit["taxon"] for visit in visits if visit["rank"] == "species"} <= {"Noctua pronuba"}

    run_blocks(blocks[model_step] + blocks["4"], tmp_path)
    assert [visit["taxon"] for visit in read_visits(tmp_path)] == expected

    serve_block, *teach_blocks = blocks["5"]
    reviews = {visits[index]["track_id"]: expected[index] for index in range(0, len(visits), 2)}
    submit_reviews(serve_block, tmp_path, reviews | {visits[-1]["track_id"]: None})
    run_blocks(teach_blocks, tmp_path)
    reviewed = read_visits(tmp_path)
    assert {visit["track_id"]: visit["taxon"] for visit in reviewed if visit["reviewer"]} == reviews
    assert len(reviewed) == len(expected) - 1

    run_blocks(blocks["6"], tmp_path)
    with zipfile.ZipFile(tmp_path / "moths.zip") as archive:
        (event,), occurrences = (
            list(csv.DictReader(io.StringIO(archive.read(name).decode()))) for name in ("event.csv", "occurrence.csv")
        )
    assert (event["decimalLatitude"], event["decimalLongitude"]) == ("44.26", "-72.58")
    assert sorted(row["scientificName"] for row in occurrences) == sorted(visit["taxon"] for visit in reviewed)
