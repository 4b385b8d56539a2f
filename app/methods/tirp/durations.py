"""Distributions of durations, fitted by maximum likelihood to times that are known only to a resolution.

Times are in units of the data's resolution. A distribution is a row of (family, scale, shape, shape, rest),
where `rest` is the share that outlasts every duration.
"""

import math

import numpy as np

from app.kernels import Array, kernel

_EXPONENTIAL, _HALF_NORMAL, _WEIBULL, _LOG_NORMAL, _PARETO, _EXPONENTIATED = range(6)
_PARAMETERS = (1, 1, 2, 2, 2, 3)
WIDTH = 5
_BINS = 32
_FLOOR = 1e-12


@kernel
def survival(law: Array, time: float) -> float:
    if time <= 0:
        return 1.0
    family, scaled, shape = law[0], time / law[1], law[2]
    if family == _EXPONENTIAL:
        left = math.exp(-scaled)
    elif family == _HALF_NORMAL:
        left = math.erfc(scaled / math.sqrt(2))
    elif family == _WEIBULL:
        left = math.exp(-(scaled**shape))
    elif family == _LOG_NORMAL:
        left = math.erfc(math.log(scaled) * shape / math.sqrt(2)) / 2
    elif family == _PARETO:
        left = (1 + scaled) ** -shape  # shifted to begin at zero
    else:
        left = -math.expm1(law[3] * math.log1p(-math.exp(-(scaled**shape))))
    return law[4] + (1 - law[4]) * left


@kernel
def log_mass(law: Array, low: float, high: float) -> float:
    """Of the durations between `low` and `high`, which may be infinite."""
    return math.log(max(survival(law, low) - (survival(law, high) if high < np.inf else 0.0), _FLOOR))


def fit(time: Array, weight: Array, cut_short: Array | None = None, family: int | None = None) -> Array:
    """The family closest to the histogram, by AIC. A time that was `cut_short` is only a lower limit."""
    cut_short = np.zeros(len(time), bool) if cut_short is None else cut_short
    ticks = np.rint(time)
    edges = np.unique(np.quantile(ticks, np.linspace(0, 1, _BINS), method="lower"))
    edges = np.append(edges - 0.5, edges[-1] + 0.5)
    place = edges.searchsorted(ticks) - 1
    whole, limits = (np.bincount(place, weight * side, len(edges) - 1) for side in (~cut_short, cut_short))
    limit = np.bincount(place, weight * cut_short * ticks, len(limits)) / np.maximum(limits, _FLOOR)
    bins = np.array([[*edges[:-1], *limit], [*edges[1:], *np.full(len(limit), np.inf)], [*whole, *limits]])
    bins = bins[:, bins[2] > 0].copy("C")
    typical = max(float(np.average(ticks, weights=weight + _FLOOR)), 0.5)
    fits = [_maximise(kind, _PARAMETERS[kind], typical, bins) for kind in (range(6) if family is None else [family])]
    return min(fits, key=lambda found: found[1] + _PARAMETERS[int(found[0][0])])[0]


@kernel
def _loss(law: Array, point: Array, typical: float, bins: Array) -> float:
    """Writes `point`, which is in logarithms, into `law`. Bounded shapes keep a spike from being certain."""
    law[1] = typical * math.exp(min(max(point[0], -12.0), 12.0))
    for shape in range(1, len(point)):
        law[1 + shape] = math.exp(min(max(point[shape], -3.0), 3.5))
    total = 0.0
    for column in range(bins.shape[1]):
        total -= bins[2, column] * log_mass(law, bins[0, column], bins[1, column])
    return total


@kernel
def _maximise(family: int, parameters: int, typical: float, bins: Array) -> tuple[Array, float]:
    """Nelder and Mead's simplex search. A model needs thousands of fits, too many for scipy's."""
    law = np.ones(WIDTH)
    law[0], law[4] = family, 0.0
    points, losses = np.zeros((parameters + 1, parameters)), np.empty(parameters + 1)
    for corner in range(parameters + 1):
        if corner:
            points[corner, corner - 1] = 0.5
        losses[corner] = _loss(law, points[corner], typical, bins)
    trial, kept = np.empty(parameters), np.empty(parameters)
    for _ in range(150 * parameters):
        best, worst = losses.argmin(), losses.argmax()
        if losses[worst] - losses[best] < 1e-4:
            break
        second, kept_loss = -np.inf, losses[worst]
        for corner in range(parameters + 1):
            second = second if corner == worst else max(second, losses[corner])
        for reach in (1.0, 2.0, -0.5):  # reflect, expand, contract
            if (reach == 2 and kept_loss >= losses[best]) or (reach < 0 and kept_loss < second):
                continue
            for axis in range(parameters):
                centre = (points[:, axis].sum() - points[worst, axis]) / parameters
                trial[axis] = centre + reach * (centre - points[worst, axis])
            loss = _loss(law, trial, typical, bins)
            if loss < kept_loss:
                trial, kept, kept_loss = kept, trial, loss
        shrink = kept_loss >= losses[worst]
        for corner in range(parameters + 1):
            if corner == worst or (shrink and corner != best):
                for axis in range(parameters):
                    points[corner, axis] = (points[corner, axis] + points[best, axis]) / 2 if shrink else kept[axis]
                losses[corner] = _loss(law, points[corner], typical, bins) if shrink else kept_loss
    return law, _loss(law, points[losses.argmin()], typical, bins)
