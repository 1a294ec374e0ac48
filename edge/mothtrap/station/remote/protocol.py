"""The messages of the remote channel: signed requests to a trap, and its results."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from mothtrap.errors import InputError
from mothtrap.records.mqtt_codec import build_topic

PROTOCOL_VERSION = 2
MAX_REQUEST_LIST_BYTES = 100_000
MAX_REQUEST_COUNT = 50
MAX_CROP_COUNT = 200

_SIGNED_PREFIX = b"mothtrap model offer\n"  # domain separation from other uses of the same key

Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class InstallModel(Struct, frozen=True, tag="model"):
    """Replace the bundle of `kind` by the request's files."""

    kind: str
    version: str


class ChangeSettings(Struct, frozen=True, tag="settings"):
    """Override configuration keys, such as "schedule.end". None restores the value in the trap's file."""

    values: dict[str, Any]


class InstallSpeciesList(Struct, frozen=True, tag="species list"):
    """Use the request's one file as `model.species_list`."""


class Reclassify(Struct, frozen=True, tag="reclassify"):
    """Classify the stored crops again, and publish the revisions."""


class SendCrops(Struct, frozen=True, tag="crops"):
    """Publish the crops of these visits."""

    visit_ids: Annotated[tuple[str, ...], Meta(max_length=MAX_CROP_COUNT)]


class SendSample(Struct, frozen=True, tag="sample"):
    """Publish up to `count` crops of `night`, spread over its taxa."""

    night: date
    count: Annotated[int, Meta(ge=1, le=MAX_CROP_COUNT)]


class SendView(Struct, frozen=True, tag="view"):
    """Publish one reduced image of the sheet."""


Change = InstallModel | ChangeSettings | InstallSpeciesList
EvidenceAction = SendCrops | SendSample | SendView
Action = Change | Reclassify | EvidenceAction


class RequestHeader(Struct, frozen=True, kw_only=True):
    """The fields that a request of any protocol version has."""

    schema: int = PROTOCOL_VERSION
    trap: str
    serial: int
    """The sender's time in milliseconds. A trap accepts only increasing serials, which prevents replay."""
    chunks: tuple[Digest, ...] = ()
    """The digest of the index of the request's files, if it has any."""


class Request(RequestHeader, frozen=True, kw_only=True):
    """One action for one trap."""

    action: Action

    @property
    def action_name(self) -> str:
        """The action's type, as in the payload."""
        return str(self.action.__struct_config__.tag)

    def supersedes(self, earlier: "Request") -> bool:
        """Return whether this request replaces the files that `earlier` would install."""
        if isinstance(self.action, InstallModel) and isinstance(earlier.action, InstallModel):
            return self.action.kind == earlier.action.kind
        return isinstance(self.action, InstallSpeciesList) and self.action == earlier.action


class SignedRequest(Struct, frozen=True):
    """A `Request` as JSON text, so that the signed bytes arrive unchanged, and its Ed25519 signature."""

    text: str = msgspec.field(name="offer")
    signature: bytes


class RequestList(SignedRequest, frozen=True):
    """The payload of the request topic: the newest request, and the `earlier` ones that still apply."""

    earlier: Annotated[tuple[SignedRequest, ...], Meta(max_length=MAX_REQUEST_COUNT - 1)] = ()


class RequestResult(Struct, frozen=True):
    """The progress of an accepted request."""

    serial: int
    action: str
    state: Literal["pending", "done", "failed"]
    detail: str = ""


class ResultList(Struct, frozen=True):
    """The payload of the result topic."""

    serial: int = 0
    """The highest serial that the trap has accepted."""
    results: tuple[RequestResult, ...] = ()


def build_request_topic(trap: str) -> str:
    """Return the topic of the retained `RequestList`."""
    return build_topic(trap, "update")


def build_chunk_topic(trap: str, digest: str) -> str:
    """Return the topic of one retained, compressed chunk."""
    return f"{build_request_topic(trap)}/{digest}"


def build_result_topic(trap: str) -> str:
    """Return the topic of the retained `ResultList`."""
    return build_topic(trap, "result")


def build_image_topic(trap: str, visit_id: str | None) -> str:
    """Return the topic of a visit's crop, or of a view of the sheet if `visit_id` is None."""
    return build_topic(trap, "image/view" if visit_id is None else f"image/crop/{quote(visit_id, safe='')}")


def get_signed_bytes(text: str) -> bytes:
    """Return the bytes that the signature of the request `text` covers."""
    return _SIGNED_PREFIX + text.encode()


def parse_request_list(payload: bytes) -> list[SignedRequest]:
    """Return the unverified requests in `payload`, oldest first. Raise `InputError` if it is malformed."""
    if len(payload) > MAX_REQUEST_LIST_BYTES:
        raise InputError(f"its {len(payload):,} bytes exceed the limit of {MAX_REQUEST_LIST_BYTES:,}")
    if not payload:
        return []
    request_list = decode_json(payload, RequestList)
    return [*request_list.earlier, SignedRequest(request_list.text, request_list.signature)]


def verify_request(signed: SignedRequest, trap: str, public_keys: Sequence[str]) -> RequestHeader:
    """Return the header of `signed`. Raise `InputError` unless one of `public_keys` has signed it for `trap`."""
    if not any(_is_signed_by(public_key, signed) for public_key in public_keys):
        raise InputError("it is not signed by a key in updates.public_keys")
    header = decode_json(signed.text, RequestHeader)
    if header.trap != trap:
        raise InputError("it was signed for another trap")
    return header


def decode_json[ValueT](content: bytes | str, value_type: type[ValueT]) -> ValueT:
    """Decode untrusted JSON. Raise `InputError` if it is not a `value_type`."""
    try:
        return msgspec.json.decode(content, type=value_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is malformed ({str(error)[:100]})") from None


def _is_signed_by(public_key: str, signed: SignedRequest) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    with suppress(InvalidSignature):
        key.verify(signed.signature, get_signed_bytes(signed.text))
        return True
    return False
