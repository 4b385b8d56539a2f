"""A model spec, as users write it."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from app.errors import Fault, InvalidInput
from app.methods import AUTO, METHODS
from app.registry import NAME_PATTERN, Watch
from app.stored import Many, OneOrMore, Options
from app.timeline.clock import Delay, Duration
from app.timeline.selectors import Condition, Event

Codes = Annotated[OneOrMore[str], Field(min_length=1)]
Cell = str | int | float | bool | None
Row = dict[str, Cell]
PANEL = ["sodium", "potassium", "urea", "creatinine", "bicarbonate"]


def code_alone(value: Any) -> Any:
    return {"code": value} if isinstance(value, str) else value


class Index(Options):
    first: Codes
    route: str | None = None
    washout: Duration | None = None


class _Cohort(Options):
    patients: Many[str | Row] | str | None = Field(None, description="Ids, or rows with `patient_id` and a `split`.")
    where: dict[str, OneOrMore[Cell]] = {}
    require: OneOrMore[Annotated[Condition, BeforeValidator(code_alone)]] = []
    exclude: OneOrMore[Annotated[Condition, BeforeValidator(code_alone)]] = []


class ExamplesCohort(_Cohort):
    kind: Literal["examples"]
    file: str | None = Field(None, description="For the command only.")
    rows: Many[Row] | None = None


class CaseControlCohort(_Cohort):
    kind: Literal["case-control"]
    case: Codes
    control: Codes
    gap: Delay = Field("P1D", validate_default=True)


class LevelsCohort(_Cohort):
    kind: Literal["outcome-levels"]
    levels: Annotated[dict[Literal["high", "medium", "low"], Codes], Field(min_length=2)]
    gap: Delay = Field("PT0S", validate_default=True)


class EventCohort(_Cohort):
    kind: Literal["event"]
    event: Annotated[Event, BeforeValidator(code_alone)]
    horizon: Duration
    every: Duration | None = None
    index: Index | None = None
    idle: Duration | None = Field(None, description="Outside a stay: how long after a record moments go on.")

    @property
    def chosen_idle(self) -> timedelta:
        return self.idle or 4 * max(self.horizon, self.every or self.horizon)

    data_until: str | None = Field(None, description="Where the data ends. Default: the store's latest time.")


class AllCohort(_Cohort):
    """Each patient once, with no label, as of their last record."""

    kind: Literal["all"] = "all"


Cohort = ExamplesCohort | CaseControlCohort | LevelsCohort | EventCohort


class Inputs(Options):
    labs: OneOrMore[str] = []
    intervals: OneOrMore[str] = Field([], description="Kinds or codes.")
    lookback: Duration | None = None

    @model_validator(mode="after")
    def _reads_something(self) -> Self:
        if not (self.labs or self.intervals):
            raise ValueError("names no labs and no intervals; write `all` for every code")
        return self


class Evaluation(Options):
    """`folds` and `repeats` are for small cohorts without a `split` or `fold`."""

    test_from: str | None = Field(None, description="Split by date: test on patients who enter the cohort from then.")
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    repeats: Annotated[int | None, Field(ge=1, le=20, description="Default: 2, or 1 from 3,000 patients.")] = None


class Study(Options):
    """Whose histories to read, and which of their records."""

    needs_labels: ClassVar[bool]

    cohort: Annotated[Cohort | AllCohort, Field(discriminator="kind")]
    inputs: Inputs | None = None
    positive: Cell = Field(None, description="The label to warn of, if not event, case, high, yes or 1.")

    @property
    def default_inputs(self) -> Inputs:
        return Inputs(labs=["all"], intervals=["all"])

    @property
    def chosen_inputs(self) -> Inputs:
        inputs = self.inputs or self.default_inputs
        if inputs.lookback is None and isinstance(self.cohort, CaseControlCohort):
            return Inputs.parse({**inputs.model_dump(), "lookback": "P90D"})
        return inputs

    def to_json(self) -> dict[str, Any]:
        stored = self.model_dump(mode="json", exclude_defaults=True)
        return stored | {"cohort": {"kind": self.cohort.kind, **stored.get("cohort", {})}}


class Spec(Study):
    needs_labels: ClassVar = True

    name: Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
    task: str
    method: str = "auto"
    cohort: Annotated[Cohort, Field(discriminator="kind")]
    params: dict[str, Any] = {}
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    alert_rate: Annotated[float, Field(gt=0, lt=1, description="The share of examples to warn of.")] | None = None
    recall: Annotated[float, Field(gt=0, le=1, description="The share of the outcomes to warn of.")] | None = None
    evaluation: Evaluation = Evaluation()
    watch: Watch = "off"
    tau: Delay | None = Field(None, description="How long a warning must last before it raises an alert.")

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if sum(aim is not None for aim in (self.threshold, self.alert_rate, self.recall)) > 1:
            raise ValueError("give only one of `threshold`, `alert_rate` and `recall`")
        return self

    @field_validator("task")
    @classmethod
    def _known_task(cls, task: str) -> str:
        if task not in AUTO:
            raise ValueError(f"must be one of {', '.join(AUTO)}")
        return task

    @field_validator("method")
    @classmethod
    def _method_of_task(cls, method: str, info: Any) -> str:
        papers = {name: known for name, known in METHODS.items() if name not in AUTO.values()}
        choices = ["auto", *(name for name, known in papers.items() if known.task == info.data.get("task"))]
        if "task" in info.data and method not in choices:
            raise ValueError(f"for {info.data['task']} it must be one of {', '.join(choices)}")
        return method

    @property
    def chosen_method(self) -> str:
        return AUTO[self.task] if self.method == "auto" else self.method

    @property
    def chosen_params(self) -> Options:
        known = METHODS[self.chosen_method].Params.model_fields
        if self.method == "auto" and (foreign := sorted(self.params.keys() - known.keys())):
            cause = "is not an option of `auto`; to set a published method's options, name it as `method`"
            raise InvalidInput.at(Fault(f"params.{foreign[0]}", cause))
        return METHODS[self.chosen_method].Params.parse(self.params, "params")

    @property
    def default_inputs(self) -> Inputs:
        return Inputs(labs=PANEL) if self.task == "priority" else super().default_inputs

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"params": self.chosen_params.model_dump(mode="json", exclude_defaults=True)}
