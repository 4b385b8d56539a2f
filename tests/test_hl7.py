import io
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import Conflict, InvalidInput
from app.feeds.hl7 import answer
from app.feeds.replay import OUTDATED, Replay, replay, unmapped
from app.intake.hl7.batches import check_counts, messages_in
from app.intake.hl7.syntax import Delimiters, Segment
from app.intake.quantities import reference_range
from app.progress import SILENT
from app.store.messages import MessageStore
from tests.helpers import at, configure, history, interval, lab, message, obx, oru, segment, send, stamp, values, write


def stays(site, hour=1000, patient_id="p"):
    return [
        (one["code"], one["start"], one["end"], one["ward"]) for one in history(site, hour, patient_id)["intervals"]
    ]


def courses(site, hour=1000):
    return [(one["code"], one["start"], one["end"]) for one in history(site, hour)["intervals"]]


def adt(event, hour, kind="I", ward="W1", admitted=0, left=None, visit="V1", more=()):
    pv1 = segment("PV1", f2=kind, f3=ward, f19=visit, f44=stamp(admitted), f45=stamp(left))
    return message(f"ADT^{event}", pv1, *more, sent=hour)


def merge(retired, survivor):
    return message("ADT^A40", f"MRG|{retired}", patient=survivor)


def rde(control, hour, start=1, end=None, drug="vancomycin", dose=1, status=""):
    timing = segment("TQ1", f7=stamp(start), f8=stamp(end))
    return message(
        "RDE^O11",
        segment("ORC", f1=control, f2="O1", f5=status, f9=stamp(hour)),
        f"RXE||{drug}|{dose}||g",
        timing,
        "RXR|IV",
        sent=hour,
    )


def test_a_result_is_stored_with_its_times_range_flags_and_notes(site):
    results = (
        obx("<1.2", code=r"CR^Creat^L^2160-0^^LN", unit="mg/dL", f7="0.5 to 1.1", f8="H^High~A"),
        r"NTE|1||a \T\ b\.br\c",
    )
    assert send(site, oru("NTE|1||of the order", *results, "ZZZ|1", "SPM|1|||SER^Serum", obx(5, code="volume"))) == "AA"
    assert history(site, 1.5)["labs"] == []
    [stored] = history(site, 2)["labs"]
    assert stored | {"id": ""} == {
        **{"patient_id": "p", "code": "creatinine", "time": at(1), "known_at": at(2), "id": "", "record": 1},
        **{"value": 106.08, "comparator": "<", "unit": "umol/L", "low": 44.2, "high": 97.24, "flag": "H A"},
        **{"specimen": "Serum", "comment": "a & b\nc\nof the order", "ward": None, "status": None, "usable": True},
        "reported": {"code": "2160-0", "value": 1.2, "unit": "mg/dL", "range": "0.5 to 1.1"},
    }


@pytest.mark.parametrize("reported", [(2, 3, 4), (2, 2, 2)])
def test_a_correction_stands_in_whatever_order_the_versions_arrive(site, reported):
    versions = list(zip((4.0, 4.1, 4.2), "PFC", reported, strict=True))
    for number, order in enumerate(permutations(versions)):
        for value, status, hour in order:
            assert send(site, oru(obx(value, status), reported=hour, patient=f"p{number}")) == "AA"
        assert [one["value"] for one in history(site, patient_id=f"p{number}")["labs"]] == [4.2], order


def test_a_late_preliminary_result_never_replaces_a_final_one(site):
    send(site, oru(obx(7.0), reported=None, sent=3))
    send(site, oru(obx(4.0, "P"), reported=None, sent=9))
    assert values(site) == [7.0]


@pytest.mark.parametrize("ending", [obx("", "D"), obx(4, "W"), obx("", "X"), obx('""', "C")])
def test_a_deleted_result_is_gone_from_then_on(site, ending):
    send(site, oru(obx(4), obx(140, code="sodium"), sent=2))
    assert send(site, oru(ending, sent=5)) == "AA"
    assert (values(site, 4), values(site)) == ([4, 140], [140])


