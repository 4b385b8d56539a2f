import json
import time
import uuid

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

from app.timeline import clock
from tests.helpers import catch_up, configure

BASE = "https://wardcast.example"


def ago(hours):
    return clock.iso(clock.now() - hours * clock.HOUR)


def call(client, hook, patient_id="p", drug=None, route="IV", headers=None, **more):
    order = {
        "resourceType": "MedicationRequest",
        "medicationCodeableConcept": drug,
        "dosageInstruction": [{"route": {"text": route}}],
    }
    context = {
        "patientId": patient_id,
        "draftOrders": {"resourceType": "Bundle", "entry": [{"resource": order}] * bool(drug)},
    }
    return client.post(
        f"/cds-services/{hook}", json={"hook": hook, "hookInstance": "1", "context": context, **more}, headers=headers
    )


def test_an_order_gets_the_risk_as_if_it_had_begun_and_is_not_stored(served):
    history = {
        "labs": [{"patient_id": "p", "code": "creatinine", "time": ago(5), "value": 90}],
        "intervals": [{"patient_id": "p", "kind": "medication", "code": "furosemide", "start": ago(30)}],
    }
    served.post("/v1/records", json=history)
    served.post("/v1/models/smile/watch", json={"watch": "silent"})
    drug = {"coding": [{"code": "11124", "display": "Vancomycin"}]}
    [card] = call(served, "order-sign", drug=drug).json()["cards"]
    assert len(served.get("/v1/patients/p/history").json()["intervals"]) == 1
    [logged] = served.get("/v1/predictions?patient_id=p").json()["items"]
    history["intervals"].append(
        history["intervals"][0] | {"code": "vancomycin", "route": "IV", "start": logged["as_of"]}
    )
    inline = served.post(
        "/v1/predictions/ade-risk", json={"model": "auto-ade-risk", "history": history, "as_of": logged["as_of"]}
    ).json()
    risk = inline["probabilities"]["event"]
    assert logged["probabilities"] == inline["probabilities"]
    assert (
        card["summary"]
        == f"In patients like this, vancomycin is associated with kidney injury within 7 days in {risk:.0%}"
    )
    assert (
        call(served, "order-sign", drug=drug, route="oral").json()
        == call(served, "order-sign", drug={"text": "aspirin"}).json()
        == {"cards": []}
    )
    [unknown] = call(served, "order-sign", "nobody", drug).json()["cards"]
    assert "too little history" in unknown["summary"]

    reaction = {
        "card": card["uuid"],
        "outcome": "overridden",
        "outcomeTimestamp": ago(0),
        "overrideReason": {"reason": card["overrideReasons"][0]},
    }
    assert served.post("/cds-services/order-sign/feedback", json={"feedback": [reaction]}).status_code == 200
    [kept] = served.get("/v1/feedback").json()["items"]
    assert (kept["about"], kept["patient_id"], kept["reason"]) == (logged["id"], "p", "known")


def test_a_chart_shows_critical_results_as_text_and_needs_the_record_number(client):
    site, comment = client.app.state.site, "[see](https://x.example) <b>"
    client.post(
        "/v1/records", json={"labs": [{"patient_id": "p", "code": "K", "time": ago(1), "value": 7, "comment": comment}]}
    )
    catch_up(site)
    [card] = call(client, "patient-view").json()["cards"]
    assert card["indicator"] == "critical" and r"\[see\](https\://x.example) \<b\>" in card["detail"]
    configure(site, fhir={"identifier_system": "urn:mrn"})
    assert call(client, "patient-view", "logical").status_code == 412
    patient = {"resourceType": "Patient", "id": "logical", "identifier": [{"system": "urn:mrn", "value": "p"}]}
    assert (
        len(call(client, "patient-view", "logical", prefetch={"patient": patient, "other": None}).json()["cards"]) == 1
    )


def test_a_token_must_be_signed_fresh_unused_and_for_this_service(client):
    site, key = client.app.state.site, ec.generate_private_key(ec.SECP384R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k"}
    (site.settings.home / "ehr.json").write_text(json.dumps({"keys": [public]}))
    configure(site, cds_hooks={"base_url": BASE, "clients": [{"issuer": "ehr", "keys": "ehr.json"}]})

    def token(signer=key, algorithm="ES384", kid="k", **changes):
        claims = {
            "iss": "ehr",
            "aud": f"{BASE}/cds-services/patient-view",
            "iat": int(time.time()),
            "jti": str(uuid.uuid4()),
        }
        claims = {name: value for name, value in (claims | {"exp": claims["iat"] + 300} | changes).items() if value}
        signer = signer and jwt.Key.load(signer, algorithm)
        return {"Authorization": f"Bearer {jwt.encode(claims, signer, algorithm, {'kid': kid})}"}

    assert [call(client, "patient-view", headers=headers).status_code for headers in [token()] * 2] == [200, 401]
    refused = [
        token(ec.generate_private_key(ec.SECP384R1())),
        token(None, "none"),
        token("s" * 64, "HS256"),
        token(kid="other"),
    ]
    refused += [token(iss="other"), token(aud=BASE), token(exp=1), token(exp=2**33), token(jti=None)]
    assert {call(client, "patient-view", headers=headers).status_code for headers in refused} == {401}
    assert client.get("/v1/worklist", headers=token()).status_code == 401
