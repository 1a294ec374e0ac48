"""Derives a label's ranks from its name, the ranks that the user states, known labels and the shipped taxonomy."""

import re
import unicodedata
from collections.abc import Sequence

from msgspec.structs import replace

from mothtrap.inference.taxonomy import Label, get_taxonomy
from mothtrap.records.visit import UNKNOWN

NOT_AN_INSECT = "background"

_NUMBERING = re.compile(r"^\d+[ .-]+(?=[^\W\d])")
_DASH = re.compile(r"[\u2010-\u2015\u2212]")
_NON_INSECT_NAMES = {NOT_AN_INSECT, "mark", "stain", "hole", "screw", "sheet", "empty", "not an insect"}
_AGGREGATE_WORDS = {"sp", "sp.", "spp.", "complex", "agg."}
# Subfamilies, tribes, superfamilies and the class, which `Rank` cannot express.
_OTHER_RANK_ENDINGS = ("inae", "ini", "oidea", "Insecta")
# The species of these genera are indistinguishable in a dorsal image.
_GENUS_ONLY_GENERA = {"Hoplodrina"}


def normalise_name(name: str) -> str:
    """Normalise a class name: `07_noctua_pronuba` and `NOCTUA  PRONUBA` become `Noctua pronuba`."""
    words = _DASH.sub("-", unicodedata.normalize("NFKC", name)).replace("_", " ").split()
    return _NUMBERING.sub("", " ".join(words)).capitalize()


class LabelParser:
    """Parses class names. The labels in `known` take precedence over the shipped taxonomy."""

    def __init__(self, known: Sequence[Label] = ()) -> None:
        self._taxonomy = get_taxonomy()
        self._known = {normalise_name(label.name): label for label in known}
        self._known_by_taxon = {self._taxonomy.find_taxon(label.species): label for label in known if label.species}
        self._families = {label.genus: label.family for label in known if label.genus}
        self._orders = {label.family: label.order for label in known if label.family and label.order}

    def parse(self, typed_name: str, family: str = "", order: str = "") -> Label:
        """Return the label for `typed_name`. A stated `family` or `order` takes precedence.

        A synonym or English name of a known label gives that label, and any other English name its scientific name.
        """
        name = normalise_name(typed_name)
        taxon = self._taxonomy.find_taxon(name)
        label = self._known.get(name) or (taxon and self._known_by_taxon.get(taxon))
        if not label:
            is_english = taxon and normalise_name(taxon.english_name or "") == name
            label = self._parse_new_name(taxon.name if taxon and is_english else name)
        family_name = normalise_name(family) or label.family
        family_taxon = self._taxonomy.find_taxon(family_name or "")
        order_name = (
            label.order or self._orders.get(family_name or "") or (family_taxon.order if family_taxon else None)
        )
        return replace(label, family=family_name, order=normalise_name(order) or order_name)

    def _parse_new_name(self, name: str) -> Label:
        if name.lower().removesuffix("s") in _NON_INSECT_NAMES:
            return Label(name.lower(), role="mark")
        if name.lower() in (UNKNOWN, ""):
            return Label(UNKNOWN, role="decoy")
        genus, *epithets = name.split()
        taxon = self._taxonomy.find_taxon(name) or self._taxonomy.find_taxon(genus)
        if taxon and taxon.english_name == genus:  # a one-word English name is not a genus
            taxon = None
        if taxon and taxon.rank == "order":
            return Label(name, order=taxon.name)
        if genus.endswith("idae"):
            return Label(name, family=genus)
        if not (epithets or taxon) and genus.endswith(_OTHER_RANK_ENDINGS):
            return Label(name)
        is_species = epithets and epithets[0] not in _AGGREGATE_WORDS and "/" not in epithets[0]
        species = name if is_species and genus not in _GENUS_ONLY_GENERA else None
        return Label(name, species, genus, self._families.get(genus) or (taxon.family if taxon else None))