def test_a_deletion_that_overtakes_its_result_holds_and_an_order_can_be_cancelled(site):
    send(site, oru(obx("", "D"), sent=2))
    send(site, oru(obx(4), sent=2))
    send(site, oru(obx(5), order="2"))
    assert values(site) == [5]
    send(site, message("ORU^R01", segment("OBR", f3="2", f25="X")))
    assert values(site) == []


def test_status_u_makes_a_result_final_and_an_empty_field_changes_nothing(site):
    for result in (obx(4, "P"), obx("", "I"), obx("", "U")):
        send(site, oru(result))
    assert [(one["value"], one["status"]) for one in history(site)["labs"]] == [(4, None)]


@pytest.mark.parametrize(
    ("kind", "sent", "stored"),
    [
        ("SN", ">^6.5", (6.5, ">")),
        ("SN", "=^4", (4, None)),
        ("SN", "^1^:^128", ("1:128", None)),
        ("SN", "<>^4", ("<>4", None)),
        ("NM", "4,1", ("4,1", None)),
        ("NM", "4~5", ("4\n5", None)),
        ("NM", "1e999", ("1e999", None)),
        ("ST", "haemolysed", ("haemolysed", None)),
        ("CWE", "260373001", ("260373001", None)),
        ("DT", "20240301", ("20240301", None)),
    ],
)
def test_only_a_quantity_becomes_a_number(local_site, kind, sent, stored):
    send(local_site, oru(obx(sent, f2=kind)))
    assert [(one["value"], one["comparator"]) for one in history(local_site)["labs"]] == [stored]


def test_reference_ranges_in_their_many_spellings():
    spellings = {
        "28-217": (28, 217),
        "[ 3.5 - 5.3 ]": (3.5, 5.3),
        "70_105": (70, 105),
        "-2-2": (-2, 2),
        "-5--1": (-5, -1),
    }
    spellings |= {"[ < 3]": (None, 3), ">5": (5, None), "<=5 mmol/L": (None, 5), "4 - 11 10*9/L": (4, 11)}
    spellings |= dict.fromkeys(("[ ]", "negative", "9-1", "3,5-5,3", "1-2-3", "150 - 400 000"), (None, None))
    assert {text: reference_range(text) for text in spellings} == spellings


@given(st.lists(st.lists(st.text("ab|^~\\&F", max_size=5), min_size=1, max_size=3), min_size=1, max_size=4))
def test_what_is_escaped_reads_back(fields):
    codes = dict(zip("|^~\\&", "FSRET", strict=True))
    line = "|".join(
        "^".join("".join(f"\\{codes[c]}\\" if c in codes else c for c in part) for part in own) for own in fields
    )
    parsed = Segment(f"OBX|{line}", 1, Delimiters(), "utf-8")
    assert [[parsed.get(f + 1, c + 1) for c in range(len(own))] for f, own in enumerate(fields)] == fields


def test_line_endings_delimiters_and_a_byte_order_mark_change_nothing(local_site):
    def spelled(number):
        return oru(obx(4, f7="3-5"), patient=f"p{number}")

    variants = [spelled(0).replace(b"\r", b"\n"), b"\xef\xbb\xbf" + spelled(1).replace(b"\r", b"\r\n\r\n") + b"\r\n"]
    variants += [spelled(2).replace(b"|", b"!").replace(b"^", b"$"), spelled(3).replace(b"\\&", b"\\&#")]
    for number, raw in enumerate(variants):
        assert answer(local_site, raw)[0].split(b"\r")[1][4:6] == b"AA"
        assert [(one["code"], one["high"]) for one in history(local_site, patient_id=f"p{number}")["labs"]] == [
            ("potassium", 5)
        ]


