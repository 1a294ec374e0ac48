"""Home Assistant's MQTT discovery: one device for each trap."""

import re
from typing import Any

import msgspec

from mothtrap.records.mqtt_codec import build_topic

STATUS_TOPIC = "homeassistant/status"

# key: (name, topic kind, value template, further options)
_SENSORS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "visits": (
        "Visits tonight",
        "counts",
        "value_json.counts | sum(attribute='count')",
        {"state_class": "measurement"},
    ),
    "flights": ("Flights tonight", "counts", "value_json.flights", {"state_class": "measurement"}),
    "last_taxon": ("Last species", "counts", "value_json.last_taxon", {"icon": "mdi:butterfly"}),
    "battery": (
        "Battery",
        "health",
        "value_json.battery_percent",
        {"device_class": "battery", "unit_of_measurement": "%", "state_class": "measurement"},
    ),
    "state": (
        "State",
        "available",
        "value_json.state",
        {"device_class": "enum", "options": ["online", "asleep", "lost"]},
    ),
}


def build_discovery_message(trap: str) -> tuple[str, bytes]:
    """Return the discovery topic and payload. Sensors are unavailable only while the trap is lost, not asleep."""
    # Home Assistant allows only these characters in the topic.
    object_id = re.sub(r"[^A-Za-z0-9_-]", lambda match: f"_{ord(match[0]):x}_", trap)
    device = f"mothtrap_{object_id}"
    availability = {
        "availability_topic": build_topic(trap, "available"),
        "availability_template": "{{ 'offline' if value_json.state == 'lost' else 'online' }}",
    }
    components = {
        key: {
            "platform": "sensor",
            "unique_id": f"{device}_{key}",
            "name": name,
            "state_topic": build_topic(trap, kind),
            "value_template": f"{{{{ {template} }}}}",
            **options,
            **(availability if kind != "available" else {}),
        }
        for key, (name, kind, template, options) in _SENSORS.items()
    }
    config = {
        "device": {"identifiers": [device], "name": f"Moth trap {trap}", "model": "mothtrap"},
        "origin": {"name": "mothtrap"},
        "components": components,
    }
    return f"homeassistant/device/mothtrap/{object_id}/config", msgspec.json.encode(config)
