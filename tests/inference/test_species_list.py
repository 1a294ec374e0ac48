import pytest

from mothlab.datasets.taxonomy import LabelParser
from mothtrap.errors import InputError
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.inference.species_list import read_species_list
from mothtrap.inference.taxonomy import get_taxonomy
from tests.support.toy_moths import TOY_BUNDLE

NAMES = [
    "Noctua pronuba",
    "Noctua comes",
    "Xestia c-nigrum",
    "Amphipyra pyramidea/berberea",
    "Mesapamea sp.",
    "Idaea aversata",
]


def write_list(tmp_path, text):
    (tmp_path / "site.txt").write_text(text, encoding="utf-8")
    return tmp_path / "site.txt"


@pytest.mark.parametrize(
    "text",
    [
        "Noctua comes\nXestia c-nigrum\nAmphipyra pyramidea\nMesapamea secalis\nActias luna",
        "\ufeff# Our site\r\nnoctua_comes \r\n\r\nXESTIA  C-NIGRUM\r\nAmphipyra sp.\r\nMesapamea\r\n# Idaea aversata",
        "1. Noctua comes Hübner, 1813\n2. Xestia (Megasema) c-nigrum (L.)\n3. Amphipyra pyramidea\n4. Mesapamea didyma",
        'genus;name\nNoctua;"Noctua comes"\nXestia;Xestia c-nigrum\n;Amphipyra pyramidea\n;Mesapamea secalis',
        "Noctua\N{NO-BREAK SPACE}comes\nXestia c\N{EN DASH}nigrum\nAmphipyra pyramidea\nMesapamea secalis",
        "Lesser Yellow Underwing\nSetaceous Hebrew Character\nCopper Underwing\nCommon Rustic",
    ],
)
def test_common_formats_list_same_species(tmp_path, text):
    species_list, parser = read_species_list(write_list(tmp_path, text)), LabelParser()
    assert [name for name in NAMES if not species_list.contains_label(parser.parse(name))] == [NAMES[0], NAMES[-1]]
    assert not species_list.unknown_lines


@pytest.mark.parametrize(
    ("listed", "label", "is_listed"),
    [
        ("Spilosoma lutea", "Spilarctia lutea", True),
        ("Spilosoma luteum", "Spilarctia lutea", True),
        ("Loscopia scolopacina", "Apamea scolopacina", True),
        ("Apamea scolopacina", "Loscopia scolopacina", True),
        ("Spilosoma lubricipeda", "Spilarctia lutea", False),
        ("Campaea perlata", "Campaea margaritaria", False),
        ("Tinea ferrugata", "Xanthorhoe ferrugata", False),
    ],
)
def test_synonyms_match_and_relatives_do_not(tmp_path, listed, label, is_listed):
    assert read_species_list(write_list(tmp_path, listed)).contains(label) == is_listed


def test_notices_count_matches_and_name_unknown_lines(tmp_path):
    path = write_list(tmp_path, "Noctua pronuba\nActias luna\nGeometra papilionnaria\nsee notebook")
    assert MothClassifier(TOY_BUNDLE, path).notices == (
        f"{path} lists 1 of the model's 3 species.",
        f"In {path}, no known name matches line 3, 'Geometra papilionnaria' (Geometra papilionaria?); "
        "line 4, 'see notebook'.",
    )


def test_list_of_other_species_is_valid_but_list_without_moths_is_rejected(tmp_path):
    assert "lists 0 of" in MothClassifier(TOY_BUNDLE, write_list(tmp_path, "Actias luna")).notices[0]
    with pytest.raises(InputError, match=r"site\.txt names none"):
        MothClassifier(TOY_BUNDLE, write_list(tmp_path, "Quercus robur\n"))


@pytest.mark.parametrize("name", ["Noctua pronuba", "noctua pronuba (Linnaeus, 1758)", "Large Yellow Underwing"])
def test_taxonomy_gives_lineage_and_gbif_key(name):
    assert get_taxonomy().find_taxon(name) == (
        *("Noctua pronuba", "species", "Noctua", "Noctuidae", "Lepidoptera", "Insecta"),
        *(1789695, "Large Yellow Underwing"),
    )
