"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table("flags", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "patients",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("patient_id", sa.Text, nullable=False, unique=True),
    )
    wording = ("table", "code", "kind", "unit", "specimen", "route")
    op.create_table(
        "terms",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        *_required(sa.Text, *wording),
        sa.UniqueConstraint(*wording),
    )
    op.create_table(
        "records",
        *_required(sa.Integer, "patient", "seq", "record", "term"),
        *_required(sa.BigInteger, "time", "known_at"),
        *_optional(sa.BigInteger, "end", "replaced_at"),
        *_optional(sa.Double, "value", "low", "high"),
        *_optional(sa.SmallInteger, "comparator", "retracted"),
        *_optional(sa.Text, "id", "text", "flag", "comment", "ward", "dose"),
        sa.PrimaryKeyConstraint("patient", "seq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        *_required(sa.JSON, "roles"),
        *_required(sa.BigInteger, "created_at"),
        *_optional(sa.BigInteger, "revoked_at"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "kind", "state", "step", "created_by"),
        *_optional(sa.JSON, "payload", "result"),
        *_required(sa.Double, "progress"),
        *_optional(sa.Text, "error"),
        *_required(sa.Integer, "attempt"),
        *_required(sa.BigInteger, "leased_until", "created_at"),
        *_optional(sa.BigInteger, "finished_at"),
        sa.Index("jobs_by_state", "state", "created_at"),
    )
    op.create_table(
        "job_files",
        sa.Column("job", sa.Text, sa.ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        *_required(sa.LargeBinary, "content"),
    )
    op.create_table(
        "predictions",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.BigInteger, "made_at", "as_of"),
        *_required(sa.Text, "asked_by", "model"),
        *_required(sa.Integer, "version"),
        *_optional(sa.Text, "patient_id"),
        *_required(sa.Text, "body"),
        sa.Index("predictions_by_patient", "patient_id", "id"),
    )
    op.create_table(
        "training_patients",
        *_required(sa.Text, "training", "patient_id"),
        sa.PrimaryKeyConstraint("training", "patient_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "searches", sa.Column("id", sa.Text, primary_key=True), *_required(sa.JSON, "summary", "abstraction")
    )
    op.create_table(
        "search_patients",
        *_required(sa.Text, "search", "patient_id"),
        *_required(sa.Integer, "number"),
        *_required(sa.BigInteger, "as_of"),
        *_optional(sa.Text, "label"),
        sa.PrimaryKeyConstraint("search", "number"),
    )
    op.create_table(
        "patterns",
        *_required(sa.Text, "search", "body", "keys"),
        *_required(sa.Integer, "number", "size", "patients"),
        *_optional(sa.Double, "odds_ratio", "q_value"),
        *_required(sa.LargeBinary, "holders"),
        sa.PrimaryKeyConstraint("search", "number"),
    )
