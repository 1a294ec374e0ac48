"""Resolve and suggest the names that a reviewer types."""

import re
import sqlite3
import threading
from collections.abc import Collection
from functools import cache

from msgspec import Struct

from mothlab.fleet.queries.records import load_taxon_ranks
from mothtrap.inference.species_list import SpeciesList
from mothtrap.inference.taxonomy import Taxon, get_taxonomy, split_name
from mothtrap.inference.wingbeat_ranges import WINGBEAT_RANGES_HZ
from mothtrap.records.visit import UNKNOWN, Rank
from mothtrap.store.reviews import ReviewKind

_ORDERS_BY_ENGLISH_NAME = {
    "beetles": "Coleoptera",
    "bugs": "Hemiptera",
    "caddisfly": "Trichoptera",
    "earwigs": "Dermaptera",
    "fly, flies, midges": "Diptera",
    "grasshoppers, crickets": "Orthoptera",
    "harvestman": "Opiliones",
    "lacewings": "Neuroptera",
    "mayfly": "Ephemeroptera",
    "moths": "Lepidoptera",
    "spiders": "Araneae",
    "wasps, bees, ants": "Hymenoptera",
}
_SUGGESTION_COUNT = 8
_MAX_QUERY_WORD_COUNT = 4
_MAX_MATCH_COUNT = 2000
# Each keystroke is a request, and only the first should build the index.
_INDEX_LOCK = threading.Lock()


class Suggestion(Struct, frozen=True):
    """A name that a review may use. `is_local` means that the site lists it or has recorded it."""

    taxon: str
    rank: Rank
    description: str = ""
    is_local: bool = False


class NameSearch:
    """Searches the names under which records of `kind` count, the flight groups if it is a flight, and the taxonomy."""

    def __init__(self, connection: sqlite3.Connection, kind: ReviewKind, species_list: SpeciesList | None) -> None:
        unranked = (UNKNOWN, *WINGBEAT_RANGES_HZ) if kind == "flight" else (UNKNOWN,)
        self._local_ranks: dict[str, Rank] = dict.fromkeys(unranked, "unknown")
        self._local_ranks |= load_taxon_ranks(connection, kind)
        self._species_list = species_list

    def resolve(self, text: str) -> Suggestion | None:
        """Return the name that `text` spells exactly, ignoring case. A synonym or English name is resolved."""
        key = " ".join(text.split()).casefold()
        if name := next((name for name in self._local_ranks if name.casefold() == key), None):
            return Suggestion(name, self._local_ranks[name], describe_name(name), is_local=name != UNKNOWN)
        taxon = get_taxonomy().find_taxon(text)
        # `find_taxon` ignores digits and whatever follows a species, as in "Agrotis 2" or "Noctua pronuba/comes".
        words = split_name(text)
        has_suffix = len(words) > 2 and get_taxonomy().find_taxon(" ".join(words[:2])) == taxon
        return self._build_suggestion(taxon) if taxon and not (has_suffix or re.search(r"[\d?]", text)) else None

    def suggest(self, text: str) -> list[Suggestion]:
        """Return the names whose words start with those of `text`, local ones first, or else similar spellings."""
        words = re.findall(r"[^\W_]+", text.casefold())[:_MAX_QUERY_WORD_COUNT]
        if not words:
            return []
        # The first word leads as a literal, so that the regex engine can search for it quickly.
        prefixes = [f"{words[0]}(?<!\\w{words[0]})", *(rf".*?\b{word}" for word in words[1:])]
        pattern = re.compile("".join(prefixes) + r".*\t(\d+)")
        local_names = list(self._local_ranks)
        suggestions = [self.resolve(local_names[int(index)]) for index in pattern.findall(_build_index(local_names))]
        names, search_index = load_taxonomy_index()
        matches = [names[int(index)] for index in pattern.findall(search_index)[:_MAX_MATCH_COUNT]]
        matches.sort(key=lambda match: (not self._is_local(match[1]), not match[0].casefold().startswith(words[0])))
        suggestions += [self._build_suggestion(taxon, name) for name, taxon in matches[: 3 * _SUGGESTION_COUNT]]
        if not suggestions:
            taxa = map(get_taxonomy().find_taxon, (" ".join(words[:2]), *get_taxonomy().suggest_names(text)))
            suggestions = [self._build_suggestion(taxon) for taxon in taxa if taxon]
        by_name: dict[str, Suggestion] = {}
        for suggestion in filter(None, (self.resolve(text), *suggestions)):
            by_name.setdefault(suggestion.taxon, suggestion)
        return list(by_name.values())[:_SUGGESTION_COUNT]

    def _is_local(self, taxon: Taxon) -> bool:
        return taxon.name in self._local_ranks or bool(self._species_list and self._species_list.contains(taxon.name))

    def _build_suggestion(self, taxon: Taxon, matched_name: str | None = None) -> Suggestion:
        alias = matched_name if matched_name not in (taxon.name, taxon.english_name) else None
        description = " · ".join(filter(None, (alias and f"also {alias}", describe_name(taxon.name))))
        return Suggestion(taxon.name, taxon.rank, description, self._is_local(taxon))


def describe_name(name: str) -> str:
    """Return the English name and the parent family or order of `name`, as far as they are known."""
    if not (taxon := get_taxonomy().find_taxon(name)):
        return ""
    parent = next((parent for parent in (taxon.family, taxon.order) if parent and parent != taxon.name), None)
    return " · ".join(filter(None, (taxon.english_name, parent)))


def load_taxonomy_index() -> tuple[list[tuple[str, Taxon]], str]:
    """Return every name of the taxonomy, shortest first, and its search index. The first call takes a second."""
    with _INDEX_LOCK:
        return _build_taxonomy_index()


@cache
def _build_taxonomy_index() -> tuple[list[tuple[str, Taxon]], str]:
    taxonomy = get_taxonomy()
    orders = [(name, taxon) for name, order in _ORDERS_BY_ENGLISH_NAME.items() if (taxon := taxonomy.find_taxon(order))]
    names = orders + sorted(taxonomy.list_names(), key=lambda entry: (len(entry[0]), entry[0]))
    return names, _build_index([name for name, _ in names])


def _build_index(names: Collection[str]) -> str:
    """Return a line for each name: the name in lower case, a tab and its index."""
    return "\n".join(f"{' '.join(name.casefold().split())}\t{index}" for index, name in enumerate(names))
