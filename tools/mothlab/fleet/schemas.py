"""The payloads' JSON Schemas, made from the record types: `python -m mothlab.fleet.schemas docs/schemas`."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec

from mothtrap.records.message_parser import Envelope
from mothtrap.records.mqtt_codec import RECORD_TYPES, STATUS_TYPES, Receipt
from mothtrap.station.remote.protocol import Request, RequestList, ResultList


def build_payload_schemas() -> dict[str, dict[str, Any]]:
    """Return the JSON Schema of each payload, by the last level of its topic, and that of a `request`."""
    envelope = _build_schema(Envelope)
    schemas = {kind: _build_schema(struct_type) for kind, struct_type in (RECORD_TYPES | STATUS_TYPES).items()}
    for schema in schemas.values():
        schema["properties"] = envelope["properties"] | schema["properties"]
        schema["required"] = envelope["required"] + schema["required"]
    return schemas | {
        name: _build_schema(struct_type)
        for name, struct_type in (
            ("stored", Receipt),
            ("update", RequestList),
            ("request", Request),
            ("result", ResultList),
        )
    }


def _build_schema(struct_type: type) -> dict[str, Any]:
    definitions = msgspec.json.schema(struct_type)["$defs"]
    root = definitions.pop(struct_type.__name__)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


if __name__ == "__main__":
    for kind, schema in build_payload_schemas().items():
        (Path(sys.argv[1]) / f"{kind}.json").write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
