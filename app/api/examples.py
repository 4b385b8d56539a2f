"""The examples in /docs. Each runs as it stands against `wardcast demo`, in the order of the page."""

from typing import Any

PATIENT = "example-1"
AS_OF = "2026-03-05T09:00:00Z"
MODELS = {"ade-risk": "kidney-injury", "completion": "hypotension", "priority": "results", "lab-trend": "decline"}
_CREATININE = {"code": "creatinine", "unit": "umol/L"}

HISTORY: dict[str, Any] = {
    "patient": {"sex": "female", "birth_date": "1951-06-14"},
    "labs": [
        {**_CREATININE, "time": "2026-03-02T08:00:00Z", "value": 84},
        {**_CREATININE, "time": "2026-03-04T08:00:00Z", "value": 96},
        {"code": "potassium", "time": "2026-03-04T08:00:00Z", "value": 4.9, "unit": "mmol/L"},
        {"code": "temperature", "time": "2026-03-05T04:00:00Z", "value": 38.9, "unit": "Cel"},
        {"code": "heart_rate", "time": "2026-03-05T06:00:00Z", "value": 118, "unit": "/min"},
    ],
    "intervals": [
        {"kind": "medication", "code": "furosemide", "start": "2026-03-02T12:00:00Z", "route": "IV"},
        {"kind": "medication", "code": "vancomycin", "start": "2026-03-05T09:00:00Z", "route": "IV"},
    ],
}
RECORDS = {
    "patients": [{"patient_id": PATIENT, **HISTORY["patient"]}],
    **{table: [{"patient_id": PATIENT, **row} for row in HISTORY[table]] for table in ("labs", "intervals")},
}
CSV = f"""patient_id,code,time,value,unit
{PATIENT},sodium,2026-03-04T08:00:00Z,134,mmol/L
{PATIENT},urea,this row is rejected,7.1,mmol/L
"""
SPEC = {
    "name": MODELS["ade-risk"],
    "task": "ade-risk",
    "cohort": {
        "kind": "event",
        "event": {"rule": "kdigo"},
        "horizon": "P7D",
        "index": {"first": "vancomycin", "route": "IV", "washout": "P30D"},
    },
    "inputs": {"labs": ["creatinine", "urea"], "intervals": ["medication"]},
}
ASSESSMENT = {"against": f"{MODELS['ade-risk']}@2"}

SEARCHES: dict[str, Any] = {
    "milprit": {
        "summary": "Drugs, and then a high result",
        "value": {
            "kind": "milprit",
            "expression": 'medication(x,*,#)+ lab(x,*,"high",#)',
            "min_support": 0.1,
            "max_atoms": 2,
        },
    },
    "tirp": {
        "summary": "Which sequences of drugs come before kidney injury",
        "value": {
            "kind": "tirp",
            "min_support": 0.05,
            "max_size": 3,
            "cohort": SPEC["cohort"],
            "inputs": {"intervals": ["medication"]},
        },
    },
}


def one(value: Any) -> dict[str, Any]:
    """For `openapi_examples`, which is what the page fills a field from."""
    return {"example": {"value": value}}


HL7 = f"""MSH|^~\\&|LAB|EXAMPLE|||20260305091500+0000||ORU^R01|1|P|2.5.1
PID|1||{PATIENT}^^^EXAMPLE^MR
PV1|1|I|Ward 4
OBR|1||5001|UE|||20260305080000+0000
OBX|1|NM|2823-3^Potassium^LN||6.8|mmol/L|3.5-5.3|HH|||F
"""
OBSERVATION = {
    "resourceType": "Observation",
    "id": "example",
    "status": "final",
    "code": {"coding": [{"system": "http://loinc.org", "code": "2951-2"}]},
    "subject": {"reference": f"Patient/{PATIENT}"},
    "effectiveDateTime": "2026-03-05T08:00:00Z",
    "valueQuantity": {"value": 136, "unit": "mmol/L"},
}
BUNDLE = {
    "resourceType": "Bundle",
    "type": "transaction",
    "entry": [{"resource": OBSERVATION, "request": {"method": "PUT", "url": "Observation/example"}}],
}
_DRAFT = {"resourceType": "MedicationRequest", "medicationCodeableConcept": {"text": "vancomycin"}}
HOOK = {
    "hook": "order-sign",
    "hookInstance": "1b0c8f0e-5d0c-4b56-9d3e-7c1f3a52a001",
    "context": {"patientId": PATIENT, "draftOrders": {"resourceType": "Bundle", "entry": [{"resource": _DRAFT}]}},
}
FEEDBACK = {"feedback": [{"card": HOOK["hookInstance"], "outcome": "overridden", "outcomeTimestamp": AS_OF}]}
