"""Class labels, and the shipped taxonomy of accepted names, synonyms, English names and GBIF keys."""

import lzma
import re
import unicodedata
from difflib import get_close_matches
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from msgspec import Struct

from mothtrap.records.visit import Rank

MOTH_ORDER = "Lepidoptera"
RANKS: tuple[Rank, ...] = ("species", "genus", "family", "order")
TAXONOMY_FILE = "taxonomy.tsv.xz"
MISSPELLING_SIMILARITY = 0.9

_PARENTHESES = re.compile(r"\(.*?\)")
_WORD = re.compile(r"[^\W\d_]+(?:/[^\W\d_]+)*")
_HYPHEN = re.compile(r"[-'\u00ad\u2010-\u2015\u2019\u2212]")


class Label(Struct, frozen=True, omit_defaults=True):
    """One class. A rank that is not known, or is finer than the class, is None."""

    name: str
    """The class name in the training data."""
    species: str | None = None
    genus: str | None = None
    family: str | None = None
    order: str | None = None
    role: Literal["insect", "decoy", "mark"] = "insect"
    """A `decoy` is an insect that is never `best_species`, but counts towards its ranks. `mark` is a non-insect."""

    @property
    def finest_rank(self) -> Rank | None:
        """The finest rank that has a taxon, or None."""
        return next((rank for rank in RANKS if getattr(self, rank)), None)


class Taxon(NamedTuple):
    """An accepted name and its lineage."""

    name: str
    rank: Rank
    genus: str | None
    family: str | None
    order: str
    taxon_class: str
    gbif_key: int | None
    english_name: str | None


class TaxonomyRow(NamedTuple):
    """One line of `TAXONOMY_FILE`. Unused fields are empty."""

    name: str
    """Empty in the file if it is the capitalised lookup key."""
    rank: str
    """Empty for a synonym or an English name."""
    parent: str
    """The family of a species or genus, the order of a family, or the class of an order."""
    gbif_key: str
    english_name: str
    same_as: str
    """The accepted name of a synonym or English name. For an accepted name, another that a source accepts instead."""


def split_name(name: str) -> list[str]:
    """Return the words of `name` in lower case, without hyphens, digits, or a subgenus or author in parentheses."""
    return _WORD.findall(_HYPHEN.sub("", _PARENTHESES.sub(" ", unicodedata.normalize("NFKC", name))).casefold())


class Taxonomy:
    """Looks up names, ignoring case, hyphens and authors. Each line of `text` is a lookup key and a `TaxonomyRow`."""

    def __init__(self, text: str) -> None:
        self._lines = dict(line.split("\t", 1) for line in text.splitlines())

    def find_taxon(self, name: str) -> Taxon | None:
        """Return the taxon of an accepted name, a synonym or an English name, or None if it is not known."""
        row = self._find_row(name)
        if row and not row.rank:
            row = self._find_row(row.same_as)
        if row is None:
            return None
        lineage = {row.rank: row}
        while "order" not in lineage:
            parent = self._get_row(list(lineage.values())[-1].parent.casefold())
            lineage[parent.rank] = parent
        return Taxon(
            row.name,
            next(rank for rank in RANKS if rank in lineage),
            row.name.split()[0] if row.rank in ("species", "genus") else None,
            lineage["family"].name if "family" in lineage else None,
            lineage["order"].name,
            lineage["order"].parent,
            int(row.gbif_key) if row.gbif_key else None,
            row.english_name or None,
        )

    def list_equivalent_names(self, name: str) -> list[str]:
        """Return the names that the sources accept for the taxon `name`. The list is empty if it is not known."""
        row = self._find_row(name)
        return [equivalent for equivalent in (row.name, row.same_as) if equivalent] if row else []

    def list_names(self) -> list[tuple[str, Taxon]]:
        """Return every accepted name, synonym and English name, with its taxon."""
        return [(self._get_row(key).name, taxon) for key in self._lines if (taxon := self.find_taxon(key))]

    def suggest_names(self, name: str, count: int = 3) -> list[str]:
        """Return up to `count` known names of which `name` may be a misspelling, the most similar first."""
        key = " ".join(split_name(name))
        # Comparing only the keys with the same start or end is much faster.
        candidates = [other for other in self._lines if other[:3] == key[:3] or other[-5:] == key[-5:]]
        return [
            self._get_row(other).name for other in get_close_matches(key, candidates, count, MISSPELLING_SIMILARITY)
        ]

    def _find_row(self, name: str) -> TaxonomyRow | None:
        words = split_name(name)
        if (key := " ".join(words)) in self._lines:
            return self._get_row(key)
        # A scientific name may be followed by a subspecies or an author. An English name may not.
        row = self._get_row(key) if (key := " ".join(words[:2])) in self._lines else None
        return row if row and row.english_name != row.name else None

    def _get_row(self, key: str) -> TaxonomyRow:
        name, *fields = self._lines[key].split("\t")
        return TaxonomyRow(name or key.capitalize(), *fields)


@cache
def get_taxonomy() -> Taxonomy:
    """Load the shipped taxonomy, once per process."""
    return Taxonomy(lzma.decompress(files("mothtrap.models").joinpath(TAXONOMY_FILE).read_bytes()).decode())
