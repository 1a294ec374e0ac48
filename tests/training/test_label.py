import csv
from datetime import timedelta

import msgspec
import numpy as np
import pytest

from mothlab.datasets.flight_segments import MetadataIndex
from mothlab.datasets.flight_trials import run_trials
from mothlab.training import label_propagation as propagation
from mothlab.training.label_propagation import (
    MIN_CONFIDENCE,
    UNLABELLED,
    find_nearest_neighbours,
    project_tsne,
    propagate_labels,
)
from mothlab.training.model_task import create_task
from mothtrap.inference.bundle import read_bundle
from mothtrap.inference.heads import normalise_l2
from mothtrap.store import Store
from mothtrap.store.crop_cache import get_crop_path
from tests.support.records import NIGHT, make_crop, make_visit
from tests.support.toy_moths import run_mothlab


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    """A trap's results, and the trial behind each segment in them."""
    directory, found = tmp_path_factory.mktemp("trap").resolve(), {}
    with Store(directory) as store:
        for index, trial in enumerate(run_trials(["honey bee", "dragonfly"], 10, 3, None)):
            flight = msgspec.structs.replace(trial.tracked.flight, trap="t", id=str(index))
            store.put(flight, crop=trial.tracked.segment)
            found[get_crop_path(directory, "flight", "t", flight.id)] = trial
    return directory, found


def write_seed_labels(found, path):
    lines = [f"{file},{'' if n % 4 else trial.group}" for n, (file, trial) in enumerate(found.items())]
    path.write_text("\n".join(["file,species", *lines]))
    return path


def test_labels_propagate_along_cluster():
    angles = np.concatenate([np.linspace(0, 0.6, 60), np.linspace(0.8, 1.0, 60)])
    seeds = np.full(120, UNLABELLED)
    seeds[[0, 10, 60, 65]] = 0, 0, 1, 1
    indices, _ = propagate_labels(np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32), seeds)
    assert indices.tolist() == [0] * 60 + [1] * 60


def test_class_without_seeds_has_low_confidence():
    truth = np.arange(90) % 3
    embeddings = normalise_l2(
        (np.eye(20)[truth] + np.random.default_rng(0).normal(0, 0.08, (90, 20))).astype(np.float32)
    )
    indices, confidences = propagate_labels(embeddings, np.where((np.arange(90) < 15) & (truth < 2), truth, UNLABELLED))
    assert (indices == truth)[truth < 2].all()
    assert ((confidences >= MIN_CONFIDENCE) == (truth < 2)).all()


@pytest.mark.parametrize(("size", "count"), [(5, 5), (33, 16), (700, 16)])
def test_nearest_neighbours_match_full_sort(size, count):
    embeddings = normalise_l2(np.random.default_rng(size).normal(size=(size, 8)).astype(np.float32))
    table = embeddings[::2] @ embeddings.T
    similarity, members = find_nearest_neighbours(embeddings[::2], embeddings, count)
    np.testing.assert_allclose(similarity, -np.sort(-table)[:, :count], atol=1e-6)
    np.testing.assert_allclose(similarity, np.take_along_axis(table, members, 1), atol=1e-6)


def test_items_outside_tsne_sample_are_placed_in_their_cluster(monkeypatch):
    monkeypatch.setattr(propagation, "_MAX_TSNE_COUNT", 120)
    truth = np.arange(900) % 3
    noise = np.random.default_rng(0).normal(0, 0.08, (900, 20))
    positions = project_tsne(normalise_l2((np.eye(20)[truth] + noise).astype(np.float32)), 0)
    centres = np.stack([positions[truth == index].mean(axis=0) for index in range(3)])
    assert (np.linalg.norm(positions[:, None] - centres, axis=2).argmin(axis=1) == truth).all()


def test_stored_segment_has_wingbeat_metadata(trap):
    metadata_index = MetadataIndex()
    for path, trial in trap[1].items():
        assert metadata_index.find_metadata(path).measurements.wingbeat_hz == trial.tracked.flight.wingbeat_hz


