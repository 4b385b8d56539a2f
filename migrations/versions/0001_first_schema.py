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


def _partial(where: str, name: str, *columns: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def _keep_the_audit_trail() -> None:
    refusal = "'the audit trail is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            body = f"BEGIN SELECT raise(ABORT, {refusal}); END"
            op.execute(f"CREATE TRIGGER audit_{change} BEFORE {change} ON audit {body}")
        return
    op.execute(f"CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE {refusal}; END $$")
    op.execute("CREATE TRIGGER audit_kept BEFORE UPDATE OR DELETE OR TRUNCATE ON audit EXECUTE FUNCTION refuse()")


def upgrade() -> None:
    op.create_table("flags", sa.Column("name", sa.Text, primary_key=True))
    op.create_table(
        "patients",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("patient_id", sa.Text, nullable=False, unique=True),
        sa.Column("next_seq", sa.Integer, nullable=False, server_default="0"),
        *_optional(sa.Text, "survivor"),
    )
    wording = ("table", "code", "kind", "unit", "specimen", "route", "sent")
    op.create_table(
        "terms", sa.Column("number", sa.Integer, primary_key=True, autoincrement=False), *_required(sa.Text, *wording)
    )
    op.create_table(
        "records",
        *_required(sa.Integer, "patient", "seq", "record", "term"),
        *_required(sa.BigInteger, "time", "known_at"),
        *_optional(sa.BigInteger, "end", "replaced_at"),
        *_optional(sa.Double, "value", "low", "high"),
        *_optional(sa.SmallInteger, "comparator", "retracted"),
        *_optional(sa.Text, "id", "text", "flag", "comment", "ward", "dose", "status", "range_text", "memo"),
        sa.PrimaryKeyConstraint("patient", "seq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        *_required(sa.JSON, "roles"),
        *_required(sa.BigInteger, "created_at"),
        *_optional(sa.BigInteger, "expires_at", "revoked_at"),
    )
    op.create_table(
        "audit",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_required(sa.BigInteger, "at"),
        *_required(sa.Text, "who", "action"),
        *_optional(sa.Text, "patient_id"),
        sa.Index("audit_by_patient", "patient_id", "number"),
    )
    _keep_the_audit_trail()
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
    op.create_table(
        "merges",
        *_required(sa.Text, "retired", "survivor"),
        *_required(sa.BigInteger, "merged_at"),
        sa.PrimaryKeyConstraint("retired"),
    )
    op.create_table(
        "identifiers",
        *_required(sa.Text, "kind", "value", "system", "target"),
        sa.PrimaryKeyConstraint("kind", "value", "system", "target"),
    )
    op.create_table(
        "messages",
        *_required(sa.Text, "id", "digest", "sender", "kind", "control_id", "state", "patient_ids"),
        *_required(sa.BigInteger, "received_at"),
        *_optional(sa.Text, "note"),
        *_required(sa.LargeBinary, "raw"),
        *_required(sa.Boolean, "live"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("digest"),
        _partial("state <> 'stored'", "messages_unstored", "state", "id"),
    )
    op.create_table(
        "redirected",
        *_required(sa.Text, "retired", "survivor"),
        *_required(sa.Integer, "record"),
        sa.PrimaryKeyConstraint("retired", "survivor", "record"),
    )
    op.create_table(
        "sent_codes",
        *_required(sa.Text, "sent", "stored_code", "stored_unit", "name"),
        *_required(sa.BigInteger, "first_seen"),
        sa.PrimaryKeyConstraint("sent", "stored_code", "stored_unit"),
    )
    op.create_table(
        "feeds", *_required(sa.Text, "name"), *_required(sa.BigInteger, "heard_at"), sa.PrimaryKeyConstraint("name")
    )
    op.create_table(
        "resources",
        *_required(sa.Text, "type", "id", "body", "former"),
        *_required(sa.Integer, "version"),
        *_required(sa.BigInteger, "updated_at"),
        *_optional(sa.Text, "patient_id"),
        sa.PrimaryKeyConstraint("type", "id"),
    )
    op.create_table(
        "changes",
        *_required(sa.Text, "id", "patient_id", "body"),
        *_required(sa.BigInteger, "arrived_at", "due_at"),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("changes_by_due", "due_at"),
    )
    op.create_table(
        "worklist",
        *_required(sa.Text, "id", "patient_id", "level", "ranked_by", "body"),
        *_required(sa.BigInteger, "time", "listed_at"),
        *_optional(sa.Text, "ward"),
        *_required(sa.Double, "rank"),
        *_required(sa.Integer, "revision", "reviewed"),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("worklist_by_patient", "patient_id", "time"),
        _partial("reviewed < revision", "worklist_open", "rank", "time", "id"),
        _partial("reviewed < revision", "worklist_open_by_ward", "ward", "rank", "time", "id"),
        _partial("reviewed = revision", "worklist_reviewed", "time", "id"),
    )
    op.create_table(
        "reviews",
        *_required(sa.Text, "entry", "key", "by"),
        *_required(sa.Integer, "revision"),
        *_required(sa.BigInteger, "at"),
        *_optional(sa.Text, "note"),
        sa.PrimaryKeyConstraint("entry", "revision"),
    )
    op.create_table(
        "watches",
        *_required(sa.Text, "patient_id", "watch"),
        *_required(sa.BigInteger, "scored_at"),
        *_optional(sa.BigInteger, "due_at", "above_since"),
        *_optional(sa.Text, "alert"),
        sa.PrimaryKeyConstraint("patient_id", "watch"),
        sa.Index("watches_by_due", "due_at"),
    )
    op.create_table(
        "scores",
        *_required(sa.Text, "model", "patient_id"),
        *_required(sa.BigInteger, "as_of"),
        *_optional(sa.Double, "risk"),
        *_optional(sa.Text, "alert"),
        sa.PrimaryKeyConstraint("model", "as_of", "patient_id"),
    )
    op.create_table(
        "alerts",
        *_required(sa.Text, "id", "patient_id", "cause", "state", "body"),
        *_optional(sa.Text, "ward", "model"),
        *_required(sa.Boolean, "silent"),
        *_required(sa.BigInteger, "as_of"),
        sa.PrimaryKeyConstraint("id"),
        sa.Index("alerts_by_patient", "patient_id"),
        sa.Index("alerts_by_state", "state", "id"),
    )
    op.create_table(
        "outbox",
        *_required(sa.Text, "id", "webhook", "alert", "body"),
        *_required(sa.BigInteger, "created_at", "due_at"),
        *_required(sa.Integer, "attempts"),
        *_optional(sa.Text, "error"),
        sa.PrimaryKeyConstraint("id", "webhook"),
        sa.Index("outbox_by_alert", "alert"),
    )
    op.create_table(
        "advice",
        *_required(sa.Text, "card", "service", "patient_id", "about"),
        *_required(sa.BigInteger, "made_at"),
        sa.PrimaryKeyConstraint("card"),
    )
    op.create_table(
        "feedback",
        *_required(sa.Text, "id", "card", "outcome", "sent_by"),
        *_required(sa.BigInteger, "at"),
        *_optional(sa.Text, "reason", "comment"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "tokens",
        *_required(sa.Text, "issuer", "jti"),
        *_required(sa.BigInteger, "expires_at"),
        sa.PrimaryKeyConstraint("issuer", "jti"),
    )
    op.create_table(
        "sessions",
        *_required(sa.Text, "digest", "key_digest", "person"),
        *_required(sa.BigInteger, "expires_at"),
        sa.PrimaryKeyConstraint("digest"),
    )
