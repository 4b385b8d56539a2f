"""The patient page: what was known at a moment, and what the models made of it."""

from typing import Annotated, Any

import numpy as np
from fastapi import Query, Request, Response

from app.api.guard import Filter, key_of, needs, site_of
from app.console.guard import console_router
from app.console.pages import in_zone, page
from app.console.timeline import Timeline
from app.errors import NotFound
from app.intake import cells
from app.intake.cells import Style
from app.live.advice import Adviser
from app.store.changes import FRESH, RECENT
from app.timeline import clock
from app.timeline.histories import Histories
from app.timeline.records import SEXES
from app.timeline.timelines import Timelines

router = console_router()


def _span(timelines: Timelines, now: int) -> tuple[int, int]:
    """From the first record to the present or, for a chart of another time, to when the last became known."""
    rows = timelines.rows[~timelines.codebook.is_fact[timelines.rows["term"]]]
    if not len(rows):
        return now - clock.DAY, now
    last = int(np.maximum(rows["time"], rows["known_at"]).max())
    return int(rows["time"].min()), max(now, last) if now - RECENT <= last <= now + FRESH else last


def _person(timelines: Timelines, as_of: int) -> dict[str, Any]:
    one = np.array([0]), np.array([as_of])
    (age,), (sex,) = Histories(timelines, *one).demographics()
    dead = np.arange(len(timelines.codebook)) == timelines.codebook.facts.get("death_time", -1)
    died = timelines.rows["time"][timelines.visible(dead, *one)[0]].tolist()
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
    patient_id = site.store.merges.survivors([asked]).get(asked, asked)
    if (timelines := site.store.records.read([patient_id], with_text=True)).unknown:
        raise NotFound("There is no patient with that id. Letter case matters.")
    first, last = _span(timelines, now)
    when = cells.field("As of", cells.instant, as_of, Style(site.zone)) if as_of else last
    adviser = Adviser(site, request.app.state.predictor, key_of(request).name, when)
    estimates, shown = adviser.estimates_of(timelines, followed=False), adviser.shown()
    timeline, store = Timeline(timelines, when, site.zone), site.store.worklist
    waiting = [] if as_of else store.shown(store.page(5, None, patient_id=patient_id, level="critical"))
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
        present=when >= now,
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
