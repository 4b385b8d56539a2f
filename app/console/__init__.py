"""The web console: pages over the same functions as the API."""

from app.console import alerts, assets, data, jobs, models, patient, patterns, sign_in, worklist

ROUTERS = [
    assets.router,
    sign_in.unguarded,
    *(module.router for module in (sign_in, worklist, patient, alerts, models, patterns, data, jobs)),
]
