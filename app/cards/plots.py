"""A card's plots, as SVG. No text of the user's goes into them."""

import io
import re
import threading
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from app.cards.card import Card

_INK, _GREY, _AMBER = "#14507a", "#6b7680", "#a85a00"
# Line styles differ as well as colours, for printing.
_LINES: dict[str, dict[str, Any]] = {
    "model": {"color": _INK, "label": "model", "zorder": 3},
    "baseline": {"color": _GREY, "linestyle": "--", "label": "plain baseline", "linewidth": 1.2},
    "comparison": {"color": _AMBER, "linestyle": "-.", "label": "other model", "linewidth": 1.2},
}
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
}
_drawing = threading.Lock()  # matplotlib's settings are global


def plots(card: Card) -> dict[str, str]:
    wanted: dict[str, Callable[[Axes, Card], None]] = {}
    if card["curves"]["model"]:
        wanted |= {"roc": _roc, "precision": _precision, "calibration": _calibration}
    if card["events"] and len(card["thresholds"]) > 1:
        wanted["alerts"] = _alerts
    return {name: _svg(name, draw, card) for name, draw in wanted.items()}


def _svg(name: str, draw: Callable[[Axes, Card], None], card: Card) -> str:
    with _drawing, rc_context(_STYLE | {"svg.hashsalt": name}), io.StringIO() as text:
        figure = Figure((5.6, 2.7) if name == "alerts" else (3.1, 3.0), layout="constrained")
        draw(figure.subplots(), card)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        svg = text.getvalue()
    # Inside a page it needs no prolog or namespaces, and its groups' ids would repeat.
    return re.sub(r' xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg[svg.index("<svg") :])


def _lines(axes: Axes, card: Card, x: str, y: str, origin: bool = False, **style: Any) -> None:
    for name, curve in card["curves"].items():
        axes.plot([0] * origin + curve[x], [0] * origin + curve[y], **_LINES[name], **style)


def _roc(axes: Axes, card: Card) -> None:
    _lines(axes, card, "false_positive_rate", "recall", origin=True)
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.6, linestyle=":")
    axes.set(xlabel="false positive rate", ylabel="recall", xlim=(0, 1), ylim=(0, 1.01))
    axes.legend(loc="lower right")


def _precision(axes: Axes, card: Card) -> None:
    _lines(axes, card, "recall", "precision")
    axes.axhline(card["curves"]["model"]["precision"][-1], color=_GREY, linewidth=0.6, linestyle=":")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))


def _calibration(axes: Axes, card: Card) -> None:
    _lines(axes, card, "predicted", "observed", marker="o", markersize=3)
    most = min(1.01, 1.1 * max(max(*curve["predicted"], *curve["observed"]) for curve in card["curves"].values()))
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.6, linestyle=":")
    axes.set(xlabel="predicted", ylabel="observed", xlim=(0, most), ylim=(0, most))


def _alerts(axes: Axes, card: Card) -> None:
    rows = card["thresholds"]
    per = "patients" if rows[0]["alerts_per_100_patient_days"] is None else "patient_days"
    alerts, caught = ([row[name] for row in rows] for name in (f"alerts_per_100_{per}", "events_caught"))
    chosen = next(place for place, row in enumerate(rows) if row["chosen"])
    axes.plot(alerts, caught, color=_INK, marker="o", markersize=3)
    axes.plot(alerts[chosen], caught[chosen], "D", color=_AMBER, markersize=7, label="the model's label")
    axes.set(xlabel=f"alerts per 100 {per.replace('_', '-')}", ylabel="events caught", xlim=(0, None), ylim=(0, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right")
