import csv
import gzip
import io
import math
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput, TooLarge
from app.intake import cells, files, importer
from app.intake.cells import CellError, Style
from app.intake.columns import sheet_of
from app.intake.files import TableFile
from app.intake.tables import Sheet
from app.progress import SILENT
from app.timeline.clock import iso
from tests.helpers import at, history, values

CLEAN = """patient_id,code,time,value,unit,comment
007,potassium,2024-03-01T08:00:00Z,4.1,mmol/L,
007,creatinine,2024-03-13T09:30:00Z,1234.5,umol/L,"répété; a, b"
007,urea,2024-03-02T00:00:00Z,<1.5,mmol/L,
"""
LONDON = Style(ZoneInfo("Europe/London"))


def load(site, content, encoding="utf-8", dates=None):
    """The summary, and the text of the rejected rows."""
    path, rejected = site.settings.home / "labs.csv", site.settings.home / "rejected.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    summary = site.import_file(TableFile(path, "labs.csv", encoding), dates, lambda: rejected.open("wb"), SILENT)
    return summary, rejected.read_text() if summary.rejected else None


def respelled(separator, change=lambda cell: cell):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([map(change, row) for row in csv.reader(io.StringIO(CLEAN))])
    return out.getvalue()


def as_parquet():
    rows = list(csv.DictReader(io.StringIO(CLEAN)))
    table = pa.Table.from_pylist([row | {"time": datetime.fromisoformat(row["time"])} for row in rows])
    parquet.write_table(table, out := io.BytesIO())
    return out.getvalue()


