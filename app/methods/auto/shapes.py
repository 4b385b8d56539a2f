"""How an example's intervals lie in time, by SMILE's 2-lets and e-lets. Both are chosen without the labels."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.kernels import Array
from app.methods.smile import elets, pairs
from app.methods.smile.features import Alphabet, FeatureParams, Features, Prepared, StoredSpans, Table
from app.stored import Stored
from app.timeline.histories import Histories
from app.timeline.vocabulary import Vocabulary

TWO_LETS, E_LETS = "2-lets", "e-lets"
_MOST_PAIRS, _ELETS = 1500, 500
_LEAST_USERS = 3
_ELETS_FROM = 4  # intervals in a typical history
_ALIKE_FROM = 0.25
FIRST_SHAPE = 2  # SMILE's table begins with age and sex


class Shaped(NamedTuple):
    histories: Histories  # reading intervals only
    prepared: Prepared
    table: Table


class Shapes(Stored):
    features: Features

    @classmethod
    def learn(cls, some: Histories, rng: np.random.Generator) -> "Shapes | None":
        some = replace(some, vocabulary=Vocabulary(intervals=some.vocabulary.intervals))
        sizes = np.diff(some.intervals().offsets)
        if np.count_nonzero(sizes > 1) < _LEAST_USERS:
            return None
        alphabet = Alphabet.learn(some, FeatureParams())
        prepared, keys = alphabet.prepare(some), np.arange(pairs.key_count(len(alphabet)), dtype="i4")
        _, key, count = pairs.occurrences(prepared.sequences, len(alphabet), keys).T
        users, repeaters = (np.bincount(own, minlength=len(keys)) for own in (key, key[count > 1]))
        # A pair that everyone has tells people apart only by how often they have it.
        split = np.maximum(np.minimum(users, len(some) - users), np.minimum(repeaters, len(some) - repeaters))
        chosen = np.argsort(-split, kind="stable")[: min(_MOST_PAIRS, np.count_nonzero(split >= _LEAST_USERS))]
        windows = elets.choose(prepared.spans, _ELETS, rng) if np.median(sizes) >= _ELETS_FROM else None
        stored = StoredSpans(**windows._asdict()) if windows else None
        return cls._of(alphabet, np.sort(chosen), stored)

    @classmethod
    def _of(cls, alphabet: Alphabet, keys: Array, windows: StoredSpans | None) -> "Shapes | None":
        features = Features(alphabet=alphabet, static=False, medoids=None, pair_keys=keys, elets=windows)
        return cls(features=features) if len(keys) or windows else None

    def only(self, parts: list[str]) -> "Shapes | None":
        own = self.features
        keys = own.pair_keys if TWO_LETS in parts else own.pair_keys[:0]
        return self._of(own.alphabet, keys, own.elets if E_LETS in parts else None)

    @property
    def parts(self) -> list[str]:
        """Of each column."""
        return [level for level, _ in self.features.columns[FIRST_SHAPE:]]

    @cached_property
    def _unseen_from(self) -> Array:
        """Per column: an e-let's cost from which it is not there to be seen, or NaN for a 2-let."""
        masses = self.features.jumps.mass if self.features.elets else np.zeros(0)
        return np.append(np.full(len(self.features.pair_keys), np.nan), np.multiply(masses, 1 - _ALIKE_FROM))

    def seen(self, values: Array, columns: Array) -> Array:
        """Which of an example's columns are of something that its chart shows."""
        limit = self._unseen_from[columns]
        return np.where(np.isnan(limit), values > 0, values < limit)

    def read(self, histories: Histories) -> Shaped:
        own = replace(histories, vocabulary=self.features.alphabet.abstraction.vocabulary)
        prepared = self.features.alphabet.prepare(own)
        return Shaped(own, prepared, self.features.table(own, prepared))
