import gzip
import json

import pytest
from fhir.resources.R4B import get_fhir_model_class

from tests.helpers import at, configure, finished, history, key_with, message, obx, oru, segment, stamp, values

MRN = "urn:example:mrn"


def observation(value=4.0, id="o", subject="Patient/p", code="2823-3", **more):
    content = {"resourceType": "Observation", "status": "final", "code": {"coding": [{"code": code}]}}
    content |= {"subject": {"reference": subject}, "effectiveDateTime": at(1)} | ({"id": id} if id else {})
    return content | ({"valueQuantity": {"value": value, "unit": "mmol/L"}} if value else {}) | more


def about(type, id="x", **more):
    return {"resourceType": type, "id": id, "subject": {"reference": "Patient/p"}, **more}


def request(**more):
    drug = {"medicationCodeableConcept": {"text": "vancomycin"}} if "medicationReference" not in more else {}
    return about("MedicationRequest", **{"status": "active", "intent": "order", "authoredOn": at(1)} | drug | more)


def patient(id, number):
    return {"resourceType": "Patient", "identifier": [{"system": MRN, "value": number}]} | ({"id": id} if id else {})


def entry(resource, method="POST", url=None, full=None, **more):
    asked = {"request": {"method": method, "url": url or resource["resourceType"], **more}}
    return asked | ({"resource": resource} if resource else {}) | ({"fullUrl": full} if full else {})


def valid(response, *statuses):
    """Its content, which fhir.resources accepts."""
    assert response.status_code in (statuses or (200, 201)), response.text
    assert response.headers["content-type"] == "application/fhir+json"
    get_fhir_model_class(response.json()["resourceType"]).model_validate(response.json())
    return response.json()


def put(client, resource):
    return valid(client.put(f"/fhir/{resource['resourceType']}/{resource['id']}", json=resource))


def post_bundle(client, kind, *entries, **options):
    return client.post("/fhir", json={"resourceType": "Bundle", "type": kind, "entry": entries}, **options)


def site_of(client):
    return client.app.state.site


def courses(client, hour=100_000):
    return [(one["code"], one["start"], one["end"]) for one in history(site_of(client), hour)["intervals"]]


def test_the_capability_statement_is_true(client):
    [rest] = valid(client.get("/fhir/metadata"))["rest"]
    calls = {"create": ("POST", ""), "update": ("PUT", "/x"), "read": ("GET", "/x"), "delete": ("DELETE", "/x")}
    for resource in rest["resource"]:
        for code, (method, path) in calls.items():
            reply = client.request(method, f"/fhir/{resource['type']}{path}", json={"resourceType": "Basic"})
            refused = "not kept here" in reply.text or "cannot be deleted" in reply.text
            assert refused == ({"code": code} not in resource["interaction"]), (resource["type"], code)


def test_an_observation_is_corrected_retracted_and_restored(client):
    site = site_of(client)
    put(client, observation(4, issued=at(2)))
    assert put(client, observation(5, issued=at(3), status="corrected"))["meta"]["versionId"] == "2"
    put(client, observation(4, issued=at(2)))
    put(client, observation(3, issued=at(4), status="preliminary"))
    assert [values(site, hour) for hour in (1, 2, 3, 9)] == [[], [4], [5], [5]]
    put(client, observation(5, issued=at(3), status="entered-in-error"))
    assert values(site) == []
    put(client, observation(5, issued=at(3), status="corrected"))
    assert values(site) == [5]
    assert client.delete("/fhir/Observation/o").status_code == 204 and values(site) == []
    valid(client.get("/fhir/Observation/o"), 410)


def test_components_that_go_and_a_change_of_subject_retract(client):
    parts = [{"code": {"text": name}, "valueQuantity": {"value": 80}} for name in ("sbp", "dbp")]
    put(client, observation(None, component=parts))
    put(client, observation(None, component=parts[1:]))
    assert [one["code"] for one in history(site_of(client))["labs"]] == ["dbp"]
    put(client, observation(None, component=parts[1:], subject="Patient/q"))
    assert values(site_of(client)) == [] and len(history(site_of(client), patient_id="q")["labs"]) == 1


