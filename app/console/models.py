"""The model pages: versions and their state, cards, and training from a form."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import Path, Request, Response
from pydantic import TypeAdapter

from app.api import cards as card_routes
from app.api.guard import needs, site_of
from app.api.models import Watching
from app.cards.heading import headed
from app.console.forms import UNITS, suggestions, training_spec
from app.console.guard import console_router, form_of, see
from app.console.jobs import submitted
from app.console.pages import page
from app.errors import Conflict, InvalidInput, Unavailable, WardcastError
from app.jobs.tasks import DRIFT, DRY_RUN, EVALUATE, EVALUATE_LOG, TRAIN
from app.live.logged import LogQuestion, log_order
from app.methods import AUTO, METHODS
from app.registry import NAME_PATTERN
from app.site import Site
from app.training.drift import drift_order
from app.training.order import Order
from app.training.reassess import Assessment, Period, assessment_order
from app.training.spec import Spec

router = console_router()
Reference = Annotated[str, Path(pattern=rf"^{NAME_PATTERN}(@\d{{1,9}})?$")]
_DURATION = TypeAdapter(timedelta)
_UNKNOWN = {"auroc": None, "baseline": None}
_CHECKS: dict[str, Callable[[Site, str, dict[str, str]], dict[str, Any]]] = {
    EVALUATE: lambda site, reference, form: assessment_order(site, reference, Assessment.parse(form)),
    EVALUATE_LOG: lambda site, reference, form: log_order(site, reference, LogQuestion.parse(form)),
    DRIFT: lambda site, reference, form: drift_order(site, reference, Period.parse(form)),
}


def _carded(site: Site, name: str, version: dict[str, Any]) -> dict[str, Any]:
    """A version, with what its card says."""
    reference, version = f"{name}@{version['version']}", version | _UNKNOWN
    try:
        if version["state"] in ("live", "damaged") or version["watch"] != "off":
            site.registry.get(reference, retired_too=True)
    except Unavailable as error:
        return version | {"state": "damaged", "question": str(error)}
    version["minutes"] = _DURATION.validate_python(version["tau"]).total_seconds() / 60
    try:
        card = headed(*site.registry.card(reference))
    except Unavailable:
        return version | {"question": "Its card is damaged."}
    figures = {"auroc": card["performance"]["auroc"], "baseline": card["baseline"]["auroc"]}
    return version | figures | {"question": card["question"]}


def _described(site: Site, name: str, every_card: bool) -> dict[str, Any]:
    try:
        model = site.registry.describe(name)
    except Unavailable as error:
        nothing: dict[str, Any] = {"task": None, "live": None, "previous": None, "versions": []}
        return {"name": name, "state": "damaged", "question": str(error)} | nothing | _UNKNOWN
    [shown] = [one for one in model["versions"] if one["version"] == model["live"]] or model["versions"][-1:]
    versions = [_carded(site, name, one) if every_card else one for one in model["versions"]]
    return _carded(site, name, shown) | model | {"versions": versions}


@router.get("/models", openapi_extra=needs("read", "train"))
def models(request: Request) -> Response:
    site = site_of(request)
    return page(request, "models", models=[_described(site, name, False) for name in site.registry.names()])


@router.get("/models/{name}", openapi_extra=needs("read", "train"))
def model(request: Request, name: Reference) -> Response:
    site, name = site_of(request), name.partition("@")[0]
    jobs = [job for kind in _CHECKS for job in site.store.jobs.newest(20, kind=kind, state="succeeded")]
    checks = sorted(
        (job for job in jobs if job["result"]["model"].partition("@")[0] == name), key=lambda job: job["id"]
    )
    return page(request, "model", model=_described(site, name, True), checks=checks[::-1][:10])


@router.get("/models/{reference}/card", openapi_extra=needs("read", "train"))
def card(request: Request, reference: Reference) -> Response:
    return card_routes.card_page(request, reference)


@router.post("/models/{reference}/check", openapi_extra=needs("train"))
def check(request: Request, reference: Reference) -> Response:
    form = dict(form_of(request))
    kind, reference = form.pop("kind", ""), form.pop("model", reference)
    if kind not in _CHECKS:
        raise InvalidInput("kind: is not a check of a model")
    if "horizon" in form:
        form["horizon"] = f"P{form['horizon']}D"
    return submitted(request, kind, _CHECKS[kind](site_of(request), reference, form))


@router.post("/models/{reference}/{action}", openapi_extra=needs("train"))
def change(
    request: Request, reference: Reference, action: Literal["promote", "roll_back", "retire", "watch"]
) -> Response:
    registry, form = site_of(request).registry, form_of(request)
    if action == "watch":
        choice = Watching.parse({"watch": form.get("watch"), "tau": f"PT{form.get('minutes', 0)}M"})
        registry.set_watch(reference, choice.watch, choice.tau)
    else:
        getattr(registry, action)(reference)
    return see(f"/models/{reference.partition('@')[0]}")


def _form(request: Request, form: dict[str, str], error: WardcastError | None = None) -> Response:
    methods = {
        task: [name for name, one in METHODS.items() if one.task == task and name not in AUTO.values()] for task in AUTO
    }
    content = {"form": form, "error": error, "methods": methods, "units": UNITS, "codes": suggestions(site_of(request))}
    return page(request, "train", error.status if error else 200, **content)


@router.get("/train", openapi_extra=needs("train"))
def training_form(request: Request) -> Response:
    return _form(request, {})


@router.post("/train", openapi_extra=needs("train"))
def count_cohort(request: Request) -> Response:
    try:
        order = Order.of(site_of(request), Spec.parse(training_spec(form_of(request))))
        return submitted(request, DRY_RUN, order.to_json())
    except (InvalidInput, Conflict) as error:
        return _form(request, form_of(request), error)


@router.post("/train/counted", openapi_extra=needs("train"))
def train(request: Request) -> Response:
    site = site_of(request)
    counted = site.store.jobs.get(form_of(request).get("job", ""))
    if counted["kind"] != DRY_RUN or not (spec := (counted["result"] or {}).get("spec")):
        raise InvalidInput("That job did not count a cohort that can be trained on from here.")
    return submitted(request, TRAIN, Order.of(site, Spec.parse(spec)).to_json())