def test_a_sender_s_zone_and_character_set_are_never_guessed(local_site):
    raw = oru(obx("hämolysiert")).replace(b"+0000", b"").decode().encode("cp1252")
    assert "give the sender's `charset`" in send(local_site, raw)
    configure(local_site, senders={"LAB": {"charset": "cp1252"}})
    assert "OBR-7: has no offset" in send(local_site, raw)
    configure(local_site, senders={"lab@h": {"charset": "cp1252"}, "*": {"timezone": "Europe/Berlin"}})
    assert replay(local_site, Replay(), SILENT)["stored"] == 1
    assert [(one["value"], one["time"]) for one in history(local_site)["labs"]] == [("hämolysiert", at(0))]
    assert local_site.store.messages.unstored() == []


def test_the_hour_of_a_clock_change_is_stored_and_noted(local_site):
    configure(local_site, senders={"*": {"timezone": "Europe/London"}})
    assert send(local_site, message("ORU^R01", "OBR|1||1||||202310290130", obx(7), sent=None)) == "AA"
    assert "clock change" in local_site.store.messages.newest(1, None)[0].note
    assert history(local_site)["labs"][0]["time"] == "2023-10-29T00:30:00Z"


@pytest.mark.parametrize(
    ("raw", "reply"),
    [
        (oru(obx(4), tail="T|2.5"), "AR segment 1, MSH-11"),
        (oru(obx(4), tail="P|3.0"), "AR segment 1, MSH-12"),
        (message("MDM^T02"), "AR segment 1, MSH-9"),
        (message("ADT^A17"), "AA"),
        (oru(obx(4), patient=None), "AE segment 3: OBX comes where"),
        (oru(obx(4), patient="1^^^A~2^^^B"), "AE segment 2, PID-3: has several ids"),
        (oru(obx(4), obx(5, "Zebedee")), "AE segment 5, OBX-11"),
        (oru(obx(4), taken=None), "AE segment 3, OBR-7"),
        (message("ORU^R01", "OBR|1||1||||Zebedee", obx(4)), "AE segment 3, OBR-7: is not a valid time"),
        (oru(obx(4), tail="T|2.5|||AL|NE"), "CR"),
        (b"Zebedee", "AR segment 1"),
    ],
    ids=range(11),
)
def test_a_refusal_names_the_place_keeps_the_message_and_stores_no_record(site, raw, reply):
    assert (answered := send(site, raw)).startswith(reply) and "Zebedee" not in answered
    assert site.store.messages.get(site.store.messages.newest(1, None)[0].id).raw == raw
    assert site.store.records.patient_ids() == []


def test_the_answer_follows_msh_15_and_16_and_the_senders_settings(local_site):
    def codes(tail):
        return [
            [reply.split(b"MSA|")[1][:2] for reply in answer(local_site, oru(obx(4, status), tail=f"P|2.5|||{tail}"))]
            for status in "F?"
        ]

    assert codes("AL|") == [[b"CA"], [b"CE"]]
    assert codes("ER|SU") == [[b"AA"], [b"CE"]]
    assert codes("NE|NE") == [[], []]
    configure(local_site, senders={"LAB": {"acknowledge": "original", "on_bad_content": "AR"}})
    assert codes("NE|NE") == [[b"AA"], [b"AR"]]
    raw = oru(obx(4))
    header, msa, _ = answer(local_site, raw)[0].split(b"\r")
    assert header.split(b"|")[2:6] == [b"US", b"HERE", b"LAB", b"H"] and msa.split(b"|")[2] == raw.split(b"|")[9]


def test_a_resend_adds_nothing_and_a_reused_control_id_is_not_dropped(site):
    first = oru(obx(4), reported=None, sent=2)
    for raw in (first, first.replace(b"|4|mmol", b"|5|mmol"), first.replace(stamp(2).encode(), stamp(9).encode())):
        assert send(site, raw) == "AA"
    assert values(site) == [5] and len(site.store.messages.newest(9, None)) == 2


def test_nothing_is_acknowledged_or_stored_unless_it_all_commits(site, monkeypatch):
    def full(*_):
        raise site.store.database.engine.dialect.loaded_dbapi.OperationalError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(MessageStore, "add", full)
        assert send(site, raw := oru(obx(4))).startswith("AR The database is not available")
    assert site.store.records.patient_ids() == []
    assert send(site, raw) == "AA" and values(site) == [4]


