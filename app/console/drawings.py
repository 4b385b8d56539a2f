"""The small pictures and signs that stand in rows of text."""

from typing import Any, NamedTuple

from app.methods.tirp.patterns import end_points
from app.timeline.chart import side_of

_WIDTH, _HEIGHT, _MARGIN = 56, 20, 2.5

_UNITS = {"1": "", "{score}": "", "[pH]": "", "mm[Hg]": "mmHg", "Cel": "°C", "10*9/L": "10⁹/L", "umol/L": "µmol/L"}


class Sparkline(NamedTuple):
    points: list[tuple[float, float]]
    band: tuple[float, float] | None  # the reference range's top, and its height


class Bar(NamedTuple):
    """In percent of the diagram's width. Up to `seen` it has happened."""

    name: str
    start: float
    seen: float
    end: float


def sparkline(values: list[float], low: float | None, high: float | None) -> Sparkline | None:
    if len(values) < 2:
        return None
    limits = [limit for limit in (low, high) if limit is not None]
    least, most = min(*values, *limits), max(*values, *limits)

    def height(value: float) -> float:
        share = (value - least) / (most - least) if most > least else 0.5
        return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN), 1)

    step = (_WIDTH - 2 * _MARGIN) / (len(values) - 1)
    top, bottom = 0 if high is None else height(high), _HEIGHT if low is None else height(low)
    points = [(round(_MARGIN + place * step, 1), height(value)) for place, value in enumerate(values)]
    return Sparkline(points, (top, round(bottom - top, 1)) if limits else None)


def printed_unit(ucum: str | None) -> str:
    return _UNITS.get(ucum or "", ucum or "")


def standing(result: dict[str, Any]) -> str:
    """Against its range: `low`, `high`, `unread` or empty."""
    if not result["usable"]:
        return "unread"
    return side_of(result["value"], result["low"], result["high"], result.get("comparator"))


def bars(names: list[str], relations: list[str], steps_seen: int | None = None) -> tuple[list[Bar], float | None]:
    """A pattern's intervals in their order, and where the present lies if it is under way."""
    if not (points := end_points(len(names), relations)):
        return [], None
    scale = 100 / max(*points, 1)
    present = None if steps_seen is None else (steps_seen - 0.5) * scale
    spans = zip(names, (point * scale for point in points[::2]), (point * scale for point in points[1::2]), strict=True)
    return [
        Bar(name, start, end if present is None else min(max(present, start), end), end) for name, start, end in spans
    ], present
