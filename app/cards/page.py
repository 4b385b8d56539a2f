"""A card as one printable page that loads nothing."""

from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.cards.card import Card
from app.cards.findings import figure
from app.cards.leakage import AUROC_FROM
from app.cards.plots import plots
from app.cards.resampling import RESAMPLES
from app.timeline.clock import HOUR, spoken_duration


def _shown(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def _share(value: float | None) -> str:
    return _shown(value, ".1%" if value and value < 0.1 else ".0%")


def _lead(hours: dict[str, Any] | None) -> str:
    if not hours:
        return "n/a"
    size, unit = (24, "days") if hours["median"] >= 48 else (1, "h")
    if hours["median"] < 1:
        return spoken_duration(hours["median"] * HOUR)
    return f"{hours['median'] / size:.3g} {unit} ({hours['low'] / size:.3g} to {hours['high'] / size:.3g})"


_TEMPLATES = Environment(
    loader=PackageLoader("app.cards", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {"figure": figure, "shown": _shown, "share": _share, "lead": _lead}


def page(card: Card) -> str:
    spec = yaml.safe_dump(card["spec"], sort_keys=False, allow_unicode=True, default_flow_style=None)
    template = _TEMPLATES.get_template("card.html")
    return template.render(card=card, plots=plots(card), spec=spec, resamples=RESAMPLES, leak_from=AUROC_FROM)
