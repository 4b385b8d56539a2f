"""What differs between the two kinds of search: the rows that are mined, and how a pattern is written."""

from abc import ABC, abstractmethod
from itertools import combinations
from typing import Any

import numpy as np
import orjson

from app.discovery.spec import MilpritSpec, SearchSpec, TirpSpec
from app.kernels import Array, owners_of
from app.methods.milprit.atoms import Atom, Atoms, predicate_of
from app.methods.milprit.constraint import Constraint
from app.methods.milprit.expression import ANY, CONSTANT, Argument, Expression, Mode
from app.methods.miner import Frequent, Search, Space
from app.timeline.abstraction import Abstraction, Sequences
from app.timeline.catalogue import Catalogue, folded
from app.timeline.clock import FOREVER, micros
from app.timeline.relations import BEFORE, CONTAINS, FINISHED_BY, PHRASES, RELATIONS


class Language(ABC):
    search: Search

    @abstractmethod
    def written(self, found: Frequent) -> dict[str, Any] | None:
        """None for a pattern that is only a step on the way to others."""

    @abstractmethod
    def intervals(self, row: int) -> Array:
        """Those of the sequences that a row of the search stands for."""

    def never_recorded(self) -> list[str]:
        return []


def language_of(
    spec: SearchSpec, catalogue: Catalogue, abstraction: Abstraction, sequences: Sequences, min_count: int
) -> Language:
    if isinstance(spec, TirpSpec):
        return _Tirps(spec, abstraction, sequences, min_count)
    return _Milprit(spec, catalogue, abstraction, sequences, min_count)


def _sentence(phrases: list[str], found: Frequent, templates: tuple[str, ...]) -> str:
    """Leaves out each "before" that two others already imply."""
    if len(phrases) == 1:
        return f"{phrases[0]} is recorded"
    named = [
        f"{one} ({phrases[: slot + 1].count(one)})" if phrases.count(one) > 1 else one
        for slot, one in enumerate(phrases)
    ]
    kinds = dict(zip(combinations(range(len(phrases)), 2), found.relations, strict=True))
    return "; ".join(
        templates[kind].format(named[a], named[b])
        for (a, b), kind in kinds.items()
        if kind != BEFORE or not any(kinds[a, between] == kinds[between, b] == BEFORE for between in range(a + 1, b))
    )


def _templates(sequences: Sequences, changes: dict[int, str]) -> tuple[str, ...]:
    if (sequences.end == FOREVER).any():
        changes = changes | {FINISHED_BY: "{} starts before {}, and they end together or are both still running"}
    return tuple(changes.get(kind, phrase) for kind, phrase in enumerate(PHRASES))


class _Tirps(Language):
    def __init__(self, spec: TirpSpec, abstraction: Abstraction, sequences: Sequences, min_count: int) -> None:
        # Equal intervals go in the order of their codes, whatever their kinds.
        by_name = sorted(range(len(abstraction.names)), key=abstraction.names.__getitem__)
        self._names, self._phrases = (
            [words[symbol] for symbol in by_name] for words in (abstraction.names, abstraction.phrases)
        )
        symbol = np.argsort(by_name).astype("i8")[sequences.symbol]
        self._order = np.lexsort((symbol, sequences.end, sequences.start, owners_of(sequences.offsets)))
        space = Space.of(sequences._replace(symbol=symbol[self._order]))
        self.search = Search(space, min_count, micros(spec.max_gap) if spec.max_gap else FOREVER, spec.max_size)
        self._templates = _templates(sequences, {})

    def written(self, found: Frequent) -> dict[str, Any]:
        return {
            "codes": [self._names[symbol] for symbol in found.symbols],
            "relations": [RELATIONS[kind] for kind in found.relations],
            "text": _sentence([self._phrases[symbol] for symbol in found.symbols], found, self._templates),
        }

    def intervals(self, row: int) -> Array:
        return self._order[row : row + 1]


