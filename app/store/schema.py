"""The tables. Times are microseconds since 1970 in UTC; `migrations/` must build exactly this."""

from sqlalchemy import (
    JSON,
    BigInteger,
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
    UniqueConstraint,
)

metadata = MetaData()

flags = Table("flags", metadata, Column("name", Text, primary_key=True))

patients = Table(
    "patients",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("patient_id", Text, nullable=False, unique=True),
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
    UniqueConstraint("table", "code", "kind", "unit", "specimen", "route"),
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
    sqlite_with_rowid=False,
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("roles", JSON, nullable=False),
    Column("created_at", BigInteger, nullable=False),
    Column("revoked_at", BigInteger),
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
