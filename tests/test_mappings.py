import json
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from app.cli.importing import run_import
from app.errors import InvalidInput
from app.intake.mappings import Mapping
from tests.helpers import finished, history

WIDE = {
    "into": "labs",
    "timezone": "Europe/Berlin",
    "date_format": "%d.%m.%y %H:%M",
    "fields": {"patient_id": "Fall Nr", "time": {"text": "{Tag} {Zeit}"}},
    "tests": {"K+": {"code": "potassium", "unit": "mmol/L"}},
    "other_columns": "tests",
}
SHEET = [
    ["Laborliste"],
    [],
    ["FALL NR", "Tag", "Zeit", "K+", "Lymph%", "Lymph#"],
    ["007", "01.03.24", "09:00", "4,1", "NA", "<1"],
]
EXPECTED = [("Lymph#", 1, "2024-03-01T08:00:00Z"), ("potassium", 4.1, "2024-03-01T08:00:00Z")]


@pytest.fixture
def imported(local_site, monkeypatch, capsys):
    monkeypatch.setenv("WARDCAST_HOME", str(home := local_site.settings.home))

    def run(name, mapping=None):
        if isinstance(mapping, dict):
            (home / "own.yaml").write_text(json.dumps(mapping))
        run_import(
            [home / name], "utf-8", None, str(home / "own.yaml") if isinstance(mapping, dict) else mapping, None, True
        )
        return json.loads(capsys.readouterr().out)

    return run


def results(site, patient_id="007"):
    return sorted((one["code"], one["value"], one["time"]) for one in history(site, patient_id=patient_id)["labs"])


def as_csv(rows):
    return "\n".join(";".join(row) for row in rows)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_a_wide_sheet_reads_the_same_in_every_format(imported, local_site, tmp_path, form):
    (tmp_path / "own.csv").write_text(as_csv(SHEET))
    workbook(tmp_path / "own.xlsx", Labor=SHEET)
    parquet.write_table(pa.table([[cell] for cell in SHEET[3]], SHEET[2]), tmp_path / "own.parquet")
    assert imported(f"own.{form}", WIDE)[0]["stored"] == 2
    assert results(local_site) == EXPECTED


def test_a_workbook_keeps_its_typed_dates_and_padded_ids_and_every_sheet_is_read(
    imported, local_site, tmp_path, monkeypatch
):
    monkeypatch.setenv("WARDCAST_TIMEZONE", "UTC")
    rows = [
        ["patient_id", "code", "time", "value"],
        [7, "sodium", datetime.fromisoformat("2024-03-01 08:00"), 0.1 + 140.2],
    ]
    book = workbook(tmp_path / "own.xlsx", Labs=rows, People=[["patient_id", "sex"], ["007", "F"]])
    book["Labs"]["A2"].number_format = "000"
    book.save(tmp_path / "own.xlsx")
    assert [report["table"] for report in imported("own.xlsx")] == ["labs", "patients", ""]
    assert results(local_site) == [("sodium", 140.3, "2024-03-01T08:00:00Z")]


def test_rejected_rows_carry_the_mappings_zone_and_date_format_back(imported, local_site, tmp_path):
    (tmp_path / "own.csv").write_text(
        as_csv([*SHEET[:3], ["007", "31.02.24", *SHEET[3][2:]], ["8", "01.03.60", "09:00", "4,2", "", ""]])
    )
    [report] = imported("own.csv", WIDE)
    assert report["faults"][0] == {"row": 4, "column": "time", "cause": "does not fit the mapping's `date_format`"}
    assert results(local_site, "8")[0][2].startswith("1960")
    (tmp_path / "mended.csv").write_text((tmp_path / report["rejected_rows"]).read_text().replace("31.02", "01.03"))
    imported("mended.csv")
    assert results(local_site) == EXPECTED


def test_a_misspelt_column_is_an_error_and_stores_nothing(imported, local_site, tmp_path):
    (tmp_path / "own.csv").write_text(as_csv(SHEET))
    assert "no column `Kalium`" in imported("own.csv", WIDE | {"tests": {"Kalium": "potassium"}})[0]["error"]
    assert local_site.store.records.patient_ids() == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"date_format": "%d.%m."}, "needs a year"),
        ({"fields": {"patient_id": "x"}}, "needs `time`"),
        ({"into": "patients"}, "go into labs"),
    ],
)
def test_a_faulty_mapping_says_why(change, cause):
    with pytest.raises(InvalidInput, match=cause):
        Mapping.parse(WIDE | change)


def test_meds_shards_and_omop_measurements(imported, local_site, tmp_path, monkeypatch):
    monkeypatch.setenv("WARDCAST_TIMEZONE", "UTC")
    born, taken = map(datetime.fromisoformat, ("1950-06-14", "2024-03-01 08:00"))
    events = [
        (None, "GENDER//F", None),
        (born, "MEDS_BIRTH", None),
        (taken, "LOINC/2823-3", 4.1),
        (taken, "DIAGNOSIS//N17", None),
    ]
    time, code, value = zip(*events, strict=True)
    (tmp_path / "meds/data/train").mkdir(parents=True)
    shard = {"subject_id": [7] * 4, "time": time, "code": code, "numeric_value": pa.array(value, pa.float32())}
    parquet.write_table(pa.table(shard), tmp_path / "meds/data/train/0.parquet")
    parquet.write_table(pa.table({"subject_id": [7], "split": ["train"]}), tmp_path / "meds/subject_splits.parquet")
    assert not any(report.get("error") or report["rejected"] for report in imported("meds", "meds"))
    columns = "MEASUREMENT_ID,PERSON_ID,MEASUREMENT_CONCEPT_ID,MEASUREMENT_DATE,"
    columns += "VALUE_AS_NUMBER,UNIT_CONCEPT_ID,OPERATOR_CONCEPT_ID"
    (tmp_path / "MEASUREMENT.csv").write_text(f"{columns}\n1,7,3016723,2024-03-02,0.5,8840,4171756")
    imported("MEASUREMENT.csv", "omop")
    found = history(local_site, patient_id="7")
    assert (found["patient"]["sex"], found["patient"]["birth_date"]) == ("female", "1950-06-14")
    assert [(one["code"], one["comparator"], one["value"]) for one in found["labs"]] == [
        ("potassium", None, 4.1),
        ("creatinine", "<", 44.2),
    ]
    assert [(one["kind"], one["code"]) for one in found["intervals"]] == [("diagnosis", "DIAGNOSIS//N17")]


def test_an_upload_names_a_mapping_of_the_site_and_never_a_path(client):
    (folder := client.app.state.site.settings.home / "mappings").mkdir()
    (folder / "labor.yaml").write_text(json.dumps(WIDE))
    assert finished(client, client.post("/v1/imports?mapping=labor", content=as_csv(SHEET)))["result"]["stored"] == 2
    assert client.post("/v1/imports?mapping=../labor", content="x").status_code == 422
