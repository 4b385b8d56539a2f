from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.ensemble import RandomForestClassifier

from app.methods.smile import elets, medoids, pairs, static
from app.methods.smile.spans import Spans
from app.methods.trees import Forest
from tests.helpers import sequences_of
from tests.methods import twins

LABELS = 3


def from_zero(own):
    return [(start - min(own)[0], max(end, start + 1) - min(own)[0], label) for start, end, label in sorted(own)]


ticks = st.lists(twins.intervals, min_size=1, max_size=9).map(from_zero)
long_ticks = st.lists(
    st.tuples(st.integers(0, 300), st.integers(1, 25), st.integers(0, 2)), min_size=1, max_size=30
).map(lambda own: from_zero([(start, start + length, label) for start, length, label in own]))


def table(own, length=None):
    """Labels by ticks: whether the label is active."""
    found = np.zeros((LABELS, length or max(end for _, end, _ in own)), int)
    for start, end, label in own:
        found[label, start:end] = 1
    return found


def spans_of(lists):
    return Spans.of(sequences_of(lists), LABELS)


@given(ticks, ticks)
def test_ibsm_equals_the_distance_between_stretched_event_tables(a, b):
    first, second = table(a), table(b)
    first, second = first.repeat(second.shape[1], axis=1), second.repeat(first.shape[1], axis=1)
    [[found]] = medoids.distances(spans_of([a]), spans_of([b]))
    assert found**2 == pytest.approx(((first - second) ** 2).sum() / first.shape[1], abs=1e-9)


@given(st.lists(ticks, min_size=1, max_size=6))
def test_a_medoid_has_the_least_summed_distance(lists):
    spans = spans_of(lists)
    medoid = medoids.choose(spans, np.zeros(len(lists), int), 1, np.random.default_rng(0))
    best = medoids.distances(spans, spans).sum(axis=0).min()
    assert medoids.distances(spans, medoid).sum() == pytest.approx(best, abs=1e-6)


@given(st.lists(ticks | long_ticks, min_size=1, max_size=3), ticks | long_ticks, st.integers(0, 99))
def test_abide_equals_sliding_a_window_over_the_event_table(lists, source, seed):
    chosen = elets.choose(spans_of([source]), 3, np.random.default_rng(seed))
    costs, places = elets.best_matches(spans_of(lists), elets.Jumps.of(chosen), LABELS)
    for number, length in enumerate(chosen.length):
        own = slice(*chosen.offsets[number : number + 2])
        query = table(list(zip(chosen.start[own], chosen.end[own], chosen.label[own], strict=True)), length)
        for row, sequence in enumerate(lists):
            padded, slack = np.pad(table(sequence), ((0, 0), (length, length))), table(sequence).shape[1] - length
            by_offset = {
                offset: np.abs(padded[:, length + offset : 2 * length + offset] - query)[query.any(axis=1)].sum()
                for offset in range(min(0, slack), max(0, slack) + 1)
            }
            assert costs[row, number] == min(by_offset.values()) == by_offset[places[row, number]]


@given(twins.sequences)
def test_two_lets_equal_a_count_of_every_pair(lists):
    found = pairs.occurrences(sequences_of(lists), LABELS, np.arange(pairs.key_count(LABELS), dtype="i4"))
    expected = Counter(
        (row, a[2], b[2], twins.relation(a, b)) for row, own in enumerate(lists) for a, b in combinations(own, 2)
    )
    assert {(row, *pairs.parts(key, LABELS)): count for row, key, count in found.tolist()} == expected


@given(st.integers(0, 999))
def test_information_gain_equals_trying_every_threshold(seed):
    rng = np.random.default_rng(seed)
    counts, label = rng.integers(0, 4, (12, 5)) ** 2, rng.integers(0, 3, 12)
    sparse = np.stack([*np.nonzero(counts), counts[counts > 0]], axis=1).astype("i4")

    def left_over(*sides):
        return sum(side.mean() * entropy(np.bincount(label[side])) for side in sides if side.any())

    whole = left_over(np.ones(12, bool))
    expected = [max(whole - left_over(column > cut, column <= cut) for cut in range(10)) for column in counts.T]
    assert pairs.information_gains(sparse, label, 5) == pytest.approx(expected, abs=1e-9)


@given(ticks)
def test_summaries_equal_counting_tick_by_tick(own):
    running = sum(table([one], table(own).shape[1]).sum(axis=0) for one in own)
    length, labels = len(running), np.bincount([label for *_, label in own])
    peak, active = (running == running.max()).sum(), (running > 0).sum()
    expected = [length, len(own), np.count_nonzero(labels), 7, labels.argmax(), running.sum(), running.sum() / len(own)]
    expected += [running.max(), peak, peak / length, length - active, 1 - active / length, active, active / length]
    assert static.summaries(sequences_of([own]), np.array([7]), LABELS)[0] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_served_forest_agrees_with_scikit_learn_and_its_contributions_add_up(classes):
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(200, 6)).astype("f4")
    x[:, 0] = 1 + rng.integers(0, 4, 200) * np.finfo("f4").eps  # thresholds that float32 cannot hold
    original = RandomForestClassifier(37, random_state=0).fit(x[:120], rng.integers(0, classes, 120))
    forest = Forest.of(original.estimators_)
    assert forest.probabilities(x) == pytest.approx(original.predict_proba(x), abs=1e-6)
    explained = forest.explained(x, np.ones(200, int))[1].sum(axis=1) + forest.values[forest.roots, 1].mean()
    assert explained == pytest.approx(original.predict_proba(x)[:, 1], abs=1e-5)