def test_a_batch_is_split_and_its_counts_are_checked():
    batch = b"\n".join([b"FHS|^~\\&", b"BHS|^~\\&", *(parts := [oru(obx(4)), oru(obx(5))]), b"BTS|2", b"FTS|1"])
    check_counts(io.BytesIO(batch))
    assert list(messages_in(io.BytesIO(batch))) == parts
    for broken, cause in ((batch.replace(b"BTS|2", b"BTS|3"), "counts 3 messages"), (batch[:-15], "cut short")):
        with pytest.raises(InvalidInput, match=cause):
            check_counts(io.BytesIO(broken))


def test_the_patient_is_chosen_by_authority_or_alias_and_never_confused_with_a_namesake(site):
    configure(site, senders={"LAB": {"authority": "H"}, "FAR": {"id_prefix": "far-"}})
    send(site, oru(obx(4), patient="999^^^NHS^NH~p^^^H^MR||||19500101"))
    send(site, oru(obx(5), patient="999^^^NHS^NH", order="2"))
    assert "no id of the sender's `authority`" in send(site, oru(obx(6), patient="p^^^ELSEWHERE"))
    assert "another authority and birth date" in send(site, oru(obx(6), patient="p^^^X||||19800101", sender="NEW|X"))
    assert send(site, oru(obx(6), patient="p^^^X||||19800101", sender="FAR|X")) == "AA"
    assert values(site) == [4, 5] and site.store.records.patient_ids() == ["far-p", "p"]


def test_only_the_registry_changes_a_birth_date_back(site):
    for kind, born in (("ADT^A31", 1950), ("ADT^A31", 1951), ("ORU^R01", 1950)):
        send(site, message(kind, patient=f"p||||{born}0101"))
    assert history(site)["patient"]["birth_date"] == "1951-01-01"
    send(site, message("ADT^A31", patient="p||||19500101"))
    assert history(site)["patient"]["birth_date"] == "1950-01-01"


def test_a_stay_follows_its_events(site):
    steps = [
        (adt("A04", 0, "E", "ED"), [("emergency", at(0), None, "ED")]),
        (adt("A01", 2), [("emergency", at(0), at(2), "ED"), ("inpatient", at(2), None, "W1")]),
        (adt("A02", 5, ward="W2"), [..., ("inpatient", at(2), None, "W2")]),
        (adt("A08", 3, ward="W1"), [..., ("inpatient", at(2), None, "W2")]),
        (adt("A03", 9, ward="W2", left=8), [..., ("inpatient", at(2), at(8), "W2")]),
        (adt("A08", 10, ward="W2"), [..., ("inpatient", at(2), at(8), "W2")]),
        (adt("A13", 11, ward="W2"), [..., ("inpatient", at(2), None, "W2")]),
        (adt("A11", 12), [("emergency", at(0), None, "ED")]),
    ]
    for raw, expected in steps:
        assert send(site, raw) == "AA"
        assert len(stays(site)) == len(expected) and stays(site)[-1] == expected[-1], raw
    assert stays(site, 4)[-1] == ("inpatient", at(2), None, "W1")


def test_a_discharge_may_overtake_its_admission_and_visits_need_no_number(site):
    for raw in (adt("A03", 9, left=9, visit=""), adt("A01", 0, visit=""), adt("A01", 50, admitted=50, visit="")):
        send(site, raw)
    assert stays(site) == [("inpatient", at(0), at(9), "W1"), ("inpatient", at(50), None, "W1")]


def test_a_diagnosis_is_known_from_its_message_and_once(site):
    for hour in (200, 300):
        send(site, adt("A08", hour, more=["DG1|1||N17.9^Kidney injury^I10"]))
    assert (courses(site, 199), courses(site, 200)) == ([], [("N17.9", at(0), at(0))])
    send(site, adt("A08", 400, more=[segment("DG1", f3="N17.9", f21="D")]))
    assert courses(site) == []


