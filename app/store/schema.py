"""The tables. Times are microseconds since 1970 in UTC; `migrations/` must build exactly this."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    text,
)

metadata = MetaData()


def _partial(where: str, name: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


flags = Table("flags", metadata, Column("name", Text, primary_key=True))

patients = Table(
    "patients",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("patient_id", Text, nullable=False, unique=True),
    Column("next_seq", Integer, nullable=False, server_default="0"),
    Column("survivor", Text),  # of a merged patient: the id at the end of the chain
)

terms = Table(
    "terms",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("table", Text, nullable=False),
    Column("code", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("unit", Text, nullable=False),
    Column("specimen", Text, nullable=False),
    Column("route", Text, nullable=False),
    Column("sent", Text, nullable=False),
)

# No foreign keys: checking them row by row would cost more than the bulk write itself.
records = Table(
    "records",
    metadata,
    Column("patient", Integer, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("record", Integer, nullable=False),
    Column("term", Integer, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("end", BigInteger),
    Column("known_at", BigInteger, nullable=False),
    Column("replaced_at", BigInteger),
    Column("value", Double),
    Column("low", Double),
    Column("high", Double),
    Column("comparator", SmallInteger),
    Column("retracted", SmallInteger),
    Column("id", Text),
    Column("text", Text),
    Column("flag", Text),
    Column("comment", Text),
    Column("ward", Text),
    Column("dose", Text),
    Column("status", Text),
    Column("range_text", Text),
    Column("memo", Text),
    sqlite_with_rowid=False,
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("roles", JSON, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("expires_at", BigInteger),
    Column("revoked_at", BigInteger),
)

audit = Table(
    "audit",  # triggers make it append-only
    metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("who", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("patient_id", Text),
    Index("audit_by_patient", "patient_id", "number"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("payload", JSON(none_as_null=True)),
    Column("progress", Double, nullable=False),
    Column("step", Text, nullable=False),
    Column("result", JSON(none_as_null=True)),
    Column("error", Text),
    Column("attempt", Integer, nullable=False),
    Column("leased_until", BigInteger, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("finished_at", BigInteger),
    Index("jobs_by_state", "state", "created_at"),
)

job_files = Table(
    "job_files",
    metadata,
    Column("job", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

predictions = Table(
    "predictions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("made_at", BigInteger, nullable=False),
    Column("asked_by", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("patient_id", Text),
    Column("as_of", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("predictions_by_patient", "patient_id", "id"),
)

training_patients = Table(
    "training_patients",
    metadata,
    Column("training", Text, primary_key=True),
    Column("patient_id", Text, primary_key=True),
    sqlite_with_rowid=False,
)

searches = Table(
    "searches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("summary", JSON, nullable=False),
    Column("abstraction", JSON, nullable=False),
)

search_patients = Table(
    "search_patients",
    metadata,
    Column("search", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("patient_id", Text, nullable=False),
    Column("as_of", BigInteger, nullable=False),
    Column("label", Text),
)

patterns = Table(
    "patterns",
    metadata,
    Column("search", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("size", Integer, nullable=False),
    Column("patients", Integer, nullable=False),
    Column("odds_ratio", Double),
    Column("q_value", Double),
    Column("body", Text, nullable=False),
    Column("keys", Text, nullable=False),  # how the miner knows it
    Column("holders", LargeBinary, nullable=False),  # a compressed bit for each of the search's patients
)

merges = Table(
    "merges",
    metadata,
    Column("retired", Text, primary_key=True),
    Column("survivor", Text, nullable=False),
    Column("merged_at", BigInteger, nullable=False),
)

identifiers = Table(
    "identifiers",
    metadata,
    Column("kind", Text, primary_key=True),  # a FHIR resource type, or `hl7`
    Column("value", Text, primary_key=True),
    Column("system", Text, primary_key=True),
    Column("target", Text, primary_key=True),  # a resource's id, or a patient's
)

messages = Table(
    "messages",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("sender", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("control_id", Text, nullable=False),
    Column("received_at", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("note", Text),
    Column("live", Boolean, nullable=False),  # false if it came in a file
    Column("patient_ids", Text, nullable=False),  # a JSON list
    Column("raw", LargeBinary, nullable=False),
    _partial("state <> 'stored'", "messages_unstored", "state", "id"),
)

redirected = Table(
    "redirected",  # the records that a survivor has from a retired id
    metadata,
    Column("retired", Text, primary_key=True),
    Column("survivor", Text, primary_key=True),
    Column("record", Integer, primary_key=True),
)

sent_codes = Table(
    "sent_codes",
    metadata,
    Column("sent", Text, primary_key=True),
    Column("stored_code", Text, primary_key=True),
    Column("stored_unit", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("first_seen", BigInteger, nullable=False),
)

feeds = Table("feeds", metadata, Column("name", Text, primary_key=True), Column("heard_at", BigInteger, nullable=False))

resources = Table(
    "resources",
    metadata,
    Column("type", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("patient_id", Text),
    Column("body", Text, nullable=False),
    Column("former", Text, nullable=False),  # digests of its last few bodies
)

changes = Table(
    "changes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("patient_id", Text, nullable=False),
    Column("arrived_at", BigInteger, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("changes_by_due", "due_at"),
)

worklist = Table(
    "worklist",
    metadata,
    Column("id", Text, primary_key=True),
    Column("patient_id", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("ward", Text),
    Column("level", Text, nullable=False),
    Column("rank", Double, nullable=False),
    Column("ranked_by", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("reviewed", Integer, nullable=False),  # the revision that was last reviewed, or 0
    Column("listed_at", BigInteger, nullable=False),
    Column("body", Text, nullable=False),
    Index("worklist_by_patient", "patient_id", "time"),
    _partial("reviewed < revision", "worklist_open", "rank", "time", "id"),
    _partial("reviewed < revision", "worklist_open_by_ward", "ward", "rank", "time", "id"),
    _partial("reviewed = revision", "worklist_reviewed", "time", "id"),
)

reviews = Table(
    "reviews",
    metadata,
    Column("entry", Text, primary_key=True),
    Column("revision", Integer, primary_key=True),
    Column("at", BigInteger, nullable=False),
    Column("key", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("note", Text),
)

watches = Table(
    "watches",
    metadata,
    Column("patient_id", Text, primary_key=True),
    Column("watch", Text, primary_key=True),  # NAME/on, or NAME@VERSION/silent
    Column("scored_at", BigInteger, nullable=False),
    Column("due_at", BigInteger),
    Column("above_since", BigInteger),
    Column("alert", Text),
    Index("watches_by_due", "due_at"),
)

scores = Table(
    "scores",
    metadata,
    Column("model", Text, primary_key=True),  # NAME@VERSION
    Column("as_of", BigInteger, primary_key=True),
    Column("patient_id", Text, primary_key=True),
    Column("risk", Double),
    Column("alert", Text),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("patient_id", Text, nullable=False),
    Column("ward", Text),
    Column("model", Text),  # NAME@VERSION, or none for a critical result
    Column("silent", Boolean, nullable=False),
    Column("cause", Text, nullable=False),  # a rule's finding, or the last `seq` that a model saw
    Column("as_of", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("alerts_by_patient", "patient_id"),
    Index("alerts_by_state", "state", "id"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("webhook", Text, primary_key=True),
    Column("alert", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("error", Text),
    Column("body", Text, nullable=False),
    Index("outbox_by_alert", "alert"),
)

advice = Table(
    "advice",
    metadata,
    Column("card", Text, primary_key=True),
    Column("service", Text, nullable=False),
    Column("patient_id", Text, nullable=False),
    Column("about", Text, nullable=False),  # the id of a prediction, an alert or a worklist entry
    Column("made_at", BigInteger, nullable=False),
)

feedback = Table(
    "feedback",
    metadata,
    Column("id", Text, primary_key=True),
    Column("card", Text, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("reason", Text),
    Column("comment", Text),
    Column("sent_by", Text, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("issuer", Text, primary_key=True),
    Column("jti", Text, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("key_digest", Text, nullable=False),
    Column("person", Text, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
)
