"""Who is held out."""

from typing import NamedTuple

import numpy as np

from app.kernels import Array, sample
from app.methods.contract import Method, Outcomes
from app.methods.splits import folds_by_patient, whole_patients
from app.training.cohort import Cohort
from app.training.spec import Evaluation

# From here a fifth of the patients is enough to judge by.
_LARGE_COHORT, _LARGE_CLASS = 3000, 250
_MOST_EXAMPLES, _MOST_PATIENTS = 1_000_000, 100_000
EXPLAINED = 500  # examples whose reasons say what matters most


class Plan(NamedTuple):
    scheme: str
    rounds: list[list[Array]]  # per repeat: a mask of the test examples in each fold

    @property
    def single(self) -> bool:
        """Then the model that was evaluated is the one that is served."""
        return len(self.rounds[0]) == 1


def plan(cohort: Cohort, settings: Evaluation, seed: int) -> Plan:
    patient, label = cohort.histories.patient, cohort.outcomes.label
    if cohort.test is not None and cohort.test.any():
        by_date = f"patients who entered the cohort from {settings.test_from}"
        return Plan(by_date if settings.test_from else "the cohort's test split", [[cohort.test]])
    if cohort.fold is not None and len(folds := np.unique(cohort.fold)) > 1:
        return Plan(f"the cohort's {len(folds)} folds", [[cohort.fold == fold for fold in folds]])
    smallest = min(patients_by_class(patient, cohort.outcomes).values())
    large = len(cohort.histories.timelines.patient_ids) >= _LARGE_COHORT
    if large and smallest >= _LARGE_CLASS:
        return Plan("a fifth of the patients, held out", [[folds_by_patient(patient, label, 5, seed) == 0]])
    count, repeats = min(settings.folds, smallest), settings.repeats or (1 if large else 2)
    dealt = [folds_by_patient(patient, label, count, seed + repeat) for repeat in range(repeats)]
    scheme = f"{count}-fold cross-validation by patient" + (f", {len(dealt)} repeats" if len(dealt) > 1 else "")
    return Plan(scheme, [[folds == fold for fold in range(count)] for folds in dealt])


def affordable(patient: Array, index: Array, method: type[Method]) -> Array:
    """Those of `index` to evaluate on: all, or a sample of whole patients."""
    rng, patients = np.random.default_rng(0), np.unique(patient[index])
    index = index[np.isin(patient[index], patients[sample(len(patients), _MOST_PATIENTS, rng)])]
    return index[whole_patients(patient[index], min(10 * method.max_examples, _MOST_EXAMPLES), rng)]


def patients_by_class(patient: Array, outcomes: Outcomes) -> dict[str, int]:
    return {name: len(np.unique(patient[outcomes.label == number])) for number, name in enumerate(outcomes.classes)}
