"""Counts against the weather: the paper's linear model, and a negative binomial with effort as its offset."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.stats import nbinom
from statsmodels.genmod.families import NegativeBinomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS

from mothlab.report.weather import UNITS

MIN_NIGHT_COUNT = 10
MAX_TRAP_LEVELS = 100
_DISPERSION_ROUNDS = 3

Array = NDArray[Any]


class Observations(NamedTuple):
    """An entry, or a row, for each trap-night."""

    counts: Array
    weather: Array
    effort_h: Array
    """NaN where it is unknown."""
    traps: Array
    nights: Array

    def select(self, mask: Array) -> "Observations":
        """Return the trap-nights for which `mask` is true."""
        return Observations(*(column[mask] for column in self))


class Effect(NamedTuple):
    """A coefficient on the log count, with its 95% interval and p-value."""

    estimate: float
    low: float
    high: float
    p: float

    @property
    def percentages(self) -> tuple[float, float, float]:
        """The estimate and its interval as percentage changes of the count."""
        estimate, low, high = 100 * np.expm1(np.clip(self[:3], None, 50))
        return estimate, low, high


class Fit(NamedTuple):
    """A fitted model."""

    effects: dict[str, Effect]
    trap_night_count: int
    quality: float
    """R squared for the linear model; the dispersion for the negative binomial."""


def fit_linear(observations: Observations) -> Fit | str:
    """Fit log(count + 1) by least squares. Return the fit, or the reason why there is none."""
    design = _build_design_matrix(observations)
    if isinstance(design, str):
        return design
    result = OLS(np.log1p(observations.counts), design).fit(**_get_covariance_options(observations))
    return Fit(_extract_effects(result), len(design), float(result.rsquared))


def fit_negative_binomial(observations: Observations) -> Fit | str:
    """Fit a negative binomial with log effort as offset. Return the fit, or the reason why there is none."""
    known = observations.select(~np.isnan(observations.effort_h))
    if not len(known.counts):
        return "The effort is unknown: give --trapping-hours."
    # A trap that never saw the taxon would have a level of minus infinity, and says nothing of the weather.
    known = known.select(np.isin(known.traps, known.traps[known.counts > 0]))
    design = _build_design_matrix(known)
    if isinstance(design, str):
        return design
    dispersion = 0.1
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # the result is checked instead
        for iteration in range(_DISPERSION_ROUNDS + 1):
            model = GLM(known.counts, design, NegativeBinomial(alpha=dispersion), offset=np.log(known.effort_h))
            try:
                result = model.fit(**_get_covariance_options(known))
            except ValueError:
                return "The fit did not converge."
            if iteration < _DISPERSION_ROUNDS:
                dispersion = _estimate_dispersion(known.counts, result.mu)
        effects = _extract_effects(result)
    if not (result.converged and np.isfinite(list(effects.values())).all()):
        return "The fit did not converge."
    return Fit(effects, len(design), dispersion)


def _build_design_matrix(observations: Observations) -> Array | str:
    """Return the centred weather columns and an intercept per trap, or the reason why they cannot be fitted."""
    if len(np.unique(observations.nights)) < MIN_NIGHT_COUNT:
        return f"It needs {MIN_NIGHT_COUNT} nights with weather."
    if np.count_nonzero(observations.counts) < MIN_NIGHT_COUNT / 2 or not np.ptp(observations.counts):
        return "The counts vary too little."
    traps = np.unique(observations.traps)
    has_levels = len(traps) <= MAX_TRAP_LEVELS
    levels = observations.traps[:, None] == traps if has_levels else np.ones((len(observations.traps), 1))
    design = np.hstack([observations.weather - observations.weather.mean(axis=0), levels])
    if np.linalg.matrix_rank(design, tol=1e-6) < design.shape[1] or len(design) < design.shape[1] + 3:
        return "Temperature, humidity and wind do not each vary apart from the others."
    return design


def _get_covariance_options(observations: Observations) -> dict[str, Any]:
    """Cluster the standard errors by night, since traps in one night are correlated."""
    nights, groups = np.unique(observations.nights, return_inverse=True)
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True} if len(nights) < len(groups) else {}


def _estimate_dispersion(counts: Array, means: Array) -> float:
    def compute_loss(log_dispersion: float) -> float:
        size = np.exp(-log_dispersion)
        return float(-nbinom.logpmf(counts, size, size / (size + means)).sum())

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-9, 5), method="bounded").x))


def _extract_effects(result: Any) -> dict[str, Effect]:
    rows = np.column_stack([result.params, result.conf_int(), result.pvalues])
    return {name: Effect(*row.tolist()) for name, row in zip(UNITS, rows, strict=False)}
