"""Place a stored name in the taxonomy."""

import re
from functools import lru_cache
from typing import NamedTuple

from mothtrap.inference.taxonomy import get_taxonomy
from mothtrap.records.visit import UNKNOWN

# The finest taxon that contains everything that a flight group's common name may mean, with its rank and order.
_FLIGHT_GROUP_TAXA = {
    "honeybee": ("Apis mellifera", "species", "Hymenoptera"),
    "bumblebee": ("Bombus", "genus", "Hymenoptera"),
    "wasp": ("Hymenoptera", "order", "Hymenoptera"),
    "hoverfly": ("Syrphidae", "family", "Diptera"),
    "butterfly": ("Lepidoptera", "order", "Lepidoptera"),
    "moth": ("Lepidoptera", "order", "Lepidoptera"),
    "dragonfly": ("Odonata", "order", "Odonata"),
}


class Lineage(NamedTuple):
    """A scientific name and its higher taxa. What is not known is None."""

    name: str | None = None
    rank: str | None = None
    taxon_class: str | None = None
    order: str | None = None
    family: str | None = None
    genus: str | None = None
    gbif_key: int | None = None

    @property
    def names(self) -> tuple[str | None, ...]:
        """The name and those of its higher taxa."""
        return self.name, self.genus, self.family, self.order, self.taxon_class


INSECTA = Lineage("Insecta", "class", "Insecta", gbif_key=216)


@lru_cache(maxsize=100_000)
def find_lineage(name: str) -> Lineage:
    """Return the lineage of a taxon's name, synonym or English name, or of a flight group.

    For a name that is not in the taxonomy, `name` is None, and the higher taxa are those of its genus if that is known.
    """
    if name == UNKNOWN:
        return INSECTA
    name, rank, order = _FLIGHT_GROUP_TAXA.get(re.sub(r"[\W_]", "", name.lower()), (name, None, None))
    if taxon := get_taxonomy().find_taxon(name):
        return Lineage(
            taxon.name, taxon.rank, taxon.taxon_class, taxon.order, taxon.family, taxon.genus, taxon.gbif_key
        )
    if rank:
        return Lineage(name, rank, "Insecta", order)
    genus = get_taxonomy().find_taxon(name.partition(" ")[0])
    if genus and genus.rank == "genus":
        return Lineage(None, None, genus.taxon_class, genus.order, genus.family, genus.name)
    return Lineage()
