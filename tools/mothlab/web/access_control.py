"""Authentication, cross-origin checks and security headers."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def install_access_control(app: Flask, password: str | None) -> None:
    """Require `password` if it is set, and otherwise a loopback Host header. Reject cross-origin POST requests."""

    @app.before_request
    def authorise_request() -> Response | None:
        if password:
            supplied = (request.authorization and request.authorization.password) or ""
            if not hmac.compare_digest(supplied.encode(), password.encode()):
                return Response("A password is needed.", 401, {"WWW-Authenticate": 'Basic realm="mothtrap"'})
        elif not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            # Prevent DNS rebinding to 127.0.0.1.
            abort(403, "Without a password, open this page as localhost or 127.0.0.1.")
        if request.method == "POST" and not _is_same_origin():
            abort(403, "Other sites cannot post here.")
        return None

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response


def _is_same_origin() -> bool:
    """Require JSON, for which a cross-origin request needs a CORS preflight that this server never grants."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return request.is_json and site == "same-origin"
    return request.is_json and (request.origin is None or request.origin.partition("://")[2] == request.host)
