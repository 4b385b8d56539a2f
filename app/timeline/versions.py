"""Decides what arriving rows are: new records, later versions of stored ones, or resends."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from app.errors import TooLarge
from app.kernels import Array, kernel
from app.timeline.clock import FOREVER, UNSET
from app.timeline.codebook import Codebook
from app.timeline.records import CORRECTED, PRELIMINARY, Records, join_rows, take_rows

MAX_VERSIONS = 1000
# Hashes of a row, 0 for what it lacks. _BODY is all its other content but the end. _DOSE_OF is a row.
_ID, _BODY, _ROUTE, _DOSE, _DOSE_OF = range(5)


class Verdict(IntEnum):
    UNCHANGED = 0
    SUPERSEDED = 1  # equal to an older version; nothing is stored
    NEW = 2
    CORRECTED = 3
    BACKDATED = 4  # stored, behind a version that became known later
    UNMATCHED_RETRACTION = 5  # stored, in case its record arrives later


@dataclass(frozen=True)
class Settlement:
    verdicts: Array  # per arriving row
    usable: Array  # per arriving row: whether models may see it
    added: Records  # the versions to store
    replaced: Array  # stored rows whose `replaced_at` has moved


def settle(stored: Records, arriving: Records, codebook: Codebook, next_seq: Array, now: int) -> Settlement:
    """`stored` holds, in order of `seq`, every version that shares an id or a time with an arriving row."""
    both = Records.stacked([stored, arriving])
    if len(stored) and "id" in both.texts and ("status" in both.texts or stored.rows["retracted"].any()):
        _order_by_status(both, len(stored), codebook)
    converted = join_rows([both.rows])
    usable = codebook.convert(converted)
    prints, texts = np.zeros((len(both), 5), "i8"), np.zeros(len(both), "i8")
    for name, column in both.texts.items():
        hashes = np.fromiter(map(hash, column), "i8", len(column))
        if name in ("id", "dose"):
            prints[:, _ID if name == "id" else _DOSE] = np.where(hashes == hash(None), 0, hashes | 1)
        else:
            if name == "ward":  # a stay may close on another ward than it opened on
                hashes[codebook.is_interval[both.rows["term"]] & ~both.text("id").astype(bool)] = 0
            texts = texts * 1_000_003 + hashes
    numbers = np.stack([converted[name] + 0.0 for name in ("value", "low", "high")], axis=1)
    numbers[np.isnan(numbers)] = np.inf  # NaN has many bit patterns
    family = _fingerprint(both.rows, numbers.view("i8"), texts, codebook.hashes, prints)

    rows, old = both.rows, len(stored)
    rows["seq"][old:] = -1
    verdicts = _judge(rows, old, family.argsort(kind="stable"), family, prints, now)
    if verdicts is None:
        raise TooLarge(f"A record may have at most {MAX_VERSIONS:,} versions. Is `id` unique to one result?")
    if "dose" in both.texts:
        both.texts["dose"] = both.texts["dose"][prints[:, _DOSE_OF]]
    accepted = old + np.flatnonzero(verdicts >= Verdict.NEW)
    _number(rows, accepted, next_seq.astype("i8"))
    moved = np.flatnonzero(rows["replaced_at"][:old] != stored.rows["replaced_at"])
    return Settlement(verdicts, usable[old:], both.take(accepted), take_rows(rows, moved))


def _order_by_status(both: Records, old: int, codebook: Codebook) -> None:
    """Move the `known_at` of results that overtook each other, where their status says which is the later."""
    rows, ids, status = both.rows, both.texts["id"], both.text("status")
    versions: dict[tuple[int, str], list[int]] = {}
    for index in np.flatnonzero(codebook.is_lab[rows["term"]] & ids.astype(bool)).tolist():
        row = rows[index]
        if index < old:
            versions.setdefault((row["patient"], ids[index]), []).append(index)
        elif (kept := versions.get((row["patient"], ids[index]))) and row["known_at"] != UNSET:
            newest = max(kept, key=lambda other: (rows["known_at"][other], other))
            known_at, tied = rows["known_at"][newest], rows["known_at"][newest] == row["known_at"]
            if row["retracted"] or rows["retracted"][newest]:
                row["known_at"] -= tied and not row["retracted"] and rows["retracted"][kept].all()
            elif status[newest] == PRELIMINARY != status[index]:
                row["known_at"] = max(row["known_at"], known_at)
            elif status[index] == PRELIMINARY != status[newest]:
                if np.isnan(rows["value"][newest]) and not np.isnan(row["value"]):
                    continue  # "pending", sent with no status, must not keep out a number
                final = min(rows["known_at"][other] for other in kept if status[other] != PRELIMINARY)
                row["known_at"] = min(row["known_at"], final - 1)
            else:
                row["known_at"] -= tied and status[newest] == CORRECTED != status[index]


@kernel
def _mix(state: int, value: int) -> int:
    state = (state ^ value) * -0x61C8864680B583EB
    state = (state ^ ((state >> 32) & 0xFFFFFFFF)) * -0x40A7B892E31B1A47
    return state ^ ((state >> 29) & 0x7FFFFFFFF)


@kernel
def _fingerprint(rows: Array, numbers: Array, texts: Array, terms: Array, prints: Array) -> Array:
    """Fill in `prints`, and give each row's family: only rows of one family can be versions of one record."""
    family = np.empty(len(rows), np.int64)
    for index in range(len(rows)):
        row = rows[index]
        content = _mix(_mix(_mix(terms[row.term, 1], row.time), texts[index]), row.comparator + 0)
        for column in range(3):
            content = _mix(content, numbers[index, column])
        prints[index, _BODY], prints[index, _ROUTE], prints[index, _DOSE_OF] = content, terms[row.term, 2], index
        if prints[index, _ID]:
            content = _mix(terms[row.term, 0], prints[index, _ID])
        family[index] = _mix(content, row.patient + 0)
    return family


