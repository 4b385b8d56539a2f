"""The job queue. A worker holds a lease on its job; when that lapses, another may take the job over."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal

import sqlalchemy as sa

from app.errors import NotFound, Unavailable
from app.store.audit import Audit
from app.store.database import Database
from app.store.ids import new_id
from app.store.schema import job_files, jobs
from app.timeline import clock

State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
LEASE = 30 * clock.SECOND
MAX_ATTEMPTS = 3
UPLOAD = "upload"
_PART_BYTES = 4 << 20
_CUT_OFF = "The upload was cut off before it was whole, and none of it was imported. Send it again."
_UNFINISHED = jobs.c.state.in_(["queued", "running"])
_SHOWN = [column for column in jobs.c if column.name not in ("payload", "leased_until")]


@dataclass(frozen=True)
class Claim:
    """`attempt` fences the job: once it has been claimed again, this claim can change nothing."""

    id: str
    kind: str
    attempt: int
    payload: dict[str, Any]
    created_by: str


class JobStore:
    def __init__(self, database: Database, audit: Audit) -> None:
        self._database, self._audit = database, audit

    def submit(self, kind: str, payload: dict[str, Any], by: str, upload: IO[bytes] | None = None) -> str:
        """Until its upload is whole, a job is leased to its submitter and has no payload."""
        job_id, now = new_id(), clock.now()
        values: dict[str, Any] = {
            "id": job_id,
            "kind": kind,
            "payload": None if upload else payload,
            "created_by": by,
            "created_at": now,
        }
        values |= {"state": "queued", "progress": 0.0, "step": "", "attempt": 0}
        with self._database.transaction() as connection:
            connection.execute(jobs.insert().values(**values, leased_until=now + LEASE if upload else 0))
            self._audit.note(f"started the {kind} job {job_id}")
        if upload:
            self.attach(job_id, UPLOAD, upload)
            if not self._update((jobs.c.id == job_id) & (jobs.c.state == "queued"), payload=payload, leased_until=0):
                self._finish(job_id, jobs.c.id == job_id)
                raise Unavailable(_CUT_OFF)
        return job_id

    def claim(self, job_id: str | None = None) -> Claim | None:
        now = clock.now()
        free = _UNFINISHED & (jobs.c.leased_until < now) & (jobs.c.id == job_id if job_id else sa.true())
        oldest = sa.select(jobs.c.id).where(free).order_by(jobs.c.id).limit(1)
        with self._database.connect() as connection:
            if connection.scalar(oldest) is None:  # an idle worker takes no write lock
                return None
            row = connection.execute(
                jobs.update()
                .where(jobs.c.id == oldest.with_for_update(skip_locked=True).scalar_subquery())
                .values(state="running", attempt=jobs.c.attempt + 1, leased_until=now + LEASE)
                .returning(jobs.c.id, jobs.c.kind, jobs.c.attempt, jobs.c.payload, jobs.c.created_by)
            ).first()
        if row and (row.attempt > MAX_ATTEMPTS or row.payload is None):
            self.fail(Claim(*row), _CUT_OFF if row.payload is None else f"Its worker was lost {MAX_ATTEMPTS} times.")
            return self.claim(job_id)
        return Claim(*row) if row else None

    def renew(self, claim: Claim, progress: float, step: str) -> bool:
        """False once the job has been cancelled or taken over."""
        return self._update(self._held(claim), leased_until=clock.now() + LEASE, progress=progress, step=step)

    def release(self, claim: Claim) -> None:
        """Hand the job back unharmed, as a worker does when it is told to stop."""
        self._update(self._held(claim), state="queued", attempt=claim.attempt - 1, leased_until=0, progress=0.0)

    def succeed(self, claim: Claim, result: dict[str, Any]) -> None:
        self._finish(claim.id, self._held(claim), state="succeeded", result=result, progress=1.0, step="")

    def fail(self, claim: Claim, error: str) -> None:
        self._finish(claim.id, self._held(claim), state="failed", error=error)

    def cancel(self, job_id: str) -> None:
        self._finish(job_id, (jobs.c.id == job_id) & _UNFINISHED, state="cancelled")

    def get(self, job_id: str) -> dict[str, Any]:
        if not (found := self._select(sa.select(*_SHOWN).filter_by(id=job_id))):
            raise NotFound("There is no job with that id.")
        return found[0]

    def newest(self, limit: int, before: str | None = None, **equal: str) -> list[dict[str, Any]]:
        query = sa.select(*_SHOWN).filter_by(**equal).order_by(jobs.c.id.desc()).limit(limit)
        return self._select(query.where(jobs.c.id < before) if before else query)

    def attach(self, job_id: str, name: str, source: IO[bytes]) -> None:
        """Files travel through the database, which is all that a server and a worker are sure to share."""
        with self._database.connect() as connection:
            connection.execute(job_files.delete().filter_by(job=job_id, name=name))
            for part, content in enumerate(iter(lambda: source.read(_PART_BYTES), b"")):
                connection.execute(job_files.insert().values(job=job_id, name=name, part=part, content=content))
                self._update((jobs.c.id == job_id) & (jobs.c.state == "queued"), leased_until=clock.now() + LEASE)

    def attachments(self) -> list[tuple[str, str]]:
        """Each by its job and name."""
        return self._database.query("SELECT job, name FROM job_files WHERE part = 0")

    def unfinished(self) -> list[str]:
        with self._database.connect() as connection:
            return list(connection.scalars(sa.select(jobs.c.id).where(_UNFINISHED)))

    def attachment(self, job_id: str, name: str) -> Iterator[bytes]:
        query, part = sa.select(job_files.c.content).filter_by(job=job_id, name=name), 0
        while True:
            with self._database.connect() as connection:
                content = connection.scalar(query.filter_by(part=part))
            if content is None:
                return
            yield content
            part += 1

    def _held(self, claim: Claim) -> sa.ColumnElement[bool]:
        return (jobs.c.id == claim.id) & (jobs.c.attempt == claim.attempt) & (jobs.c.state == "running")

    def _update(self, condition: sa.ColumnElement[bool], **values: Any) -> bool:
        with self._database.connect() as connection:
            return connection.execute(jobs.update().where(condition).values(values)).rowcount == 1

    def _finish(self, job_id: str, condition: sa.ColumnElement[bool], **values: Any) -> bool:
        """The payload and the upload name patients, so they go when the job ends."""
        with self._database.transaction() as connection:
            statement = jobs.update().where(condition).values(**values, payload=None, finished_at=clock.now())
            if finished := connection.execute(statement).rowcount == 1:
                connection.execute(job_files.delete().filter_by(job=job_id, name=UPLOAD))
        return finished

    def _select(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        with self._database.connect() as connection:
            found = [dict(zip(map(str, row._fields), row, strict=True)) for row in connection.execute(query)]
        return [
            job | {name: job[name] and clock.iso(job[name]) for name in ("created_at", "finished_at")} for job in found
        ]
