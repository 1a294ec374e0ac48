"""Species richness and accumulation."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from mothtrap.records.visit import Rank


def list_species(names: Iterable[str], ranks: dict[str, Rank]) -> set[str]:
    """Return those of `names` that are species. A higher taxon may be one of them again, so it is not counted."""
    return {name for name in names if ranks.get(name) == "species"}


def compute_accumulation(species_by_sample: Sequence[set[str]]) -> NDArray[np.float64]:
    """Return the expected number of species in 1, 2, ... random samples, by sample-based rarefaction."""
    sample_count = len(species_by_sample)
    incidences = Counter(species for sample in species_by_sample for species in sample)
    remaining = np.arange(sample_count, 0, -1)
    expected = np.zeros(sample_count)
    for incidence, species_count in Counter(incidences.values()).items():
        miss_probability = np.cumprod((remaining - incidence).clip(0) / remaining)
        expected += species_count * (1 - miss_probability)
    return expected
