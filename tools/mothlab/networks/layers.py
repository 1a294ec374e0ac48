"""Custom Keras layers. Import this module before loading a network that uses them."""

from typing import Any

from mothlab.networks.tensorflow_setup import keras, tf


@keras.saving.register_keras_serializable("mothlab")
class Gather(keras.layers.Layer):  # type: ignore[misc]
    """Each example's features at that example's indices: one TFLite operation, unlike `take_along_axis`."""

    def call(self, features: Any, members: Any) -> Any:
        """Gather `features` at `members` along axis 1."""
        return tf.gather(features, members, batch_dims=1)
