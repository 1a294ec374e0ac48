from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mothlab.datasets.examples import Example, choose_held_out_groups, split_examples
from mothlab.datasets.moth_images import read_image_dataset
from mothlab.datasets.taxonomy import LabelParser
from mothtrap.errors import InputError
from mothtrap.inference.taxonomy import Label
from tests.support.toy_moths import write_class_directories


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 30)), max_size=150), st.integers(0, 99))
def test_split_keeps_groups_intact_and_retains_training_examples(pairs, seed):
    pairs += [(9, day) for day in range(31, 45)]
    examples = [Example(Path(f"{n}"), Label(str(kind)), str(day or "")) for n, (kind, day) in enumerate(pairs)]
    held_out = choose_held_out_groups(examples, seed, 0.1, 0.15)
    assert held_out == choose_held_out_groups(examples[::-1], seed, 0.1, 0.15)
    training, validation, test = ({example.group for example in part} for part in split_examples(examples, held_out))
    assert not (training & validation or training & test or validation & test)
    assert "" not in validation | test
    kept = Counter(example.label for example in examples if example.group in training)
    assert all(kept[label] >= 0.64 * total for label, total in Counter(item.label for item in examples).items())


def test_single_group_cannot_be_split():
    with pytest.raises(InputError, match="Nothing can be held out"):
        choose_held_out_groups([Example(Path(f"{n}"), Label("a"), "2024-07-01") for n in range(20)], 0, 0.1, 0.1)


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        ("07_noctua_comes", Label("Noctua comes", "Noctua comes", "Noctua", "Noctuidae", "Lepidoptera")),
        ("NOCTUA  PRONUBA", Label("Noctua pronuba", "Noctua pronuba", "Noctua", "Noctuidae", "Lepidoptera")),
        ("Hoplodrina complex", Label("Hoplodrina complex", None, "Hoplodrina", "Noctuidae", "Lepidoptera")),
        ("Hoplodrina blanda", Label("Hoplodrina blanda", None, "Hoplodrina", "Noctuidae", "Lepidoptera")),
        ("Large Yellow Underwing", Label("Noctua pronuba", "Noctua pronuba", "Noctua", "Noctuidae", "Lepidoptera")),
        ("Herald", Label(*["Scoliopteryx libatrix"] * 2, "Scoliopteryx", "Erebidae", "Lepidoptera")),
        ("Xestia c\N{EN DASH}nigrum", Label(*["Xestia c-nigrum"] * 2, "Xestia", "Noctuidae", "Lepidoptera")),
        ("Novogenus exemplaris", Label(*["Novogenus exemplaris"] * 2, "Novogenus")),
        ("Plusiinae", Label("Plusiinae")),
        ("Crambidae", Label("Crambidae", family="Crambidae", order="Lepidoptera")),
        ("diptera", Label("Diptera", order="Diptera")),
        ("Background", Label("background", role="mark")),
        ("unknown", Label("unknown", role="decoy")),
    ],
)
def test_label_ranks_are_parsed_from_name(typed, label):
    known = [Label("Noctua pronuba", "Noctua pronuba", "Noctua", "Noctuidae", "Lepidoptera")]
    assert LabelParser(known).parse(typed) == label


def test_nested_class_directories_are_read(tmp_path):
    inner = write_class_directories(tmp_path / "classes" / "classes")
    (inner / "noctua_pronuba" / "Thumbs.db").touch()
    (inner / "noctua_pronuba" / "._20240701-1.png").touch()
    examples = read_image_dataset(tmp_path / "classes", ())
    assert Counter(example.label.genus for example in examples) == {"Noctua": 12, "Xestia": 12, "Geometra": 12}
    assert {example.group for example in examples} == {f"2024-07-{day:02}" for day in range(1, 13)}


def read_table(tmp_path, text):
    for index in range(12):
        (tmp_path / f"{index}.jpg").touch()
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    return read_image_dataset(tmp_path / "labels.csv", ())


@pytest.mark.parametrize(
    "spelling", ["2024-07-{:02}", "2024/7/{}", "{}.7.2024", "{} Jul 2024", "2024-07-{:02} 23:10:00"]
)
def test_label_table_accepts_spreadsheet_formats(tmp_path, spelling):
    rows = "".join(f"{n}.jpg;vespula vulgaris;{spelling.format(n + 1)};{'Vespidae' * (n == 3)}\r\n" for n in range(12))
    examples = read_table(tmp_path, "\ufeffFilename;Taxon;Date;Family\r\n" + rows)
    assert {example.label for example in examples} == {
        Label(*["Vespula vulgaris"] * 2, "Vespula", "Vespidae", "Hymenoptera")
    }
    assert [example.group for example in examples] == [f"2024-07-{day:02}" for day in range(1, 13)]


def test_examples_are_grouped_by_individual_with_few_dates(tmp_path):
    examples = read_table(tmp_path, "file,species,individual\n0.jpg,A a,1\n1.jpg,A a,1\n2.jpg,A a,2\n3.jpg,B b,1\n")
    assert sorted(Counter(example.group for example in examples).values()) == [1, 1, 2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("absent.jpg,A a,,", "line 2: file 'absent.jpg' is not a file"),
        ("0.jpg,,,", "line 2: species '' is empty"),
        ("0.jpg,A a,01/02/2024,", "could be read in two ways"),
        ("0.jpg,A a,,\n0.jpg,B b,,", "line 3: file '0.jpg' was already labelled A a"),
        ("0.jpg,A a,,Noctuidae\n1.jpg,A a,,Erebidae", "puts A a in both Erebidae and Noctuidae"),
        ("", "holds no labelled images"),
    ],
)
def test_invalid_label_table_reports_line_and_cause(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, "file,species,date,family\n" + rows)
