"""Who may open the page: whoever has its secret, comes by one of our names, and is no other site."""

from __future__ import annotations

import hmac
import os
import re
import secrets
import socket
from dataclasses import dataclass

from rollwright.errors import UsageError
from rollwright.robot.protocol.addresses import is_loopback, join_address

SECRET_VARIABLE = "ROLLWRIGHT_CONSOLE_SECRET"

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::[0-9]{1,5})?")
_EVERY_ADDRESS = ("0.0.0.0", "::", "")


def console_secret(token: str | None) -> str:
    """New for each server, unless one is given. No file holds it, so no client finds it beside its token."""
    secret = os.environ.get(SECRET_VARIABLE) or secrets.token_urlsafe(16)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,128}", secret):
        raise UsageError(f"{SECRET_VARIABLE} must hold 16 to 128 letters, digits, `-` or `_`")
    if secret == token:
        raise UsageError(f"{SECRET_VARIABLE} must differ from the clients' token, which may not approve")
    return secret


def own_names(host: str, given: str | None) -> tuple[str, ...]:
    """The names by which a browser may ask for a server that listens on `host`. The first is printed."""
    host, machine = host.strip("[]"), socket.gethostname()
    names = [machine, f"{machine.partition('.')[0]}.local"] if host in _EVERY_ADDRESS else [host]
    if given is not None and not re.fullmatch(r"[A-Za-z0-9.-]+", given):
        raise UsageError(f"--web-name takes a host name or an IPv4 address, with no port; got {given!r}")
    return tuple(name.lower() for name in [given, *names] if name)


@dataclass(frozen=True)
class Guard:
    """The secret is the path's first part. A cookie would go to every other server on the same host."""

    secret: str
    names: tuple[str, ...]
    scheme: str

    def url(self, port: int) -> str:
        return f"{self.scheme}://{join_address(self.names[0], port)}/{self.secret}/"

    def refusal(
        self, path: str, hosts: list[str], origins: list[str], reached_at: str, needs_origin: bool
    ) -> str | None:
        """Why a request is refused. Any port will do, since a tunnel may change it."""
        host = _HOST.fullmatch(hosts[0].lower()) if len(hosts) == 1 else None
        name = (host["v6"] or host["name"]) if host else ""
        if not (name in (*self.names, reached_at) or is_loopback(name)):
            return "This server does not go by that name. If it should, start it with --web-name."
        if (origins or needs_origin) and origins != [f"{self.scheme}://{hosts[0]}"]:
            return "Only the console's own page may ask this."
        given = path.removeprefix("/").partition("/")[0].encode(errors="replace")
        if not hmac.compare_digest(given, self.secret.encode()):
            return "Open the whole address that the server printed. It is new at each start."
        return None
