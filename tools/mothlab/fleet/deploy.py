"""The sender's end of the remote channel, and model packages for a trap's card."""

import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mothlab.fleet.signing import format_public_key, sign_request
from mothtrap.errors import InputError
from mothtrap.inference.bundle import BUNDLE_FILES, Kind, get_shipped_bundle_path, read_bundle
from mothtrap.io.atomic_write import write_atomically
from mothtrap.records.mqtt_codec import build_topic
from mothtrap.records.status import Deployment
from mothtrap.station.remote import protocol
from mothtrap.station.remote.chunks import MAX_TRANSFER_BYTES, FileIndex, decompress_chunk, split_files
from mothtrap.station.remote.model_updates import PACKAGE_NAME, validate_bundle
from mothtrap.station.remote.protocol import Request, RequestResult, ResultList, SignedRequest, decode_json
from mothtrap.store.schema import DATABASE_NAME
from mothtrap.uplink.connection import Connected, MqttConnection, Received
from mothtrap.uplink.retained import fetch_trap_topics

_TIMEOUT_S = 60


class PreparedRequest(NamedTuple):
    """A request without a trap and a serial. `chunks` holds its files by digest, and their index."""

    action: protocol.Action
    index_digests: tuple[str, ...] = ()
    chunks: Mapping[str, bytes] = {}


class RetainedState(NamedTuple):
    """What the broker retains for one trap."""

    trap: str
    list_payload: bytes
    requests: dict[SignedRequest, Request]
    results: ResultList
    model: str | None
    is_known: bool
    """Whether the trap has ever published a status."""

    def list_results(self) -> list[RequestResult]:
        """Return the trap's results, and a pending one for each request that it has not received."""
        unreceived = [request for request in self.requests.values() if request.serial > self.results.serial]
        waiting = [RequestResult(each.serial, each.action_name, "pending", "not received yet") for each in unreceived]
        return [*self.results.results, *waiting]


def prepare_model_request(bundle: Path) -> PreparedRequest:
    """Return the request that installs `bundle`. Raise `InputError` if a trap would reject it."""
    kind, version = validate_bundle(bundle, None)
    return _prepare_file_request(protocol.InstallModel(kind, version), {name: bundle / name for name in BUNDLE_FILES})


def prepare_species_list_request(path: Path) -> PreparedRequest:
    """Return the request that installs the species list at `path`. Raise `InputError` if it is unreadable."""
    from mothtrap.inference.species_list import read_species_list

    read_species_list(path)
    return _prepare_file_request(protocol.InstallSpeciesList(), {"species": path})


