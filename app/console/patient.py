"""The patient page: what was known at a moment, and what the models made of it."""

from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Annotated, Any, NamedTuple

import numpy as np
from fastapi import Query, Request, Response

from app.api.guard import Filter, key_of, needs, site_of
from app.console.guard import console_router
from app.console.pages import in_zone, page
from app.console.timeline import Timeline
from app.errors import NotFound
from app.intake import cells
from app.intake.cells import Style
from app.live import status
from app.live.advice import Adviser
from app.store.changes import FRESH, RECENT
from app.timeline import clock
from app.timeline.histories import Histories
from app.timeline.records import SEXES
from app.timeline.timelines import Timelines

router = console_router()
_MOST_WAITING = 1000


class _Span(NamedTuple):
    first: int
    last: int  # the present or, for a chart of another time, when the last thing in it happened or became known
    ahead: int  # records that are dated after that


def _span(timelines: Timelines, now: int) -> _Span:
    """A date in the future is a slip, unless the whole chart was moved there."""
    book, rows = timelines.codebook, timelines.rows
    rows = rows[~book.is_fact[rows["term"]] | book.is_death[rows["term"]]]
    if not len(rows):
        return _Span(now - clock.DAY, now, 0)
    limit = now + FRESH if rows["time"].min() <= now + FRESH else clock.HINDSIGHT
    moments = np.concatenate([rows[name] for name in ("time", "end", "known_at")])
    last = int(moments[moments <= limit].max())
    last = max(now, int(rows["time"][rows["time"] <= limit].max())) if now - RECENT <= last <= now + FRESH else last
    ahead = np.count_nonzero((rows["time"] > last) & (rows["replaced_at"] == clock.FOREVER))
    return _Span(int(rows["time"].min()), last, int(ahead))


def _moment(text: str, zone: tzinfo) -> int:
    """A browser's field holds no offset, so in the hour that comes twice it means the second."""
    with suppress(ValueError):
        text = datetime.strptime(text, "%Y-%m-%dT%H:%M").replace(tzinfo=zone, fold=1).isoformat()
    return cells.field("As of", cells.instant, text, Style(zone))


def _person(timelines: Timelines, as_of: int) -> dict[str, Any]:
    one = np.array([0]), np.array([as_of])
    (age,), (sex,) = Histories(timelines, *one).demographics()
    died = timelines.rows["time"][timelines.visible(timelines.codebook.is_death, *one)[0]].tolist()
    return {
        "age": None if np.isnan(age) else int(age),
        "sex": SEXES[sex] if sex >= 0 else None,
        "died": next(iter(died), None),
    }


@router.get("/patient", openapi_extra=needs("read"))
def patient(
    request: Request,
    id: Annotated[str, Query(pattern=r"^[^\x00]{1,200}$")],
    as_of: Filter = None,
    test: Annotated[list[str] | None, Query(max_length=60)] = None,
) -> Response:
    site, now, asked = site_of(request), clock.now(), id.strip()
    patient_id = site.store.merges.survivor(asked)
    if (timelines := site.store.records.read([patient_id], with_text=True)).unknown:
        raise NotFound("There is no patient with that id. Letter case matters.")
    site.store.audit.note("read the history", [patient_id])
    first, last, ahead = _span(timelines, now)
    when = _moment(as_of, site.zone) if as_of else last
    adviser = Adviser(site, request.app.state.predictor, key_of(request).name, when)
    estimates, shown = adviser.estimates_of(timelines, followed=False), adviser.shown()
    timeline, store = Timeline(timelines, when, site.zone), site.store.worklist
    waiting = [] if as_of else store.shown(store.page(_MOST_WAITING, None, patient_id=patient_id, level="critical"))
    waiting.sort(key=lambda entry: entry["time"], reverse=True)
    cited = [record for one in estimates for reason in one.prediction["reasons"] for record in reason["evidence"]]
    unreviewed = {rule["text"]: rule for entry in waiting for rule in entry["rules"]}
    cited += [record for rule in unreviewed.values() for record in rule["evidence"]]
    tests = timeline.chosen_tests(test, [record["code"] for record in cited if "value" in record])
    return page(
        request,
        "patient",
        patient_id=patient_id,
        merged_from=asked if asked != patient_id else None,
        person=_person(timelines, when),
        ward=timeline.ward(),
        as_of=when,
        local_as_of=f"{in_zone(when, site.zone):%Y-%m-%dT%H:%M}",
        exact_as_of=clock.iso(when),
        present=now <= when <= now + FRESH,
        ahead=ahead,
        damaged=status.damaged_models(site),
        moved=bool(as_of),
        span=(min(first, when) // clock.MINUTE, -(-max(last, when) // clock.MINUTE)),
        estimates=sorted(estimates, key=lambda one: not one.warns),
        uncovered=sorted({one.reference for one in shown} - {one.watched.reference for one in estimates}),
        unreviewed=unreviewed,
        latest=timeline.latest(),
        tests=tests,
        plottable=timeline.plottable(),
        marks=timeline.marks,
        plot=timeline.plot(tests, shown, cited, max(last, when)),
    )
