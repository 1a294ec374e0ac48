"""The [model] table: the bundles that classify moths and flights."""

from pathlib import Path

from msgspec import Struct


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Model bundle paths and classification options."""

    bundle: Path | None = None
    """The directory of a moth bundle. By default, the shipped bundle."""
    order_bundle: Path | None = None
    """The directory of an order bundle. By default, the shipped bundle."""
    detector_bundle: Path | None = None
    """The directory of a detector bundle. By default, the shipped bundle."""
    species_list: Path | None = None
    """A file of the species at this site, one a line. Other moth species are never reported."""
    flight_bundle: Path | None = None
    """The directory of a flight bundle. By default, the shipped bundle."""
    trust_simulated_model: bool = False
    """Report the prediction of a flight model that has seen no real insect as `group`, not only as `best_group`."""
    check_wingbeat: bool = True
    """A flight model trained on simulation reports a group only if the wingbeat is in its published range."""
