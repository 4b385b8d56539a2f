"""Files and frames that hold several messages: bare, or between FHS, BHS, BTS and FTS."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from app.errors import InvalidInput, TooLarge
from app.intake.hl7.syntax import PADDING

MAX_MESSAGE_MB = 256
_ENVELOPE = ("FHS", "BHS", "BTS", "FTS")
_PADDING = PADDING.decode("latin-1")


def is_hl7(start: bytes) -> bool:
    return bool(re.match(rb"(MSH|FHS|BHS)[^\w\s]{3}", start.lstrip(PADDING)))


def _lines(file: IO[bytes]) -> Iterator[tuple[str, str]]:
    """Each with the name of its segment, if that begins a message or belongs to the envelope."""
    text = io.TextIOWrapper(file, "latin-1", newline="")
    try:
        for line in iter(lambda: text.readline(MAX_MESSAGE_MB << 20), ""):
            start = line.lstrip(_PADDING)[:4].rstrip()
            yield start[:3] if start[:3] in ("MSH", *_ENVELOPE) and not start[3:].isalnum() else "", line
    finally:
        text.detach()


def check_counts(file: IO[bytes]) -> None:
    """A file that was cut short may end in half a value, so none of it is taken."""
    messages, batches, open_batch = 0, 0, False
    for name, line in _lines(file):
        if name in ("BTS", "FTS"):
            line, found = line.strip(_PADDING), messages if name == "BTS" else batches
            stated = line[4:].partition(line[3:4] or "|")[0].strip()
            if stated.isdecimal() and stated.lstrip("0") != str(found).lstrip("0"):
                counted = "messages" if name == "BTS" else "batches"
                raise InvalidInput(f"{name}-1 counts {stated[:12]} {counted}, and there are {found}.")
        messages = messages + 1 if name == "MSH" else 0 if name in ("BHS", "BTS") else messages
        batches = 0 if name == "FTS" else batches + (name == "BTS")
        open_batch = name == "BHS" or (open_batch and name != "BTS")
    if open_batch:
        raise InvalidInput("Its last batch has no BTS segment, so it may have been cut short.")


def trimmed(message: bytes) -> bytes:
    """Only ASCII goes from the end, where a byte of the mark could be part of a letter."""
    return message.lstrip(PADDING).rstrip(PADDING[3:])


def messages_in(file: IO[bytes]) -> Iterator[bytes]:
    lines, size = list[str](), 0
    for name, line in chain(_lines(file), [("FTS", "")]):
        if name:
            if message := trimmed("".join(lines).encode("latin-1")):
                yield message
            lines, size = [], 0
        if name not in _ENVELOPE:
            lines.append(line)
        if (size := size + len(line)) > MAX_MESSAGE_MB << 20:
            raise TooLarge(f"A message is over {MAX_MESSAGE_MB} MB.")
