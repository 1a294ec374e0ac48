"""Publishing over MQTT."""

from mothtrap.uplink.publisher import Delivery, send_waiting
from mothtrap.uplink.session import Uplink

__all__ = ["Delivery", "Uplink", "send_waiting"]