def test_posting_twice_stores_once_and_a_reused_id_overwrites_nothing(client):
    for resource in (
        observation(4, None),
        observation(4, None),
        observation(5),
        observation(6, effectiveDateTime=at(2)),
    ):
        valid(client.post("/fhir/Observation", json=resource))
    assert values(site_of(client)) == [4, 5, 6]


def test_a_urine_specimen_keeps_a_result_out_of_the_blood_test(client):
    specimen = {"resourceType": "Specimen", "id": "s", "type": {"text": "Urine"}}
    put(client, observation(60, contained=[specimen], specimen={"reference": "#s"}))
    assert history(site_of(client))["labs"][0]["code"] == "2823-3 (urine)"


@pytest.mark.parametrize(
    ("resource", "place"),
    [
        (observation(status="Zebedee"), "Observation.status"),
        (observation(valueQuantity={"value": "Zebedee"}), "Observation.valueQuantity.value"),
        (observation(valueQuantity={"value": 1, "comparator": "~"}), "Observation.valueQuantity.comparator"),
        (observation(modifierExtension=[{"url": "Zebedee"}]), "Observation.modifierExtension"),
        (observation(effectiveDateTime="2024-03-01T10:00:00"), "Observation.effective"),
        (observation(effectiveDateTime="2024-03-01"), "Observation.effective"),
        (observation(subject="Group/Zebedee"), "Observation.subject"),
        (observation(subject="https://elsewhere.example/fhir/Patient/p"), "Observation.subject"),
        (request(medicationReference={"reference": "Medication/Zebedee"}), "MedicationRequest.medicationReference"),
    ],
    ids=range(9),
)
def test_an_error_is_an_outcome_that_names_the_place(client, resource, place):
    response = client.post(f"/fhir/{resource['resourceType']}", json=resource)
    assert valid(response, 422)["issue"][0]["expression"] == [place] and "Zebedee" not in response.text
    assert len(client.get("/v1/messages?state=failed").json()["items"]) == 1


def test_every_other_error_is_an_outcome_too(client):
    valid(client.post("/fhir/Observation", content="{"), 422)
    valid(client.post("/fhir/Observation", json=[]), 422)
    valid(client.post("/fhir/Claim", json={"resourceType": "Claim"}), 404)
    valid(client.patch("/fhir/Patient/p"), 405)
    valid(client.get("/fhir/Patient?name=x"), 400)
    valid(client.get("/fhir/Patient/p", headers={"Authorization": ""}), 401)


@pytest.mark.parametrize(
    "resource",
    [
        *(
            request(**{name: value})
            for name, value in (("status", "draft"), ("intent", "plan"), ("doNotPerform", True))
        ),
        about("MedicationStatement", status="not-taken", medicationCodeableConcept={"text": "x"}),
        about(
            "MedicationAdministration",
            status="not-done",
            medicationCodeableConcept={"text": "x"},
            effectiveDateTime=at(1),
        ),
        about(
            "Condition", code={"text": "x"}, onsetDateTime=at(1), verificationStatus={"coding": [{"code": "refuted"}]}
        ),
        about("AdverseEvent", actuality="potential", event={"text": "x"}, date=at(1)),
        about("Encounter", status="planned", period={"start": at(1)}, **{"class": {"code": "IMP"}}),
    ],
    ids=range(8),
)
def test_what_did_not_happen_is_no_record(client, resource):
    put(client, resource)
    assert courses(client) == []


def test_an_order_that_is_stopped_ends_then(client):
    put(client, request())
    put(client, request(status="stopped", meta={"lastUpdated": at(9)}))
    assert (courses(client, 5), courses(client)) == ([("vancomycin", at(1), None)], [("vancomycin", at(1), at(9))])


