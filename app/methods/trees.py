"""Decision trees: trained in scikit-learn or LightGBM, served from flat arrays."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from app.kernels import Array, kernel
from app.stored import Stored, Tensor, expect, within

_FEATURE, _THRESHOLD, _LEFT, _RIGHT = range(4)
_ABREAST = 256  # trees walked at once, so that their cache misses overlap; each drops out at its leaf
_ROWS_A_BLOCK = 64
_LARGEST = float(np.finfo("f4").max)


class Tree(NamedTuple):
    """Parents come before their children, and a leaf's `left` is negative."""

    feature: Array
    threshold: Array  # a greater input goes right
    left: Array
    right: Array
    missing_right: Array
    values: Array  # nodes by classes


class Trees(Stored):
    """A sum of trees. A node that sends a missing input right names it by its number plus `features`."""

    features: int
    roots: Tensor
    nodes: Tensor  # feature, threshold (the bits of a float32), left, right; a leaf leads to itself
    values: Tensor  # for each class, at each node

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodes, count = self.nodes, len(self.nodes)
        expect(nodes.shape == (count, 4) and nodes.dtype == "i4" and self.values.ndim == 2, "trees")
        expect(len(self.values) == count and len(self.roots) and within(self.roots, count), "trees")
        expect(within(nodes[:, _FEATURE], 2 * self.features) and within(nodes[:, _LEFT:], count), "tree indices")
        expect((nodes[:, _LEFT:] >= np.arange(count)[:, None]).all(), "tree order")  # so every walk ends
        return self

    @classmethod
    def joined(cls, trees: Sequence[Tree], features: int) -> Self:
        sizes = [len(tree.left) for tree in trees]
        roots, whole = np.cumsum([0, *sizes[:-1]]), Tree(*map(np.concatenate, zip(*trees, strict=True)))
        root, own, leaf = roots.repeat(sizes), np.arange(sum(sizes)), whole.left < 0
        exact = whole.threshold.clip(-_LARGEST, _LARGEST)
        # Inputs are float32, so rounding a threshold down leaves every comparison as it was.
        rounded = exact.astype("f4")
        rounded[rounded > exact] = np.nextafter(rounded[rounded > exact], np.float32(-np.inf))
        feature = np.where(leaf, 0, whole.feature + features * whole.missing_right.astype(bool))
        children = (np.where(leaf, own, root + child) for child in (whole.left, whole.right))
        nodes = np.stack([feature, rounded.view("i4"), *children], axis=1).astype("i4")
        return cls(features=features, roots=roots, nodes=nodes, values=whole.values.astype("f4"))

    @cached_property
    def at_roots(self) -> Array:
        return self.values[self.roots].sum(axis=0, dtype="f8")

    def totals(self, x: Array) -> Array:
        return self._walk(x, np.full(len(x), -1), np.zeros((0, 0)))

    def traced(self, x: Array, target: Array) -> tuple[Array, Array]:
        """The totals, and how far each feature moved that of each row's `target` class along its paths."""
        moves = np.zeros(x.shape)
        return self._walk(x, target, moves), moves

    def _walk(self, x: Array, target: Array, moves: Array) -> Array:
        expect(x.shape[1] == self.features, "features")
        x = np.ascontiguousarray(x, "f4")
        nodes = self.nodes.ravel()
        return _walk(x, self.roots, nodes, nodes.view("f4"), self.values.ravel(), target, moves)


class Forest(Trees):
    """Each tree gives the classes' shares."""

    @classmethod
    def of(cls, estimators: list[Any]) -> Self:
        fitted = [estimator.tree_ for estimator in estimators]
        trees = [
            Tree(t.feature, t.threshold, t.children_left, t.children_right, t.missing_go_to_left == 0, t.value[:, 0])
            for t in fitted
        ]
        return cls.joined(trees, fitted[0].n_features)

    def probabilities(self, x: Array) -> Array:
        totals = self.totals(x)
        return totals / totals.sum(axis=1, keepdims=True)

    def explained(self, x: Array, target: Array) -> tuple[Array, Array]:
        totals, moves = self.traced(x, target)
        return totals / totals.sum(axis=1, keepdims=True), moves / len(self.roots)


@kernel
def _walk(x: Array, roots: Array, nodes: Array, floats: Array, values: Array, target: Array, moves: Array) -> Array:
    """The arrays of nodes and values are flat, and indices unsigned, which spares numba's checks for negative ones."""
    features, classes = x.shape[1], np.uint64(len(values) // (len(nodes) // 4))
    totals = np.zeros((len(x), classes))
    block = np.empty((min(_ROWS_A_BLOCK, len(x)), 2 * features), np.float32)
    at, leaves = np.empty(_ABREAST, np.uint64), np.empty(_ABREAST, np.uint64)
    for start in range(0, len(x), _ROWS_A_BLOCK):
        rows = min(_ROWS_A_BLOCK, len(x) - start)
        for row in range(rows):
            for feature in range(features):
                value = x[start + row, feature]
                block[row, feature] = value  # NaN is greater than nothing, so it goes left
                block[row, features + feature] = value if value == value else np.inf
        for first in range(0, len(roots), _ABREAST):
            abreast = min(_ABREAST, len(roots) - first)
            for row in range(rows):
                for lane in range(abreast):
                    at[lane] = roots[first + lane]
                walking, ended, label = np.uint64(abreast), np.uint64(0), target[start + row]
                while walking:
                    still = np.uint64(0)
                    for lane in range(walking):
                        node = at[lane]
                        fields = np.uint64(4) * node
                        place = np.uint64(nodes[fields])
                        side = np.uint64(_LEFT) + np.uint64(block[row, place] > floats[fields + np.uint64(_THRESHOLD)])
                        child = np.uint64(nodes[fields + side])
                        if label >= 0:
                            own = np.uint64(label)
                            move = np.float64(values[child * classes + own]) - values[node * classes + own]
                            moves[start + row, np.uint64(np.int64(place) - features * (place >= features))] += move
                        at[still], leaves[ended] = child, child
                        still, ended = still + np.uint64(child != node), ended + np.uint64(child == node)
                    walking = still
                for lane in range(abreast):
                    for column in range(classes):
                        totals[start + row, column] += values[leaves[lane] * classes + column]
    return totals
