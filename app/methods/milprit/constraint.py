"""Steers the search by the expression, and says which of the patterns that it meets spell a word.

The miner lists atoms with equal intervals in one fixed order, while the expression may take them in any.
"""

from functools import cache
from typing import Any

import numpy as np

from app.kernels import Array
from app.methods.milprit.atoms import Atom
from app.methods.milprit.expression import START, Expression
from app.methods.miner import Frequent
from app.timeline.relations import EQUALS

States = frozenset[int]


class Constraint:
    def __init__(self, expression: Expression, atoms: list[Atom], max_level: int | None) -> None:
        self._expression, _, self._max_level = self._made_from = expression, atoms, max_level
        self._fits = np.array([[atom.fits(mode) for mode in expression.modes] for atom in atoms], bool)
        self._fits = self._fits.reshape(len(atoms), len(expression.modes))
        self._levels = [1 + atom.constants for atom in atoms]
        self._after, self._allowed = cache(self._after_group), cache(self._allowed_after)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constraint, self._made_from  # a cluster's worker begins with empty caches

    def level(self, found: Frequent) -> int:
        return sum(self._levels[symbol] for symbol in found.symbols)

    def accepts(self, found: Frequent) -> bool:
        return not self._expression.final.isdisjoint(self._after(*self._last_group(found)))

    def guide(self, found: Frequent) -> Array | None:
        room = min(self._max_level - self.level(found), 3) if self._max_level else 3
        before, group = self._last_group(found)
        return self._allowed(before, self._after(before, group), room)

    def _last_group(self, found: Frequent) -> tuple[States, tuple[int, ...]]:
        """The states before the pattern's last run of equal intervals, and that run's atoms."""
        states, first = frozenset([START]), 0
        for slot in range(1, len(found.symbols)):
            if found.relation(slot - 1, slot) != EQUALS:
                states, first = self._after(states, found.symbols[first:slot]), slot
        return states, found.symbols[first:]

    def _following(self, states: States) -> set[int]:
        return set().union(*(self._expression.follow[state] for state in states))

    def _reachable(self, states: States) -> list[int]:
        ahead = self._following(states)
        while (further := ahead | self._following(frozenset(ahead))) != ahead:
            ahead = further
        return sorted(ahead)

    def _after_group(self, states: States, group: tuple[int, ...]) -> States:
        """After these atoms in any order."""
        if not group:
            return states
        reached: set[int] = set()
        for place, atom in enumerate(group):
            if stepped := frozenset(state for state in self._following(states) if self._fits[atom, state]):
                reached |= self._after(stepped, group[:place] + group[place + 1 :])
        return frozenset(reached)

    def _allowed_after(self, before: States, after: States, room: int) -> Array | None:
        """A run's first atom need not be the first that the expression takes, so any mode ahead will do."""
        allowed = np.stack([self._fits[:, self._reachable(states)].any(axis=1) for states in (after, before)])
        allowed &= np.array(self._levels, "i8") <= room
        return allowed if allowed.any() else None
