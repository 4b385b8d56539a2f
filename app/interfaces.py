"""`interfaces.yaml`: who sends to this installation, who may ask it for advice, and where its alerts go."""

import base64
import logging
from datetime import timedelta
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AnyHttpUrl, Field, IPvAnyNetwork, SecretStr, field_validator, model_validator

from app.errors import InvalidInput
from app.intake.senders import FhirSender, Hl7Sender, Sender
from app.stored import OneOrMore, Options
from app.timeline.catalogue import folded
from app.timeline.clock import Duration
from app.yaml_files import read_yaml

log = logging.getLogger(__name__)
EVERY_SENDER, FHIR = "*", "fhir"
_VITAL_SIGNS = ["heart_rate", "resp_rate", "map", "sbp", "dbp", "8462-4", "spo2", "temperature"]


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class Tls(Options):
    certificate: Path
    key: Path
    client_ca: Path | None = None


class Mllp(Options):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 2575
    tls: Tls | None = None
    allow: OneOrMore[IPvAnyNetwork] = []
    max_message_mb: Annotated[int, Field(ge=1, le=256)] = 16

    @model_validator(mode="after")
    def _guarded(self) -> Self:
        if not _is_loopback(self.host) and not (self.tls and self.allow):
            raise ValueError("MLLP has no sign-in, so beyond this machine it needs both `tls` and `allow`")
        return self


class CdsClient(Options):
    issuer: str
    keys: Path = Field(description="A JSON Web Key Set.")


class CdsHooks(Options):
    base_url: AnyHttpUrl = Field(description="This server, as the clients call it.")
    clients: list[CdsClient]


class Webhook(Options):
    url: AnyHttpUrl
    secret: SecretStr
    ca: Path | None = None

    @field_validator("url")
    @classmethod
    def _private(cls, url: AnyHttpUrl) -> AnyHttpUrl:
        if url.scheme != "https" and not _is_loopback(url.host or ""):
            raise ValueError("alerts name patients, so beyond this machine it must be https")
        return url

    @field_validator("secret")
    @classmethod
    def _long_enough(cls, secret: SecretStr) -> SecretStr:
        if len(_signing_key(secret)) < 24:
            raise ValueError("must have at least 24 bytes, such as whsec_ and the output of `openssl rand -base64 32`")
        return secret

    @property
    def key(self) -> bytes:
        return _signing_key(self.secret)


def _signing_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    return base64.b64decode(text.removeprefix("whsec_")) if text.startswith("whsec_") else text.encode()


class Live(Options):
    unlisted_tests: OneOrMore[str] = _VITAL_SIGNS
    critical_alerts: bool = True
    rescore_every: Duration = timedelta(minutes=15)


class Interfaces(Options):
    mllp: Mllp | None = None
    senders: dict[str, Hl7Sender] = {}
    fhir: FhirSender = FhirSender()
    cds_hooks: CdsHooks | None = None
    webhooks: dict[str, Webhook] = {}
    live: Live = Live()

    @field_validator("senders", mode="before")
    @classmethod
    def _a_name_alone(cls, senders: Any) -> Any:
        return {name: part or {} for name, part in senders.items()} if isinstance(senders, dict) else senders

    def feed(self, name: str) -> Sender:
        return self.fhir if name == FHIR else self.sender(name)

    def sender(self, name: str) -> Hl7Sender:
        """What `APPLICATION@FACILITY` leaves unsaid comes from `APPLICATION`, and then from `*`."""
        layers = tuple(
            key for key in (EVERY_SENDER, folded(name.partition("@")[0]), folded(name)) if key in self._named
        )
        if layers not in self._layered:
            settings: dict[str, Any] = {}
            for sender in map(self._named.__getitem__, layers):
                for field in sender.model_fields_set:
                    value = getattr(sender, field)
                    settings[field] = settings.get(field, {}) | value if isinstance(value, dict) else value
            self._layered[layers] = Hl7Sender.model_construct(**settings)
        return self._layered[layers]

    @cached_property
    def _named(self) -> dict[str, Hl7Sender]:
        return {folded(name): sender for name, sender in self.senders.items()}

    @cached_property
    def _layered(self) -> dict[tuple[str, ...], Hl7Sender]:
        return {}


class InterfacesFile:
    """Read again whenever it changes, so that a mended mapping needs no restart."""

    def __init__(self, named: Path | None, home: Path) -> None:
        self.path, self._required = named or home / "interfaces.yaml", named is not None
        self._stamp: tuple[int, int] | None = (-1, -1)
        self._read: Interfaces | None = None
        self._error: InvalidInput | None = None

    def checked(self) -> Interfaces:
        """As the file is now, or its fault."""
        try:
            status = self.path.stat()
            stamp = status.st_mtime_ns, status.st_size
        except OSError:
            stamp = None
        if stamp != self._stamp:
            try:
                data = read_yaml(self.path) if stamp or self._required else {}
                self._read, self._error = Interfaces.parse(data, self.path.name), None
            except InvalidInput as error:
                self._error = error
                if self._read:
                    log.error("The earlier settings stay in force. %s", error)
            self._stamp = stamp
        if self._error:
            raise self._error.with_traceback(None)
        assert self._read
        return self._read

    def current(self) -> Interfaces:
        """A slip in an edit must not stop a running feed."""
        try:
            return self.checked()
        except InvalidInput:
            if self._read is None:
                raise
            return self._read

    def beside(self, path: Path) -> Path:
        return self.path.parent / path
