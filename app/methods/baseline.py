"""The plain model that every other is compared with: five summaries of each test, age and sex, in trees."""

import numpy as np

from app.kernels import Array, sample
from app.methods import boosting
from app.methods.auto.summaries import PLAIN, Summaries
from app.methods.contract import Outcomes
from app.methods.linear import softmax
from app.methods.splits import sample_by_class
from app.methods.trees import Forest, Trees
from app.parallel import spread
from app.stored import Stored, Tensor
from app.timeline.histories import Histories

_FOREST_UP_TO, _MOST_EXAMPLES, _MOST_CELLS, _ROUNDS = 2000, 120_000, 45_000_000, 250


class Baseline(Stored):
    summaries: Summaries
    forest: Forest | None
    boosted: Trees | None
    offsets: Tensor

    @classmethod
    def fit(cls, histories: Histories, outcomes: Outcomes, seed: int) -> "Baseline":
        rng, classes = np.random.default_rng(seed), len(outcomes.classes)
        index, rates = sample_by_class(outcomes.label, _MOST_EXAMPLES, rng)
        summaries = Summaries.learn(histories.take(index[sample(len(index), 4000, rng)]), None, PLAIN)
        if len(index) * summaries.width > _MOST_CELLS:
            index, rates = sample_by_class(outcomes.label, _MOST_CELLS // summaries.width, rng)
        histories, label = histories.take(index), outcomes.label[index]
        x, forest, boosted = summaries.table(histories, overall=False), None, None
        if len(x) <= _FOREST_UP_TO:
            from sklearn.ensemble import RandomForestClassifier

            trained = RandomForestClassifier(300, min_samples_leaf=3, random_state=seed).fit(x, label)
            forest = Forest.of(trained.estimators_)
        else:
            from lightgbm import train

            large = len(x) > 30_000
            settings = boosting.settings_for(classes, seed) | {"feature_fraction": 0.3, "max_depth": 5 if large else 4}
            settings |= {"learning_rate": 0.05 if large else 0.035, "min_data_in_leaf": 200 if large else 30}
            booster = train(settings, boosting.binned(x, label, settings), _ROUNDS)
            boosted = Trees.joined(list(boosting.trees_of(booster, _ROUNDS, classes, 1)), x.shape[1])
        return cls(summaries=summaries, forest=forest, boosted=boosted, offsets=-np.log(rates * outcomes.rates))

    def probabilities(self, histories: Histories) -> Array:
        return np.concatenate(list(spread(self._of, list(histories.chunks(4096)))))

    def _of(self, histories: Histories) -> Array:
        x = self.summaries.table(histories, overall=False)
        if self.boosted:
            return softmax(self.boosted.totals(x) + self.offsets)
        assert self.forest
        odds = self.forest.probabilities(x) * np.exp(self.offsets)
        return odds / odds.sum(axis=1, keepdims=True)