def test_a_transaction_resolves_its_references_in_any_order_and_is_all_or_nothing(client):
    configure(site_of(client), fhir={"identifier_system": MRN})
    drug = {"resourceType": "Medication", "code": {"text": "heparin"}}
    entries = [
        entry(observation(4, None, "urn:uuid:1")),
        entry(
            request(
                subject={"reference": f"Patient?identifier={MRN}|p"}, medicationReference={"reference": "urn:uuid:2"}
            )
        ),
        entry({"resourceType": "Claim"}),
        entry(drug, full="urn:uuid:2"),
        entry(patient(None, "p"), full="urn:uuid:1", ifNoneExist=f"identifier={MRN}|p"),
    ]
    failed = valid(post_bundle(client, "transaction", *entries, entry(observation(status="?"))), 422)
    assert "Bundle.entry[5]" in failed["issue"][0]["diagnostics"] and site_of(client).store.records.patient_ids() == []
    for statuses in ("201 201 200 201 201", "200 200 200 200 200"):
        reply = valid(post_bundle(client, "transaction", *entries))
        assert [one["response"]["status"][:3] for one in reply["entry"]] == statuses.split()
    assert values(site_of(client)) == [4] and courses(client) == [("heparin", at(1), None)]


def test_a_batch_goes_on_after_a_fault_and_a_writer_reads_nothing(client):
    for id in "ab":
        put(client, patient(id, "shared"))
    entries = (
        entry(observation(4)),
        entry(patient("c", "shared"), ifNoneExist="identifier=shared"),
        entry(None, "GET", "Patient/a"),
    )
    reply = valid(post_bundle(client, "batch", *entries))
    assert [one["response"]["status"][:3] for one in reply["entry"]] == ["201", "412", "200"]
    writer = key_with(client, "write")
    valid(post_bundle(client, "batch", *entries, headers=writer), 403)
    reply = client.post("/fhir/Patient", json={"resourceType": "Patient"}, headers=writer | {"If-None-Exist": "_id=a"})
    assert "shared" not in json.dumps(valid(reply))


def test_a_replaced_patient_is_merged(client):
    put(client, observation(4, subject="Patient/old"))
    put(client, patient("old", "1") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]})
    assert values(site_of(client)) == [4]


def test_bulk_files_may_come_in_any_order_and_twice(client):
    def upload(*lines):
        content = gzip.compress("\n".join(one if isinstance(one, str) else json.dumps(one) for one in lines).encode())
        result = finished(client, client.post("/fhir/$import", content=content))["result"]
        return [result[name] for name in ("stored", "unchanged", "rejected")]

    order = request(medicationReference={"reference": "Medication/m"})
    assert upload(order, "{broken", "", observation()) == [1, 0, 2]
    assert upload(observation(), {"resourceType": "Medication", "id": "m", "code": {"text": "H1"}}) == [1, 1, 0]
    assert courses(client) == [("H1", at(1), None)]
    configure(site_of(client), fhir={"codes": {"H1": "heparin"}})
    assert finished(client, client.post("/v1/messages/replay"))["result"]["rejected"] == 1
    assert courses(client, 1) == [("heparin", at(1), None)]


