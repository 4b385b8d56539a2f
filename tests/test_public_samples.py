"""The public messages and exports, against readings of them that use none of the product's code."""

import csv
import gzip
import json
from datetime import UTC, datetime

import pytest

from app.cli.importing import run_import
from app.cli.live import replay_results
from app.errors import InvalidInput
from app.training.order import Order
from app.training.spec import PANEL, Spec
from app.training.train import dry_run
from tests.helpers import SHARED, configure, history, needs_shared, send, trained

pytestmark = needs_shared
SAMPLES, EXPORTS = SHARED.parent / "samples", SHARED / "exports"
FAR = 2_000_000  # hours: beyond MIMIC's shifted dates


@pytest.fixture
def imported(local_site, monkeypatch, capsys):
    monkeypatch.setenv("WARDCAST_HOME", str(local_site.settings.home))
    monkeypatch.setenv("WARDCAST_TIMEZONE", "UTC")

    def run(paths, mapping=None):
        run_import(list(paths), "utf-8", None, mapping, None, True)
        return {
            one["file"].rpartition("/")[2].partition(".")[0]: one
            for one in json.loads(capsys.readouterr().out)
            if not one.get("skipped")
        }

    return run


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def current(site):
    rows = (timelines := site.store.records.read(site.store.records.patient_ids())).rows
    rows = rows[rows["replaced_at"] > 2**61]
    return int(timelines.codebook.is_lab[rows["term"]].sum()), int(timelines.codebook.is_interval[rows["term"]].sum())


def test_the_expected_results_match(local_site):
    configure(local_site, senders={"*": {"timezone": "UTC", "processing_ids": ["P", "T", "D"]}})
    expected = rows_of(SAMPLES / "hl7/expected.csv")
    for file in dict.fromkeys(row["file"] for row in expected):
        assert send(local_site, (SAMPLES / "hl7" / file).read_bytes()) in ("AA", "CA")
        own = [row for row in expected if row["file"] == file]
        found = {one["reported"]["code"]: one for one in history(local_site, FAR, own[0]["patient_id"])["labs"]}
        own = [row for row in own if row["status"] not in "IW"]
        assert found.keys() == {row["code"] for row in own}
        for row in own:
            one, taken = found[row["code"]], datetime.fromisoformat(row["collected_time"])
            assert datetime.fromisoformat(one["time"]) == taken.replace(tzinfo=taken.tzinfo or UTC)
            value = one["reported"]["value"]
            assert row["value"] in value if row["note"].startswith(("coded", "text")) else value == float(row["value"])
            sent = one["comparator"], one["reported"]["unit"], one["reported"].get("range"), one["status"]
            assert sent == (
                *(row[name] or None for name in ("comparator", "unit", "range_text")),
                {"P": "preliminary"}.get(row["status"]),
            )
            assert [one["low"], one["high"]] == [
                float(row[name]) if row[name] else None for name in ("range_low", "range_high")
            ]


def test_the_samples_are_stored_or_refused_for_a_reason(imported, local_site):
    configure(
        local_site,
        senders={
            "*": {"processing_ids": ["P", "T", "D"], "ignore_types": "MDM"},
            "NIST Test Lab APP": {"id_prefix": "nist-"},
        },
    )
    reports = imported([*(SAMPLES / "hl7").glob("*/"), *(SAMPLES / "fhir").glob("*/")])
    causes = {name: report["faults"][0]["cause"] for name, report in reports.items() if report["rejected"]}
    refused = {name: "has no patient id" for name in reports if name.startswith("OBX-to")}
    refused |= {"Encounter-example": "needs a time", "Condition-example2": "needs a time", "Bundle-ghp": "subject"}
    refused |= {"Bundle-bundle-response": "response", "Bundle-bundle-transaction": "cannot be deleted"}
    refused |= {"Bundle-bundle-references": "fhir.bases"}
    assert causes.keys() == refused.keys() and all(refused[name] in causes[name] for name in causes)
    assert len(reports) == len([*SAMPLES.glob("hl7/*/*.hl7"), *SAMPLES.glob("fhir/*/*.json")]) + 1  # and the stream


