"""TensorFlow and Keras, imported with the settings that must precede them."""

import os

from mothtrap.inference.native_logging import suppress_native_logs

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # off by default on some processors, and a quarter faster
os.environ["KERAS_BACKEND"] = "tensorflow"

with suppress_native_logs():
    import keras
    import tensorflow as tf

__all__ = ["keras", "tf"]
