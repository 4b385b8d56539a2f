"""Files of messages: HL7 v2, FHIR JSON, and FHIR bulk NDJSON. Each may be gzipped."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from app.errors import InvalidInput, TooLarge
from app.feeds import hl7
from app.feeds.bulk import A_COMMIT, replay_resources, take_lines
from app.feeds.fhir import Intake
from app.feeds.summary import Format, MessageSummary
from app.intake.expansion import refuse_expansion
from app.intake.fhir.models import REFERRED_TO
from app.intake.hl7.batches import check_counts, is_hl7, messages_in
from app.interfaces import FHIR
from app.progress import Progress
from app.site import Site

MAX_RESOURCE_MB = 256
_TYPE = re.compile(rb'"resourceType"\s*:\s*"(\w+)"')
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


@contextmanager
def _opened(path: Path, name: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Its content, and the file on disk."""
    try:
        with path.open("rb") as file:
            content: Any = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            yield content, file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InvalidInput(f"{name}: its gzip data is damaged or cut short.") from None
    except OSError as error:
        raise InvalidInput(f"{name}: {error.strerror}.") from None


def _start(path: Path, name: str) -> bytes:
    with _opened(path, name) as (content, _):
        return content.read(1 << 16).removeprefix(_BYTE_ORDER_MARK).lstrip()


def format_of(path: Path, name: str, sure: bool) -> Format | None:
    """None for anything else, such as a table. Unless `sure` of it, only the start of an HL7 message counts."""
    try:
        start = _start(path, name)
    except InvalidInput:
        if sure:
            raise
        return None
    return "hl7" if is_hl7(start) else "fhir" if sure and start.startswith(b"{") else None


def turn(path: Path) -> int:
    """Files of what is referred to come first."""
    try:
        found = _TYPE.search(_start(path, "")) if path.is_file() else None
    except InvalidInput:
        found = None
    return REFERRED_TO.index(found[1].decode()) if found and found[1].decode() in REFERRED_TO else len(REFERRED_TO)


def import_messages(site: Site, path: Path, name: str, format: Format, progress: Progress) -> MessageSummary:
    summary, size = MessageSummary(file=name, format=format), path.stat().st_size
    site.interfaces.checked()
    with _opened(path, name) as (content, file):
        while content is not file and content.read(1 << 20):
            refuse_expansion(name, size, content.tell())
        content.seek(0)
        try:
            for _ in (_hl7 if format == "hl7" else _fhir)(site, content, summary):
                progress(file.tell() / size, "storing")
        except (InvalidInput, TooLarge) as error:
            raise (TooLarge if isinstance(error, TooLarge) else InvalidInput)(f"{name}: {error}") from None
    return summary


def _hl7(site: Site, content: IO[bytes], summary: MessageSummary) -> Iterator[None]:
    check_counts(content)
    content.seek(0)
    for number, raw in enumerate(messages_in(content), start=1):
        hl7.receive(site, raw, live=False).count_in(summary, f"message {number}")
        if not number % 100:
            yield


def _lines(content: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each resource with the number of its line. One that is laid out over many lines is the whole file."""
    content.seek(0)
    limit, first = MAX_RESOURCE_MB << 20, True
    for number, line in enumerate(iter(lambda: content.readline(limit + 1), b""), start=1):
        line = line.removeprefix(_BYTE_ORDER_MARK)
        if first and line.strip() and not line.rstrip().endswith(b"}"):
            following, place = content.read(2), content.tell()
            content.seek(place - len(following))
            line += b"" if following == b'{"' else content.read(limit)
        if len(line) > limit:
            raise TooLarge(f"line {number}: a resource is over {MAX_RESOURCE_MB} MB.")
        if line.strip():
            first = False
            yield number, line


def _fhir(site: Site, content: IO[bytes], summary: MessageSummary) -> Iterator[None]:
    """What is referred to is read in a first pass."""
    intake, provided = Intake(site, reported=False), False
    for early in (True, False):
        lines = (
            (number, line)
            for number, line in _lines(content)
            if early == all(name.decode() in REFERRED_TO for name in _TYPE.findall(line) or [b""])
        )
        while batch := list(islice(lines, A_COMMIT)):
            failed = take_lines(intake, batch, summary)
            intake.commit(lambda: site.store.messages.keep(failed))  # noqa: B023 (it is called at once)
            provided |= early
            yield
    if provided:
        replay_resources(site, site.store.messages.in_order(sender=FHIR, state="waiting"), None)