def test_mimic_gives_a_worklist_and_its_cohorts(imported, local_site):
    folder = EXPORTS / "mimic-iv"
    reports = imported([folder], "mimic-iv")
    for name, report in reports.items():
        assert sum(report[count] for count in ("stored", "unchanged", "rejected", "left_out")) == len(
            rows_of(folder / f"{name}.csv.gz")
        )
    assert {name: report["rejected"] for name, report in reports.items() if report["rejected"]} == {
        "prescriptions": 753
    }

    replay_results(",".join(PANEL), None, None)
    store, limits = (
        local_site.store.worklist,
        {"50983": ("sodium", 120, 160), "50971": ("potassium", 2.5, 6.5), "50882": ("bicarbonate", 10, 999)},
    )
    critical = [
        (row["subject_id"], row["charttime"].replace(" ", "T") + "Z", limits[row["itemid"]][0])
        for row in rows_of(folder / "labevents.csv.gz")
        if row["itemid"] in limits
        and row["valuenum"]
        and not limits[row["itemid"]][1] < float(row["valuenum"]) < limits[row["itemid"]][2]
    ]
    fired = {
        (one["patient_id"], one["time"], rule["rule"])
        for one in store.shown(store.page(999, None, level="critical"))
        for rule in one["rules"]
    }
    assert len(critical) == 54 and set(critical) <= fired
    assert store.counts()["critical"] < sum(store.counts().values()) / 10 and local_site.store.alerts.open_count() == 0

    levels = {"kind": "outcome-levels", "levels": {"high": "emergency", "medium": "inpatient", "low": "outpatient"}}
    with pytest.raises(InvalidInput, match="high 68, medium 32, low 0"):
        trained(local_site, {"name": "results", "task": "priority", "cohort": levels})
    cohort = {
        "kind": "event",
        "event": {"rule": "kdigo"},
        "horizon": "P7D",
        "index": {"first": "vancomycin", "route": "IV"},
    }
    flow = dry_run(local_site, Order.of(local_site, Spec.parse({"name": "x", "task": "ade-risk", "cohort": cohort})))[
        "cohort"
    ]["flow"]
    given = [
        row for row in rows_of(folder / "prescriptions.csv.gz") if (row["drug"], row["route"]) == ("Vancomycin", "IV")
    ]
    assert flow[2]["patients"] == len(
        {row["subject_id"] for row in given if row["starttime"] <= (row["stoptime"] or "9")}
    )


def test_omop_and_the_wide_sheet_are_stored_whole(imported, local_site, tmp_path):
    reports = imported([EXPORTS / "omop"], "omop")
    counts = {name: len(rows_of(EXPORTS / f"omop/{name}.csv.gz")) for name in reports}
    assert {name: report["stored"] for name, report in reports.items()} == counts and len(counts) == 6
    assert current(local_site) == (0, sum(counts.values()) - counts["person"] - counts["death"])
    mapping = {
        "into": "labs",
        "date_format": "%y%m%d",
        "fields": {"patient_id": "ID", "time": "Date"},
        "other_columns": "tests",
    }
    (tmp_path / "wide.yaml").write_text(json.dumps(mapping))
    [report] = imported([EXPORTS / "wide-lab-sheet"], str(tmp_path / "wide.yaml")).values()
    filled = [
        cell
        for row in rows_of(EXPORTS / "wide-lab-sheet/labs.csv")
        for name, cell in row.items()
        if name not in ("ID", "Date") and cell.strip()
    ]
    assert (report["stored"], report["rejected"], current(local_site)[0]) == (len(filled), 0, len(filled))


def test_the_fhir_exports_give_a_record_for_each_value_and_each_drug(imported, local_site):
    resources = []
    for path in EXPORTS.glob("*/*json.gz"):
        text = gzip.decompress(path.read_bytes())
        resources += (
            map(json.loads, text.splitlines())
            if "ndjson" in path.name
            else [one["resource"] for one in json.loads(text)["entry"]]
        )
    assert not any(report["rejected"] for report in imported([EXPORTS / "fhir-bulk", EXPORTS / "synthea"]).values())
    parts = [
        part for one in resources if one["resourceType"] == "Observation" for part in (one, *one.get("component", ()))
    ]
    results = sum(any(name.startswith(("value", "dataAbsent")) for name in part) for part in parts)
    codes = {
        f"Medication/{one['id']}": one["code"]["coding"][0]["code"]
        for one in resources
        if one["resourceType"] == "Medication" and "code" in one
    }
    mixtures = {
        f"Medication/{one['id']}": len({codes[part["itemReference"]["reference"]] for part in one["ingredient"]})
        for one in resources
        if "ingredient" in one
    }
    periods = [one for one in resources if one["resourceType"] in ("Encounter", "Condition", "MedicationRequest")]
    assert current(local_site) == (
        results,
        sum(mixtures.get(one.get("medicationReference", {}).get("reference"), 1) for one in periods),
    )
