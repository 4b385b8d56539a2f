"""Boosted trees: trained in LightGBM, and read into flat arrays."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from app.kernels import Array
from app.methods.trees import Tree
from app.parallel import CORES
from app.progress import Progress

_STRIDE, _MOST_ROUNDS, _PATIENCE = 20, 1000, 3  # rounds between looks at the loss; patience is in looks
_BINS = {"max_bin": 63, "bin_construct_sample_cnt": 20_000, "enable_bundle": False, "feature_pre_filter": False}


class Boosted(NamedTuple):
    boosters: list[Any]  # one a fold
    rounds: int
    held_out: Array  # examples by classes: logits


def settings_for(classes: int, seed: int) -> dict[str, Any]:
    objective = {"objective": "multiclass", "num_class": classes} if classes > 2 else {"objective": "binary"}
    # One thread a booster: OpenMP's waiting threads spin, and would starve a server on the same cores.
    plumbing = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1, "seed": seed}
    return objective | plumbing | _BINS


def binned(x: Array, label: Array, settings: dict[str, Any]) -> Any:
    from lightgbm import Dataset

    return Dataset(x, label if "num_class" in settings else label == 0, params=settings).construct()


def boost_by_folds(data: Any, fold: Array, settings: dict[str, Any], progress: Progress) -> Boosted:
    """A booster for each fold, all stopped at the round where the loss over all folds was least."""
    from lightgbm import Booster

    sides = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in np.unique(fold)]
    label, logits = data.get_label().astype("i8"), np.zeros((len(fold), settings.get("num_class", 2)))

    def begin(place: int) -> Any:
        learning, checking = (data.subset(side.tolist()).construct() for side in sides[place])
        return Booster(settings | {"seed": settings["seed"] ^ place}, learning).add_valid(checking, "held out")

    def advance(place: int) -> None:
        def keep(chances: Array, _: Any) -> tuple[str, float, bool]:
            both = chances if chances.ndim == 2 else np.stack([chances, 1 - chances], axis=1)
            logits[sides[place][1]] = np.log(np.maximum(both, 1e-12))
            return "", 0.0, False

        for _ in range(_STRIDE):
            boosters[place].update()
        boosters[place].eval_valid(keep)  # the only way to a booster's running scores

    truth, least, best = label if "num_class" in settings else 1 - label, np.inf, Boosted([], 0, logits)
    # LightGBM keeps its verbosity for each thread, and sets it on reading any settings.
    with ThreadPoolExecutor(CORES, initializer=binned, initargs=(np.eye(2), np.arange(2), settings)) as pool:
        boosters = list(pool.map(begin, range(len(sides))))
        for rounds in range(_STRIDE, _MOST_ROUNDS + 1, _STRIDE):
            progress(min(rounds / _MOST_ROUNDS * 2, 1))
            list(pool.map(advance, range(len(boosters))))
            if (loss := -logits[np.arange(len(fold)), truth].mean()) < least - 1e-4:
                least, best = loss, Boosted(boosters, rounds, logits.copy())
            elif rounds - best.rounds >= _PATIENCE * _STRIDE:
                break
    for booster in boosters:  # each holds its fold's table, and the trees are all that is wanted
        booster.model_from_string(booster.model_to_string()).free_dataset()
    return best


def trees_of(booster: Any, rounds: int, classes: int, weight: float) -> Iterator[Tree]:
    """Each adds to one class's logit. An inner node holds the mean of the training examples under it."""
    dump = booster.dump_model(num_iteration=rounds)
    for info in dump["tree_info"]:
        rows: list[Any] = []
        _listed(info["tree_structure"], rows)
        feature, threshold, left, right, missing_right, value = map(np.array, zip(*rows, strict=True))
        values = np.zeros((len(rows), classes))
        values[:, info["tree_index"] % dump["num_tree_per_iteration"]] = weight * value
        yield Tree(feature, threshold, left, right, missing_right, values)


def _listed(node: dict[str, Any], rows: list[Any]) -> tuple[float, int]:
    """Appends a subtree, parents first, and gives its mean value and its examples."""
    place = len(rows)
    if "split_feature" not in node:
        rows.append((0, 0.0, -1, -1, False, node["leaf_value"]))
        return node["leaf_value"], node.get("leaf_count", 0) + 1
    rows.append(None)
    left_mean, lefts = _listed(node["left_child"], rows)
    right = len(rows)
    right_mean, rights = _listed(node["right_child"], rows)
    mean = (left_mean * lefts + right_mean * rights) / (lefts + rights)
    # Where training saw no missing value, LightGBM reads one as zero. It should go with the many instead.
    missing_right = not node["default_left"] if node["missing_type"] == "NaN" else rights > lefts
    rows[place] = node["split_feature"], float(node["threshold"]), place + 1, right, missing_right, mean
    return mean, lefts + rights
