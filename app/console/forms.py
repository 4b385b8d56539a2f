"""Forms as the specs that the API takes. The specs' own checks then name any fault."""

from typing import Any

from app.site import Site
from app.timeline.records import INTERVALS, LABS

UNITS = {"hours": "PT{}H", "days": "P{}D"}
_SUGGESTED = 500
Form = dict[str, str]


def suggestions(site: Site) -> dict[str, list[str]]:
    meanings = site.store.records.codebook().meanings
    return {
        table: sorted({one.code for one in meanings if one.table == table})[:_SUGGESTED] for table in (LABS, INTERVALS)
    }


def _given(**parts: Any) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}


def _codes(form: Form, name: str) -> list[str]:
    return [code.strip() for code in form.get(name, "").split(",") if code.strip()]


def _duration(form: Form, name: str) -> str | None:
    return UNITS.get(form.get(f"{name}_unit", ""), "P{}D").format(form[name]) if name in form else None


def _inputs(form: Form) -> dict[str, Any]:
    return _given(labs=_codes(form, "labs"), intervals=_codes(form, "intervals"))


def _cohort(form: Form) -> dict[str, Any]:
    match kind := form.get("outcome"):
        case "case-control":
            return _given(kind=kind, case=_codes(form, "case"), control=_codes(form, "control"))
        case "outcome-levels":
            return {
                "kind": kind,
                "levels": _given(**{level: _codes(form, level) for level in ("high", "medium", "low")}),
            }
        case "kdigo":
            event: dict[str, Any] = {"rule": kind}
        case "threshold":
            event = _given(rule=kind, code=form.get("test")) | {form.get("side", "above"): form.get("limit")}
        case "code":
            event = _given(code=_codes(form, "event"))
        case _:
            return {}
    index = _given(first=_codes(form, "first"), route=form.get("route"), washout=_duration(form, "washout"))
    return _given(
        kind="event", event=event, horizon=_duration(form, "horizon"), every=_duration(form, "every"), index=index
    )


def training_spec(form: Form) -> dict[str, Any]:
    task, _, method = form.get("method", "").partition(" ")
    spec = _given(name=form.get("name"), task=task, method=method, cohort=_cohort(form), inputs=_inputs(form))
    return spec | {"watch": "silent"}  # no clinician sees it before someone has read its card


def search_spec(form: Form) -> dict[str, Any]:
    percent = form.get("support", "")
    support = float(percent) / 100 if percent.replace(".", "", 1).isdecimal() else percent
    spec = _given(kind=form.get("kind"), min_support=support, cohort=_cohort(form), inputs=_inputs(form))
    if form.get("kind") == "milprit":
        return spec | _given(expression=form.get("expression"), max_atoms=form.get("size"))
    return spec | _given(max_size=form.get("size"), max_gap=_duration(form, "gap"))
