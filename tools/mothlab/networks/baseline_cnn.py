"""The CNN of Bjerge et al. 2021."""

from mothlab.datasets.cutmix import apply_cutmix
from mothlab.networks.recipe import Recipe
from mothlab.networks.tensorflow_setup import keras


def build_baseline_recipe(
    size_px: int,
    first_kernel: int = 5,
    last_kernel: int = 3,
    first_depth: int = 32,
    last_depth: int = 64,
    dense_size: int = 512,
    optimiser: str = "adam",
) -> Recipe:
    """Build the CNN. The defaults are the hyperparameters that the paper selected."""
    image = keras.Input((size_px, size_px, 3), name="image")
    features = keras.layers.Rescaling(1 / 255)(image)
    for depth, kernel in [(first_depth, first_kernel), (64, 3), (64, 3), (last_depth, last_kernel)]:
        features = keras.layers.Conv2D(depth, kernel, padding="same", activation="relu")(features)
        features = keras.layers.MaxPooling2D()(features)
    features = keras.layers.Dense(dense_size, activation="relu")(keras.layers.Flatten()(features))
    learning_rate = 1e-3 if optimiser == "adam" else 1e-2  # Keras's defaults, as in the paper's code
    return Recipe(
        keras.Model({"image": image}, features), optimiser, learning_rate, cosine_classifier=False, mix=apply_cutmix
    )