def write_package(bundle: Path, directory: Path) -> tuple[str, Path]:
    """Zip `bundle` into a trap's data directory or boot partition. Return its version and the package's path."""
    if not any((directory / name).exists() for name in (DATABASE_NAME, "config.txt")):
        raise InputError(
            f"No trap would look in {directory}. Give its data directory (with {DATABASE_NAME}) "
            "or its card's boot partition (with config.txt)."
        )
    _, version = validate_bundle(bundle, None)
    _check_size([bundle / name for name in BUNDLE_FILES])
    with (
        write_atomically(directory / PACKAGE_NAME) as temp_path,
        zipfile.ZipFile(temp_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        archive.comment = str(time.time_ns() // 10**6).encode()
        for name in BUNDLE_FILES:
            archive.write(bundle / name, name)
    return version, directory / PACKAGE_NAME


def fetch_retained_states(connection: MqttConnection, traps: Sequence[str]) -> list[RetainedState]:
    """Read the retained requests, results and model version of each trap. Malformed payloads count as absent."""
    payloads = fetch_trap_topics(connection, traps, ["update", "result", "deployment", "available"], _TIMEOUT_S)
    trap_states = []
    for trap in traps:
        requests, results, model = {}, ResultList(), None
        list_payload = payloads.get(protocol.build_request_topic(trap), b"")
        with suppress(InputError):
            for signed in protocol.parse_request_list(list_payload):
                with suppress(InputError):
                    requests[signed] = decode_json(signed.text, Request)
        with suppress(InputError):
            results = decode_json(payloads.get(protocol.build_result_topic(trap), b""), ResultList)
        with suppress(InputError):
            model = decode_json(payloads.get(build_topic(trap, "deployment"), b""), Deployment).model
        trap_states.append(
            RetainedState(trap, list_payload, requests, results, model, build_topic(trap, "available") in payloads)
        )
    return trap_states


def send_requests(
    connection: MqttConnection,
    trap_state: RetainedState,
    prepared_requests: Sequence[PreparedRequest],
    key: Ed25519PrivateKey,
) -> tuple[list[Request], int]:
    """Sign `prepared_requests` and add them to the trap's retained request list.

    Returns:
        The new requests, and the number of chunk bytes that were uploaded.
    """
    trap, own_serials = trap_state.trap, [0]
    for signed in trap_state.requests:
        with suppress(InputError):  # a forged serial must not be able to raise ours
            own_serials.append(protocol.verify_request(signed, trap, [format_public_key(key)]).serial)
    first_serial = max(time.time_ns() // 10**6, max(own_serials) + 1)
    new_requests = [
        Request(trap=trap, serial=first_serial + index, chunks=prepared.index_digests, action=prepared.action)
        for index, prepared in enumerate(prepared_requests)
    ]
    # A finished request with files stays listed, since its chunks stay on the broker for the next deployment.
    kept = {
        signed: request
        for signed, request in trap_state.requests.items()
        if (request.serial > trap_state.results.serial or request.chunks)
        and not any(new_request.supersedes(request) for new_request in new_requests)
    }
    list_payload = _encode_request_list(trap, [*kept, *(sign_request(request, key) for request in new_requests)])
    retained = _fetch_chunk_digests(connection, trap, trap_state.requests.values())
    chunks = {digest: chunk for prepared in prepared_requests for digest, chunk in prepared.chunks.items()}
    available = set()
    if not any(result.state == "failed" and result.serial in retained for result in trap_state.results.results):
        available = set().union(*retained.values(), _get_shipped_digests(trap_state.model))
    uploads = {
        protocol.build_chunk_topic(trap, digest): zlib.compress(chunk)
        for digest, chunk in chunks.items()
        if digest not in available
    }
    connection.publish_retained(uploads, _TIMEOUT_S)
    topic = protocol.build_request_topic(trap)
    # Another sender may have added a request meanwhile.
    if connection.fetch_retained([topic], _TIMEOUT_S).get(topic, b"") != trap_state.list_payload:
        return send_requests(connection, fetch_retained_states(connection, [trap])[0], prepared_requests, key)
    connection.publish_retained({topic: list_payload}, _TIMEOUT_S)
    in_use = set(chunks).union(*(retained.get(request.serial, ()) for request in kept.values()))
    obsolete = set().union(*retained.values()) - in_use
    connection.publish_retained({protocol.build_chunk_topic(trap, digest): b"" for digest in obsolete}, _TIMEOUT_S)
    return new_requests, sum(map(len, uploads.values()))


def wait_for_results(
    connection: MqttConnection, requests: Iterable[Request], timeout_s: float
) -> Iterator[tuple[Request, RequestResult]]:
    """Yield each request with its result when that is final, and the rest as pending after `timeout_s`."""
    pending, deadline_s = list(requests), time.monotonic() + timeout_s
    topics = {protocol.build_result_topic(request.trap) for request in pending}
    connection.subscribe(topics)
    while pending and (remaining_s := deadline_s - time.monotonic()) > 0:
        for event in connection.poll_events(min(remaining_s, _TIMEOUT_S)):
            if isinstance(event, Connected):
                connection.subscribe(topics)
            elif isinstance(event, Received):
                for request in list(pending):
                    if (result := _find_result(request, event)) and result.state != "pending":
                        pending.remove(request)
                        yield request, result
    for request in pending:
        yield request, RequestResult(request.serial, request.action_name, "pending", "no outcome yet")


def _find_result(request: Request, message: Received) -> RequestResult | None:
    with suppress(InputError):
        results = decode_json(message.payload, ResultList)
        if message.topic == protocol.build_result_topic(request.trap) and results.serial >= request.serial:
            detail = "ignored, since the trap has accepted a later request: check this computer's clock"
            ignored = RequestResult(request.serial, request.action_name, "failed", detail)
            return next((result for result in results.results if result.serial == request.serial), ignored)
    return None


def _prepare_file_request(action: protocol.Action, paths: Mapping[str, Path]) -> PreparedRequest:
    _check_size(list(paths.values()))
    index_digest, chunks = split_files({name: path.read_bytes() for name, path in paths.items()})
    return PreparedRequest(action, (index_digest,), chunks)


def _check_size(paths: list[Path]) -> None:
    if sum(path.stat().st_size for path in paths) > MAX_TRANSFER_BYTES:
        raise InputError(
            f"The files in {paths[0].parent} exceed the {MAX_TRANSFER_BYTES // 10**6} MB that a trap accepts."
        )


def _encode_request_list(trap: str, requests: list[SignedRequest]) -> bytes:
    *earlier, newest = requests
    payload = msgspec.json.encode(protocol.RequestList(newest.text, newest.signature, tuple(earlier)))
    if len(requests) > protocol.MAX_REQUEST_COUNT or len(payload) > protocol.MAX_REQUEST_LIST_BYTES:
        raise InputError(
            f"The requests for {trap} would exceed {protocol.MAX_REQUEST_COUNT} or {protocol.MAX_REQUEST_LIST_BYTES:,} "
            f"bytes. Wait until it has received them, or clear {protocol.build_request_topic(trap)}."
        )
    return payload


def _fetch_chunk_digests(connection: MqttConnection, trap: str, requests: Iterable[Request]) -> dict[int, set[str]]:
    """Return the digests of the chunks of each request that has files, by serial."""
    index_digests = {request.serial: request.chunks[0] for request in requests if request.chunks}
    payloads = fetch_trap_topics(
        connection, [trap], {f"update/{digest}" for digest in index_digests.values()}, _TIMEOUT_S
    )
    digests = {}
    for serial, digest in index_digests.items():
        with suppress(InputError):
            index = decompress_chunk(payloads.get(protocol.build_chunk_topic(trap, digest), b""), digest)
            digests[serial] = decode_json(index, FileIndex).digests | {digest}
    return digests


@cache
def _get_shipped_digests(model_version: str | None) -> frozenset[str]:
    """Return the chunks of the shipped bundle that has `model_version`, which a trap that reports it already has."""
    for path in map(get_shipped_bundle_path, get_args(Kind)):
        if model_version and path.is_dir() and read_bundle(path).version in model_version:
            index_digest, chunks = split_files({name: (path / name).read_bytes() for name in BUNDLE_FILES})
            return frozenset(chunks) - {index_digest}
    return frozenset()
