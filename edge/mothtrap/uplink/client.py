"""Create a paho MQTT 5 client from the [broker] section. paho is imported lazily."""

import os
from typing import TYPE_CHECKING

from mothtrap.config.uplink import BrokerSettings
from mothtrap.errors import InputError

if TYPE_CHECKING:
    from paho.mqtt.client import Client

PASSWORD_VARIABLE = "MOTHTRAP_BROKER_PASSWORD"


def create_client(settings: BrokerSettings, client_id: str, *, manual_ack: bool = False) -> "Client":
    """Return an unconnected client. TLS always verifies the broker's certificate and host name.

    Raise `InputError` if a TLS file is unusable, or if a password would cross the network unencrypted.
    """
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

    client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5, manual_ack=manual_ack)
    address, (username, password) = settings.address, settings.get_credentials()
    if username:
        password = password or os.environ.get(PASSWORD_VARIABLE)
        if password and not (address.tls or address.is_loopback or settings.allow_plaintext_password):
            raise InputError(
                f"The password was not sent, because {address} is not encrypted. Use mqtts://. On a trusted network, "
                "set allow_plaintext_password = true under [broker], or pass --allow-plaintext-password."
            )
        client.username_pw_set(username, password)
    if address.tls:
        files = [str(path) if path else None for path in (settings.ca_file, settings.cert_file, settings.key_file)]
        try:
            client.tls_set(files[0], files[1], files[2])
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the TLS files {', '.join(filter(None, files))}: {error}") from error
    return client