def test_an_order_is_held_released_changed_stopped_and_cancelled(site):
    for raw in (rde("NW", 0), rde("HD", 5), rde("RL", 8), rde("XO", 9, dose=2), rde("DC", 12), rde("NW", 0, dose=1)):
        assert send(site, raw) == "AA"
    assert courses(site) == [("vancomycin", at(1), at(5)), ("vancomycin", at(8), at(12))]
    assert [(one["dose"], one["route"], one["status"]) for one in history(site)["intervals"]] == [
        ("1 g", "IV", "order"),
        ("2 g", "IV", "order"),
    ]
    send(site, rde("CA", 20))
    assert courses(site) == [] and len(courses(site, 19)) == 2


def test_a_stop_that_overtakes_its_order_holds_and_a_refused_dose_is_no_exposure(site):
    send(site, rde("DC", 12))
    send(site, rde("NW", 0))
    for hour, status in ((20, "CP"), (30, "RE")):
        send(site, message("RAS^O17", "ORC|RE|O2", segment("RXA", f3=stamp(hour), f5="heparin", f20=status), sent=hour))
    assert courses(site) == [("vancomycin", at(1), at(12)), ("heparin", at(20), at(20))]


def test_merges_chain_repeat_and_can_be_undone(site):
    write(
        site,
        patients=[
            {"patient_id": "a", "sex": "m", "birth_date": "1900-01-01"},
            {"patient_id": "p", "birth_date": "1950-01-01"},
        ],
    )
    write(
        site,
        labs=[lab(1, 1.0, patient_id="a", id="1"), lab(2, 2.0, id="1")],
        intervals=[interval("x", 0, patient_id="a")],
    )
    send(site, oru(obx(3), taken=3, reported=3, patient="b"))
    for retired, survivor in (("a", "b"), ("b", "p"), ("a", "b"), ("p", "a"), ("unknown", "p")):
        assert send(site, merge(retired, survivor)) == "AA"
    send(site, oru(obx(3.5, "C"), taken=3, reported=4, patient="b||||19000101"))
    assert values(site) == [1, 2, 3.5] and site.store.records.patient_ids() == ["p"]
    assert history(site)["patient"] == {
        "patient_id": "p",
        "sex": "male",
        "birth_date": "1950-01-01",
        "death_time": None,
    }
    assert list(site.store.records.read(["a", "p", "b"]).offsets[1:] // site.store.records.read(["p"]).offsets[1]) == [
        1,
        2,
        3,
    ]
    assert "Undo that merge first" in send(site, merge("a", "other"))
    with pytest.raises(Conflict):
        site.store.merges.undo("a")
    site.store.merges.undo("b")
    assert values(site) == [2] and [one["value"] for one in history(site, patient_id="a")["labs"]] == [1, 3.5]
    assert send(site, merge("b", "p")) == "AA" and values(site) == [1, 2, 3.5]


def test_a_merged_patient_still_counts_as_learned_from(site):
    site.store.trainings.save("training", ["a"])
    send(site, merge("a", "p"))
    assert site.store.trainings.patients("training") == {"a", "p"}


def test_a_mended_mapping_reaches_stored_results_from_when_they_were_known(site):
    send(site, oru(obx(4, "P", code="L1^Kalium", unit="mM")))
    send(site, oru(obx(5, code="L1^Kalium", unit="mM"), reported=3))
    for raw in (rde("NW", 0, drug="V1"), rde("DC", 12, drug="V1")):
        send(site, raw)
    assert [(one["code"], one["name"], one["unit"]) for one in unmapped(site)] == [
        ("L1", "Kalium", "mM"),
        ("V1", "", ""),
    ]
    for test in ("potassium", "sodium", "potassium"):
        configure(site, senders={"LAB": {"codes": {"L1": test, "V1": "vancomycin"}, "units": {"mM": "mmol/L"}}})
        assert {one["problem"] for one in unmapped(site)} == {OUTDATED}
        assert replay(site, Replay(), SILENT)["rejected"] == 0 and unmapped(site) == []
        assert [[(one["code"], one["value"]) for one in history(site, hour)["labs"]] for hour in (2, 3)] == [
            [(test, 4)],
            [(test, 5)],
        ]
    assert (courses(site, 1), courses(site)) == ([("vancomycin", at(1), None)], [("vancomycin", at(1), at(12))])