@kernel
def _judge(rows: Array, old: int, order: Array, family: Array, prints: Array, now: int) -> Array | None:
    """Fill in `record`, `known_at` and `replaced_at`. A new record is numbered `-1 - its first row`."""
    verdicts = np.zeros(len(rows) - old, np.int8)
    room = np.empty(MAX_VERSIONS, np.int64)
    count = 0
    for position in range(len(order)):
        index = order[position]
        if position and family[index] != family[order[position - 1]]:
            count = 0
        if index >= old:
            verdicts[index - old] = _judge_row(rows, index, room[:count], prints, now)
            if verdicts[index - old] < Verdict.NEW.value:
                continue
            _chain(rows, index, room[:count])
            if rows[index].replaced_at != FOREVER:
                verdicts[index - old] = Verdict.BACKDATED.value
        if count == MAX_VERSIONS:
            return None
        room[count] = index
        count += 1
    return verdicts


@kernel
def _judge_row(rows: Array, index: int, kept: Array, prints: Array, now: int) -> int:
    row, named = rows[index], prints[index, _ID] != 0
    relative = (kept[0] if len(kept) else -1) if named else _relative(rows, index, kept, prints)
    if relative < 0:
        row.record = -1 - index
        if row.known_at == UNSET:
            # No later than its arrival, or a mistyped year could not be corrected until then.
            row.known_at = now if row.retracted else min(row.time, now)
        return Verdict.UNMATCHED_RETRACTION.value if row.retracted else Verdict.NEW.value

    row.record = rows[relative].record
    newest, twin_known_at, twin_is_newest, only_retractions = relative, UNSET, False, True
    for other in kept:
        version = rows[other]
        if version.record != row.record:
            continue
        only_retractions &= version.retracted == 1
        if version.replaced_at == FOREVER:
            newest = other
        if _same(prints, other, index) and version.end == row.end and version.retracted == row.retracted:
            twin_known_at = max(twin_known_at, version.known_at)
            twin_is_newest |= version.replaced_at == FOREVER
    if twin_known_at != UNSET and row.known_at <= twin_known_at:
        return Verdict.UNCHANGED.value if twin_is_newest else Verdict.SUPERSEDED.value

    latest = rows[newest]
    other_end = not named and row.end != rows[relative].end
    if other_end and row.end == FOREVER and row.known_at in (UNSET, latest.known_at):
        return Verdict.SUPERSEDED.value  # the opening of an interval that has since closed
    if row.known_at == UNSET:
        if only_retractions and not row.retracted:
            row.known_at = min(row.time, latest.known_at - 1)  # the retraction overtook its record
        else:
            row.known_at = max(min(row.end, now) if other_end else now, latest.known_at)
    return Verdict.CORRECTED.value


@kernel
def _same(prints: Array, a: int, b: int) -> bool:
    return (
        prints[a, _BODY] == prints[b, _BODY]
        and prints[a, _ROUTE] == prints[b, _ROUTE]
        and prints[a, _DOSE] == prints[b, _DOSE]
    )


@kernel
def _agree(prints: Array, a: int, b: int, column: int) -> bool:
    return prints[a, column] == prints[b, column] or not prints[a, column] or not prints[b, column]


@kernel
def _relative(rows: Array, index: int, kept: Array, prints: Array) -> int:
    """For a row with no id: a kept version of its record, or -1. The closest match wins.

    A closing that leaves out the route or the dose takes over its opening's, and so does its resend.
    """
    row = rows[index]
    best, closeness = -1, 0
    for other in kept:
        version = rows[other]
        if _same(prints, other, index) and version.end == row.end:
            return other
        if row.retracted or version.retracted or not _agree(prints, other, index, _ROUTE):
            continue
        fits, current = _agree(prints, other, index, _DOSE), version.replaced_at == FOREVER
        closes = current and version.end == FOREVER and row.end != FOREVER
        opens = current and fits and row.end == FOREVER and version.time < version.end < FOREVER
        is_later_version = version.record != (version.seq if version.seq >= 0 else -1 - other)
        closed_before = fits and is_later_version and version.end == row.end < FOREVER
        score = 4 * closed_before + (closes or opens) * (1 + fits + _same(prints, other, index))
        if score > closeness:
            best, closeness = other, score
    if best >= 0 and row.end != FOREVER:
        if not prints[index, _ROUTE]:
            row.term, prints[index, _ROUTE] = rows[best].term, prints[best, _ROUTE]
        if not prints[index, _DOSE]:
            prints[index, _DOSE], prints[index, _DOSE_OF] = prints[best, _DOSE], prints[best, _DOSE_OF]
    return best


@kernel
def _chain(rows: Array, index: int, kept: Array) -> None:
    """Slot a version in by `known_at`; at equal times the later arrival wins."""
    row = rows[index]
    for other in kept:
        version = rows[other]
        if version.record == row.record:
            if version.known_at <= row.known_at:
                version.replaced_at = min(version.replaced_at, row.known_at)
            else:
                row.replaced_at = min(row.replaced_at, version.known_at)


@kernel
def _number(rows: Array, accepted: Array, next_seq: Array) -> None:
    for index in accepted:
        row = rows[index]
        row.seq = next_seq[row.patient]
        next_seq[row.patient] += 1
        if row.record < 0:
            row.record = rows[-1 - row.record].seq
