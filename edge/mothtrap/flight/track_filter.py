"""Classifies a track from its features, with the model that `mothlab fit-tracker` fits."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from mothtrap.inference.tracker_model import Perceptron

MIN_SAMPLES = 8

_MIN_CLUTTER_PROBABILITY = 0.95
_MIN_INSECT_PROBABILITY = 0.02
_WEATHER_WEIGHT = 10  # in wind or rain, leaves and drops outnumber insects far more than in the training scenes


class TrackClass(IntEnum):
    """The outputs of the track filter."""

    INSECT = 0
    VERTEBRATE = 1
    VEGETATION = 2
    RAIN = 3
    FLICKER = 4
    OTHER = 5


def classify_track(model: Perceptron, features: ArrayLike) -> TrackClass:
    """Return the class on which the tracker acts.

    One camera cannot tell a far bird or bat from a near butterfly, so a flapping animal is an `INSECT` unless that is
    very improbable. `VEGETATION` and `FLICKER` hide part of the image, so they need a high probability.
    """
    logits = model.compute_logits(features)
    odds = np.exp(logits - logits.max())
    insect, vertebrate, vegetation, rain, flicker, other = (odds / odds.sum()).tolist()
    if insect + vertebrate > _WEATHER_WEIGHT * (vegetation + rain) + flicker + other:
        return TrackClass.INSECT if insect > _MIN_INSECT_PROBABILITY else TrackClass.VERTEBRATE
    if vegetation + flicker > _MIN_CLUTTER_PROBABILITY:
        return TrackClass.VEGETATION if vegetation > flicker else TrackClass.FLICKER
    return TrackClass.RAIN if rain > other else TrackClass.OTHER