def test_a_slip_in_the_settings_stops_no_feed(local_site):
    configure(local_site, senders={"LAB": {"processing_ids": "T"}})
    assert send(local_site, oru(obx(4), tail="T|2.5")) == "AA"
    configure(local_site, senders={"LAB": {"timzone": "UTC"}})
    assert send(local_site, oru(obx(4), tail="T|2.5")) == "AA"
    with pytest.raises(InvalidInput, match=r"senders\.LAB\.timzone"):
        replay(local_site, Replay(), SILENT)


def panel(name, *results, taken=1, specimen="", status="", sent=10, numbers=("", "1")):
    obr = segment("OBR", f2=numbers[0], f3=numbers[1], f4=name, f7=stamp(taken), f15=specimen, f22=stamp(2), f25=status)
    return message("ORU^R01", obr, *results, sent=sent)


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        pytest.param(
            [panel("UE", obx(6.9)), panel("FBC", status="X", sent=11)], [6.9], id="another panel is cancelled"
        ),
        pytest.param([panel("UE", status="X", sent=11), panel("UE", obx(6.9))], [], id="a cancellation overtakes"),
        pytest.param([panel("UE", status="X", sent=9), panel("UE", obx(6.9))], [6.9], id="reinstated"),
        pytest.param(
            [panel("UE", obx(4)), panel("UE", obx("", "D"), sent=11), panel("UE", obx(6.9), sent=12)],
            [6.9],
            id="reported anew",
        ),
        pytest.param(
            [panel("UE", obx(value, "C"), sent=sent) for value, sent in ((6.9, 10), (4, 11), (6.9, 13), (5, 12))],
            [6.9],
            id="changed back",
        ),
        pytest.param([panel("UE", obx(6.9)), panel("URINE", obx(40), specimen="UR")], [40, 6.9], id="two specimens"),
        pytest.param(
            [panel("UE", obx(6.9)), panel("UE", obx(5), taken=1.5), panel("UE", obx(5.1, "C"), taken=1.5, sent=11)],
            [6.9, 5.1],
            id="two times",
        ),
        pytest.param(
            [panel("UE", obx(6.9)), panel("UE", obx(6.9, "C"), taken=1.5, sent=11)], [6.9], id="an amended time"
        ),
        pytest.param(
            [panel("UE", obx(6.9), taken=-9000), panel("UE", obx(4, "C"), sent=11)], [6.9, 4], id="a number used again"
        ),
        pytest.param(
            [panel("UE", obx(6.9, "P"), numbers=("9", "")), panel("UE", obx(4), numbers=("9", "1"))],
            [4],
            id="the filler's number comes later",
        ),
        pytest.param([panel("UE", obx("pending", "")), panel("UE", obx(6.9, "P"), sent=11)], [6.9], id="pending"),
        pytest.param(
            [panel("GAS", obx(6.9)), panel("UE", obx(5.2)), panel("UE", obx(5, "C"), sent=11)],
            [5, 6.9],
            id="two panels",
        ),
        pytest.param(
            [panel("UE", obx(6.9)), panel("UE", taken=7, status="X"), panel("UE", obx("", "X"), taken=7)],
            [6.9],
            id="a later draw fails",
        ),
        pytest.param(
            [panel("UE", obx(6.9, "P")), panel("UE", obx(4), taken=7)], [6.9, 4], id="a later draw is final first"
        ),
        pytest.param(
            [
                panel("UE", obx(value, status), numbers=numbers, sent=value)
                for value, status, numbers in ((7, "P", ("9", "")), (8, "F", ("9", "1")), (9, "C", ("", "1")))
            ],
            [9],
            id="placer, both, filler",
        ),
        pytest.param([panel("UE", obx(6.9), obx("remark", code=""))], [6.9], id="an uncoded remark"),
    ],
)
def test_which_result_a_message_is_about(local_site, messages, expected):
    assert {send(local_site, raw) for raw in messages} == {"AA"}
    assert values(local_site) == expected