def test_one_patient_by_csv_hl7_and_fhir_has_one_history_and_one_prediction(served):
    results = [("2160-0", 1, 1.0, "mg/dL"), ("2160-0", 20, 1.3, "mg/dL"), ("3094-0", 20, 31, "mg/dL")]
    tables = [
        "patient_id,sex,birth_date\ncsv,F,1950-06-14",
        "patient_id,code,time,known_at,value,unit\n"
        + "\n".join(f"csv,{c},{at(h)},{at(h + 1)},{v},{u}" for c, h, v, u in results),
        f"patient_id,kind,code,start,end,route\ncsv,encounter,inpatient,{at(0)},{at(50)},\ncsv,medication,furosemide,{at(2)},{at(30)},IV",
    ]
    for table in tables:
        assert finished(served, served.post("/v1/imports", content=table))["result"]["rejected"] == 0
    who = {"patient": "hl7^^^H^MR||||19500614|F"}
    messages = [
        message(f"ADT^{event}", segment("PV1", f2="I", f19="V", f44=stamp(0), f45=stamp(left)), sent=left or 0, **who)
        for event, left in (("A01", None), ("A03", 50))
    ]
    messages += [oru(obx(v, code=c, unit=u), taken=h, reported=h + 1, order=h, **who) for c, h, v, u in results]
    messages += [
        message("RDE^O11", "ORC|NW|1", "RXE||furosemide", segment("TQ1", f7=stamp(2), f8=stamp(30)), "RXR|IV", **who)
    ]
    assert served.post("/v1/hl7", content=b"\r".join(messages)).text.count("MSA|AA") == len(messages)
    dosage = {"route": {"text": "IV"}, "timing": {"repeat": {"boundsPeriod": {"start": at(2), "end": at(30)}}}}
    resources = [
        {"resourceType": "Patient", "id": "p", "gender": "female", "birthDate": "1950-06-14"},
        about("Encounter", status="finished", period={"start": at(0), "end": at(50)}, **{"class": {"code": "IMP"}}),
        request(
            status="completed",
            authoredOn=at(2),
            medicationCodeableConcept={"text": "furosemide"},
            dosageInstruction=[dosage],
        ),
        *(
            observation(
                None, None, code=c, effectiveDateTime=at(h), issued=at(h + 1), valueQuantity={"value": v, "code": u}
            )
            for c, h, v, u in results
        ),
    ]
    valid(post_bundle(served, "transaction", *map(entry, resources)))

    def seen(patient_id, hour):
        chart = served.get(f"/v1/patients/{patient_id}/history", params={"as_of": at(hour)}).json()
        asked = {"model": "auto-ade-risk", "patient_id": patient_id, "as_of": at(hour)}
        rows = [
            chart["patient"],
            *chart["labs"],
            *chart["intervals"],
            served.post("/v1/predictions/ade-risk", json=asked).json(),
        ]
        return [
            {
                name: cell
                for name, cell in row.items()
                if name not in ("patient_id", "id", "record") and cell != "order" and cell is not None
            }
            for row in rows
        ]

    for hour in (2, 20.5, 25, 60):
        assert seen("csv", hour) == seen("hl7", hour) == seen("p", hour)
    assert len(seen("p", 25)) == 7

    found = valid(
        served.get("/fhir/RiskAssessment", params={"patient": "p", "method": "auto-ade-risk", "date": at(25)})
    )
    [assessment] = [one["resource"] for one in found["entry"]]
    assert assessment["prediction"][0]["probabilityDecimal"] == round(
        100 * seen("p", 25)[-1]["probabilities"]["event"], 4
    )
    assert valid(served.get(f"/fhir/RiskAssessment/{assessment['id']}")) == assessment
    served.post("/v1/models/auto-ade-risk/watch", json={"watch": "silent"})
    assert valid(served.get("/fhir/RiskAssessment?subject=Patient/p&method=auto-ade-risk"))["total"] == 0


def test_placeholder_ids_mix_up_neither_patients_nor_records(client):
    site = site_of(client)
    configure(site, fhir={"identifier_system": MRN})
    for number, value in (("p", 6.9), ("q", 4)):
        valid(
            post_bundle(
                client, "transaction", entry(patient("1", number)), entry(observation(value, subject="Patient/1"))
            )
        )
    assert values(site) == [6.9] and site.store.records.patient_ids() == ["p", "q"]
    second = observation(5, subject="Patient/1", effectiveDateTime=at(2), status="preliminary")
    for resource in (second, second | {"status": "corrected", "valueQuantity": {"value": 5.5, "unit": "mmol/L"}}):
        valid(client.post("/fhir/Observation", json=resource))
    assert values(site) == [6.9, 5.5]


def test_a_posted_correction_finds_its_result_by_identifier_and_a_resend_does_not_undo_it(client):
    named = {"identifier": [{"value": "accession"}]}
    potassium, sodium = observation(6.9, None, **named), observation(140, None, code="sodium", **named)
    for resource in (potassium, sodium, observation(4, None, status="corrected", **named), potassium):
        valid(client.post("/fhir/Observation", json=resource))
    assert values(site_of(client)) == [4, 140]


def test_what_arrives_later_completes_what_named_it_and_flags_reach_components(client):
    put(client, observation(45, specimen={"reference": "Specimen/s"}))
    put(client, {"resourceType": "Specimen", "id": "s", "type": {"text": "Urine"}})
    flags, part = (
        [{"coding": [{"code": "panic"}, {"code": "LL"}]}],
        {"code": {"text": "sbp"}, "valueQuantity": {"value": 55}},
    )
    put(client, observation(None, "bp", interpretation=flags, component=[part]))
    places = [
        {"location": {"display": name}, "physicalType": {"coding": [{"code": kind}]}}
        for name, kind in (("W4", "wa"), ("B1", "bd"))
    ]
    places.append({"location": {"display": "ED"}, "period": {"end": at(1)}})
    put(
        client,
        about(
            "Encounter", status="in-progress", period={"start": at(0)}, location=places, **{"class": {"code": "IMP"}}
        ),
    )
    found = history(site_of(client))
    assert [(one["code"], one["flag"]) for one in found["labs"]] == [("2823-3 (urine)", None), ("sbp", "panic LL")]
    assert found["intervals"][0]["ward"] == "W4"