VARIANTS = {
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": as_parquet(),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": respelled("\t"),
    "semicolons and decimal commas": respelled(";", lambda cell: cell.replace("1234.", "1 234.").replace(".", ",")),
    "a title and empty rows": "Lab export, March\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n  \n"),
    "other headings": CLEAN.replace("patient_id,code", "Patient ID, CODE "),
    "upper-case codes": CLEAN.replace("potassium", "POTASSIUM").replace("mmol/L", "MMOL/L"),
    "spaces after commas": CLEAN.replace("007,", " 007, ").replace(",mmol", ", mmol"),
    "a trailing comma": CLEAN.replace("L,\n", "L,,\n"),
    "day first": CLEAN.replace("2024-03-01T", "1/3/2024 ")
    .replace("2024-03-13T", "13/03/2024 ")
    .replace("2024-03-02T", "02.03.2024 "),
    "month names": CLEAN.replace("2024-03-01T08:00:00Z", "1 Mar 2024 8:00 AM UTC"),
    "offsets": CLEAN.replace("08:00:00Z", "09:00:00+01:00"),
    "full-width digits": CLEAN.replace("4.1", "\uff14\uff0e\uff11"),
    "NULL for empty": CLEAN.replace("L,\n", "L,NULL\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_holds_the_same_records(local_site, variant):
    assert load(local_site, VARIANTS[variant])[0].stored == 3
    assert load(local_site, CLEAN)[0].unchanged == 3


def test_rejected_rows_are_placed_counted_and_can_be_mended(site):
    bad = (
        "007,sodium,yesterday,140,mmol/L,=1+1\n\n007,sodium,2024-03-05T00:00:00Z\n007,sodium,2024-03-06T00:00:00Z,,,\n"
    )
    summary, rejected = load(site, "A title\n" + CLEAN + bad)
    assert (summary.stored, summary.rejected) == (3, 3)
    assert [(fault.row, fault.column) for fault in summary.faults] == [(6, "time"), (8, ""), (9, "value")]
    assert "yesterday" not in summary.model_dump_json()
    assert '"\'=1+1"' in rejected

    summary, _ = load(site, rejected.replace("yesterday", "2024-03-04T00:00:00Z"))
    assert (summary.stored, summary.rejected, summary.ignored_columns) == (1, 2, [])
    assert [row["comment"] for row in history(site, patient_id="007")["labs"] if row["code"] == "sodium"] == ["=1+1"]


def test_a_file_larger_than_memory_keeps_its_order_and_is_safe_to_run_twice(site, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", 700)
    monkeypatch.setattr(importer, "_ROWS_IN_MEMORY", 50)
    monkeypatch.setattr(importer, "_ROWS_A_WRITE", 30)
    rows = [f'{name},x,{at(1)},{step},{step // 2},"two\n""lines"""' for step in range(20) for name in ("p", *range(20))]
    content = "\n".join(["patient_id,code,time,value,id,comment", *rows, 'p,x,never,1,,5" tall'])
    first, second = load(site, content)[0], load(site, content)[0]
    assert (first.stored, first.corrections, first.faults[0].row) == (420, 210, 422)
    assert (second.stored, second.unchanged, second.superseded) == (0, 210, 210)
    assert sorted(values(site, 10**6)) == list(range(1, 20, 2))


def test_day_and_month_are_never_guessed(local_site):
    content = "patient_id,code,time,value\np,x,03/04/2024 10:00Z,1\n"
    assert "day/month or month/day" in load(local_site, content)[0].faults[0].cause
    assert load(local_site, content + "p,x,13/04/2024 10:00Z,1\nq,x,04/13/2024 10:00Z,1\n")[0].rejected == 3
    load(local_site, content, dates="mdy")
    assert [row["time"] for row in history(local_site)["labs"]] == ["2024-03-04T10:00:00Z"]


@pytest.mark.parametrize(
    ("others", "cell", "expected"),
    [
        ([], "1,234", None),
        (["4,1"], "1,234", 1.234),
        (["4.1"], "1,234", 1234),
        (["4,1"], "1.234", None),
        ([], "1.234", 1.234),
        (["4,1", "4.1"], "1.234", None),
    ],
)
def test_a_mark_that_could_be_either_follows_the_rest_of_the_file(others, cell, expected):
    style = Style(decimal_commas=True).noting_numbers(others)
    if expected is None:
        with pytest.raises(CellError, match="thousands"):
            cells.number(cell, style)
    else:
        assert cells.number(cell, style) == expected


@pytest.mark.parametrize("cell", ["haemolysed", "1:40", "3-5", "1.2.3", "12 34", "nan", "inf", "++"])
def test_what_is_no_number_stays_text(cell):
    value, _, text = cells.measurement(cell, Style(decimal_commas=True))
    assert math.isnan(value) and text == cell


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-07-01 12:00", "2024-07-01T11:00:00Z"),
        ("2024-01-01", "2024-01-01T00:00:00Z"),
        ("2024/7/1 1:05 pm", "2024-07-01T12:05:00Z"),
        ("2024-07-01 08.30", "2024-07-01T07:30:00Z"),
        ("13/07/2024 12:00", "2024-07-13T11:00:00Z"),
        ("202407011230", "2024-07-01T11:30:00Z"),
        ("July 1, 2024 12:00 GMT+2", "2024-07-01T10:00:00Z"),
        (datetime(2024, 7, 1, tzinfo=UTC), "2024-07-01T00:00:00Z"),
    ],
)
def test_times_are_read_in_the_sites_zone(cell, expected):
    assert iso(cells.instant(cell, LONDON)) == expected


@pytest.mark.parametrize(
    ("cell", "style", "cause"),
    [
        ("2024-07-01 12:00", Style(), "WARDCAST_TIMEZONE"),
        ("2024-10-27 01:30", LONDON, "clock change"),
        ("2024-03-31 01:30", LONDON, "clock change"),
        ("2024-07-01 12:00 IST", LONDON, "abbreviation"),
        *((cell, LONDON, "not a valid date") for cell in ("March 2024", "01/02/24", "45123", "12:00", "2024-02-30")),
    ],
)
def test_a_doubtful_time_is_refused_with_its_cause(cell, style, cause):
    with pytest.raises(CellError, match=cause):
        cells.instant(cell, style)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "not utf-8"),
        (CLEAN.replace("value", "result"), "would also need: value"),
        (CLEAN.replace("unit", "Value"), "two columns"),
        (CLEAN.replace("patient_id", "mrn"), "patient_id"),
        (CLEAN.replace('b"', "b"), "line 3 is never closed"),
        (CLEAN.replace("L,\n", 'L,"see note\n', 1), "line 2 is never closed"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (as_parquet()[:-20], "damaged"),
        (b"PK\x03\x04", "workbook"),
    ],
    ids=range(9),
)
def test_an_unreadable_file_is_refused_and_nothing_is_stored(local_site, content, message):
    with pytest.raises(InvalidInput, match=f"labs.csv: .*{message}"):
        load(local_site, content)
    assert local_site.store.records.patient_ids() == []


