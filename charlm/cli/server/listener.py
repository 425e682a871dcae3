"""The socket that the server listens on, and whose requests it accepts there."""

import errno
import os
import re
import socket
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Self

from charlm.errors import CharlmError

_BACKLOG = 2048


class Listener:
    """`aliases` are further names for the server, as behind a reverse proxy."""

    def __init__(self, host: str, port: int, aliases: Iterable[str] = ()) -> None:
        self.socket = _bound(host.strip("[]"), port)
        address, port = self.socket.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self.is_loopback = ip_address(address).is_loopback
        self._aliases = {_host_in(alias) for alias in aliases} - {""}
        self._names = {"localhost", _host_in(host), *self._aliases} - {""}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def check(self, headers: Mapping[str, str]) -> None:
        """Refuse what a foreign web page sends through its visitor's browser.

        The page may point its own name at this machine (DNS rebinding), which shows in Host. Or it may POST here
        without reading the reply (cross-site request forgery), which shows in Origin.
        """
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._is_own(_host_in(host)):
            raise CharlmError(
                f"The Host header {host!r:.80} does not name this server. "
                "If it should, start the server with --allow-host and that name."
            )
        if origin is not None and origin.partition("://")[2] != host and _host_in(origin) not in self._aliases:
            raise CharlmError(f"This request comes from a web page at {origin!r:.80}. Only the server's own may call.")

    def _is_own(self, host: str) -> bool:
        if host in self._names:
            return True
        if self.is_loopback:
            return bool((address := _address(host)) and address.is_loopback)
        # No page can rebind an address, and behind a container's or a router's port it is not one of this machine's.
        return bool(_address(host)) or host == socket.gethostname().lower()


def _host_in(authority: str) -> str:
    """The name or address in `host`, `host:port` or `scheme://host:port`. Empty for anything else."""
    match = re.fullmatch(r"(?:https?://)?(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?/?", authority.lower())
    return match[1] or match[2] if match else ""


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _bound(host: str, port: int) -> socket.socket:
    try:
        # Of a name's addresses, more clients try the IPv4 one.
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        is_dual = host == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual)
    except (socket.gaierror, UnicodeError):
        raise CharlmError(f"--host {host!r:.80} is no address or known name. Give one such as 127.0.0.1.") from None
    except OSError as error:
        flag = "--port, or 0 for any free one" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        cause = os.strerror(error.errno or 0).lower()
        raise CharlmError(f"Cannot listen on port {port} of {host}: {cause}. Choose another {flag}.") from None
    # Without this, a reply's body waits 40 ms for the client to acknowledge its headers.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
