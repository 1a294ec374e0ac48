"""A site's species list, and which of a model's labels it contains."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mothtrap.errors import InputError
from mothtrap.inference.taxonomy import Label, get_taxonomy, split_name

_ANY_EPITHET = "*"
_ANY_SPECIES_WORDS = {"sp", "spp", "spec", "complex", "agg"}
_CELL_SEPARATOR = re.compile(r"[,;\t]")
_GENDER_ENDING = re.compile(r"(us|um|a|is|e)$")
_GENUS_PREFIX_LENGTH = 4
_MAX_REPORTED_LINES = 5

_Binomial = tuple[str, str]
"""A genus and the stem of an epithet, in lower case."""


@dataclass(frozen=True)
class SpeciesList:
    """The names in a species list, with their synonyms."""

    path: Path
    epithets: dict[str, set[str]]
    """The epithet stems of each listed genus."""
    genera: dict[str, set[str]]
    """The listed genera of each epithet stem."""
    unknown_lines: dict[int, str]
    """The lines with no name in the shipped taxonomy, by line number."""
    has_known_name: bool

    def contains(self, name: str) -> bool:
        """Return whether the species `name`, or any species of the genus `name`, is listed."""
        names = [name, *get_taxonomy().list_equivalent_names(name)]
        return any(self._contains_binomial(*binomial) for name in names for binomial in _parse_binomials(name))

    def contains_label(self, label: Label) -> bool:
        """Return whether `label` is listed. A label that has only a genus matches any species of it."""
        return self.contains(label.name if label.species or "/" in label.name else label.genus or label.name)

    def describe_matches(self, labels: Sequence[Label]) -> list[str]:
        """Return a line with the number of listed `labels`, and one with the lines that match no known name."""
        listed_count = sum(map(self.contains_label, labels))
        messages = [f"{self.path} lists {listed_count} of the model's {len(labels)} species."]
        label_binomials = {binomial for label in labels for binomial in _parse_binomials(label.name)}
        unmatched = [
            (line_number, line)
            for line_number, line in self.unknown_lines.items()
            if label_binomials.isdisjoint(
                binomial for cell in _split_cells(line) for binomial in _parse_binomials(cell)
            )
        ]
        if unmatched:
            shown = "; ".join(_describe_line(*entry) for entry in unmatched[:_MAX_REPORTED_LINES])
            remainder = f"; and {len(unmatched) - _MAX_REPORTED_LINES} more" * (len(unmatched) > _MAX_REPORTED_LINES)
            messages.append(f"In {self.path}, no known name matches {shown}{remainder}.")
        return messages

    def _contains_binomial(self, genus: str, stem: str) -> bool:
        listed = self.epithets.get(genus, set())
        if listed and (stem == _ANY_EPITHET or not listed.isdisjoint([stem, _ANY_EPITHET])):
            return True
        return stem != _ANY_EPITHET and any(_is_sister_genus(genus, other) for other in self.genera.get(stem, ()))


def read_species_list(path: Path) -> SpeciesList:
    """Read one name per line, or a table with names in any column. Raise `InputError` if `path` is unreadable."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 or "CSV UTF-8".') from None
    except OSError as error:
        raise InputError(f"Cannot read the species list {path}: {error.strerror}.") from error
    taxonomy = get_taxonomy()
    epithets, genera, unknown_lines, has_known_name = defaultdict(set), defaultdict(set), {}, False
    for line_number, line in enumerate(lines, 1):
        cells = _split_cells(line)
        # A genus alone on its line lists all its species. A table's genus column does not.
        names = [cell for cell in cells if len(cells) == 1 or len(split_name(cell)) > 1]
        equivalents = [equivalent for name in names for equivalent in taxonomy.list_equivalent_names(name)]
        binomials = [binomial for name in (*names, *equivalents) for binomial in _parse_binomials(name)]
        for genus, stem in binomials:
            epithets[genus].add(stem)
            genera[stem].add(genus)
        is_header = line_number == 1 and len(cells) > 1
        is_known_genus = any(stem == _ANY_EPITHET and taxonomy.find_taxon(genus) for genus, stem in binomials)
        if cells and not (equivalents or is_known_genus or is_header):
            unknown_lines[line_number] = line
        has_known_name |= bool(equivalents)
    return SpeciesList(path, epithets, genera, unknown_lines, has_known_name)


def _split_cells(line: str) -> list[str]:
    return [cell.strip(' "') for cell in _CELL_SEPARATOR.split(line.split("#")[0]) if split_name(cell)]


def _parse_binomials(name: str) -> list[_Binomial]:
    """`pyramidea/berberea` is two species, and `sp.` is any. An epithet's ending varies with the genus's gender."""
    genus, *epithets = split_name(name) or [""]
    if not epithets or epithets[0] in _ANY_SPECIES_WORDS:
        return [(genus, _ANY_EPITHET)]
    return [(genus, _GENDER_ENDING.sub("", epithet)) for epithet in epithets[0].split("/")]


def _is_sister_genus(genus: str, other: str) -> bool:
    """Return whether one epithet in both genera is probably one species, as in Spilosoma and Spilarctia lutea.

    No source links such combinations, so the genera must be in one family and have names with the same start.
    """
    if genus[:_GENUS_PREFIX_LENGTH] != other[:_GENUS_PREFIX_LENGTH]:
        return False
    taxon, other_taxon = get_taxonomy().find_taxon(genus), get_taxonomy().find_taxon(other)
    return taxon is not None and other_taxon is not None and taxon.family == other_taxon.family


def _describe_line(line_number: int, line: str) -> str:
    name = max(_split_cells(line), key=lambda cell: len(split_name(cell)))
    return f"line {line_number}, {name!r}" + "".join(f" ({match}?)" for match in get_taxonomy().suggest_names(name, 1))
