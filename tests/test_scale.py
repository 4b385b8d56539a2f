"""What keeps large installations within bounds: sampled cohorts, shared views, and bulk work that holds back."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.intake.files import TableFile
from app.progress import SILENT
from app.scoring.rules import Rules
from app.timeline import clock
from app.timeline.histories import Histories
from app.training import sampling
from app.training.cohort import build_cohort
from app.training.order import Order
from app.training.spec import Spec
from tests.helpers import CATALOGUE, at, histories_of, hours, interval, lab, obx, oru, send, trained, write
from tests.test_contract import past, tables_of

PEOPLE, EVERY = 6000, 30


@pytest.fixture
def region(local_site, monkeypatch):
    """One in thirty is a case, and has the higher urea. There is room for a third of them all."""
    rng, cases = np.random.default_rng(0), np.arange(PEOPLE) % EVERY == 0
    labs = [lab(1, rng.normal(6 + case), "urea", f"p{n}") for n, case in enumerate(cases)]
    codes = [interval("bad" if case else "fine", 50, 50, f"p{n}", "diagnosis") for n, case in enumerate(cases)]
    write(local_site, labs=labs, intervals=codes)
    monkeypatch.setattr(sampling, "MOST_ROWS", 2 * PEOPLE // 3)
    return local_site


def spec(**more):
    cohort = {"kind": "case-control", "case": "bad", "control": "fine"}
    return {"name": "m", "task": "ade-risk", "cohort": cohort, "evaluation": {"folds": 2, "repeats": 1}, **more}


@pytest.mark.parametrize("method, cases", [("auto", PEOPLE / EVERY), ("smile", PEOPLE / EVERY / 3)])
def test_a_cohort_too_large_to_hold_is_counted_whole_and_sampled(region, method, cases):
    cohort = build_cohort(region, Order.of(region, Spec.parse(spec(method=method))))
    assert cohort.report["classes"]["case"]["patients"] == PEOPLE / EVERY
    assert len(cohort.histories.timelines.rows) < 1.1 * sampling.MOST_ROWS
    assert (cohort.outcomes.label == 0).sum() == pytest.approx(cases, rel=0.25)
    assert list(cohort.report["notes"].values()) == [len(cohort.histories)]


def test_favouring_the_rare_class_raises_neither_risks_nor_the_cards_prevalence(region):
    model, _, card = trained(region, spec())
    names = region.store.records.patient_ids()
    everyone = model.reading(Histories(region.store.records.read(names), np.arange(PEOPLE), np.full(PEOPLE, hours(26))))
    for probabilities in (model.predict(everyone).probabilities, model.baseline.probabilities(everyone)):
        assert probabilities[:, 0].mean() == pytest.approx(1 / EVERY, rel=0.4)
    assert model.prevalence[0] == pytest.approx(1 / EVERY, rel=0.1)
    assert card["split"]["patients_with_outcome"] / card["split"]["patients"] == pytest.approx(1 / EVERY, rel=0.3)


@given(past, st.lists(st.integers(0, 70), min_size=1, max_size=6), st.none() | st.integers(1, 30), st.integers(1, 3))
def test_views_hold_what_a_scan_of_every_row_finds(records, moments, lookback, least):
    histories = histories_of(moments, **tables_of(records, "p"))
    timelines, lookback = histories.timelines, lookback and lookback * clock.HOUR
    asked = np.ones(len(timelines.codebook), bool), histories.patient, histories.as_of, lookback
    expected = [
        [
            place
            for place, row in enumerate(timelines.rows)
            if row["known_at"] <= when < row["replaced_at"] and row["time"] <= when and timelines.usable[place]
            if not lookback or row["end"] >= when - lookback
        ]
        for when in histories.as_of
    ]
    found, offsets = timelines.visible(*asked)
    assert [own.tolist() for own in np.split(found, offsets[1:-1])] == expected
    assert timelines.has_visible(*asked, least=least).tolist() == [len(own) >= least for own in expected]


_result = st.builds(
    lambda hour, test, late: lab(hour, test[1], test[0], known=hour + late),
    st.integers(0, 200),
    st.sampled_from(
        [("potassium", 4), ("potassium", 6.2), ("potassium", 7), *(("creatinine", n) for n in (60, 95, 400))]
    ),
    st.sampled_from([0, 0, 0, 30]),
)


@given(st.lists(_result, min_size=1, max_size=10), st.lists(st.integers(0, 240), min_size=1, max_size=8).map(sorted))
def test_rules_over_a_whole_stay_say_what_they_say_of_each_moment(labs, moments):
    histories, rules = histories_of(moments, labs=labs), Rules(CATALOGUE)
    together = rules.check(histories)
    for example, alone in enumerate(histories.chunks(1)):
        assert together.told(example) == rules.check(alone).told(0)


@pytest.mark.parametrize("fed, largest", [(False, range(1500, 3001)), (True, range(1, 511))])
def test_an_import_writes_little_at_a_time_while_a_feed_is_sending(site, tmp_path, monkeypatch, fed, largest):
    lines = (f"i{number % 300},urea,{at(number)},5" for number in range(3000))
    (path := tmp_path / "labs.csv").write_text("\n".join(["patient_id,code,time,value", *lines]))
    now, sizes, store = clock.now(), [], site.store.records.write
    monkeypatch.setattr(clock, "now", lambda: now)
    if fed:
        send(site, oru(obx(4)))
    monkeypatch.setattr(site.store.records, "write", lambda records: sizes.append(len(records)) or store(records))
    assert site.import_file(TableFile(path, "labs"), None, None, SILENT).stored == 3000 and max(sizes) in largest
