"""Measures as they are and on resamples of whole patients. Each is a vector whose first entry is the estimate."""

import numpy as np
from scipy.special import expit, logit

from app.kernels import Array, kernel

RESAMPLES = 400
JUDGED_FROM = 5  # patients with the outcome; resampling fewer gives intervals that are far too narrow
Estimate = dict[str, float | None] | None


def estimate(draws: Array) -> Estimate:
    """With a 95% percentile interval, unless a tenth of the resamples leave it undefined."""
    if not np.isfinite(draws[0]):
        return None
    defined = draws[1:][np.isfinite(draws[1:])]
    low, high = np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) >= 0.9 * RESAMPLES else (None, None)
    return {"value": float(draws[0]), "low": low, "high": high}


class Resamples:
    def __init__(self, patient: Array, weights: Array | None = None) -> None:
        """All the measures of one instance share their resamples, so differences between them are paired."""
        if weights is None:
            patients, patient = np.unique(patient, return_inverse=True)
            rng, count = np.random.default_rng(0), len(patients)
            weights = np.ones((count, 1 + RESAMPLES), "f4")
            for draw in range(RESAMPLES):
                weights[:, 1 + draw] = np.bincount(rng.integers(count, size=count), minlength=count)
        self._patient, self._weights = patient, weights

    def among(self, rows: Array) -> "Resamples":
        return Resamples(self._patient[rows], self._weights)

    def estimates_only(self) -> "Resamples":
        return Resamples(self._patient, self._weights * (np.arange(1 + RESAMPLES) == 0).astype("f4"))

    def total(self, values: Array) -> Array:
        return np.einsum("p,pd->d", np.bincount(self._patient, values, len(self._weights)), self._weights)

    def ratio(self, above: Array, below: Array | None = None) -> Array:
        divisor = self.total(np.ones(len(above)) if below is None else below)
        return np.divide(self.total(above), divisor, out=np.full(len(divisor), np.nan), where=divisor > 0)

    def areas(self, score: Array, happened: Array) -> tuple[Array, Array]:
        """Under the ROC curve, and average precision."""
        order = np.argsort(-score)
        return areas(score[order], happened[order], self._patient[order], self._weights)

    def slope(self, chance: Array, happened: Array) -> Array:
        """Of the outcome on the log-odds. A resample's is one Newton step from the estimate, which is near enough."""
        x = logit(chance.clip(1e-6, 1 - 1e-6))
        if happened.all() or not happened.any() or x[happened].min() >= x[~happened].max() or x.std() < 1e-9:
            return np.full(1 + RESAMPLES, np.nan)
        from sklearn.linear_model import LogisticRegression

        fitted = LogisticRegression(C=1e8, tol=1e-8, max_iter=500).fit((x := x - x.mean())[:, None], happened)
        expected = expit(fitted.decision_function(x[:, None]))
        design = np.stack([np.ones(len(x)), x])
        leverage = np.linalg.pinv(design * (expected * (1 - expected)) @ design.T)[1] @ design
        steps = self.total(leverage * (happened - expected))
        return np.where(self.total(design[0]) > 0, fitted.coef_[0, 0] + steps - steps[0], np.nan)


@kernel
def areas(score: Array, happened: Array, patient: Array, weights: Array) -> tuple[Array, Array]:
    """For each column of the patients' weights, in one pass down the falling scores."""
    draws = weights.shape[1]
    hits, misses, roc, precision = np.zeros(draws), np.zeros(draws), np.zeros(draws), np.zeros(draws)
    hits_before, misses_before = np.zeros(draws), np.zeros(draws)
    for row in range(len(score)):
        counted, own = hits if happened[row] else misses, weights[patient[row]]
        for draw in range(draws):
            counted[draw] += own[draw]
        if row + 1 < len(score) and score[row + 1] == score[row]:
            continue
        for draw in range(draws):
            roc[draw] += (misses[draw] - misses_before[draw]) * (hits[draw] + hits_before[draw]) / 2
            precision[draw] += (hits[draw] - hits_before[draw]) * hits[draw] / max(hits[draw] + misses[draw], 1.0)
            hits_before[draw], misses_before[draw] = hits[draw], misses[draw]
    roc /= hits * misses
    return roc, np.where(np.isnan(roc), np.nan, precision / hits)