def test_another_encoding_can_be_named(local_site):
    assert load(local_site, CLEAN.encode("utf-16"), "utf-16")[0].stored == 3


def test_a_file_that_expands_beyond_reason_is_refused(local_site):
    with pytest.raises(TooLarge):
        load(local_site, gzip.compress(CLEAN.encode() + (b" " * 1023 + b",,,,,\n") * 70_000))


def test_examples_are_skipped_and_unknown_columns_are_named(local_site):
    assert load(local_site, f"patient_id,as_of,label\np,{at(1)},case\n")[0].skipped
    summary, _ = load(local_site, "patient_id,sex,shoe size\np,F,38\n")
    assert (summary.table, summary.stored, summary.ignored_columns) == ("patients", 1, ["shoe_size"])


def test_rejected_rows_keep_their_files_date_order_and_decimal_mark(local_site):
    content = "patient_id;code;time;value\np;x;13/03/2024 10:00Z;4,1\n"
    content += ";x;03/04/2024 10:00Z;1,250\nNULL;x;14/03/2024 10:00Z;2\n"
    summary, rejected = load(local_site, content)
    assert (summary.stored, summary.rejected) == (1, 2)
    load(local_site, rejected.replace('"","x"', '"p","x"').replace("14/03", "04/04"))
    assert [(row["time"][:10], row["value"]) for row in history(local_site)["labs"]][1:] == [("2024-04-03", 1.25)]


def test_parquet_types_lose_nothing(local_site):
    ids = [Decimal(12345678901234567 + step) for step in range(2)]
    born = pa.array([datetime(1980, 7, 1, tzinfo=LONDON.zone)] * 2, pa.timestamp("us", "Europe/London"))
    parquet.write_table(
        pa.table({"patient_id": ids, "birth_date": born, "photo": [b"\xff", None]}), out := io.BytesIO()
    )
    load(local_site, out.getvalue())
    assert [history(local_site, patient_id=str(one))["patient"]["birth_date"] for one in ids] == ["1980-07-01"] * 2


_written_times = st.builds(
    lambda when, form, offset: when.strftime(form) + offset,
    st.datetimes(datetime(1790, 1, 1), datetime(2200, 1, 1))  # noqa: DTZ001
    | st.datetimes(datetime(2024, 3, 29), datetime(2024, 4, 2))  # noqa: DTZ001
    | st.datetimes(datetime(2150, 10, 23), datetime(2150, 10, 27)),  # noqa: DTZ001
    st.sampled_from(
        ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%Y-02-30", "%d %b %Y"]
    ),
    st.sampled_from(["", "", "", "Z", "+01:00", "-0330", "+05"]),
)


@given(st.lists(_written_times | st.sampled_from(["", "soon", "9999-12-31"]), min_size=1, max_size=8), st.booleans())
def test_times_read_in_bulk_are_those_read_singly(written, zoned):
    style = Style(ZoneInfo("Europe/London") if zoned else None)
    bulk, singly = (
        sheet_of(pa.table({"end": written}), ["end"], style),
        Sheet.of([{"end": one} for one in written], style, ""),
    )
    assert bulk.times("end", 0).tolist() == singly.times("end", 0).tolist() and bulk.faults == singly.faults
