"""Reasons whose weights add up to the score: the heaviest subjects one by one, and then all the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.kernels import Array
from app.methods.auto.inputs import Inputs, Reading
from app.methods.auto.sentences import MOST_CITED, Results, Sentence, tell_courses
from app.methods.auto.shapes import FIRST_SHAPE
from app.methods.auto.summaries import AGE, ALL_INTERVALS, ALL_RESULTS, FIRST_TEST, SEX, subject_names
from app.methods.contract import MAX_REASONS, Reason
from app.methods.smile import pairs
from app.methods.smile.reasons import Describer
from app.timeline.clock import HOUR, plural, spoken_duration
from app.timeline.records import SEXES
from app.timeline.vocabulary import Vocabulary

_FAINT = 0.005  # a weight that is not worth a sentence
_NAMED_IN_REST = 3


@dataclass(frozen=True)
class Subjects:
    """What each column is about: the patient, a test, an interval code, a pair of codes, or the whole sequence."""

    names: list[str]
    of_column: Array
    columns: list[Array]
    first_code: int
    first_shape: int

    @classmethod
    def of(cls, inputs: Inputs, vocabulary: Vocabulary) -> "Subjects":
        names, of_column = subject_names(vocabulary), [column.subject for column in inputs.summaries.columns]
        first_shape = len(names)
        if inputs.shapes:
            features = inputs.shapes.features
            codes, numbers = features.alphabet.phrases, dict[str, int]()
            both = (sorted(pairs.parts(key, len(codes))[:2]) for key in features.pair_keys.tolist())
            shapes = [f"repeats of {codes[a]}" if a == b else f"{codes[a]} with {codes[b]}" for a, b in both]
            shapes += ["the sequence of intervals"] * (len(inputs.shapes.parts) - len(shapes))
            of_column += [first_shape + numbers.setdefault(name, len(numbers)) for name in shapes]
            names += numbers
        subject = np.array(of_column)
        order = subject.argsort(kind="stable")
        columns = np.split(order, subject[order].searchsorted(np.arange(1, len(names))))
        return cls(names, subject, columns, FIRST_TEST + len(vocabulary.labs), first_shape)


@dataclass
class Teller:
    """Explains one example. The reading must have a view of its own for it."""

    inputs: Inputs
    subjects: Subjects
    reading: Reading
    example: int
    terms: Array  # each column's share of the score

    def __post_init__(self) -> None:
        labs, intervals, *_ = self.reading.views
        self._x, self._as_of = self.reading.x[self.example], int(self.reading.histories.as_of[self.example])
        self._results, self._courses = (
            slice(*part.offsets[self.example : self.example + 2]) for part in (labs, intervals)
        )

    def reasons(self) -> list[Reason]:
        names = self.subjects.names
        weights = np.bincount(self.subjects.of_column, self.terms, len(names))
        order = np.argsort(-np.abs(weights), kind="stable")[: np.count_nonzero(weights)].tolist()
        told: list[Reason] = []
        rest: list[tuple[str, list[int]]] = []
        for subject in order:
            weight = float(weights[subject])
            if (
                len(told) < MAX_REASONS
                and (abs(weight) >= _FAINT or not told)
                and (said := self._tell(subject, weight))
            ):
                told.append(Reason(said[0], weight, said[1], names[subject]))
            elif len(rest) < _NAMED_IN_REST and abs(weight) >= _FAINT:
                rows = self._rows(subject)
                rest.append((f"{names[subject]}{'' if rows else ', not on record'} ({weight:+.2f})", rows[-1:]))
            elif len(told) == MAX_REASONS or abs(weight) < _FAINT:
                break
        if len(told) == len(order) > 0:
            return told
        text = "everything else together" + (f"; most of all {', '.join(words for words, _ in rest)}" if rest else "")
        rows = list(dict.fromkeys(row for _, own in rest for row in own))
        rows = rows or (self._rows(ALL_RESULTS) or self._rows(ALL_INTERVALS))[-1:]
        return [*told, Reason(text, float(weights.sum()) - sum(reason.weight for reason in told), rows, None)]

    def _own(self, subject: int) -> slice:
        """A test's place in the labs, or a code's in the intervals."""
        tested = subject < self.subjects.first_code
        part, own = (
            (self.reading.views.labs, self._results) if tested else (self.reading.views.intervals, self._courses)
        )
        code = subject - (FIRST_TEST if tested else self.subjects.first_code)
        first, stop = part.code[own].searchsorted((code, code + 1)).tolist()
        return slice(own.start + first, own.start + stop)

    def _rows(self, subject: int) -> list[int]:
        """The subject's newest records. It has none if the model is weighing its absence."""
        labs, intervals, *_ = self.reading.views
        if subject in (AGE, SEX):
            return self._facts.get("birth_date" if subject == AGE else "sex", [])
        if subject in (ALL_RESULTS, ALL_INTERVALS):
            time, row, own = (
                (labs.time, labs.row, self._results)
                if subject == ALL_RESULTS
                else (intervals.start, intervals.row, self._courses)
            )
            return row[own][time[own].argsort(kind="stable")[-MOST_CITED:]].tolist()
        if subject < self.subjects.first_shape:
            return (labs if subject < self.subjects.first_code else intervals).row[self._own(subject)][-1:].tolist()
        return said[1] if (said := self._shape(subject, 1.0)) else []

    @cached_property
    def _facts(self) -> dict[str, list[int]]:
        own = self.reading.histories.take(slice(self.example, self.example + 1))
        codebook, rows = own.timelines.codebook, own.timelines.rows
        found, _ = own.timelines.visible(codebook.is_fact, own.patient, own.as_of)
        return {codebook.terms[rows["term"][row]].code: [row] for row in found.tolist()}

    def _heaviest(self, columns: Array, weight: float) -> int:
        return int(columns[(self.terms[columns] * weight).argmax()])

    def _tell(self, subject: int, weight: float) -> Sentence | None:
        if subject >= self.subjects.first_shape:
            return self._shape(subject, weight)
        if subject < FIRST_TEST:
            return (self._general(subject), rows) if (rows := self._rows(subject)) else None
        histories, own, name = self.reading.histories, self._own(subject), self.subjects.names[subject]
        if own.start == own.stop:
            return None
        if subject >= self.subjects.first_code:
            return tell_courses(name, self.reading.views.intervals, own, self._as_of, histories.zone)
        summaries, unit = self.inputs.summaries, histories.vocabulary.labs[subject - FIRST_TEST][1]
        _, aspect, stretch = summaries.columns[self._heaviest(self.subjects.columns[subject], weight)]
        results = Results(name, unit, self.reading.views.labs, own, histories.timelines, self._as_of, histories.zone)
        return results.tell(aspect, int(summaries.windows[stretch - 1]) if stretch else None)

    def _general(self, subject: int) -> str:
        values = self._x[self.subjects.columns[subject]].tolist()
        if subject in (AGE, SEX):
            return f"aged {int(values[0])}" if subject == AGE else f"sex is {SEXES[int(values[0])]}"
        span = f" over {spoken_duration(values[-1] * HOUR)}" if values[-1] else ""
        if subject == ALL_INTERVALS:
            count, codes, running, _ = map(int, values)
            return f"{plural(count, 'interval')} of {plural(codes, 'code')}{span}; {running or 'none'} running"
        count, tests, recent, *_, outside, _ = map(int, values)
        window = spoken_duration(self.inputs.summaries.windows[0]).removeprefix("1 ")
        return (
            f"{plural(count, 'result')} of {plural(tests, 'test')}{span}, {recent or 'none'} in the last {window}; "
            f"{plural(outside, 'test')} out of range when last measured"
        )

    def _shape(self, subject: int, weight: float) -> Sentence | None:
        assert self.reading.shaped and self.inputs.shapes
        columns, shaped = self.subjects.columns[subject], self.reading.shaped
        columns = columns[self.inputs.shapes.seen(self._x[columns], columns - self.inputs.summaries.width)]
        if not len(columns):
            return None
        describer = Describer(
            self.inputs.shapes.features, [], shaped.prepared, shaped.table, self.example, shaped.histories
        )
        text, rows = describer.describe(self._heaviest(columns, weight) - self.inputs.summaries.width + FIRST_SHAPE)
        if subject == len(self.subjects.names) - 1 and self.inputs.shapes.features.elets:
            text = f"the sequence of intervals as a whole; most of all {text}"
        return (text, rows) if rows else None
