import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress

import pytest
from hl7.client import MLLPClient

from app.errors import InvalidInput
from app.feeds.mllp import Listener
from app.interfaces import Interfaces, Mllp
from tests.helpers import free_port, obx, oru, values


@contextmanager
def listening(site, **settings):
    with Listener(site, Mllp.parse({"port": (port := free_port()), **settings})).in_background():
        yield "127.0.0.1", port


def framed(raw):
    return b"\x0b" + raw + b"\x1c\r"


def codes(connection, count):
    received = b""
    with suppress(ConnectionError, ssl.SSLError):
        while received.count(b"\x1c") < count and (chunk := connection.recv(9999)):
            received += chunk
    return [reply[:2].decode() for reply in received.split(b"MSA|")[1:]]


def test_python_hl7s_client_is_answered_once_the_result_is_stored(site):
    with listening(site) as address, MLLPClient(*address) as client:
        assert b"MSA|AA" in client.send_message(oru(obx(4), "NTE|1||" + "long " * 20_000))
        assert values(site) == [4]


def test_frames_may_be_split_share_a_read_or_be_too_large(local_site):
    large = oru(obx(9), "NTE|1||" + "x" * (2 << 20), order="9")
    stream = b"".join(map(framed, (oru(obx(1)), large, oru(obx(2, "C")), oru(obx(3), order="3"))))
    with listening(local_site, max_message_mb=1) as address, socket.create_connection(address, 20) as connection:
        for part in (b"\x0bMSH|given up", stream[:1], stream[1:40], stream[40:-2], stream[-2:-1], stream[-1:]):
            connection.sendall(part)
        assert codes(connection, 4) == ["AA", "AR", "AA", "AA"]
    assert values(local_site) == [2, 3]


def test_an_address_that_is_not_allowed_is_not_heard(local_site):
    with listening(local_site, allow="192.0.2.0/24") as address, socket.create_connection(address, 20) as connection:
        assert codes(connection, 1) == []


def test_tls_can_ask_for_the_senders_certificate(local_site):
    home = local_site.settings.home
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-keyout", "key.pem", "-out", "own.pem"], cwd=home, check=True, capture_output=True
    )
    context = ssl.create_default_context(cafile=home / "own.pem")

    def replies(address):
        with (
            socket.create_connection(address, 20) as plain,
            context.wrap_socket(plain, server_hostname=address[0]) as secure,
        ):
            with suppress(OSError):
                secure.sendall(framed(oru(obx(4))))
            return codes(secure, 1)

    with listening(local_site, tls={"certificate": "own.pem", "key": "key.pem", "client_ca": "own.pem"}) as address:
        assert replies(address) == []
        context.load_cert_chain(home / "own.pem", home / "key.pem")
        assert replies(address) == ["AA"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mllp": {"host": "0.0.0.0", "allow": "192.0.2.1"}}, "both `tls` and `allow`"),
        ({"webhooks": {"pager": {"url": "http://pager.example", "secret": "s" * 24}}}, "must be https"),
        ({"webhooks": {"pager": {"url": "https://pager.example", "secret": "Zebedee"}}}, "at least 24 bytes"),
    ],
)
def test_settings_that_would_expose_patients_are_refused(settings, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        Interfaces.parse(settings)
    assert "Zebedee" not in str(refusal.value)