def test_an_older_file_does_not_bring_back_what_was_deleted(client):
    client.delete("/fhir/Observation/o")
    assert finished(client, client.post("/fhir/$import", json=observation()))["result"]["unchanged"] == 1
    assert values(site_of(client)) == []


def test_posted_versions_follow_a_merge_and_a_mended_time_but_not_another_code(client):
    first = observation(7, subject="Patient/old", status="preliminary")
    valid(client.post("/fhir/Observation", json=first))
    put(client, patient("old", "1") | {"link": [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]})
    for resource in (observation(4, effectiveDateTime=at(1.1)), observation(140, code="sodium", status="corrected")):
        valid(client.post("/fhir/Observation", json=resource))
    assert values(site_of(client)) == [140, 4]


def test_a_reference_in_a_bundle_is_resolved_once(client):
    for id, number in (("2", "A"), ("3", "B")):
        put(client, patient(id, number))
    known = (entry(patient(id, n), full=f"urn:uuid:{n}", ifNoneExist=f"identifier={MRN}|{n}") for id, n in ("1A", "2B"))
    valid(post_bundle(client, "transaction", *known, entry(observation(subject="urn:uuid:A"))))
    assert [len(history(site_of(client), patient_id=id)["labs"]) for id in "23"] == [1, 0]


def test_a_bundles_names_do_not_move_a_stored_result(client):
    put(client, patient("p", "A"))
    put(client, observation(specimen={"reference": "Specimen/s"}))
    valid(post_bundle(client, "transaction", entry(patient("p", "B")), entry({"resourceType": "Specimen", "id": "s"})))
    assert values(site_of(client)) == [4.0]


@pytest.mark.parametrize("subject", ["urn:uuid:new", "Patient/p"])
def test_what_refers_to_a_refused_patient_does_not_go_to_the_holder_of_their_id(client, subject):
    put(client, patient("p", "A"))
    refused = entry(patient("p", "B") | {"gender": "M"}, full="urn:uuid:new")
    replies = valid(post_bundle(client, "batch", refused, entry(observation(subject=subject))))["entry"]
    assert [one["response"]["status"][:3] for one in replies] == ["422", "422"] and values(site_of(client)) == []


def test_a_result_about_a_relative_and_a_visit_to_come_are_no_records(client):
    put(client, observation(4, "own", focus=[{"reference": "Patient/p"}, {"reference": "Device/line"}]))
    put(client, observation(7, focus=[{"reference": "RelatedPerson/fetus"}]))
    put(client, about("Encounter", status="in-progress", period={"start": at(1)}) | {"class": {"code": "PRENC"}})
    assert values(site_of(client)) == [4.0] and courses(client) == []


@pytest.mark.parametrize(("sequences", "end"), [((1, 1), 25), ((1, 2), 49)])
def test_dosages_of_one_sequence_run_side_by_side(client, sequences, end):
    timing = {"repeat": {"boundsDuration": {"value": 1, "code": "d", "unit": "d"}}}
    put(client, request(dosageInstruction=[{"sequence": number, "timing": timing} for number in sequences]))
    assert courses(client) == [("vancomycin", at(1), at(end))]


def test_a_search_is_the_same_by_get_by_post_and_in_a_batch(client):
    put(client, patient("p", "A,1"))
    wanted = {"identifier": f"{MRN}|A\\,1"}
    found = valid(client.get("/fhir/Patient", params=wanted))
    assert found["total"] == 1 and valid(client.post("/fhir/Patient/_search", data=wanted)) == found
    assert valid(post_bundle(client, "batch", entry(None, "GET", "Patient?_id=p")))["entry"][0]["resource"] == found
    valid(client.get("/fhir/Patient?_id=p,q"), 400)
