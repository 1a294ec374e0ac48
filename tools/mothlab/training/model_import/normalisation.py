"""The ways in which classifiers expect RGB values from 0 to 255 to be scaled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mothtrap.frames import Image


class Normalisation(NamedTuple):
    """The mean and standard deviation of each channel, on a scale of 0 to 255."""

    mean: tuple[float, float, float]
    standard_deviation: tuple[float, float, float]

    @property
    def gain(self) -> NDArray[np.float32]:
        """The factor for each channel."""
        return np.reciprocal(np.array(self.standard_deviation, np.float32))

    @property
    def offset(self) -> NDArray[np.float32]:
        """The value added to each channel after `gain`."""
        return -np.array(self.mean, np.float32) * self.gain

    def apply(self, image: Image) -> NDArray[np.float32]:
        """Return `image` normalised, as a batch of one."""
        return (image.astype(np.float32) * self.gain + self.offset)[np.newaxis]


NORMALISATIONS = {
    "imagenet": Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "unit": Normalisation((0, 0, 0), (255, 255, 255)),
    "symmetric": Normalisation((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "none": Normalisation((0, 0, 0), (1, 1, 1)),
}
