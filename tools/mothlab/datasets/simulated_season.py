"""A simulated fleet's season, at the level of records, with known effects of the weather."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from mothtrap.records.mqtt_codec import make_night_id
from mothtrap.records.night import Night, TaxonCount
from mothtrap.records.visit import UNKNOWN, Rank, Visit

ZONE = ZoneInfo("Europe/Copenhagen")
# The change in the log of the expected count for one degree, one per cent and one metre a second.
WEATHER_EFFECTS = {"temperature": 0.12, "humidity": 0.02, "wind": -0.25}
_MEAN_WEATHER = np.array([14.0, 80.0, 3.0])
_WEATHER_STD = np.array([3.0, 7.0, 1.0])
_DISPERSION = 0.1
_TAXA = """Noctua pronuba, Xestia c-nigrum, unknown, Autographa gamma, Hoplodrina, Agrotis exclamationis,
    Mythimna pallens, Noctuidae, Ochropleura plecta, Amphipyra, Noctua fimbriata, Geometridae, Agrotis puta,
    Phlogophora meticulosa, Spilosoma lubricipeda, Campaea margaritaria, Deilephila elpenor, Diachrysia chrysitis,
    Biston betularia, Arctia caja"""


@dataclass(frozen=True)
class SimulatedSeason:
    """Negative-binomial counts for `traps`, driven by random weather through `WEATHER_EFFECTS`."""

    traps: tuple[str, ...]
    first_night: date
    night_count: int
    mean_visit_count: float
    """Per trap, in eight hours of mean weather."""
    taxon_count: int = 20
    seed: int = 0

    @cached_property
    def weather(self) -> NDArray[np.float64]:
        """A row for each night: temperature, humidity and wind while the lamp is on."""
        draws = np.random.default_rng(self.seed).normal(size=(self.night_count, 3)).clip(-2.5, 2.5)
        return np.asarray(_MEAN_WEATHER + _WEATHER_STD * draws)

    def generate_records(self) -> Iterator[Visit | Night]:
        """Yield each trap-night's visits, then its night record."""
        rng = np.random.default_rng([self.seed, 1])
        names = [name.strip() for name in _TAXA.split(",")]
        names = (names + [f"Simulata species{index}" for index in range(self.taxon_count)])[: self.taxon_count]
        peaks = rng.uniform(0, self.night_count, len(names))
        for index, conditions in enumerate(self.weather):
            night = self.first_night + timedelta(days=index)
            weights = (0.1 + np.exp(-(((index - peaks) * 4 / self.night_count) ** 2))) / np.arange(2, len(names) + 2)
            per_hour = (
                self.mean_visit_count / 8 * math.exp((conditions - _MEAN_WEATHER) @ list(WEATHER_EFFECTS.values()))
            )
            for trap in self.traps:
                hours = 8 if rng.random() < 0.8 else int(rng.integers(4, 8))
                count = rng.poisson(per_hour * hours * rng.gamma(1 / _DISPERSION, _DISPERSION))
                taxa = [names[choice] for choice in rng.choice(len(names), count, p=weights / weights.sum())]
                yield from generate_night_records(trap, night, hours, taxa, rng)


def generate_night_records(
    trap: str, night: date, hours: int, taxa: list[str], rng: np.random.Generator
) -> Iterator[Visit | Night]:
    """Yield a visit for each item of `taxa`, then the night record."""
    lamp_on = datetime.combine(night, time(21), ZONE)
    arrivals_s = np.sort(rng.beta(2, 3, len(taxa)) * (hours * 3600 - 600)).astype(int).tolist()
    for index, (taxon, arrival_s, quantile) in enumerate(
        zip(taxa, arrivals_s, rng.random(len(taxa)).tolist(), strict=True)
    ):
        start = lamp_on + timedelta(seconds=arrival_s)
        yield Visit(
            id=f"{night:%Y%m%d}-{index:05}",
            revision=1,
            trap=trap,
            state="closed",
            night=night,
            start=start,
            end=start + timedelta(seconds=8 + int(590 * quantile)),
            frames=4 + int(295 * quantile),
            taxon=taxon,
            rank=_infer_rank(taxon),
            confidence=None if taxon == UNKNOWN else round(0.7 + 0.3 * quantile, 3),
            best_species=taxon if " " in taxon else "Noctua pronuba",
            length_mm=round(14 + 14 * quantile, 1),
            model="simulated",
        )
    yield Night(
        id=make_night_id(trap, night),
        revision=1,
        trap=trap,
        night=night,
        start=lamp_on,
        end=lamp_on + timedelta(hours=hours),
        counts=tuple(TaxonCount(taxon, _infer_rank(taxon), count) for taxon, count in Counter(taxa).most_common()),
        frames=hours * 1800,
        lamp_min=hours * 60.0,
        camera_min=hours * 60.0,
        latitude=56.17,
        longitude=10.2,
    )


def _infer_rank(taxon: str) -> Rank:
    return "unknown" if taxon == UNKNOWN else "species" if " " in taxon else "family" if "idae" in taxon else "genus"
