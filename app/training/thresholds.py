"""Chooses a model's thresholds from what its spec asks for."""

from app.methods import METHODS
from app.methods.contract import Outcomes
from app.methods.labelling import Validation, middle_threshold, warning_threshold
from app.training.spec import Spec


def needs_validation(spec: Spec, outcomes: Outcomes) -> bool:
    """A method with a voting rule of its own keeps it, unless the spec asks otherwise."""
    by_votes = METHODS[spec.chosen_method].votes and not (spec.alert_rate or spec.recall)
    return outcomes.ranked and not spec.threshold and not by_votes


def thresholds_for(spec: Spec, outcomes: Outcomes, validation: Validation | None) -> list[float]:
    if needs_validation(spec, outcomes):
        assert validation
        first = warning_threshold(validation, spec.alert_rate, spec.recall)
    elif spec.threshold:
        first = spec.threshold
    else:
        return []
    graded = outcomes.classes[1:] == ["medium", "low"]
    return [first, middle_threshold(validation, first)] if validation and graded else [first]
