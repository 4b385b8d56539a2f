"""Boosted trees and smooth curves, added up as calibrated logits. Every logit is a sum over the columns."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array
from app.methods import boosting
from app.methods.auto.curves import Curves, NormalScores, Ridge, fit_ridge
from app.methods.auto.stacking import blend
from app.methods.splits import folds_by_patient
from app.methods.trees import Trees
from app.progress import Progress
from app.stored import Stored, Tensor

MEMBERS = ("trees", "random trees", "plain trees", "linear", "even linear", "plain bent linear")
_LARGE = 30_000  # examples; with more, the first two members gain nothing from the others
_TREES_FROM = 25  # patients in the rarest class
_TREES_EQUAL_AT = 150  # and where trees are expected to do as well as curves
_ROWS_A_TRACE = 64
_HELPS_FROM = 0.002  # the share of the loss that a part of the columns must remove


class Lesson(NamedTuple):
    x: Array
    part: Array  # of each column, numbered from 0
    plain: Array  # whether a column is one of the few that the plain members keep to
    label: Array
    patient: Array

    def folds(self, seed: int) -> Array:
        return folds_by_patient(self.patient, self.label, 4 if len(self.label) > _LARGE else 6, seed)


class Ensemble(Stored):
    intercepts: Tensor
    trees: Trees | None
    curves: Curves | None
    shares: dict[str, float]

    @classmethod
    def fit(
        cls, lesson: Lesson, offsets: Array, seed: int, progress: Progress, members: tuple[str, ...] = MEMBERS
    ) -> tuple["Ensemble", Array]:
        """Also each example's logits from the folds that it was not in. `offsets` undo any sampling by class."""
        x, part, plain, label, patient = lesson
        fold, classes = lesson.folds(seed), len(offsets)
        rarest = min(len(np.unique(patient[label == number])) for number in range(classes))
        members = MEMBERS[:2] if len(x) > _LARGE else members
        smooth = [name for name in members if "linear" in name]
        grown = [name for name in members if "trees" in name and (rarest >= _TREES_FROM or not smooth)]

        progress(0, "curves")
        scale = NormalScores.learn(x) if smooth else None
        ridges = {name: _ridge(name, scale.of(x), lesson, fold) for name in smooth} if scale else {}
        boosted = dict(_grow(grown, lesson, fold, boosting.settings_for(classes, seed), progress.part(0.1, 0.95)))

        held_out = [*(one.held_out for one in boosted.values()), *(one.held_out for one in ridges.values())]
        prior = np.array([rarest / len(grown) for _ in grown] + [_TREES_EQUAL_AT / len(smooth) for _ in smooth])
        found = blend(held_out, label, prior / prior.sum())
        weight = dict(zip([*grown, *smooth], found.weights, strict=True))
        trees = [
            tree._replace(feature=np.flatnonzero(plain | ("plain" not in name))[tree.feature])
            for name, (boosters, rounds, _) in boosted.items()
            for booster in boosters * bool(weight[name])
            for tree in boosting.trees_of(booster, rounds, classes, weight[name] / len(boosters))
        ]
        curves, intercepts = None, found.intercepts + offsets
        if scale and any(weight[name] for name in smooth):
            straight, bent = np.split(np.sum([weight[name] * ridges[name].weights for name in smooth], axis=0), 2, 1)
            curves = Curves(scale=scale, straight=straight, bent=bent)
        ensemble = cls(
            intercepts=intercepts + sum(weight[name] * ridges[name].offsets for name in smooth),
            trees=Trees.joined(trees, len(part)) if trees else None,
            curves=curves,
            shares={name: round(float(share), 3) for name, share in zip(weight, found.shares, strict=True)},
        )
        return ensemble, intercepts + np.tensordot(found.weights, held_out, 1)

    @cached_property
    def base(self) -> Array:
        """The logits before any column has moved them."""
        return self.intercepts + (self.trees.at_roots if self.trees else 0)

    def logits(self, x: Array) -> Array:
        return self.intercepts + np.sum([part.totals(x) for part in (self.trees, self.curves) if part], axis=0)

    def terms(self, x: Array) -> Iterator[Array]:
        """Per row: classes by columns. With `base`, they add up to its logits."""
        classes = len(self.intercepts)
        for start in range(0, len(x), _ROWS_A_TRACE):
            rows = x[start : start + _ROWS_A_TRACE]
            terms = self.curves.terms(rows) if self.curves else np.zeros((len(rows), classes, x.shape[1]))
            for number in range(classes if classes > 2 else 1):  # of two classes, trees move only the first
                terms[:, number] += self.trees.traced(rows, np.full(len(rows), number))[1] if self.trees else 0
            yield from terms


def parts_that_help(lesson: Lesson, seed: int) -> list[int]:
    """Part 0, and each further part that lowers the loss out of fold."""
    z, fold = NormalScores.learn(lesson.x).of(lesson.x), lesson.folds(seed)

    def loss(parts: list[int]) -> float:
        own = np.isin(lesson.part, parts)
        held_out = [fit_ridge(z[:, own], lesson.label, fold, lesson.part[own], way).held_out for way in (True, False)]
        return blend(held_out, lesson.label, np.full(2, 0.5)).loss

    kept, least = [0], loss([0])
    for part in range(lesson.part.max(), 0, -1):
        if (found := loss([*kept, part])) < least * (1 - _HELPS_FROM):
            kept, least = [*kept, part], found
    return sorted(kept)


def _ridge(name: str, z: Array, lesson: Lesson, fold: Array) -> Ridge:
    """With weights for every column's score, and then for its distance from zero."""
    own = lesson.plain | ("plain" not in name)
    used, z, part = np.append(own, own & ("bent" in name)), z[:, own], lesson.part[own]
    z, part = (np.hstack([z, np.abs(z)]), np.tile(part, 2)) if "bent" in name else (z, part)
    found = fit_ridge(z, lesson.label, fold, part, focused="even" not in name)
    weights = np.zeros((len(found.weights), len(used)))
    weights[:, used] = found.weights
    return found._replace(weights=weights)


def _grow(
    names: list[str], lesson: Lesson, fold: Array, settings: dict[str, Any], progress: Progress
) -> Iterator[tuple[str, boosting.Boosted]]:
    @cache
    def binned(plain: bool) -> Any:
        return boosting.binned(lesson.x[:, lesson.plain] if plain else lesson.x, lesson.label, settings)

    for place, name in enumerate(names):
        data, own = binned("plain" in name), progress.part(place / len(names), (place + 1) / len(names), name)
        growth = _growth(lesson.label, data.num_feature()) | {"extra_trees": "random" in name}
        yield name, boosting.boost_by_folds(data, fold, settings | growth, own)


def _growth(label: Array, columns: int) -> dict[str, float]:
    examples, rare_share = len(label), np.bincount(label).min() / len(label)
    leaf = int(np.clip(np.sqrt(examples) / 2, 5, 200))
    return {
        "learning_rate": 0.04 if 1000 < examples <= _LARGE else 0.06,
        "num_leaves": int(np.clip(examples**0.3, 6, 24)),
        "min_data_in_leaf": leaf,
        "lambda_l2": leaf / 2 * min(1, 10 * rare_share),  # a rare class has little curvature to set against it
        "feature_fraction": min(4 / np.sqrt(columns), 0.5),
        "bagging_fraction": 0.5 if examples > _LARGE else 0.7,
        "bagging_freq": 1,
    }
