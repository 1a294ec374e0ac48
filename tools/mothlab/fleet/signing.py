"""The Ed25519 key that signs requests to traps."""

import os
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mothtrap.errors import InputError, MothtrapError
from mothtrap.station.remote.protocol import Request, SignedRequest, get_signed_bytes


def create_key(path: Path) -> Ed25519PrivateKey:
    """Write a new private key to `path`, which must not exist. A failed write leaves no file."""
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise InputError(f"{path} exists already, and traps may depend on it. Choose another name.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(pem)
            file.flush()
            os.fsync(descriptor)
    except OSError as error:
        path.unlink()
        raise MothtrapError(f"Cannot write {path}: {error.strerror}. No key was created.") from error
    return key


def read_key(path: Path) -> Ed25519PrivateKey:
    """Read a private key in PEM format. Raise `InputError` if `path` holds anything else."""
    try:
        with path.open("rb") as file:
            key = serialization.load_pem_private_key(file.read(10_000), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} is not an unencrypted Ed25519 key. `mothlab deploy --new-key FILE` makes one.")
    return key


def format_public_key(key: Ed25519PrivateKey) -> str:
    """Return the public key in hexadecimal, as `updates.public_keys` lists it."""
    return key.public_key().public_bytes_raw().hex()


def sign_request(request: Request, key: Ed25519PrivateKey) -> SignedRequest:
    """Encode and sign `request`."""
    text = msgspec.json.encode(request).decode()
    return SignedRequest(text, key.sign(get_signed_bytes(text)))
