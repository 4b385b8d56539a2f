"""SMILE as a method: its features, and one of the paper's four classifiers."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from app.kernels import Array
from app.methods.contract import Explanation, Method, Outcomes, Reason, Scores, strongest
from app.methods.linear import Linear
from app.methods.smile.features import FeatureParams, Features
from app.methods.smile.reasons import Describer
from app.methods.trees import Forest
from app.parallel import CORES, spread
from app.progress import Progress
from app.timeline.histories import Histories


class SmileParams(FeatureParams):
    classifier: Literal["forest", "tree", "logistic", "svm"] = "forest"
    trees: Annotated[int, Field(ge=1, le=5000)] = 500


def fit_features(
    histories: Histories, outcomes: Outcomes, params: FeatureParams, seed: int, cores: int = CORES
) -> tuple[Features, Array]:
    features = Features.fit(histories, outcomes.label, len(outcomes.classes), params, seed)
    tables = spread(
        lambda some: features.table(some, features.alphabet.prepare(some)).x, list(histories.chunks(4096)), cores
    )
    return features, np.concatenate(list(tables))


def fit_classifier(x: Array, outcomes: Outcomes, params: SmileParams, seed: int, cores: int = CORES) -> Forest | Linear:
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    label, classes = outcomes.label, len(outcomes.classes)
    leaf = 1 + len(x) // 2000  # keeps a large cohort's trees small enough to serve
    if params.classifier == "forest":
        forest = RandomForestClassifier(params.trees, min_samples_leaf=leaf, random_state=seed, n_jobs=cores)
        return Forest.of(forest.fit(x, label).estimators_)
    if params.classifier == "tree":
        return Forest.of([DecisionTreeClassifier(min_samples_leaf=leaf, random_state=seed).fit(x, label)])
    if params.classifier == "logistic":
        return Linear.fit(x.astype("f8"), label, classes, penalty=10)
    return _support_vectors(x.astype("f8"), label, classes, seed)


def _support_vectors(x: Array, label: Array, classes: int, seed: int) -> Linear:
    """A linear SVM whose margins are calibrated out of fold; the two steps fold into one linear model."""
    from sklearn.model_selection import cross_val_predict
    from sklearn.svm import LinearSVC

    centre, spread = x.mean(axis=0), np.maximum(x.std(axis=0), 1e-3)
    scaled, machine = (x - centre) / spread, LinearSVC(C=0.05, dual=False, random_state=seed)
    margins = cross_val_predict(machine, scaled, label, cv=3, method="decision_function").reshape(len(x), -1)
    platt = Linear.fit(margins, label, classes)
    machine.fit(scaled, label)
    intercepts = platt.intercepts + platt.weights @ (machine.intercept_ - platt.centre)
    return Linear(centre=centre, weights=platt.weights @ machine.coef_ / spread, intercepts=intercepts)


class Smile(Method):
    task: ClassVar = "ade-risk"
    Params: ClassVar = SmileParams
    max_examples: ClassVar = 30_000

    features: Features
    classifier: Forest | Linear
    classes: list[str]
    ranked: bool

    @classmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, params: SmileParams, seed: int, progress: Progress) -> Self:
        progress(0, "features")
        features, x = fit_features(histories, outcomes, params, seed)
        progress(0.3, params.classifier)
        classifier = fit_classifier(x, outcomes, params, seed)
        return cls(features=features, classifier=classifier, classes=outcomes.classes, ranked=outcomes.ranked)

    def score(self, histories: Histories, explain: bool) -> Scores:
        prepared = self.features.alphabet.prepare(histories)
        table = self.features.table(histories, prepared)
        usable = prepared.spans.length > 0
        if not explain:
            return Scores(self.classifier.probabilities(table.x), usable)
        target = np.zeros(len(usable), "i8") if self.ranked else self.classifier.probabilities(table.x).argmax(axis=1)
        probabilities, contributions = self.classifier.explained(table.x, target)
        explanations = [Explanation([], {}) for _ in usable]
        for example in np.flatnonzero(usable).tolist():
            describer = Describer(self.features, self.classes, prepared, table, example, histories)
            for column in strongest(contributions[example]):
                text, rows = describer.describe(column)
                explanations[example].reasons.append(Reason(text, float(contributions[example, column]), rows))
        return Scores(probabilities, usable, None, explanations)