def test_a_correction_with_the_old_result_time_is_known_only_from_its_message(local_site):
    for raw in (panel("UE", obx(4), sent=2), panel("UE", obx(6, "C"), sent=9)):
        send(local_site, raw)
    assert (values(local_site, 8), values(local_site, 9)) == ([4], [6])


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([adt("A11", 3), adt("A01", 0)], []),
        ([adt("A01", 0), adt("A13", 9), adt("A03", 8, left=8)], [("inpatient", 0, None)]),
        ([adt("A01", 0), adt("A03", 8, left=8), adt("A13", 9), adt("A03", 12, left=11)], [("inpatient", 0, 11)]),
        ([adt("A03", 8, admitted=None), adt("A01", 0)], [("inpatient", 0, 8)]),
        ([adt("A04", 0, "E"), adt("A08", 2), adt("A06", 3)], [("emergency", 0, 2), ("inpatient", 2, None)]),
        ([adt("A04", 0, "O"), adt("A08", 2)], [("outpatient", 0, 0), ("inpatient", 2, None)]),
        ([rde("NW", 0), rde("XO", 30, start=31, dose=2)], [("vancomycin", 1, 31), ("vancomycin", 31, None)]),
        ([rde("NW", 0, start=5), rde("HD", 1, start=5), rde("RL", 2, start=5)], [("vancomycin", 5, None)]),
        ([rde("NW", 0), rde("HD", 5), rde("XO", 6, end=99, dose=2)], [("vancomycin", 1, 5)]),
        ([adt("A04", 0, "P", admitted=10), adt("A01", 8, admitted=8)], [("inpatient", 8, None)]),
        ([adt("A04", 0, "O"), adt("A04", 48, "O", admitted=48)], [("outpatient", 0, 0), ("outpatient", 48, 48)]),
        ([rde("NW", 0), rde("XO", 5, start=8, dose=2), rde("DC", 6)], [("vancomycin", 1, 6)]),
        ([rde("NW", 0), rde("DC", 5), rde("RL", 6)], [("vancomycin", 1, 5)]),
        (
            [rde("NW", 0), rde("SC", 5, status="HD"), rde("SC", 6, status="IP")],
            [("vancomycin", 1, 5), ("vancomycin", 6, None)],
        ),
    ],
    ids=range(14),
)
def test_stays_and_orders_whose_messages_cross_or_amend(local_site, messages, expected):
    assert {send(local_site, raw) for raw in messages} == {"AA"}
    assert courses(local_site) == [(code, at(start), at(end)) for code, start, end in expected]


def test_no_number_of_another_kind_or_authority_is_taken_for_a_patients(local_site):
    send(local_site, oru(obx(4), patient="777^^^H^MR||||19500101"))
    for retired, reply in (("777^^^NHS^NH", "AA"), ("777^^^^AN", "AA"), ("777^^^OTHER^MR", "AE")):
        assert send(local_site, merge(retired, "p^^^H^MR")).startswith(reply)
    assert local_site.store.merges.survivors(["777"]) == {}
    assert "only an account or visit number" in send(local_site, oru(obx(5), patient="777^^^H^AN"))
    assert "another authority" in send(local_site, oru(obx(5), patient="777||||19900101", sender="LAB|FAR"))


def test_an_undone_merge_takes_back_what_came_under_the_retired_id_and_a_reversal_swaps(site):
    for raw in (oru(obx(4)), merge("a", "p"), oru(obx(7.5), order="2", patient="a"), merge("p", "a")):
        assert send(site, raw) == "AA"
    assert site.store.records.patient_ids() == ["a"] and values(site) == [4, 7.5]
    site.store.merges.undo("p")
    assert values(site) == [4] and [one["value"] for one in history(site, patient_id="a")["labs"]] == [7.5]


def test_a_replay_undoes_nothing_that_came_after_a_message(local_site):
    for raw in (oru(obx("", "X"), obx(1, code="ZZ"), sent=2), oru(obx(6.9), sent=3), message("ADT^A44")):
        assert send(local_site, raw) == "AA"
    configure(local_site, senders={"LAB": {"codes": {"ZZ": "zinc"}}})
    report = replay(local_site, Replay(), SILENT)
    assert (report["remapped"], report["rejected"], values(local_site)) == (1, 1, [6.9, 1])