def test_stored_flights_are_labelled_and_taught(trap, tmp_path):
    (directory, found), out = trap, tmp_path / "out"
    run_mothlab("label", directory, "--labels", write_seed_labels(found, tmp_path / "few.csv"), "--out", out)
    rows = read_rows(out / "labels.csv")
    assert len(rows) >= 15
    assert all(row["species"] == found[(out / row["file"]).resolve()].group for row in rows)
    assert sum(row["labelled_by"] == "you" for row in rows) == 5
    assert len(read_rows(out / "items.csv")) == len(found)
    assert (out / "map.png").read_bytes().startswith(b"\x89PNG")
    assert "Corrected dragonfly" in run_mothlab(
        "teach", out / "labels.csv", "--kind", "flights", "--out", tmp_path / "b"
    )
    assert read_bundle(tmp_path / "b").manifest.trained_on_simulation
    assert "no reviewed flight" in run_mothlab(
        "teach", directory, "--kind", "flights", "--out", tmp_path / "c", status=1
    )
    assert "Choose a new directory" in run_mothlab("label", directory, "--out", out, status=1)


def test_suggestions_without_labels_skip_corrupt_file(trap, tmp_path):
    for path in list(trap[1])[:6]:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "cut.npy").write_bytes(path.read_bytes()[:500])
    output = run_mothlab("label", tmp_path, "--out", tmp_path / "out")
    assert "cut.npy is not a segment" in output
    assert len(read_rows(tmp_path / "out" / "to-label.csv")) == 6
    assert (tmp_path / "out" / "to-label.png").exists()


def test_foldingnet_descriptor_trains(trap, tmp_path, monkeypatch):
    from mothlab.networks import foldingnet

    (directory, found), results, train = trap, [], foldingnet.train_foldingnet
    monkeypatch.setattr(foldingnet, "train_foldingnet", lambda *seeds: results.append(train(*seeds)) or results[0])
    seed_file = write_seed_labels(found, tmp_path / "few.csv")
    run_mothlab(
        "label",
        directory,
        "--labels",
        seed_file,
        "--out",
        tmp_path / "out",
        "--descriptor",
        "foldingnet",
        "--epochs",
        15,
    )
    ((encoder, losses),) = results
    assert encoder.output.shape == (None, 1024)
    assert losses[-1] < 0.8 * losses[0]
    assert len(read_rows(tmp_path / "out" / "items.csv")) == len(found)


def test_stored_crops_are_labelled_with_their_night(tmp_path):
    nights = {f"v{index}": NIGHT + timedelta(index // 2) for index in range(6)}
    with Store(tmp_path) as store:
        for seed, (name, night) in enumerate(nights.items()):
            store.put(make_visit(name, night), make_crop(seed))
    seed_file = tmp_path / "few.csv"
    seed_file.write_text(
        "file,species\ncrops/meadow/v0.jpg,Noctua comes\ncrops/meadow/v1.jpg,unknown\ncrops/meadow/v2.jpg,"
    )
    run_mothlab("label", tmp_path, "--labels", seed_file, "--min-confidence", 0, "--out", tmp_path / "out")
    dates = {row["file"]: row["date"] for row in read_rows(tmp_path / "out" / "labels.csv")}
    assert dates == {f"../crops/meadow/{name}.jpg": str(night) for name, night in nights.items()}
    assert len(create_task("moths", {}).read_examples(tmp_path / "out" / "labels.csv")) == 6


def test_moth_photos_are_labelled_and_taught(real_data, tmp_path):
    table = real_data / "eu-moths" / "labels.csv"
    for name in ("Noctua pronuba", "Autographa gamma"):
        files = [table.parent / row["file"] for row in read_rows(table) if row["species"] == name][:6]
        for index, file in enumerate(files):
            directory = tmp_path / ("few" if index < 2 else "all") / name
            directory.mkdir(parents=True, exist_ok=True)
            (directory / file.name).write_bytes(file.read_bytes())
    run_mothlab("label", tmp_path / "all", "--labels", tmp_path / "few", "--out", tmp_path / "out")
    rows = read_rows(tmp_path / "out" / "labels.csv")
    assert len(rows) >= 10
    assert all(row["species"] in row["file"] and row["family"] == "Noctuidae" for row in rows)
    assert "Corrected Noctua pronuba" in run_mothlab("teach", tmp_path / "out" / "labels.csv", "--out", tmp_path / "b")
