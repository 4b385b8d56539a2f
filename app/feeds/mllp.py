"""MLLP: HL7 v2 over TCP. Each connection has a thread, and its messages are stored in order."""

import logging
import os
import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import IPv6Address, ip_address
from typing import Any

from app.errors import InvalidInput, Unavailable, trace_without_data
from app.feeds.hl7 import answer
from app.intake.hl7.acknowledgement import Fault, acknowledgement
from app.intake.hl7.syntax import MESSAGE_TYPE, PADDING, header_of
from app.interfaces import Mllp
from app.site import Site
from app.store.audit import acting

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 100
_START, _END = b"\x0b", b"\x1c"
_PATIENCE_SECONDS = 60  # for a handshake, the rest of a frame, or taking an answer; an idle link may stay for ever


def frames(connection: socket.socket, limit: int) -> Iterator[tuple[bytes, bool]]:
    """Each frame's content and whether it is whole: of one over the limit, only the start is kept."""
    parts: list[bytes] = []
    size = 0
    while True:
        try:
            if not (chunk := connection.recv(1 << 16)):
                return
        except TimeoutError:
            if size:
                raise
            continue
        for place, piece in enumerate(chunk.split(_END)):
            if place:
                yield b"".join(parts), size <= limit
                parts, size = [], 0
            if _START in piece:  # a sender that gave up on a frame begins another
                parts, size, piece = [], 0, piece.rpartition(_START)[2]
            piece = piece if size else piece.lstrip(b"\r\n")
            parts += [piece] * (size <= limit)
            size += len(piece)


class _Connection(socketserver.BaseRequestHandler):
    server: "Listener"

    def handle(self) -> None:
        server, connection = self.server, self.request
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.settimeout(_PATIENCE_SECONDS)
        try:
            if isinstance(connection, ssl.SSLSocket):
                connection.do_handshake()
            for content, whole in frames(connection, server.settings.max_message_mb << 20):
                with acting(f"mllp/{self.client_address[0]}"):
                    replies = answer(server.site, content) if whole else self._too_large(content)
                if replies:
                    connection.sendall(b"".join(_START + reply + _END + b"\r" for reply in replies))
        except ssl.SSLError as error:
            log.warning("MLLP: TLS with %s failed: %s", self.client_address[0], error.reason)
        except OSError:
            return  # the sender has gone, and sends again whatever it has no answer to

    def _too_large(self, start: bytes) -> list[bytes]:
        header, limit = header_of(start.lstrip(PADDING)), self.server.settings.max_message_mb
        log.warning("MLLP: a message from %s was over %d MB.", self.client_address[0], limit)
        fault = Fault(MESSAGE_TYPE, f"The message is over {limit} MB, which is the limit that `max_message_mb` sets.")
        sender = self.server.site.interfaces.current().sender(header.sender)
        return [acknowledgement(header, sender, fault, insisting=True) or b""]


class Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, site: Site, settings: Mllp) -> None:
        self.site, self.settings, self._tls = site, settings, _tls(site, settings)
        self._open: set[socket.socket] = set()
        self.address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            super().__init__((settings.host, settings.port), _Connection)
        except OSError as error:
            cause = error.strerror or os.strerror(error.errno or 0)
            raise Unavailable(f"MLLP cannot listen on {settings.host}, port {settings.port}: {cause}.") from None

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """At the end, messages under way are stored and answered."""
        threading.Thread(target=self.serve_forever, args=(0.1,), name="mllp").start()
        try:
            yield
        finally:
            self.shutdown()
            for connection in list(self._open):
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RD)  # a TLS socket's own would drop the encryption
            self.server_close()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        return connection, address

    def verify_request(self, request: Any, client_address: Any) -> bool:
        address = ip_address(client_address[0])
        address = (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
        if self.settings.allow and not any(address in network for network in self.settings.allow):
            log.warning("MLLP: refused %s, which is not in `allow`.", address)
            return False
        if len(self._open) >= MAX_CONNECTIONS:
            log.warning("MLLP: refused %s, as %d connections are open.", address, MAX_CONNECTIONS)
            return False
        self._open.add(request)
        return True

    def shutdown_request(self, request: Any) -> None:
        self._open.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if error := sys.exception():
            log.error("An MLLP connection failed: %s", trace_without_data(error))


def _tls(site: Site, settings: Mllp) -> ssl.SSLContext | None:
    if not (tls := settings.tls):
        return None
    context, beside = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), site.interfaces.beside
    try:
        context.load_cert_chain(beside(tls.certificate), beside(tls.key))
        if tls.client_ca:
            context.load_verify_locations(beside(tls.client_ca))
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InvalidInput(f"mllp.tls: a certificate or the key cannot be loaded: {error.strerror}") from None
    return context
