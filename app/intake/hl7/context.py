"""What the parts of one message share: its times, and its draft."""

import hashlib
import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cached_property

from app.intake.draft import Draft, Refusal
from app.intake.hl7.syntax import DATA_TYPE, MISSING, Header, Segment
from app.intake.senders import Hl7Sender
from app.timeline.clock import micros

_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d)?(\d\d)?(\d\d)?(\.\d{1,9})?(?:([+-]\d\d):?(\d\d)|(Z))?", re.ASCII)
_LONGEST_ID_PART = 48


def _written(segment: Segment, field: int, text: str, precise: bool = True) -> datetime:
    try:
        if not (found := _TIME.fullmatch(text)) or not 1800 <= int(found[1]) <= 9999 or (precise and not found[3]):
            raise ValueError
        year, month, day, hour, minute, second, fraction, hours, minutes, utc = found.groups()
        zone = timezone(timedelta(hours=int(hours), minutes=int(hours[0] + minutes))) if hours else UTC if utc else None
        midnight = datetime(int(year), int(month or 1), int(day or 1), tzinfo=zone)
        clock = int(hour or 0), int(minute or 0), int(second or 0)
        if clock > (24, 0, 0) or max(clock[1:]) > 59:
            raise ValueError
        return midnight + timedelta(0, clock[0] * 3600 + clock[1] * 60 + clock[2] + float(fraction or 0))
    except (ValueError, OverflowError):
        raise segment.refusal(DATA_TYPE, field, "is not a valid time such as 20260331143000+0100") from None


class Context:
    def __init__(self, header: Header, segments: list[Segment], sender: Hl7Sender, draft: Draft) -> None:
        self.header, self.sender, self.draft = header, sender, draft
        self.evn = next((segment for segment in segments if segment.name == "EVN"), None)
        self.event = header.event or (self.evn.get(1).upper() if self.evn else "")
        self._times: dict[str, int] = {}

    @cached_property
    def sent(self) -> int:
        return self.time(self.header.msh, 7) or self.draft.now

    @cached_property
    def _zone(self) -> tzinfo | None:
        """MSH-7's offset, as the standard has it. A zone that agrees with it also knows of clock changes."""
        msh, zone = self.header.msh, self.draft.zone
        sent = _written(msh, 7, msh.get(7)) if msh.get(7) and self.sender.inherit_offset else None
        if not (sent and sent.tzinfo) or (zone and sent.astimezone(zone).utcoffset() == sent.utcoffset()):
            return zone
        return sent.tzinfo

    def time(self, segment: Segment | None, field: int, component: int = 1) -> int | None:
        if not (segment and (text := segment.get(field, component))):
            return None
        if text.startswith("9999") or not text.strip("0"):  # both stand for "none"
            return None
        if text not in self._times:
            self._times[text] = micros(self._in_zone(_written(segment, field, text), segment, field))
        return self._times[text]

    def day(self, segment: Segment, field: int) -> int | None:
        """The date as written, at midnight UTC."""
        if not (text := segment.get(field)):
            return None
        return micros(_written(segment, field, text, precise=False).replace(hour=0, minute=0, second=0, tzinfo=UTC))

    def id(self, *parts: str) -> str:
        """A record's, or the start of some records' ids, within this sender's."""
        return "".join(f"{id_part(part)}|" for part in (self.header.sender, *parts))

    def passing_over(self, fault: Refusal) -> None:
        self.draft.notes.append(f"Not read: {fault}.")

    def _in_zone(self, when: datetime, segment: Segment, field: int) -> datetime:
        if when.tzinfo:
            return when
        if not (zone := self._zone):
            cause = "has no offset; give the sender's `timezone`, or set WARDCAST_TIMEZONE (e.g. Europe/London)"
            raise segment.refusal(MISSING, field, cause)
        if zone.utcoffset(when) != zone.utcoffset(when.replace(fold=1)):
            # Refusing it would hold back a night's results, and no setting could mend that.
            self.draft.notes.append(
                f"{segment.place(field)} is in the hour of a clock change: read by the earlier clock."
            )
        return when.replace(tzinfo=zone)


def id_part(part: str) -> str:
    if len(part) <= _LONGEST_ID_PART and "|" not in part and "\0" not in part:
        return part
    return hashlib.sha256(part.encode()).hexdigest()[:24]
