from datetime import UTC, datetime

import pytest

from mothtrap.errors import InputError
from mothtrap.io.csv_tables import read_csv, write_csv


def read_rows(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.get_text("taxon"), row.get_number("length_mm")) for row in read_csv(path, ["taxon", "length_mm"])]


@pytest.mark.parametrize(
    "content",
    [
        "taxon,length_mm\nNoctua,21.5\n",
        "\ufeffTaxon;Length mm\r\nNoctua;21,5\r\n;\r\n",
        "Moths of 2024, site A\n\n TAXON \t length-mm \t\n\nNoctua \t 21,5\t\n",
        'sep=,\nlength_mm, "taxon"\n"21,5", "Noctua"',
        "taxon,length_mm\rNoctua,21.5\r",
    ],
)
def test_csv_dialects_yield_the_same_rows(tmp_path, content):
    assert read_rows(tmp_path, content) == [("Noctua", 21.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\ntaxon,length_mm\n\nNoctua,long\n", "line 4: length_mm 'long' is not a number"),
        ("taxon,length_mm\nNoctua,nan\n", "not a number"),
        ('taxon,length_mm\nNoctua,"1,234"\n', "thousands or decimals"),
        ("taxon;length_mm\nNoctua;1.234\n", "thousands or decimals"),
        ("taxon,length_mm\nNoctua,21,5\n", "line 2: 3 cells"),
        ("taxon,size\n", "no column called length_mm"),
        ("taxon,length_mm,Taxon\n", "two columns"),
        ('taxon,length_mm\n"Noctua,1\nXestia,2\n', "quotation mark"),
        ("taxon,length_mm\nSkærm,1\n".encode("cp1252"), "UTF-8"),
        ("", "no column"),
    ],
)
def test_invalid_or_ambiguous_table_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, content)


def test_formula_text_is_escaped_and_round_trips(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, list("abcdef"), [["=1+1", -1.5, "-2.50", None, True, datetime(2024, 6, 1, tzinfo=UTC)]])
    assert path.read_text() == "a,b,c,d,e,f\n'=1+1,-1.5,-2.50,,true,2024-06-01T00:00:00+00:00\n"
    assert [row.get_text("a") for row in read_csv(path, ["a"])] == ["=1+1"]


def test_failed_write_preserves_the_existing_file(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(path, ["a"], [[1]])
    with pytest.raises(ZeroDivisionError):
        write_csv(path, ["a"], ([1 / number] for number in (1, 0)))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "a\n1\n")]
