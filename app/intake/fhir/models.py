"""The parts of FHIR R4 resources that are read, under their own names. Other elements are passed over."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator

from app.intake.senders import Coding as Code

Item = TypeVar("Item")
Many = Annotated[list[Item], Field(max_length=10_000, fail_fast=True)]
Number = Annotated[float, Field(strict=True, gt=-1e30, lt=1e30)]
Name = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]
UCUM = "http://unitsofmeasure.org"


class Element(BaseModel):
    model_config = ConfigDict(defer_build=True)

    modifierExtension: Many[Any] | None = None

    @field_validator("modifierExtension")
    @classmethod
    def _none_is_known(cls, extensions: list[Any] | None) -> None:
        if extensions:
            raise ValueError("could change what the resource means, and none is known here")


class Coding(Element):
    system: Name = ""
    code: Name = ""
    display: str = ""


class Concept(Element):
    coding: Many[Coding] = []
    text: str = ""

    @property
    def codes(self) -> list[Code]:
        """One that has only a text is known by that."""
        found = [
            Code(one.code.strip(), one.display or self.text, one.system) for one in self.coding if one.code.strip()
        ]
        return found or [Code(self.words.strip()[:200])] * bool(self.words.strip())

    @property
    def words(self) -> str:
        return self.text or next((one.display or one.code for one in self.coding), "")

    def has(self, *codes: str) -> bool:
        return any(one.code in codes for one in self.coding)


class Identifier(Element):
    system: Name = ""
    value: Name = ""
    type: Concept = Concept()
    use: str = ""


class Reference(Element):
    reference: Name = ""
    type: str = ""
    identifier: Identifier | None = None
    display: str = ""


class Quantity(Element):
    value: Number | None = None
    comparator: Literal["", "<", "<=", ">=", ">"] = ""
    unit: str = ""
    system: str = ""
    code: str = ""

    @property
    def units(self) -> str:
        coded = self.system == UCUM or not (self.system or self.code.isdecimal())
        return (self.code if coded else "") or self.unit or self.code

    @property
    def words(self) -> str:
        return "" if self.value is None else f"{self.comparator}{self.value:g} {self.unit or self.code}".strip()


class Period(Element):
    start: str | None = None
    end: str | None = None


class Range(Element):
    low: Quantity = Quantity()
    high: Quantity = Quantity()
    type: Concept | None = None
    text: str = ""


class Ratio(Element):
    numerator: Quantity = Quantity()
    denominator: Quantity = Quantity()


class Repeat(Element):
    boundsPeriod: Period = Period()
    boundsDuration: Quantity = Quantity()


class Timing(Element):
    event: Many[str] = []
    repeat: Repeat = Repeat()


class Note(Element):
    text: str = ""


class Meta(Element):
    lastUpdated: str | None = None


class Resource(Element):
    meta: Meta = Meta()
    identifier: Many[Identifier] = []
    contained: Many[dict[str, Any]] = []

    @field_validator("identifier", mode="before")
    @classmethod
    def _one_or_more(cls, identifiers: Any) -> Any:
        return [identifiers] if isinstance(identifiers, dict) else identifiers  # an AdverseEvent has only one


class Link(Element):
    other: Reference
    type: Literal["replaced-by", "replaces", "refer", "seealso"]


class Patient(Resource):
    gender: Literal["male", "female", "other", "unknown"] | None = None
    birthDate: str | None = None
    deceasedBoolean: StrictBool | None = None
    deceasedDateTime: str | None = None
    link: Many[Link] = []


class About(Resource):
    subject: Reference


class Measured(Element):
    code: Concept
    valueQuantity: Quantity | None = None
    valueInteger: Number | None = None
    valueString: str | None = None
    valueBoolean: StrictBool | None = None
    valueCodeableConcept: Concept | None = None
    valueRange: Range | None = None
    valueRatio: Ratio | None = None
    valueDateTime: str | None = None
    valueTime: str | None = None
    dataAbsentReason: Concept | None = None
    interpretation: Many[Concept] = []
    referenceRange: Many[Range] = []


class Observation(About, Measured):
    status: Literal[
        "registered", "preliminary", "final", "amended", "corrected", "cancelled", "entered-in-error", "unknown"
    ]
    effectiveDateTime: str | None = None
    effectiveInstant: str | None = None
    effectivePeriod: Period = Period()
    effectiveTiming: Timing = Timing()
    issued: str | None = None
    note: Many[Note] = []
    specimen: Reference | None = None
    focus: Many[Reference] = []
    component: Many[Measured] = []


class Whereabouts(Element):
    location: Reference
    status: Literal["planned", "active", "reserved", "completed"] | None = None
    physicalType: Concept = Concept()
    period: Period = Period()


class Encounter(About):
    status: Literal[
        "planned",
        "arrived",
        "triaged",
        "in-progress",
        "onleave",
        "finished",
        "cancelled",
        "entered-in-error",
        "unknown",
    ]
    class_: Coding = Field(alias="class")
    period: Period = Period()
    location: Many[Whereabouts] = []


class Condition(About):
    code: Concept = Concept()
    clinicalStatus: Concept = Concept()
    verificationStatus: Concept = Concept()
    encounter: Reference | None = None
    onsetDateTime: str | None = None
    onsetPeriod: Period = Period()
    abatementDateTime: str | None = None
    abatementPeriod: Period = Period()
    recordedDate: str | None = None


class AdverseEvent(About):
    actuality: Literal["actual", "potential"]
    event: Concept = Concept()
    date: str | None = None
    detected: str | None = None
    recordedDate: str | None = None


class Rate(Element):
    doseQuantity: Quantity | None = None
    rateQuantity: Quantity | None = None


class Dosage(Element):
    sequence: int | None = None
    timing: Timing = Timing()
    route: Concept = Concept()
    doseAndRate: Many[Rate] = []
    dose: Quantity | None = None  # of an administration


class Drug(Element):
    medicationCodeableConcept: Concept | None = None
    medicationReference: Reference | None = None


class Dispensing(Element):
    validityPeriod: Period = Period()


class MedicationRequest(About, Drug):
    status: Literal["active", "on-hold", "cancelled", "completed", "entered-in-error", "stopped", "draft", "unknown"]
    intent: Literal[
        "proposal", "plan", "order", "original-order", "reflex-order", "filler-order", "instance-order", "option"
    ]
    doNotPerform: StrictBool = False
    authoredOn: str | None = None
    dosageInstruction: Many[Dosage] = []
    dispenseRequest: Dispensing = Dispensing()


class DraftOrder(Resource, Drug):
    """As CDS Hooks clients send one: they leave out even required elements."""

    subject: Reference = Reference()
    doNotPerform: StrictBool = False
    dosageInstruction: Many[Dosage] = []


class MedicationAdministration(About, Drug):
    status: Literal["in-progress", "not-done", "on-hold", "completed", "entered-in-error", "stopped", "unknown"]
    effectiveDateTime: str | None = None
    effectivePeriod: Period = Period()
    dosage: Dosage = Dosage()


class MedicationStatement(About, Drug):
    status: Literal["active", "completed", "entered-in-error", "intended", "stopped", "on-hold", "unknown", "not-taken"]
    effectiveDateTime: str | None = None
    effectivePeriod: Period = Period()
    dateAsserted: str | None = None
    dosage: Many[Dosage] = []


class Ingredient(Element):
    itemCodeableConcept: Concept | None = None
    itemReference: Reference | None = None
    isActive: StrictBool = True


class Medication(Resource):
    code: Concept = Concept()
    ingredient: Many[Ingredient] = []


class Specimen(Resource):
    type: Concept = Concept()


class Location(Resource):
    name: str = ""


# In an order in which each comes after what it may refer to.
MODELS: dict[str, type[Resource]] = {
    model.__name__: model
    for model in (
        *(Patient, Location, Medication, Specimen, Encounter, Observation, Condition, AdverseEvent),
        *(MedicationRequest, MedicationAdministration, MedicationStatement),
    )
}
REFERRED_TO = list(MODELS)[:5]