class _Milprit(Language):
    def __init__(
        self, spec: MilpritSpec, catalogue: Catalogue, abstraction: Abstraction, sequences: Sequences, min_count: int
    ) -> None:
        self._expression = Expression.parse(spec.expression)
        self._expression.modes[:] = [_by_catalogue_code(mode, catalogue) for mode in self._expression.modes]
        self._facts = [(predicate_of(kind), *values) for kind, *values in abstraction.facts]
        self._phrase_of_fact = dict(zip(self._facts, abstraction.phrases, strict=True))
        atoms = Atoms(self._facts, self._expression)
        space, self._whole = atoms.space(sequences)
        self._atoms, self._constraint = atoms.all, Constraint(self._expression, atoms.all, spec.max_level)
        advice = "Raise min_support, lower max_atoms or max_level, or put constants in the expression."
        self.search = Search(space, min_count, max_size=spec.most_atoms, guide=self._constraint.guide, advice=advice)
        self._templates = _templates(sequences, {CONTAINS: "{} happens during {}"})
        self._phrases = list(map(self._phrase, atoms.all))

    def written(self, found: Frequent) -> dict[str, Any] | None:
        if not self._constraint.accepts(found):
            return None
        terms = [_term(self._atoms[symbol], slot) for slot, symbol in enumerate(found.symbols, start=1)]
        relations = ["during" if kind == CONTAINS else RELATIONS[kind] for kind in found.relations]
        for (a, b), name in zip(combinations(range(1, len(terms) + 1), 2), relations, strict=True):
            terms.append(f"finishes(e{b},e{a})" if name == RELATIONS[FINISHED_BY] else f"{name}(e{a},e{b})")
        codes, level = [self._phrases[symbol] for symbol in found.symbols], self._constraint.level(found)
        text = _sentence(codes, found, self._templates)
        return {"pattern": ", ".join(terms), "level": level, "text": text, "codes": codes, "relations": relations}

    def intervals(self, row: int) -> Array:
        return np.flatnonzero(self._whole == self.search.space.interval[row])

    def never_recorded(self) -> list[str]:
        absent = (mode for mode in self._expression.modes if not any(atom.fits(mode) for atom in self._atoms))
        return list(map(self._absence, absent))

    def _absence(self, mode: Mode) -> str:
        words = " ".join([mode.predicate, *(one.text for one in mode.arguments if one.kind == CONSTANT)])
        test = "lab", folded(mode.arguments[0].text)
        states = [fact[2] for fact in self._facts if len(fact) == 3 and (fact[0], folded(fact[1])) == test]
        return f"{words} (column {mode.column}{'; its states are ' * bool(states)}{', '.join(states)})"

    def _phrase(self, atom: Atom) -> str:
        code, *state = atom.arguments
        if atom.constants == len(atom.arguments):
            return self._phrase_of_fact[atom.predicate, *(argument.text for argument in atom.arguments)]
        what = "result" if state else atom.predicate
        what = code.text if code.kind == CONSTANT else f"some {what}" if code.kind == ANY else f"{what} {code.text}"
        if not state:
            return what
        return f"{what} in {'some state' if state[0].kind == ANY else f'state {state[0].text}'}"


def _by_catalogue_code(mode: Mode, catalogue: Catalogue) -> Mode:
    code, *state = mode.arguments
    return (
        mode._replace(arguments=(Argument(CONSTANT, catalogue.code(code.text)), *state))
        if state and code.kind == CONSTANT
        else mode
    )


def _term(atom: Atom, slot: int) -> str:
    """A fresh variable is named by its place."""
    arguments = [
        orjson.dumps(one.text).decode() if one.kind == CONSTANT else one.text or f"{('code', 'state')[place]}{slot}"
        for place, one in enumerate(atom.arguments)
    ]
    return f"{atom.predicate}(x,{','.join(arguments)},e{slot})"
