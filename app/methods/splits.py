"""Splits and samples of examples."""

import numpy as np

from app.kernels import Array, sample

# A rare outcome limits what can be learned, however many examples there are without it.
_FOR_EACH_RARE, _QUICK = 50, 5000


def folds_by_patient(patient: Array, label: Array, folds: int, seed: int) -> Array:
    """Each example's fold. Patients are dealt out by their rarest label, so every fold has its share."""
    _, owner = np.unique(patient, return_inverse=True)
    rarity = np.bincount(label).argsort(kind="stable").argsort()[label]
    stratum = np.full(owner.max() + 1, rarity.max())
    np.minimum.at(stratum, owner, rarity)
    dealt = np.lexsort((np.random.default_rng(seed).random(len(stratum)), stratum))
    return (dealt.argsort() % folds)[owner]


def sample_by_class(label: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """At most `most` examples in order, favouring rare classes, and the share that is kept of each class."""
    counts = np.bincount(label)
    most = min(most, max(_QUICK, _FOR_EACH_RARE * (len(label) - counts.max())))
    if len(label) <= most:
        return np.arange(len(label)), np.ones(len(counts))
    wanted = np.minimum(counts, np.maximum(most * counts // len(label), most // (2 * len(counts))))
    largest = counts.argmax()
    wanted[largest] = min(counts[largest], most - (wanted.sum() - wanted[largest]))
    own = (np.flatnonzero(label == number)[sample(count, wanted[number], rng)] for number, count in enumerate(counts))
    return np.sort(np.concatenate(list(own))), wanted / np.maximum(counts, 1)


def whole_patients(patient: Array, examples: int, rng: np.random.Generator) -> Array:
    """All the examples of enough patients to make about that many: a patient's share one pass."""
    patients = np.unique(patient)
    chosen = patients[sample(len(patients), 1 + len(patients) * examples // len(patient), rng)]
    return np.flatnonzero(np.isin(patient, chosen))
