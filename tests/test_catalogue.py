import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.settings import Settings
from app.site import Site
from app.timeline.catalogue import Catalogue
from app.timeline.codebook import Codebook
from app.timeline.records import Term, blank_rows
from tests.helpers import CATALOGUE, histories_of, history, lab, write


@pytest.mark.parametrize(
    ("code", "value", "unit", "expected"),
    [
        ("BUN", 28, "mg/dL", ("urea", 9.996, "mmol/L")),
        ("3094-0", 28, "MG/DL", ("urea", 9.996, "mmol/L")),
        ("urea", 28, "mg/dL", ("urea", 4.662, "mmol/L")),
        ("bun", 10, "mmol/L", ("urea", 10, "mmol/L")),
        ("2160-0", 1.2, "mg/dL", ("creatinine", 106.08, "umol/L")),
        ("Creatinine", 90, "\N{MICRO SIGN}mol/L", ("creatinine", 90, "umol/L")),
        ("NA", 140, "mEq/L", ("sodium", 140, "mmol/L")),
        ("creatinine", 90, None, ("creatinine", 90, "umol/L")),
        ("temperature", 98.6, "°F", ("temperature", 37, "Cel")),
        ("Ferritin", 80, "ug/L", ("Ferritin", 80, "ug/L")),
    ],
)
def test_a_test_has_one_code_and_one_unit(local_site, code, value, unit, expected):
    write(local_site, labs=[lab(1, value, code, unit=unit)])
    [row] = history(local_site)["labs"]
    assert (row["code"], row["value"], row["unit"], row["usable"]) == (*expected, True)
    assert row["reported"] == {"code": code, "value": value, "unit": unit}


@pytest.mark.parametrize(
    ("code", "value", "unit"),
    [("potassium", "haemolysed", "mmol/L"), ("potassium", 4, "furlongs"), ("BUN", 28, None), ("creatinine", 1.2, None)],
)
def test_what_cannot_be_read_is_kept_and_shown_and_no_model_sees_it(local_site, code, value, unit):
    labs = [lab(1, value, code, unit=unit)]
    assert write(local_site, labs=labs) == {"stored": 1, "unusable": 1}
    [row] = history(local_site)["labs"]
    assert (row["code"], row["value"], row["unit"], row["usable"]) == (code, value, unit, False)
    assert not histories_of([2], labs=labs).have_inputs().any()


def test_a_comparator_and_a_range_survive_conversion(local_site):
    write(local_site, labs=[lab(1, "<0.2", "creatinine", unit="mg/dL", low=0.5, high=1.2)])
    [row] = history(local_site)["labs"]
    assert (row["comparator"], row["value"], row["low"], row["high"]) == ("<", 17.68, 44.2, 106.08)


def test_urine_sodium_is_not_sodium():
    labs = [
        lab(1, 20, "sodium", specimen="24hUrine"),
        lab(1, 30, "2955-3"),
        lab(1, 140, "sodium", specimen="Serum (U&E)"),
    ]
    assert [code for code, _ in histories_of([2], labs=labs).vocabulary.labs] == [
        "2955-3",
        "sodium",
        "sodium (24hurine)",
    ]


def test_a_model_reads_an_uncatalogued_test_in_one_unit_only():
    labs = [lab(1, 1, "crp", unit="mg/L"), lab(2, 2, "CRP", unit="mg/l"), lab(3, 3, "crp", unit="mg/dL")]
    assert histories_of([4], labs=labs).labs().value.tolist() == [1, 2]


def test_a_sites_own_names_also_apply_to_what_is_already_stored(local_site, tmp_path):
    write(local_site, labs=[lab(1, 1.2, "CR-S", unit="mg%")])
    (path := tmp_path / "site.yaml").write_text("tests: {creatinine: {names: [CR-S], units: {'mg%': 88.4}}}")
    with Site(Settings(home=tmp_path, catalogue=path)) as extended:
        assert write(extended, labs=[lab(1, 1.2, "CR-S", unit="mg%")]) == {"unchanged": 1}
        assert [(row["code"], row["value"]) for row in history(extended)["labs"]] == [("creatinine", 106.08)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tests: {urea: {names: [bun]}}", "already has a meaning"),
        ("tests: {urea: {unit: mg/dL}}", "keeps its unit"),
        ("tests: {crp: {range: [0, 5]}}", r"catalogue\.tests\.crp\.unit"),
        ("tests: [", "line 1"),
    ],
)
def test_a_faulty_extension_is_refused_with_its_place(tmp_path, text, message):
    (path := tmp_path / "site.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        Catalogue.load(path)


@given(st.lists(st.sampled_from(["a", "B", "b", "c", "K", "potassium", "z"]), max_size=9), st.integers(0, 9))
def test_a_codebook_that_grew_is_the_one_made_at_once(codes, first):
    terms = [Term("labs", code) for code in codes]
    (earlier := Codebook(CATALOGUE, terms[:first])).convert(blank_rows(0))
    grown, whole = Codebook(CATALOGUE, terms, earlier), Codebook(CATALOGUE, terms)
    assert grown.rank.tolist() == [sorted(set(whole.keys)).index(key) for key in whole.keys]
    everyone, absent = np.arange(len(terms)), np.full(len(terms), np.nan)
    np.testing.assert_array_equal(grown.ranges(everyone, absent, absent), whole.ranges(everyone, absent, absent))
