"""The ensemble's smooth members: ridge regressions on normal scores, which add up to one curve a column."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator
from scipy.special import ndtr, ndtri

from app.kernels import Array, kernel
from app.parallel import on_all_cores
from app.stored import Stored, Tensor, expect

_KNOTS = ndtr(np.linspace(-2.5, 2.5, 17))
_PENALTIES = np.geomspace(0.03, 30, 7)
_MOST_SOLVED = 800  # with more rows and more columns than this, only the most relevant columns are used


class NormalScores(Stored):
    """Each column by its rank in training, as a normal deviate. The median and a missing value are both zero."""

    knots: Tensor  # columns by knots
    scores: Tensor

    @model_validator(mode="after")
    def _check(self) -> Self:
        expect(self.knots.shape == self.scores.shape and self.knots.shape[1:] == _KNOTS.shape, "knots")
        return self

    @classmethod
    def learn(cls, x: Array) -> "NormalScores":
        knots, ranks = np.zeros((x.shape[1], len(_KNOTS)), "f4"), np.full((x.shape[1], len(_KNOTS)), 0.5)
        ordered = np.sort(x.T.copy(), axis=1)
        for column, known in enumerate((~np.isnan(x)).sum(axis=0).tolist()):
            if known:
                values = ordered[column, :known]
                own = knots[column] = values[(_KNOTS * known).astype("i8")]
                ranks[column] = (values.searchsorted(own) + values.searchsorted(own, "right")) / (2 * known)
        scores = ndtri(ranks.clip(_KNOTS[0], _KNOTS[-1]))
        return cls(knots=knots, scores=(scores - scores[:, [len(_KNOTS) // 2]]).astype("f4"))

    def of(self, x: Array) -> Array:
        expect(x.shape[1] == len(self.knots), "features")
        return _interpolated(np.ascontiguousarray(x, "f4"), self.knots, self.scores)


class Curves(Stored):
    scale: NormalScores
    straight: Tensor  # classes by columns: the weight of a score
    bent: Tensor  # and of its distance from zero, for tests that are bad both high and low

    def totals(self, x: Array) -> Array:
        # einsum, because BLAS rounds differently for different batch sizes.
        z = self.scale.of(x).astype("f8")
        return np.einsum("ef,cf->ec", z, self.straight) + np.einsum("ef,cf->ec", np.abs(z), self.bent)

    def terms(self, x: Array) -> Array:
        z = self.scale.of(x)[:, None]
        return z * self.straight + np.abs(z) * self.bent


class Ridge(NamedTuple):
    weights: Array  # classes by columns, learned from every example
    offsets: Array
    held_out: Array  # examples by classes, each from the other folds


def fit_ridge(z: Array, label: Array, fold: Array, part: Array, focused: bool) -> Ridge:
    """Least squares on the classes' indicators, with the penalty that does best on the folds.

    Each `part` of the columns gets the same share of the variance. If `focused`, a column's share within its
    part follows its correlation with the label in the fold's training side, so that noise is shrunk harder.
    """
    truth = np.eye(label.max() + 1, dtype="f4")[label]
    shares, held_out = truth.mean(axis=0), np.zeros((len(_PENALTIES), *truth.shape))

    def hold_out(test: Array) -> None:
        centre, weights = _solutions(z[~test], truth[~test], part, focused, _PENALTIES)
        held_out[:, test] = (z[test] - centre) @ weights

    on_all_cores(hold_out, [fold == number for number in np.unique(fold)])
    best = ((held_out - (truth - shares)) ** 2).sum(axis=(1, 2)).argmin()
    centre, [weights] = _solutions(z, truth, part, focused, _PENALTIES[[best]])
    # A change in a class's chance, over that chance, is about the change in its logit.
    return Ridge((weights / shares).T.astype("f8"), -centre @ weights / shares, held_out[best] / shares)


def _solutions(z: Array, truth: Array, part: Array, focused: bool, penalties: Array) -> tuple[Array, Array]:
    """The columns' means, and weights (penalties by columns by classes)."""
    z, truth = z - (centre := z.mean(axis=0)), truth - (shares := truth.mean(axis=0))
    variance = np.einsum("ef,ef->f", z, z) / len(z)
    relevance = ((z.T @ truth) ** 2 / np.maximum(shares, 1e-6)).sum(axis=1) / (variance + 1e-6)
    prior = (relevance if focused else np.ones(len(part))) * (variance > 1e-6)
    used = np.argsort(-relevance, kind="stable")[: _MOST_SOLVED if len(z) > _MOST_SOLVED else None]
    budget = np.bincount(part[used], (prior * variance)[used], part.max() + 1)
    scale = np.sqrt(prior / (budget[part] * np.count_nonzero(budget) + 1e-30))[used].astype("f4")
    scaled, wide = z[:, used] * scale, len(used) > len(z)
    gram, known = (scaled @ scaled.T, truth) if wide else (scaled.T @ scaled, scaled.T @ truth)
    weights = np.zeros((len(penalties), len(part), truth.shape[1]), "f4")
    for place, penalty in enumerate(penalties):
        solved = np.linalg.solve(gram + penalty * np.eye(len(gram)), known).astype("f4")
        weights[place, used] = scale[:, None] * (scaled.T @ solved if wide else solved)
    return centre, weights


@kernel
def _interpolated(x: Array, knots: Array, scores: Array) -> Array:
    z = np.zeros(x.shape, np.float32)
    for row in range(len(x)):
        for column in range(len(knots)):
            value, above = x[row, column], 0
            if np.isnan(value):
                continue
            for knot in range(knots.shape[1]):
                above += knots[column, knot] <= value
            below = max(above - 1, 0)
            z[row, column] = scores[column, below]
            if 0 < above < knots.shape[1]:
                share = (value - knots[column, below]) / (knots[column, above] - knots[column, below])
                z[row, column] += share * (scores[column, above] - scores[column, below])
    return z
