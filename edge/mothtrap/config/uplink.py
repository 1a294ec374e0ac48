"""The [broker] and [storage] sections."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct

from mothtrap.errors import InputError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class BrokerAddress(NamedTuple):
    """A broker's host and port, without credentials."""

    host: str
    port: int
    tls: bool

    @property
    def is_loopback(self) -> bool:
        """Whether the host is this machine."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


class BrokerSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The MQTT broker, its credentials and the delivery timing."""

    url: str | None = None
    """mqtt://HOST[:PORT], or mqtts:// for verified TLS. Without it nothing is sent, and records wait."""
    username: str | None = None
    """With the supplied access rules, the trap's id."""
    password: str | None = None
    """Also taken from the URL, or from $MOTHTRAP_BROKER_PASSWORD."""
    ca_file: Path | None = None
    """The certificate of a private authority, instead of the system's."""
    cert_file: Path | None = None
    """A client certificate, if the broker asks for one."""
    key_file: Path | None = None
    """That certificate's private key."""
    keepalive_s: Annotated[int, Meta(ge=1, le=65535)] = 60
    """An unresponsive connection is closed after twice this time."""
    resend_after_s: Annotated[float, Meta(ge=0)] = 600.0
    """Messages that no receipt covers this long after the broker's acknowledgement are sent again."""
    home_assistant: bool = False
    """Publish Home Assistant discovery messages."""
    metered: bool = True
    """Ration `counts` and the revisions of open visits, to about 100 kB for a night of 100 visits."""
    allow_plaintext_password: bool = False
    """Permit a password over mqtt:// to another host."""

    def __post_init__(self) -> None:
        if self.url is not None and not self.address.tls and (self.ca_file or self.cert_file):
            raise InputError("A certificate is given, but the broker's URL is not encrypted. Begin it with mqtts://.")

    def __repr__(self) -> str:
        return f"BrokerSettings({self.address if self.url else None})"  # never the password

    def __rich_repr__(self) -> list[str]:  # type: ignore[override]
        return [repr(self)]

    @property
    def address(self) -> BrokerAddress:
        """The parsed `url`. Raises `InputError` if that is missing or malformed."""
        try:
            parts = urlsplit((self.url or "").strip())
            default_port = _DEFAULT_PORTS[parts.scheme]
            if parts.hostname and parts.hostname.encode("idna") and parts.path in ("", "/") and parts.port != 0:
                return BrokerAddress(parts.hostname, parts.port or default_port, parts.scheme == "mqtts")
        except (KeyError, ValueError):
            pass
        # The URL may hold a password, so it is not repeated.
        raise InputError("The broker's URL must look like mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS.")

    def get_credentials(self) -> tuple[str | None, str | None]:
        """Return the user name and password. Those in `url` take precedence."""
        parts = urlsplit((self.url or "").strip())
        return unquote(parts.username or "") or self.username, unquote(parts.password or "") or self.password


class StorageSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The data directory and its disk quotas."""

    folder: Path | None = None
    """The directory of a live trap's trap.db and crops/."""
    crops_mb: Annotated[float, Meta(ge=0)] | None = None
    """The crop quota, above which the oldest crops are deleted. None is 2000 on a trap, and otherwise no quota."""
    reserve_mb: Annotated[float, Meta(ge=0)] = 200.0
    """Disk space that crops leave free for records."""
