import numpy as np
import pytest

from mothlab.datasets.examples import choose_held_out_groups, split_examples
from mothlab.datasets.flight_segments import MetadataIndex, read_segments
from mothlab.training.model_task import create_task
from mothtrap.errors import InputError
from mothtrap.inference.bundle import read_bundle
from tests.support.flight_files import generate_track_events, write_paper_download
from tests.support.toy_moths import run_mothlab


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    directory = tmp_path_factory.mktemp("download")
    write_paper_download(directory)
    return directory


def test_paper_split_is_preserved_and_tracks_are_disjoint(download):
    examples = create_task("flights", {}).read_examples(download)
    split = split_examples(examples, choose_held_out_groups(examples, 0, 0.1, 0.11))
    assert {example.label.name for example in examples} == {"honey bee", "dragonfly", "butterfly"}
    assert {e.group for e in split.test} == {f"hn-{name}-1_{n}" for name in ("bee", "dra", "but") for n in (6, 7)}
    assert split.validation
    assert not {e.group for e in split.training} & {e.group for e in split.validation}


def test_whole_tracks_are_segmented_and_wingbeat_is_measured(download):
    examples = create_task("flights", {}).read_examples(download / "full_trajectories")
    assert len(examples) == 48
    assert len({example.group for example in examples}) == 24
    bee = next(example for example in examples if example.label.name == "honey bee")
    assert MetadataIndex().get_measurements(bee.path).wingbeat_hz == pytest.approx(220, rel=0.03)


def test_train_quantise_and_evaluate_on_paper_download(download, tmp_path):
    output = run_mothlab(
        "train",
        download,
        "--kind",
        "flights",
        "--architecture",
        "paper-slim",
        "--epochs",
        25,
        "--out",
        tmp_path / "run",
    )
    assert "12 for the test" in output
    rows = {line[:12].strip(): line[12:].split() for line in output.splitlines()}
    assert rows["dragonfly"][-3:] == ["4", "|", "0.98"]
    assert float(rows["dragonfly"][3]) >= 0.75
    run_mothlab("quantise", tmp_path / "run", "--out", tmp_path / "bundle", "--passes", 1, "--min-agreement", 0.7)
    assert not read_bundle(tmp_path / "bundle").manifest.trained_on_simulation
    assert "90.7% in the paper" in run_mothlab("evaluate", download, "--model", tmp_path / "bundle")


def test_paper_network_has_published_parameter_count(download):
    task = create_task("flights", create_task("flights", {}).architectures["paper"].settings)
    network = task.build_recipe("paper", {}).embedder
    inputs = task.augment_example(task.read_examples(download)[0], np.random.default_rng(0))
    assert network({name: values[None] for name, values in inputs.items()}).shape == (1, 256)
    assert network.count_params() == pytest.approx(1.74e6, rel=0.02)


def test_inputs_absent_in_training_have_zero_weight(download):
    task = create_task("flights", {})
    network = task.build_recipe("slim", {}).embedder
    inputs = {
        k: v[None] for k, v in task.augment_example(task.read_examples(download)[0], np.random.default_rng(0)).items()
    }
    before = network(inputs).numpy()
    inputs["measures"][:, :-3] = inputs["contents"][..., 2:] = inputs["points_0"][..., 3] = 1
    np.testing.assert_array_equal(network(inputs).numpy(), before)


def test_simulated_flights_are_flagged_and_scored_by_event_count(tmp_path):
    run_mothlab("simulate", "--out", tmp_path, "--flights", 10, "--seed", 5)
    task = create_task("flights", {})
    assert {example.label.role for example in task.read_examples(tmp_path)} == {"insect", "decoy", "mark"}
    assert task.is_simulated
    output = run_mothlab("evaluate", tmp_path, "--kind", "flights")
    assert "top-1 accuracy with " in output
    assert "paper" not in output


def test_saved_track_accepts_unsorted_events_and_signed_polarity(tmp_path):
    events = generate_track_events("bee", np.random.default_rng(0), 0.3)
    foreign = np.rec.fromarrays(
        [events["t"], events["x"], events["y"], 2 * events["p"].astype(int) - 1], names="t,x,y,p"
    )
    np.save(tmp_path / "ours.npy", events)
    np.save(tmp_path / "foreign.npy", foreign[::-1])
    first, second = (
        [(len(s), s["p"].sum()) for s in read_segments(tmp_path / f"{n}.npy")] for n in ("ours", "foreign")
    )
    assert len(first) == 3
    assert first == second


def test_labels_file_accepts_bom_semicolons_and_decimal_comma(tmp_path):
    np.save(tmp_path / "a.npy", generate_track_events("bee", np.random.default_rng(0)))
    (tmp_path / "mine.csv").write_bytes("\ufeffFile;Group;Wingbeat Hz\r\na.npy; Honey_Bee ;221,5\r\n".encode())
    (example,) = create_task("flights", {}).read_examples(tmp_path / "mine.csv")
    assert example.label.name == "honey bee"


@pytest.mark.parametrize(
    ("table", "error_message"),
    [
        ("file,species\nmissing.npy,wasp", "is not a file"),
        ("file,species\njunk.npy,wasp", "is not a segment"),
        ("file,species\nnumbers.npy,wasp", "is not a segment"),
        ("file,species\nseconds.npy,wasp", "whole microseconds"),
        ("file,species\njunk.npy,wasp\njunk.npy,moth", "already labelled wasp"),
        ("file,species,wingbeat_hz\njunk.npy,wasp,-3", "above zero"),
        ("file,species\n", "no labelled flights"),
    ],
)
def test_invalid_labels_raise_input_error(tmp_path, table, error_message):
    (tmp_path / "junk.npy").write_bytes(b"junk")
    np.save(tmp_path / "numbers.npy", np.zeros((300, 4)))
    np.save(tmp_path / "seconds.npy", np.zeros(300, [("x", "i2"), ("y", "i2"), ("p", "?"), ("t", "f8")]))
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(InputError, match=error_message):
        create_task("flights", {}).read_examples(tmp_path)


def test_incomplete_download_raises_input_error(tmp_path):
    (tmp_path / "train_test_split_7030.txt").write_text("train,bee,hn-bee-1_0_0\n")
    with pytest.raises(InputError, match=r"hn-bee-1_0_0\.csv is missing"):
        create_task("flights", {}).read_examples(tmp_path)