def test_a_result_that_was_moved_by_hand_survives_the_merge(local_site):
    for raw in (oru(obx(7), patient="a"), oru(obx("", "D"), patient="a"), oru(obx(7)), merge("a", "p")):
        send(local_site, raw)
    assert values(local_site) == [7]


def test_messages_that_race_about_one_order_are_each_read_against_the_other(site):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda hour: send(site, oru(obx(hour), taken=hour)), range(24))) == {"AA"}
    assert values(site) == list(range(24))


@pytest.mark.parametrize(
    ("timing", "end"),
    [
        (["RXE||vancomycin", segment("TQ1", f6="3^d", f7=stamp(1))], 73),
        (["RXE||vancomycin", segment("TQ1", f6="3^d", f7=stamp(1), f8=stamp(20))], 20),
        (["RXE||vancomycin", segment("TQ1", f6="1^d", f7=stamp(1)), segment("TQ1", f6="12^h")], 37),
        (["RXE||vancomycin", segment("TQ1", f6="1^d", f7=stamp(1)), "TQ1|2"], None),
        ([f"RXE|^Q12H^D3^{stamp(1)}|vancomycin"], 73),
        ([f"RXE|^Q12H^INDEF^{stamp(1)}|vancomycin"], None),
    ],
)
def test_an_order_ends_when_its_duration_has_passed(site, timing, end):
    assert send(site, message("RDE^O11", "ORC|NW|1", *timing)) == "AA"
    assert courses(site) == [("vancomycin", at(1), at(end))]


def test_an_order_that_was_replaced_as_requested_ends(site):
    assert [send(site, raw) for raw in (rde("NW", 1), rde("RQ", 6))] == ["AA", "AA"]
    assert courses(site) == [("vancomycin", at(1), at(6))]


def test_an_admission_under_a_new_visit_number_ends_the_emergency_stay(site):
    for raw in (
        adt("A04", 0, "E"),
        adt("A06", 5, admitted=5, visit="V2"),
        adt("A03", 9, admitted=5, left=9, visit="V2"),
    ):
        send(site, raw)
    assert courses(site) == [("emergency", at(0), at(5)), ("inpatient", at(5), at(9))]


def test_a_diagnosis_with_an_identifier_is_replaced_by_its_update(site):
    for hour, code in ((1, "N17"), (5, "N18")):
        send(site, adt("A08", hour, more=[segment("DG1", f3=code, f20="D1")]))
    assert [code for code, *_ in courses(site)] == ["N18"]


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        (["OBX|1|NM|2823-3^^LN||1", "ADD|2.5|mmol/L|||||F"], 12.5),
        ([obx("", f8="HH")], "no value"),
        ([obx("^^^POS^Positive^L", f2="CWE")], "Positive (POS)"),
    ],
)
def test_a_result_in_a_rarer_form_is_not_lost(site, segments, expected):
    assert send(site, oru(*segments)) == "AA" and values(site) == [expected]


def test_a_text_of_several_lines_is_corrected_as_a_whole(site):
    send(site, oru(*(obx(line, code="report", f2="TX") for line in "abc"), obx(4)))
    send(site, oru(obx("new", "C", code="report", f2="TX"), reported=5, sent=11))
    assert sorted(map(str, values(site))) == ["4.0", "new"]


def test_before_version_2_5_the_error_is_in_err_1(site):
    assert b"\rERR|^^^103&Table value not found&HL70357|" in answer(site, oru(obx(4, "?"), tail="P|2.3"))[0]


@pytest.mark.parametrize("specimen", ["URC", "PRT", "418564007"])
def test_a_coded_specimen_that_is_not_blood_makes_another_test(site, specimen):
    send(site, oru(obx(40), f"SPM|1|||{specimen}"))
    assert history(site)["labs"][0]["code"].endswith(f"({specimen.lower()})")
